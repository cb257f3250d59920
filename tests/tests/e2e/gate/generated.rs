//! Seeded queries, as `ann` asks them.

use std::collections::BTreeMap;

use fastrand::Rng;
use joulebook_tests::net;
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::victoria::Victoria;
use serde_json::{Value, json};

use super::site::{MINUTES, at, fill, seconds};
use super::{Gate, answer};

const QUERIES: usize = 500;

type Request = (&'static str, Vec<(&'static str, String)>);

struct Generator {
    random: Rng,
    metrics: &'static [&'static str],
    jobs: &'static [&'static str],
}

impl Generator {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.random.usize(..choices.len())]
    }

    fn word(&mut self, words: &'static str) -> &'static str {
        self.pick(&Vec::from_iter(words.split(' ')))
    }

    fn time(&mut self) -> String {
        seconds(self.random.i64(at(-5)..at(MINUTES + 5)))
    }

    fn selector(&mut self) -> String {
        if self.random.u8(..25) == 0 {
            return "joulebook_site_pue_ratio".to_owned();
        }
        let more = self.pick(&["", "", "", "", r#",hostname=~".*""#, r#",device!="ann""#]);
        format!("{}{{{}{more}}}", self.pick(self.metrics), self.pick(self.jobs))
    }

    fn modifier(&mut self) -> String {
        match self.random.u8(..14) {
            0 | 1 => format!(" offset {}", self.word("90s 20m 1h -4m -35m")),
            2 => format!(" @ {}", self.time()),
            3 => format!(" @ {}", self.word("start() end()")),
            4 => format!(" @ {} offset {}", self.time(), self.word("25m -25m")),
            _ => String::new(),
        }
    }

    fn range(&mut self) -> String {
        format!("{}[{}]{}", self.selector(), self.word("1m 5m 12m 40m 1d"), self.modifier())
    }

    fn vector(&mut self, depth: u8) -> String {
        let (kind, inner) =
            (self.random.u8(..if depth == 0 { 7 } else { 16 }), depth.saturating_sub(1));
        match kind {
            0 | 1 => self.selector() + &self.modifier(),
            2 | 3 => format!(
                "{}({})",
                self.word("rate irate increase delta changes resets"),
                self.range()
            ),
            4 | 5 => {
                format!("{}_over_time({})", self.word("max min sum avg count last"), self.range())
            }
            6 => match self.random.u8(..4) {
                0 => format!(
                    "timestamp({}{})",
                    self.selector(),
                    self.pick(&["", " offset 7m", " @ end()"])
                ),
                1 => format!("quantile_over_time(0.3, {})", self.range()),
                2 => format!("sum(absent_over_time({}))", self.range()),
                _ => format!("sum(absent({}{}))", self.selector(), self.modifier()),
            },
            7 | 8 => {
                let grouping = self.pick(&["", "by (uuid)", "without (device)"]);
                format!("{} {grouping} ({})", self.word("sum max count"), self.vector(inner))
            }
            9 | 10 => {
                let (function, vector) = (self.word("max avg count last"), self.vector(inner));
                let range = self.word("10m:1m 45m:4m 3h:10m 20m:");
                format!("{function}_over_time(({vector})[{range}]{})", self.modifier())
            }
            11 | 12 => {
                let operator = self.pick(&[
                    "or",
                    "unless on (uuid)",
                    "and on ()",
                    "+ on (uuid) group_left",
                    "or",
                ]);
                format!("({} {operator} ({}))", self.vector(inner), self.vector(inner))
            }
            13 => format!(
                "(-{} ^ 2 + 3 * scalar(count({}) or vector(0)))",
                self.vector(inner),
                self.vector(inner)
            ),
            14 => format!(
                r#"label_replace({}, "copy", "$1", "hostname", "(.*)")"#,
                self.vector(inner)
            ),
            _ => format!("sum(topk(2, {}))", self.vector(inner)),
        }
    }

    fn query(&mut self) -> Request {
        match self.random.u8(..10) {
            0 => ("query", vec![("query", self.range()), ("time", self.time())]),
            1..4 => ("query", vec![("query", self.vector(2)), ("time", self.time())]),
            _ => {
                let start = seconds(self.random.i64(at(-30)..at(60)));
                let end = seconds(self.random.i64(at(90)..at(MINUTES + 30)));
                let step = self.word("97 5m 1020.5").to_owned();
                (
                    "query_range",
                    vec![("query", self.vector(2)), ("start", start), ("end", end), ("step", step)],
                )
            }
        }
    }

    fn look_up(&mut self) -> Request {
        let route = self
            .word("series labels label/device/values label/started/values label/hostname/values");
        let mut parameters = vec![("match[]", format!("{{{}}}", self.pick(self.jobs)))];
        if self.random.bool() {
            parameters = vec![
                ("match[]", self.selector()),
                ("match[]", self.selector()),
                ("end", self.time()),
            ];
        }
        (route, parameters)
    }
}

/// Every sample by its series and time, or every item of a look-up.
fn contents(reply: &Value) -> BTreeMap<String, f64> {
    let mut contents = BTreeMap::new();
    for series in reply["data"]["result"].as_array().into_iter().flatten() {
        let samples = series["values"].as_array().cloned().unwrap_or(vec![series["value"].clone()]);
        for sample in samples {
            let value = sample[1].as_str().unwrap().parse().unwrap();
            contents.insert(format!("{} {}", series["metric"], sample[0]), value);
        }
    }
    contents.extend(reply["data"].as_array().into_iter().flatten().map(|it| (it.to_string(), 1.0)));
    contents
}

/// Says whether the answers hold anything.
fn assert_same(request: &Request, one: &(u16, Value), other: &(u16, Value)) -> bool {
    assert_eq!(one.0, other.0, "{request:?}\n{one:?}\n{other:?}");
    assert!(one.1["infos"].is_null(), "{request:?}");
    let (one, other) = (contents(&one.1), contents(&other.1));
    for key in one.keys().chain(other.keys()) {
        let (a, b) = (one.get(key), other.get(key));
        // Sums come in no fixed order.
        let is_close = |(a, b): (&f64, &f64)| {
            a.to_bits() == b.to_bits() || (a - b).abs() <= 1e-9 * a.abs().max(1.0)
        };
        assert!(a.zip(b).is_some_and(is_close), "{request:?}\n{key}: {a:?} and {b:?}");
    }
    !one.is_empty()
}

fn directly(url: &str, (route, parameters): &Request) -> (u16, Value) {
    answer(net::client().get(format!("{url}/api/v1/{route}")).query(parameters))
}

fn through(gate: &Gate, (route, parameters): &Request) -> (u16, Value) {
    gate.get("ann", route, parameters)
}

fn generator() -> Generator {
    Generator {
        random: Rng::with_seed(1),
        metrics: &[
            "ceems_cpu_total",
            "ceems_memory",
            "joulebook_unit_energy_joules_total",
            "unit:power:sum",
            "uuid:power:sum",
        ],
        jobs: &[
            r#"uuid="1""#,
            r#"uuid="1""#,
            r#"uuid="2""#,
            r#"uuid="3""#,
            r#"uuid="5""#,
            r#"uuid="6""#,
            r#"uuid="7""#,
            r#"uuid=~"1|3""#,
            r#"uuid=~"(2|5|6)""#,
            r#"uuid=~"1|2|3|5|6|7""#,
            r#"uuid=~".*",uuid="1""#,
            r#"uuid=~"1|3",uuid!="3""#,
            r#"uuid=~"5|6""#,
            r#"uuid=~"3|7""#,
            r#"uuid=~"1|4""#,
            r#"uuid!="4""#,
        ],
    }
}

/// `hers` will hold ann's series alone, and `all` everyone's.
fn prove(hers: &str, all: &str) {
    fill(hers, |user| user == "ann");
    fill(all, |_| true);
    let (gates, mut generator) = ([hers, all].map(Gate::before), generator());
    let (mut answered, mut saved) = (0, 0);
    for index in 0..QUERIES {
        let request = if index % 8 == 0 { generator.look_up() } else { generator.query() };
        let reply = through(&gates[0], &request);
        if assert_same(&request, &reply, &through(&gates[1], &request)) {
            answered += 1;
            saved += usize::from(
                contents(&directly(hers, &request).1).len()
                    != contents(&directly(all, &request).1).len(),
            );
        }
    }
    println!(
        "of {QUERIES} requests {answered} got data, and {saved} of those would have shown others'"
    );
    assert!(answered > QUERIES / 2 && saved > QUERIES / 4, "{answered} and {saved}");

    // Where no other run is in the way, the gate changes no answer.
    generator.metrics = &["ceems_cpu_total", "ceems_memory", "joulebook_unit_energy_joules_total"];
    generator.jobs = &[r#"uuid="2""#, r#"uuid="5""#, r#"uuid=~"2|5|7""#];
    let mut answered = 0;
    for _ in 0..QUERIES / 2 {
        let request = generator.query();
        let reply = through(&gates[1], &request);
        if reply.0 != 400 {
            answered += usize::from(assert_same(&request, &reply, &directly(hers, &request)));
        }
    }
    println!("{answered} answers with data were as without the gate");
    assert!(answered > QUERIES / 4, "{answered}");
}

#[test]
fn no_answer_of_prometheus_2_depends_on_others_series() {
    let [Some(hers), Some(all)] = [0; 2].map(|_| Prometheus::receiving()) else { return };
    prove(&hers.url(), &all.url());
}

#[test]
fn no_answer_of_prometheus_3_depends_on_others_series() {
    let [Some(hers), Some(all)] = [0; 2].map(|_| Prometheus::version_3(&json!({}))) else { return };
    prove(&hers.url(), &all.url());
}

#[test]
fn no_answer_of_victoria_metrics_depends_on_others_series() {
    let [Some(mut hers), Some(mut all)] = [0; 2].map(|_| Victoria::start()) else { return };
    fill(&hers.url(), |user| user == "ann");
    fill(&all.url(), |_| true);
    for engine in [&mut hers, &mut all] {
        let samples = r#"sum(count_over_time(ceems_memory{uuid="7",device="ann"}[1d]))"#;
        engine.wait_for(samples, at(MINUTES), 50.0);
    }
    let (gates, mut generator) = ([hers.url(), all.url()].map(|it| Gate::before(&it)), generator());
    let mut answered = 0;
    for _ in 0..QUERIES / 2 {
        let request = generator.query();
        let reply = through(&gates[1], &request);
        if !reply.1["error"].to_string().contains("a sample of another job") {
            answered += usize::from(assert_same(&request, &reply, &through(&gates[0], &request)));
        }
    }
    assert!(answered > QUERIES / 8, "{answered}");
}
