//! Lengths of time and sizes, as schedulers write them.

use std::time::Duration;

const PREFIXES: [&str; 6] = ["", "k", "m", "g", "t", "p"];

/// Reads `[DAYS-][[HOURS:]MINUTES:]SECONDS[.FRACTION]`.
pub fn duration(text: &str) -> Option<Duration> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let add = |sum: f64, part: &str| Some(sum * 60.0 + part.parse::<f64>().ok()?);
    let seconds =
        f64::from(days.parse::<u32>().ok()?) * 86_400.0 + clock.split(':').try_fold(0.0, add)?;
    Duration::try_from_secs_f64(seconds).ok().filter(|_| seconds < f64::from(u32::MAX))
}

/// Splits `1.5gb` into its number and its unit.
pub fn number_and_unit(text: &str) -> Option<(f64, &str)> {
    let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    Some((number.parse().ok()?, &text[number.len()..]))
}

/// `number` times `base` to the power that a prefix such as `G` stands for. Zero is unknown.
pub fn bytes(number: f64, base: f64, prefix: &str) -> Option<u64> {
    let (power, _) = (0..).zip(PREFIXES).find(|(_, known)| known.eq_ignore_ascii_case(prefix))?;
    let bytes = number * base.powi(power);
    (bytes >= 1.0).then_some(bytes as u64)
}
