//! Recording rules over simulated time. Prometheus evaluates its own at the present only.

use std::path::Path;

use joulebook_common::duration::PromDuration;
use joulebook_common::yaml::{self, Variables};
use serde::Deserialize;

use crate::cluster::Millis;
use crate::remote_write::{Batch, STALE};
use crate::scrape::Labels;
use crate::{binaries, prometheus};

#[derive(Deserialize)]
struct File {
    groups: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    interval: PromDuration,
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
struct Rule {
    record: String,
    expr: String,
}

#[derive(Deserialize)]
struct Series {
    metric: Labels,
    values: Vec<(f64, String)>,
}

/// Has the engine at `url` evaluate each rule of `rules/NAME` over `time`, which is less than an
/// hour behind its newest sample, and writes the results back as the rule would have.
pub fn record(name: &str, time: std::ops::Range<Millis>, url: &str) {
    let path = binaries::workspace().join(Path::new("rules").join(name));
    let file: File = yaml::load(&path, Variables::Literal).expect("the rules load");
    for Group { interval, rules } in file.groups {
        let step = interval.0.as_millis() as Millis;
        for Rule { record, expr } in rules {
            let [start, end, step_text] =
                [time.start, time.end, step].map(|time| (time as f64 / 1e3).to_string());
            let form = [("query", expr), ("start", start), ("end", end), ("step", step_text)];
            let mut batch = Batch::default();
            for Series { metric, values } in prometheus::results(url, "query_range", &form) {
                let millis = |seconds: f64| (seconds * 1e3).round() as Millis;
                for (index, (seconds, value)) in values.iter().enumerate() {
                    let now = millis(*seconds);
                    batch.add(&record, metric.clone(), now, value.parse().expect("a number"));
                    if values.get(index + 1).is_none_or(|next| millis(next.0) > now + step) {
                        batch.add(&record, metric.clone(), now + step, STALE);
                    }
                }
            }
            batch.send(url);
        }
    }
}
