//! Another program's sums of runs that it has deleted.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::tz::TimeZone;

use super::addition::Addition;
use super::measures::{MICROGRAMS, MILLIJOULES, Measure, Measures};
use super::sums::{Energy, Key, Total};
use crate::accounting::Millis;
use crate::config::Site;
use crate::sampling::Field;
use crate::store::Writer;
use crate::store::rollups::Layer;

/// One user's in one project, on one day.
pub struct DeletedRuns {
    /// They count at this moment.
    pub time: Millis,
    pub user: String,
    pub group: String,
    pub project: String,
    pub runs: f64,
    /// Their time, and that of the CPUs and the GPUs that they held.
    pub seconds: [f64; 3],
    /// Of hosts and GPUs, with PUE.
    pub kwh: [Option<f64>; 2],
    /// By sub-name, such as `owid_total`.
    pub grams: Vec<(Field, BTreeMap<String, f64>)>,
}

impl DeletedRuns {
    /// By the first of the site's providers that it has, or else by any.
    fn headline_grams(&self, site: &Site) -> Option<f64> {
        let ours = site.carbon.iter().map(|provider| format!("{}_total", provider.name()));
        let theirs = self.grams.iter().flat_map(|(_, by_name)| by_name.keys().cloned());
        ours.chain(theirs).find_map(|name| {
            self.grams
                .iter()
                .filter_map(|(_, by_name)| by_name.get(&name).copied())
                .reduce(|a, b| a + b)
        })
    }
}

/// They have no price.
pub fn add_deleted_runs(
    writer: &Writer,
    cluster: i64,
    site: &Site,
    days: &[DeletedRuns],
    zone: &TimeZone,
    now: Millis,
) -> Result<()> {
    use Total::*;
    let mut measures = Measures::load(writer.connection())?;
    let mut addition = Addition::new(writer, zone, now);
    let name = |text: &str| anyhow::Ok(u32::try_from(writer.stored_name(text)?)?);
    for day in days {
        let (user, group, project) = (name(&day.user)?, name(&day.group)?, name(&day.project)?);
        let energy = if day.kwh == [None; 2] { Energy::Unknown } else { Energy::Indirect };
        let key = Key { owner: user, user, group, project, energy, ..Key::default() };
        let [time, cpus, gpus] = day.seconds.map(|seconds| Some(seconds * 1e3));
        let [host, gpu] = day.kwh.map(|kwh| Some(kwh? * MILLIJOULES));
        let all = [host, gpu].into_iter().flatten().reduce(|a, b| a + b);
        let micrograms = day.headline_grams(site).map(|grams| grams * MICROGRAMS);
        let totals = [
            (Began, Some(day.runs)),
            (Time, time),
            (CpuTime, cpus),
            (CpuUnwatched, cpus),
            (GpuTime, gpus),
            (GpuUnwatched, gpus),
            (Host, host),
            (Gpu, gpu),
            (Micrograms, micrograms),
            (WithoutIntensity, all.filter(|_| micrograms.is_none())),
            (WithoutPrice, all),
        ];
        for is_expired in [false, true] {
            let (sums, _) = addition.at(Layer { cluster, is_expired }, day.time, key)?;
            for (total, amount) in totals {
                amount.inspect(|&amount| sums.add(total, amount));
            }
            for (field, by_name) in &day.grams {
                for (name, grams) in by_name {
                    let id =
                        measures.id(Measure::Micrograms(field.name().to_owned(), name.clone()));
                    sums.measure(id, grams * MICROGRAMS);
                }
            }
        }
    }
    addition.store()?;
    measures.store(writer)
}
