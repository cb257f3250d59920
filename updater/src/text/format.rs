//! Figures, times and names as people read them.

use std::ops::RangeInclusive;

use jiff::tz::TimeZone;

use crate::accounting::{Millis, timestamp};

/// What stands for a figure that is not known.
pub const UNKNOWN: &str = "-";

/// Letters that break a line or turn the direction of writing.
const STEERING: [RangeInclusive<char>; 4] = [
    '\u{61c}'..='\u{61c}',
    '\u{200e}'..='\u{200f}',
    '\u{2028}'..='\u{202e}',
    '\u{2066}'..='\u{2069}',
];

pub fn energy(kilowatt_hours: f64) -> String {
    scaled(kilowatt_hours * 1e6, &["mWh", "Wh", "kWh", "MWh", "GWh"])
}

pub fn emissions(grams: f64) -> String {
    scaled(grams * 1e3, &["mg", "g", "kg", "t"])
}

/// Where no heading says what the mass is of.
pub fn carbon(grams: f64) -> String {
    emissions(grams) + " CO2e"
}

/// To the cent, or to two significant digits where that is finer.
pub fn money(amount: f64, currency: &str) -> String {
    // No energy at a negative price costs -0.0.
    let (amount, decimals) =
        if amount == 0.0 { (0.0, 2) } else { (amount, decimals_for(amount, 2).clamp(2, 9)) };
    format!("{amount:.decimals$} {}", harmless(currency)).trim_end().to_owned()
}

pub fn percent(percent: f64) -> String {
    format!("{percent:.0}%")
}

/// Of a share from 0 to 1. Anything short of the whole must not read as 100%.
pub fn coverage(share: f64) -> String {
    percent(coverage_percent(share))
}

pub fn coverage_percent(share: f64) -> f64 {
    // 100 times 0.29 is a little less than 29.
    (100.0 * share + 1e-9).floor().min(if share < 1.0 { 99.0 } else { 100.0 })
}

/// A PUE, an intensity or a price, with enough digits to check a figure by.
pub fn factor(value: f64) -> String {
    let decimals = decimals_for(value, 5).min(9);
    without_zeros(format!("{value:.decimals$}"))
}

/// By the clocks of `zone`, in the `strftime` format `pattern`.
pub fn time(time: Millis, zone: &TimeZone, pattern: &str) -> String {
    timestamp(time).to_zoned_datetime(zone.clone()).strftime(pattern).to_string()
}

/// Such as `1 node, 16 cores, 128 GiB`, without what is 0.
pub fn allocation(nodes: u32, cores: f64, gpus: u32, memory_bytes: i64) -> String {
    let counts = [(nodes.into(), "node"), (cores, "core"), (gpus.into(), "GPU")];
    let counts = counts.into_iter().filter(|(amount, _)| *amount > 0.0);
    let memory = (memory_bytes > 0).then(|| bytes(memory_bytes as f64));
    Vec::from_iter(counts.map(|(amount, noun)| quantity(amount, noun)).chain(memory)).join(", ")
}

pub fn power(watts: f64) -> String {
    scaled(watts * 1e3, &["mW", "W", "kW", "MW"])
}

pub fn bytes(bytes: f64) -> String {
    let units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
    let place = ((bytes.max(1.0).log2() / 10.0) as usize).min(units.len() - 1);
    format!("{} {}", number(bytes / 1024_f64.powi(place as i32)), units[place])
}

/// In its two largest units.
pub fn duration(seconds: f64) -> String {
    let units = [(86_400, "d"), (3600, "h"), (60, "min"), (1, "s")];
    let whole = seconds.round() as u64;
    let Some(place) = units.iter().position(|&(length, _)| whole >= length) else {
        return "0 s".to_owned();
    };
    let (length, name) = units[place];
    match units.get(place + 1).map(|&(shorter, name)| (whole % length / shorter, name)) {
        Some((rest @ 1.., shorter)) => format!("{} {name} {rest} {shorter}", whole / length),
        _ => format!("{} {name}", whole / length),
    }
}

pub fn hours(hours: f64) -> String {
    number(hours) + " h"
}

/// With commas between the thousands.
pub fn count(count: u64) -> String {
    match count / 1000 {
        0 => count.to_string(),
        thousands => format!("{},{:03}", self::count(thousands), count % 1000),
    }
}

/// For a noun whose plural ends in s.
pub fn several(amount: u64, noun: &str) -> String {
    quantity(amount as f64, noun)
}

