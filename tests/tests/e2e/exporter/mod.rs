//! The exporter's ledger, jobs and checkpoint, through the real binary.

mod cgroups;
mod jobs;
mod restarts;

use std::collections::HashMap;

use joulebook_common::series;
use joulebook_tests::exporter::Exporter;
use joulebook_tests::scrape::{Labels, Scrape};
use joulebook_tests::{assert_near, wait_for};

/// Scrapes, and fails if a counter has fallen or the books do not add up.
#[derive(Default)]
struct Auditor(HashMap<(String, Labels), f64>);

impl Auditor {
    #[track_caller]
    fn scrape(&mut self, exporter: &Exporter) -> Scrape {
        let scrape = exporter.scrape();
        for sample in scrape.0.iter().filter(|sample| {
            sample.name.starts_with("joulebook_") && sample.name.ends_with("_total")
        }) {
            let before = self.0.insert((sample.name.clone(), sample.labels.clone()), sample.value);
            assert!(before <= Some(sample.value), "{sample:?} fell from {before:?}");
        }
        let metered = scrape.sum(series::METER_ENERGY, &[("role", "booked")]).unwrap();
        assert_near(
            "the accounts' sum",
            scrape.sum(series::NODE_ENERGY, &[]).unwrap(),
            metered,
            1e-9,
        );
        scrape
    }

    /// Waits until the job `id` has a value of `family` that is `enough`, and gives that scrape.
    #[track_caller]
    fn wait_for(&mut self, exporter: &Exporter, family: &str, id: &str, enough: f64) -> Scrape {
        wait_for(&format!("{family} of job {id} to reach {enough}"), || {
            Some(self.scrape(exporter)).filter(|scrape| of_job(scrape, family, id) >= Some(enough))
        })
    }
}

fn of_job(scrape: &Scrape, family: &str, id: &str) -> Option<f64> {
    scrape.sum(family, &[("uuid", id)])
}

fn epoch(scrape: &Scrape) -> String {
    scrape.select(series::NODE_TIME, &[])[0].label("epoch").to_owned()
}
