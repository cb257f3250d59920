//! Feeds samples with times of our choosing to any engine that takes Prometheus's remote write.

use std::collections::HashMap;

use prost::Message;

use crate::net;
use crate::scrape::{Labels, Scrape};

/// The staleness marker that Prometheus stores when a series leaves a scrape.
pub const STALE: f64 = f64::from_bits(0x7ff0_0000_0000_0002);

/// Samples on their way to an engine. Add each series' samples in order of time, and keep all
/// series within an hour of the newest sample sent: Prometheus refuses older ones.
#[derive(Clone, Default)]
pub struct Batch {
    series: HashMap<Labels, Vec<Point>>,
}

impl Batch {
    pub fn add(&mut self, name: &str, labels: Labels, unix_ms: i64, value: f64) {
        self.add_series(name, labels, [(unix_ms, value)]);
    }

    /// Each sample is a Unix time in milliseconds and a value.
    pub fn add_series(
        &mut self,
        name: &str,
        mut labels: Labels,
        samples: impl IntoIterator<Item = (i64, f64)>,
    ) {
        labels.insert("__name__".to_owned(), name.to_owned());
        labels.retain(|_, value| !value.is_empty());
        let points = samples.into_iter().map(|(unix_ms, value)| Point { value, unix_ms });
        self.series.entry(labels).or_default().extend(points);
    }

    /// Adds a scrape as Prometheus would store it, with the labels of its `target`.
    pub fn add_scrape(&mut self, scrape: Scrape, target: &[(&str, &str)], unix_ms: i64) {
        for mut sample in scrape.0 {
            sample.labels.extend(target.iter().map(|&(name, value)| (name.into(), value.into())));
            self.add(&sample.name, sample.labels, unix_ms, sample.value);
        }
    }

    /// How many it holds, staleness markers aside.
    pub fn samples(&self) -> usize {
        self.series.values().flatten().filter(|point| !point.value.is_nan()).count()
    }

    /// Empties the batch into the engine whose base URL is `url`.
    pub fn send(&mut self, url: &str) {
        let series = self.series.drain().map(|(labels, points)| Series {
            labels: labels.into_iter().map(|(name, value)| Label { name, value }).collect(),
            points,
        });
        let request = WriteRequest { series: series.collect() }.encode_to_vec();
        let answer = net::client()
            .post(format!("{url}/api/v1/write"))
            .header("Content-Type", "application/x-protobuf")
            .header("Content-Encoding", "snappy")
            .header("X-Prometheus-Remote-Write-Version", "0.1.0")
            .body(snap::raw::Encoder::new().compress_vec(&request).expect("a batch is under 4 GB"))
            .send()
            .expect("the engine answers");
        assert!(answer.status().is_success(), "remote write failed: {:?}", answer.text());
    }
}

#[derive(Message)]
struct WriteRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    points: Vec<Point>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Clone, Message)]
struct Point {
    #[prost(double, tag = "1")]
    value: f64,
    #[prost(int64, tag = "2")]
    unix_ms: i64,
}
