//! `joulebook import ceems`, twice, of a year's history.

use anyhow::{Result, ensure};
use joulebook::accounting::{DAY, HOUR, Millis};
use joulebook_tests::binaries;
use joulebook_tests::ceems_database::CeemsDatabase;
use joulebook_tests::fake_slurm::FakeSlurm;
use joulebook_tests::process::stdout_of;

use crate::fleet::SLOT_ZERO;
use crate::intake::{plain_insert, without_engine};
use crate::measure::cpu_of_children;

pub fn run() -> Result<()> {
    for jobs in [100_000, 1_000_000] {
        let (source, updater) = (CeemsDatabase::new(10), without_engine(&FakeSlurm::default()));
        let job = |id: u32| {
            let days_ago = 365 - Millis::from(id) * 364 / Millis::from(jobs);
            let start = SLOT_ZERO.start() - days_ago * DAY + Millis::from(id % 80_000) * 1000;
            (id, start..start + HOUR, 0.5)
        };
        source.add((0..jobs).map(job), false);
        for round in ["Importing", "Importing again"] {
            let mut import = binaries::joulebook();
            import.args(["import", "ceems"]).arg(source.path());
            let before = cpu_of_children()?;
            let table = stdout_of(import.arg("--config.file").arg(updater.config_file()));
            ensure!(table.contains("agree"), "{table}");
            println!("{round} {jobs} units: {:.2?} of CPU", cpu_of_children()? - before);
        }
        let plain = plain_insert(&updater.database(), jobs as usize)?;
        println!("  a plain insert of their records alone: {plain:.2?}");
    }
    Ok(())
}
