//! A receipt on one screen of 80 columns, or in a mail.

use jiff::tz::TimeZone;
use unicode_width::UnicodeWidthStr;

use crate::accounting::Millis;
use crate::cli::output::per;
use crate::queries::receipt::{PowerPoint, Receipt};
use crate::queries::{Basis, Billed, Per, Unit};
use crate::store::factors::Kind;
use crate::text::format::{self, carbon, harmless, number};
use crate::text::paint::{Palette, Tint};

const WIDTH: usize = 79;
const LABEL: usize = 13;
const FIGURE: usize = 18;
const BAR: usize = 20;
const SPARKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const SPARKLINE: usize = 60;
/// A smaller share of its emissions is not worth moving a job for.
const WORTH_SAVING: f64 = 0.05;

struct Page<'a> {
    text: String,
    palette: Palette,
    zone: &'a TimeZone,
}

pub fn of(receipt: &Receipt, zone: &TimeZone, palette: Palette) -> String {
    let mut page = Page { text: String::new(), palette, zone };
    let unit = &receipt.working.unit;
    page.heading(unit);
    page.figures(unit);
    page.power(receipt);
    page.efficiency(receipt);
    page.advice(receipt);
    page.caveats(receipt);
    page.text
}

impl Page<'_> {
    fn heading(&mut self, unit: &Unit) {
        let title = harmless(format!("Job {}  {}", unit.shown_id(), unit.name).trim_end());
        let state = harmless(unit.brief_state());
        let [title, state] = [(Tint::Strong, &title), (Tint::of_state(&state), &state)]
            .map(|(tint, text)| self.palette.paint(tint, text));
        self.text += &format!("{title}  {state}\n");
        let places = [("", &unit.username), ("in ", &unit.project), ("on ", &unit.cluster_id)];
        let places = places.iter().filter(|(_, name)| !name.is_empty());
        let mut owner =
            Vec::from_iter(places.map(|(word, name)| format!("{word}{name}"))).join(" ");
        owner
            .extend((!unit.tags.partition.is_empty()).then(|| format!("/{}", unit.tags.partition)));
        let held = &unit.allocation;
        let held = format::allocation(held.nodes, held.cores(), held.gpus, held.mem);
        let colon = if held.is_empty() { "" } else { ": " };
        self.paragraph("  ", &format!("{owner}{colon}{held}"), Tint::Plain);
        let elapsed =
            format::duration(unit.metric("total_time_seconds", "walltime").unwrap_or(0.0));
        let start = self.time(unit.started_at_ts, "%a %F %R");
        let ran = match unit.ended_at_ts {
            None => format!("{elapsed} so far, since {start}"),
            Some(end) if self.time(end, "%F") == self.time(unit.started_at_ts, "%F") => {
                format!("{elapsed}, {start} to {}", self.time(end, "%R"))
            }
            Some(end) => format!("{elapsed}, {start} to {}", self.time(end, "%a %F %R")),
        };
        self.paragraph("  ", &ran, Tint::Plain);
    }

    fn figures(&mut self, unit: &Unit) {
        self.text.push('\n');
        let Some(energy) = unit.energy_kwh() else {
            self.figure("Energy", "unknown", "no readings of this job are at hand");
            return self.charge(unit);
        };
        let source = unit.source.as_deref().unwrap_or_default().replace('+', " and ");
        let mut origin = match unit.basis {
            Some(Basis::Measured) => format!("measured by {source}"),
            Some(Basis::Modelled) => "modelled, not measured".to_owned(),
            Some(Basis::Reported) => format!("as reported by {source}"),
            Some(Basis::Imported) => "imported from CEEMS".to_owned(),
            Some(Basis::Sampled) => "from sampled power".to_owned(),
            basis => format!("{}: {source}", basis.map(|it| it.to_string()).unwrap_or_default()),
        };
        let pue =
            unit.factors.iter().find(|factor| factor.kind == Kind::Pue && factor.value != 1.0);
        origin.extend(pue.map(|pue| format!(", with a PUE of {}", format::factor(pue.value))));
        self.figure("Energy", &format::energy(energy), &origin);
        if let Some(gpus) = unit.metric("total_gpu_energy_usage_kwh", "total") {
            self.row("  of GPUs", &format::energy(gpus), Tint::Plain, "");
        }
        let footprint = &unit.footprint;
        let intensity =
            footprint.mean_intensity_gms_per_kwh.zip(footprint.emissions_provider.as_ref());
        let intensity = intensity.map(|(grams, by)| format!("at {} g/kWh ({by})", number(grams)));
        let emissions = unit.emissions_gms.map_or("unknown".to_owned(), carbon);
        self.figure("Emissions", &emissions, &intensity.unwrap_or_default());
        if let Some(grams) = footprint.embodied_gms {
            self.figure("Embodied", &carbon(grams), "its share of making the nodes");
        }
        if let Some(cost) = unit.metric("total_cost", "electricity") {
            let price = footprint.mean_price_per_kwh.map(|it| format!("at {} a kWh", number(it)));
            self.figure("Electricity", &money(cost, unit), &price.unwrap_or_default());
        }
        self.charge(unit);
        for (name, per) in &unit.per {
            let count = Per::amount(&unit.enhancement.custom, name);
            let each = per::text(per, unit.currency_code());
            self.figure(name, &format::or_unknown(count, number), &each);
        }
    }

    fn charge(&mut self, unit: &Unit) {
        if let Some(charge) = unit.metric("total_cost", "tariff") {
            self.figure("Charge", &money(charge, unit), "by the tariff, without electricity");
        }
        if let Some(Billed { amount, has_electricity }) = unit.billed() {
            let remark = match has_electricity {
                true => "the charge and the electricity",
                false => "the charge alone: electricity is not billed",
            };
            self.figure("Billed", &money(amount, unit), remark);
        }
    }

    fn power(&mut self, receipt: &Receipt) {
        // A figure for the whole run has been spread evenly, and its line would be a guess.
        let is_spread = receipt.working.nodes.is_empty();
        let Some(mean) =
            mean_watts(&receipt.power, Millis::MIN, Millis::MAX).filter(|_| !is_spread)
        else {
            return;
        };
        let peak = receipt.power.iter().filter_map(PowerPoint::watts).fold(0.0, f64::max);
        let mut words = format!("{} on average", format::power(mean));
        self.text.push('\n');
        if receipt.power.len() < 2 {
            return self.row("Power", &(words + ", without PUE"), Tint::Plain, "");
        }
        words += &format!(", {} at most, without PUE", format::power(peak));
        self.row("Power", &sparkline(&receipt.power), Tint::Accent, "");
        self.row("", &words, Tint::Faint, "");
    }

    fn efficiency(&mut self, receipt: &Receipt) {
        for (index, (_, label, used, words)) in receipt.efficiency.lines().enumerate() {
            self.text.extend((index == 0).then_some('\n'));
            let full = ((used.percent() / 100.0 * BAR as f64).round() as usize).min(BAR);
            let (filled, empty) = ("█".repeat(full), "░".repeat(BAR - full));
            let (filled, empty) = (
                self.palette.paint(Tint::Accent, &filled),
                self.palette.paint(Tint::Faint, &empty),
            );
            let percent = format::percent(used.percent());
            self.text += &format!("  {label:LABEL$}{filled}{empty} {percent:>4}  {words}\n");
        }
    }

    fn advice(&mut self, receipt: &Receipt) {
        let mut items =
            Vec::from_iter(receipt.advice.iter().map(|it| format!("{} {}", it.finding, it.action)));
        if let Some(best) = &receipt.cleanest {
            let saved = best.saving_gms / (best.saving_gms + best.emissions_gms);
            items.extend((saved >= WORTH_SAVING).then(|| {
                format!(
                    "Started at {} that day, when the grid was cleanest, it would have emitted {}, or {} less.",
                    self.time(best.start_ts, "%R"),
                    carbon(best.emissions_gms),
                    format::percent(100.0 * saved)
                )
            }));
        }
        if !items.is_empty() {
            self.text += &format!("\n{}\n", self.palette.paint(Tint::Strong, "Next time"));
        }
        items.iter().for_each(|item| self.paragraph("  - ", item, Tint::Plain));
    }

    fn caveats(&mut self, receipt: &Receipt) {
        let unit = &receipt.working.unit;
        let provisional = match (unit.ended_at_ts, receipt.live, receipt.complete) {
            _ if unit.settled => None,
            (None, true, _) => Some("the job is still running, and these are its counters so far."),
            (None, false, _) => Some("the job was still running when it was last read."),
            (Some(_), _, true) => Some("read live from the counters, and not in the books yet."),
            (Some(_), _, false) => Some("the job has ended, but its last figures are not in yet."),
        };
        let mut caveats = Vec::from_iter(provisional.map(|why| format!("Provisional: {why}")));
        caveats.extend((unit.basis.is_some() && unit.coverage < 1.0).then(|| {
            let share = format::coverage(unit.coverage);
            format!("Only {share} of its time on its nodes has energy.")
        }));
        let awaited = "The grid's final carbon intensity or price is still awaited.";
        caveats.extend(unit.footprint.provisional.then(|| awaited.to_owned()));
        caveats.extend(receipt.remarks.iter().cloned());
        self.text.extend((!caveats.is_empty()).then_some('\n'));
        caveats.iter().for_each(|caveat| self.paragraph("", caveat, Tint::Doubtful));
    }

    fn figure(&mut self, label: &str, figure: &str, remark: &str) {
        self.row(label, figure, Tint::Strong, remark);
    }

    fn row(&mut self, label: &str, figure: &str, tint: Tint, remark: &str) {
        let [label, figure, remark] = [label, figure, remark].map(harmless);
        let gap = |text: &str, width: usize| " ".repeat(width.saturating_sub(text.width()).max(1));
        let (first, second) = (gap(&label, LABEL), gap(&figure, FIGURE));
        let (figure, remark) =
            (self.palette.paint(tint, &figure), self.palette.paint(Tint::Faint, &remark));
        self.text += format!("  {label}{first}{figure}{second}{remark}").trim_end();
        self.text.push('\n');
    }

    /// The first line begins with `lead`, and the others are indented as far.
    fn paragraph(&mut self, lead: &str, text: &str, tint: Tint) {
        let mut lines = Vec::<String>::new();
        for word in harmless(text).split(' ') {
            match lines.last_mut().filter(|line| lead.len() + line.width() + word.width() < WIDTH) {
                Some(line) => line.extend([" ", word]),
                None => lines.push(word.to_owned()),
            }
        }
        for (index, line) in lines.iter().enumerate() {
            let start = if index == 0 { lead } else { "" };
            self.text += &format!("{start:0$}{1}\n", lead.len(), self.palette.paint(tint, line));
        }
    }

    fn time(&self, time: Millis, layout: &str) -> String {
        format::time(time, self.zone, layout)
    }
}

