//! Figures, and the signs that tell measured ones from the others.

use joulebook_common::source::Component;
use maud::{Markup, Render, html};

use crate::queries::usage::Row;
use crate::queries::{Basis, Unit};
use crate::text::format;
use crate::text::paint::Tint;

/// Below this share of what was held, a bar is flagged.
const LOW_PERCENT: f64 = 25.0;

/// What keeps a figure from being measured, whole and final.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Doubts {
    pub is_modelled: bool,
    /// Sampled, reported or imported.
    pub is_indirect: bool,
    pub is_partial: bool,
    pub is_provisional: bool,
}

impl Doubts {
    /// Of a run's energy.
    pub fn of_run(unit: &Unit) -> Self {
        Self {
            is_modelled: unit.basis.is_some_and(Basis::is_estimate),
            is_indirect: unit.basis.is_some_and(Basis::is_indirect),
            is_partial: unit.coverage < 1.0,
            is_provisional: !unit.settled,
        }
    }

    /// Of a part of a run's energy. Nothing models a GPU.
    pub fn of_component(unit: &Unit, component: Component) -> Self {
        let Self { is_modelled, is_indirect, .. } = Self::of_run(unit);
        let is_modelled = is_modelled && component == Component::Host;
        Self { is_modelled, is_indirect, ..Self::default() }
    }

    /// Of a run's emissions and cost.
    pub fn of_priced_run(unit: &Unit) -> Self {
        Self { is_provisional: !unit.settled || unit.footprint.provisional, ..Self::of_run(unit) }
    }

    /// Of a sum's energy.
    pub fn of_sum(row: &Row) -> Self {
        Self {
            is_modelled: row.runs_modelled > 0,
            is_indirect: row.runs_indirect > 0,
            is_partial: row.runs_without_energy > 0,
            is_provisional: false,
        }
    }

    /// Of a sum's emissions or cost, from which the energy `unpriced` is missing.
    pub fn of_priced_sum(row: &Row, unpriced: Option<f64>) -> Self {
        let doubts = Self { is_provisional: row.provisional_kwh.is_some(), ..Self::of_sum(row) };
        Self { is_partial: doubts.is_partial || unpriced.is_some(), ..doubts }
    }

    /// What either has.
    pub fn or(self, other: Self) -> Self {
        Self {
            is_modelled: self.is_modelled || other.is_modelled,
            is_indirect: self.is_indirect || other.is_indirect,
            is_partial: self.is_partial || other.is_partial,
            is_provisional: self.is_provisional || other.is_provisional,
        }
    }

    pub fn provisional_if(is_provisional: bool) -> Self {
        Self { is_provisional, ..Self::default() }
    }

    pub fn words(self) -> String {
        let all = [
            (self.is_modelled, "modelled"),
            (self.is_indirect, "not from our counters"),
            (self.is_partial, "partly measured"),
            (self.is_provisional, "provisional"),
        ];
        Vec::from_iter(all.into_iter().filter_map(|(is, word)| is.then_some(word))).join(", ")
    }
}

/// A number, and how it reads.
#[derive(Clone)]
pub struct Figure {
    pub value: Option<f64>,
    pub doubts: Doubts,
    /// Of an amount of money.
    pub currency: Option<String>,
    text: String,
}

impl Figure {
    pub fn new(value: Option<f64>, show: impl FnOnce(f64) -> String) -> Self {
        let text = value.map(show).unwrap_or_default();
        Self { value, doubts: Doubts::default(), currency: None, text }
    }

    pub fn energy(kwh: Option<f64>) -> Self {
        Self::new(kwh, format::energy)
    }

    pub fn emissions(grams: Option<f64>) -> Self {
        Self::new(grams, format::emissions)
    }

    pub fn money(amount: Option<f64>, currency: Option<&str>) -> Self {
        let show = |amount| format::grouped(&format::money(amount, currency.unwrap_or_default()));
        Self::new(amount, show).in_currency(currency)
    }