/// The same for what has fractions, such as a pod's cores.
pub fn quantity(amount: f64, noun: &str) -> String {
    format!("{} {noun}{}", number(amount), if amount == 1.0 { "" } else { "s" })
}

/// Puts commas between the thousands of the number that `text` begins with.
pub fn grouped(text: &str) -> String {
    let (sign, text) = text.split_at(usize::from(text.starts_with('-')));
    let (whole, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    format!("{sign}{}{rest}", whole.parse().map_or_else(|_| whole.to_owned(), count))
}

/// Three significant digits or all the whole ones, without zeros at the end.
pub fn number(value: f64) -> String {
    if value.abs() >= 99.95 || value == 0.0 {
        let sign = if value < 0.0 { "-" } else { "" };
        return sign.to_owned() + &count(value.abs().round() as u64);
    }
    let decimals = decimals_for(value, 3).clamp(1, 9);
    without_zeros(format!("{value:.decimals$}"))
}

fn without_zeros(number: String) -> String {
    if !number.contains('.') {
        return number;
    }
    number.trim_end_matches('0').trim_end_matches('.').to_owned()
}

pub fn or_unknown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.to_owned(), show)
}

/// Shows what would move the cursor or reorder the text as an escape.
pub fn harmless(text: &str) -> String {
    if !text.contains(steers) {
        return text.to_owned();
    }
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if steers(letter) {
            shown.extend(letter.escape_default());
        } else {
            shown.push(letter);
        }
    }
    shown
}

pub fn steers(letter: char) -> bool {
    letter.is_control()
        || (!letter.is_ascii() && STEERING.iter().any(|range| range.contains(&letter)))
}

/// Three significant digits, in the one of `units`, each a thousand of the last, that suits.
fn scaled(mut value: f64, units: &[&str]) -> String {
    if value == 0.0 {
        return format!("0 {}", units[1]);
    }
    let mut unit = 0;
    while value.abs() >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals = decimals_for(value, 3).min(6);
    format!("{value:.decimals$} {}", units[unit])
}

fn decimals_for(value: f64, significant: u8) -> usize {
    // The nudge counts 9.996 as the 10.0 that it prints as.
    (f64::from(significant) - 1.0 - (value.abs() * 1.0005).log10().floor()) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_come_in_the_unit_that_suits_them() {
        let energies = [0.0, 2.5e-8, 0.01234, 0.9999, 1234.0].map(energy);
        assert_eq!(energies, ["0 Wh", "0.0250 mWh", "12.3 Wh", "1.00 kWh", "1.23 MWh"]);
        assert_eq!([0.5, 4.2e9].map(emissions), ["500 mg", "4200 t"]);
        let amounts = [-0.0, 0.000_123, -12.3].map(|amount| money(amount, "EUR"));
        assert_eq!(amounts, ["0.00 EUR", "0.00012 EUR", "-12.30 EUR"]);
        assert_eq!(
            [0.0, 0.012_34, 2.0, 10.0, -12_345.6].map(number),
            ["0", "0.0123", "2", "10", "-12,346"]
        );
        assert_eq!([0.0, 1536.0, 64.0 * 1024.0 * 1024.0].map(bytes), ["0 B", "1.5 KiB", "64 MiB"]);
        assert_eq!(
            [0.2, 59.6, 7530.0, 90_000.0].map(duration),
            ["0 s", "1 min", "2 h 5 min", "1 d 1 h"]
        );
    }

    #[test]
    fn a_factor_keeps_its_digits_however_small_it_is() {
        let factors = [0.0, 1.25, 148.758_1, 0.000_041_2, -0.052_349_9, 120_000.0];
        assert_eq!(factors.map(factor), ["0", "1.25", "148.76", "0.0000412", "-0.05235", "120000"]);
    }

    #[test]
    fn only_the_whole_is_covered_in_full() {
        assert_eq!([0.29, 1.0 - 1e-15, 1.0].map(coverage), ["29%", "99%", "100%"]);
    }

    #[test]
    fn a_part_of_a_core_is_not_rounded_away() {
        assert_eq!(allocation(1, 0.25, 0, 40 << 20), "1 node, 0.25 cores, 40 MiB");
        assert_eq!(allocation(8, 1024.0, 1, 0), "8 nodes, 1,024 cores, 1 GPU");
    }

    #[test]
    fn a_name_cannot_steer_the_terminal() {
        assert_eq!(harmless("a|b\n\u{1b}[2J\u{202e}é"), r"a|b\n\u{1b}[2J\u{202e}é");
    }
}