fn money(amount: f64, unit: &Unit) -> String {
    format::money(amount, unit.currency_code())
}

/// Over the time from `start` to `end` that has a reading.
fn mean_watts(points: &[PowerPoint], start: Millis, end: Millis) -> Option<f64> {
    let (mut energy, mut time) = (0.0, 0.0);
    for point in points {
        let shared = point.end_ts.min(end) - point.start_ts.max(start);
        if let Some(watts) = point.watts().filter(|_| shared > 0) {
            (energy, time) = (energy + watts * shared as f64, time + shared as f64);
        }
    }
    (time > 0.0).then(|| energy / time)
}

/// Its height starts at 0 W, so that a steady job looks steady. A blank has no reading.
fn sparkline(points: &[PowerPoint]) -> String {
    let (Some(first), Some(last)) = (points.first(), points.last()) else { return String::new() };
    let columns = (points.len() * (SPARKLINE / points.len()).clamp(1, 6)).min(SPARKLINE) as i64;
    let bound = |column| first.start_ts + (last.end_ts - first.start_ts) * column / columns;
    let means = Vec::from_iter((0..columns).map(|at| mean_watts(points, bound(at), bound(at + 1))));
    let highest = means.iter().flatten().copied().fold(f64::MIN_POSITIVE, f64::max);
    let spark = |watts: f64| SPARKS[((watts / highest * 8.0).round() as usize).clamp(1, 8) - 1];
    means.into_iter().map(|watts| watts.map_or(' ', spark)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::text::format::steers;

    fn text_with(fields: serde_json::Value) -> String {
        let mut receipt = json!({
            "suspended_seconds": 0, "allocations": [], "nodes": [], "slots": [], "live": false,
            "complete": true, "efficiency": {}, "advice": [], "remarks": [], "power": [],
        });
        receipt.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        of(&serde_json::from_value(receipt).unwrap(), &TimeZone::UTC, Palette::default())
    }

    #[test]
    fn it_says_what_is_billed() {
        let billed = |item: &str| {
            let charge =
                json!({"item": item, "quantity": 1, "unit": "kWh", "currency": "EUR", "amount": 2});
            let costs = json!({"electricity": 2, "tariff": 5});
            let text =
                text_with(json!({"currency": "EUR", "total_cost": costs, "charges": [charge]}));
            let line = text.lines().find(|line| line.contains("Billed")).unwrap();
            Vec::from_iter(line.split_whitespace()).join(" ")
        };
        assert_eq!(billed("electricity"), "Billed 7.00 EUR the charge and the electricity");
        assert_eq!(billed("kwh"), "Billed 5.00 EUR the charge alone: electricity is not billed");
    }

    #[test]
    fn a_pod_holds_a_part_of_a_core() {
        let held = json!({"nodes": 1, "cpus": 1, "vcpus": 0.25, "mem": 0, "gpus": 0, "billing": 0});
        let efficiency = json!({"cpu": {"used": 0.1, "held": 0.25}});
        let text = text_with(json!({"allocation": held, "efficiency": efficiency}));
        assert!(
            text.contains("1 node, 0.25 cores") && text.contains("0.1 of 0.25 cores busy"),
            "{text}"
        );
    }

    #[test]
    fn a_gap_stays_blank_and_no_name_steers_the_terminal() {
        let point = |at: i64, watts: Option<f64>| json!({"start_ts": at * 60_000, "end_ts": (at + 1) * 60_000, "host_watts": watts, "provisional": false});
        let name = "\u{1b}]0;x\u{7}\n~!id";
        let node = json!({
            "hostname": name, "it_energy_kwh": {}, "accounted_seconds": 0, "scrape_gap_seconds": 0,
            "is_final": true,
        });
        let text = text_with(json!({
            "uuid": name, "name": name, "username": name, "project": name, "state": name,
            "currency": name, "source": name, "basis": "measured", "custom": {name: 2},
            "per": {name: {"energy_kwh": 1}}, "total_cpu_energy_usage_kwh": {"total": 2},
            "total_cost": {"electricity": 1}, "nodes": [node], "live": true, "complete": false,
            "power": [point(0, Some(100.0)), point(1, None), point(2, Some(400.0))],
        }));
        assert!(
            text.contains("▂▂▂▂▂▂      ██████\n") && text.contains("250 W on average"),
            "{text}"
        );
        assert!(
            !text.lines().any(|line| line.contains(steers) || line.starts_with('~')),
            "{text:?}"
        );
    }
}