    pub fn in_currency(self, currency: Option<&str>) -> Self {
        Self { currency: currency.map(Into::into), ..self }
    }

    pub fn percent(percent: Option<f64>) -> Self {
        Self::new(percent, format::percent)
    }

    pub fn count(count: u64) -> Self {
        Self::new(Some(count as f64), |_| format::count(count))
    }

    pub fn hours(hours: f64) -> Self {
        Self::new(Some(hours), format::hours)
    }

    pub fn duration(seconds: Option<f64>) -> Self {
        Self::new(seconds, format::duration)
    }

    pub fn with(self, doubts: Doubts) -> Self {
        Self { doubts, ..self }
    }
}

impl Render for Figure {
    fn render(&self) -> Markup {
        let Doubts { is_modelled, is_indirect, is_partial, is_provisional } = self.doubts;
        let is_modelled = is_modelled || is_indirect;
        let sign = match (is_modelled, is_partial) {
            (true, true) => "≳",
            (true, false) => "≈",
            (false, true) => "≥",
            (false, false) => "",
        };
        let words = Some(self.doubts.words()).filter(|words| !words.is_empty());
        html! {
            @if self.value.is_none() {
                span.unknown title="unknown" { span aria-hidden="true" { "–" } span.unseen { "unknown" } }
            } @else {
                span.figure.modelled[is_modelled] title=[&words] {
                    @if !sign.is_empty() { span.sign aria-hidden="true" { (sign) } }
                    @for (place, word) in self.text.split(' ').enumerate() {
                        @if place > 0 { " " }
                        @if word.starts_with(char::is_alphabetic) { span.unit { (word) } } @else { (word) }
                    }
                    @if is_provisional { span.star aria-hidden="true" { "*" } }
                    @if let Some(words) = &words { span.unseen { " (" (words) ")" } }
                }
            }
        }
    }
}

pub fn legend() -> Markup {
    html! {
        ul.legend aria-label="Signs on figures" {
            li { b { "≈" } " modelled, sampled, reported or imported, in whole or in part" }
            li { b { "≥" } " partly measured: some time has no readings" }
            li { b { "≳" } " both" }
            li { b { "*" } " provisional: may still change" }
            li { b { "–" } " unknown" }
        }
    }
}

/// A headline figure, inside a `dl.tiles`.
pub fn tile(title: &str, figure: impl Render, beneath: impl Render) -> Markup {
    html! { div.tile { dt { (title) } dd.value { (figure) } dd.beneath { (beneath) } } }
}

/// A picture of a share whose number stands beside it.
pub fn bar(percent: f64) -> Markup {
    html! {
        svg.track aria-hidden="true" { rect width=(format!("{:.1}%", percent.clamp(0.0, 100.0))) height="100%" {} }
    }
}

/// How much of what was held was used, inside a `dl.gauges`. One that only rises is not yet low.
pub fn gauge(title: &str, percent: Option<f64>, beneath: &str, is_rising: bool) -> Markup {
    let is_low = !is_rising && percent.is_some_and(|percent| percent < LOW_PERCENT);
    html! {
        @if let Some(percent) = percent {
            div.gauge.low[is_low] {
                dt { (title) }
                dd.share { @if is_low { span.badge.warn { "low" } " " } (format::percent(percent)) }
                dd.picture { (bar(percent)) span.beneath { (beneath) } }
            }
        }
    }
}

/// A scheduler's state, by its first word.
pub fn state(state: &str) -> Markup {
    let word = state.split(' ').next().unwrap_or_default().to_lowercase();
    let kind = match Tint::of_state(&word) {
        Tint::Good => "good",
        Tint::Accent => "live",
        Tint::Bad => "bad",
        Tint::Doubtful => "warn",
        _ => "other",
    };
    html! { @if !word.is_empty() { span class={ "badge state " (kind) } { (super::layout::name(&word.replace('_', " "))) } } }
}
