//! The meters' flags.

use clap::Args;
use joulebook_common::energy::Watts;

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Meters")]
pub struct MeterFlags {
    /// Read RAPL [default: where present]
    #[arg(long = "collector.rapl", overrides_with = "no_rapl")]
    pub rapl: bool,
    #[arg(long = "no-collector.rapl", hide = true)]
    pub no_rapl: bool,
    /// Put a RAPL zone's kind in the label `rapl_zone`, not in the metric's name
    #[arg(long = "collector.rapl.enable-zone-label")]
    pub rapl_zone_label: bool,
    /// The TDP of all the node's CPUs together, for the model [default: from a built-in table]
    #[arg(long = "energy.tdp-watts", value_name = "WATTS", value_parser = watts)]
    pub tdp: Option<Watts>,
}

fn watts(text: &str) -> Result<Watts, &'static str> {
    let watts = text.parse().ok().filter(|watts| (0.1..=1e6).contains(watts));
    watts.map(Watts).ok_or("expected a number of watts between 0.1 and 1000000")
}
