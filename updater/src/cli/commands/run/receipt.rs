//! What `joulebook run` prints when the command has ended.

use std::fmt::Write;
use std::time::Duration;

use joulebook_common::energy::Microjoules;
use joulebook_common::source::Source;
use joulebook_exporter::node::Receipt;

use super::rates::Rates;
use crate::cli::output::per;
use crate::pricing::Quote;
use crate::queries::Per;
use crate::sources::local::{Exit, Record};
use crate::store::custom;
use crate::text::format;

pub(super) fn text(
    record: &Record,
    exit: Exit,
    elapsed: Duration,
    receipt: &Receipt,
    rates: &Rates,
) -> String {
    let ending = match exit {
        Exit::Code(0) => "finished".to_owned(),
        Exit::Code(code) => format!("exited with status {code}"),
        Exit::Signal(signal) => format!("was killed by signal {signal}"),
    };
    let (name, seconds) = (format::harmless(&record.name), elapsed.as_secs_f64());
    let mut text = format!("{name} (job {}) {ending} after {seconds:.2} s", record.id);
    let mut line = |title: &str, figure: String, remark: String| {
        _ = write!(text, "\n  {title:9}  {figure:16}  {remark}")
    };
    let unknown = || "unknown".to_owned();

    let it_energy: Microjoules = receipt.spent.iter().map(|spent| spent.energy).sum();
    let kwh = (!receipt.spent.is_empty()).then(|| it_energy.kilowatt_hours() * rates.pue);
    if let Some(kwh) = kwh {
        let mut basis: Vec<_> = receipt.spent.iter().map(|spent| describe(spent.source)).collect();
        basis.extend(
            (rates.pue > 1.0).then(|| format!("with a PUE of {}", format::factor(rates.pue))),
        );
        line("energy", format::energy(kwh), basis.join("; "));
        let status = |quote: &Quote| if quote.is_provisional { " (provisional)" } else { "" };
        match &rates.carbon {
            Some(grams) => line(
                "emissions",
                format::carbon(kwh * grams.per_kwh),
                format!(
                    "at {:.0} g/kWh{}: {}",
                    grams.per_kwh,
                    status(grams),
                    format::harmless(&grams.origin)
                ),
            ),
            None => {
                line("emissions", unknown(), "there is no carbon intensity for this place".into())
            }
        }
        let money = |amount| format::money(amount, &rates.currency);
        match &rates.price {
            Some(price) => line(
                "cost",
                money(kwh * price.per_kwh),
                format!("at {} a kWh{}", money(price.per_kwh), status(price)),
            ),
            None if rates.is_priced => line(
                "cost",
                unknown(),
                "the price is not at hand: see `joulebook jobs` later".into(),
            ),
            None => {
                line("cost", unknown(), "no price is set: give --price, or a site's `price`".into())
            }
        }
    } else {
        line("energy", unknown(), "no meter could be read while it ran".into());
    }
    for (name, total) in record.end.iter().flat_map(|end| end.custom.iter()) {
        let each = kwh.filter(|_| total > 0.0).map(|kwh| kwh / total);
        let at = |quote: &Option<Quote>| Some(each? * quote.as_ref()?.per_kwh);
        let (emissions_gms, electricity_cost) = (at(&rates.carbon), at(&rates.price));
        let per = Per { energy_kwh: each, emissions_gms, electricity_cost, tariff_cost: None };
        line(name, custom::number(total).to_string(), per::text(&per, &rates.currency));
    }
    let memory =
        receipt.memory_peak.map(|bytes| format!("peak memory {}", format::bytes(bytes as f64)));
    line("CPU time", format!("{:.2} s", receipt.cpu.as_secs_f64()), memory.unwrap_or_default());
    text
}

fn describe(source: Source) -> String {
    match source {
        Source::Model => "modelled from the CPU's TDP and load".into(),
        Source::RaplScaled => "modelled from RAPL while the node's meter was away".into(),
        Source::Rapl => "CPUs and DRAM measured by RAPL".into(),
        source => format!("{} measured by {source}", source.component()),
    }
}
