//! Figures and names as people read them at a terminal.

use std::ops::RangeInclusive;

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

/// To the cent, or to two significant digits where that is finer.
pub fn money(amount: f64, currency: &str) -> String {
    let decimals = if amount == 0.0 { 2 } else { decimals_for(amount, 2).clamp(2, 9) };
    format!("{amount:.decimals$} {}", harmless(currency)).trim_end().to_owned()
}

pub fn percent(percent: f64) -> String {
    format!("{percent:.0}%")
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
    format!("{} {noun}{}", count(amount), if amount == 1 { "" } else { "s" })
}

/// Three significant digits or all the whole ones, without zeros at the end.
pub fn number(value: f64) -> String {
    if value.abs() >= 99.95 || value == 0.0 {
        let sign = if value < 0.0 { "-" } else { "" };
        return sign.to_owned() + &count(value.abs().round() as u64);
    }
    let decimals = decimals_for(value, 3).clamp(1, 9);
    format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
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
        let amounts = [0.0, 0.000_123, -12.3].map(|amount| money(amount, "EUR"));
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
    fn a_name_cannot_steer_the_terminal() {
        assert_eq!(harmless("a|b\n\u{1b}[2J\u{202e}é"), r"a|b\n\u{1b}[2J\u{202e}é");
    }
}
