//! Measures the updater's CPU, memory and disk, and what it costs Prometheus.
//! `docs/performance.md` has the results. The arguments name the parts to run; by default, all.

mod api;
mod billing;
mod commands;
mod cycles;
mod engine;
mod fleet;
mod gate;
mod import;
mod intake;
mod interfaces;
mod logs;
mod measure;
mod month;
mod past;
mod pods;
mod sampled_queries;
mod sizing;
mod usage;

use anyhow::{Context, Result};

type Part = fn() -> Result<()>;

const PARTS: [(&str, Part); 14] = [
    ("intake", intake::against_a_plain_insert),
    ("backlog", intake::long_backlog),
    ("logs", logs::run),
    ("prometheus-2", engine::on_version_2),
    ("prometheus-3", engine::on_version_3),
    ("pods", pods::run),
    ("cycles", cycles::run),
    ("billing", billing::run),
    ("sizing", sizing::run),
    ("api", api::run),
    ("interfaces", interfaces::run),
    ("import", import::run),
    ("gate", gate::run),
    ("usage", usage::run),
];

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.as_slice() {
        [] => PARTS.iter().try_for_each(|(_, run)| run()),
        [word, config, now] if word == measure::UPDATE => measure::update_here(config, now),
        [word, config] if word == billing::RECOMPUTE => billing::recompute_here(config),
        names => names.iter().try_for_each(|name| {
            let part = PARTS.iter().find(|(known, _)| known == name);
            let known = PARTS.map(|(name, _)| name).join(", ");
            part.with_context(|| format!("{name} is none of {known}"))?.1()
        }),
    }
}
