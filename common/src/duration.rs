//! Durations as Prometheus writes them: `15m`, `1h30m`, `1y`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

const DAY: u64 = 86_400_000;
const MILLISECONDS: [(&str, u64); 7] = [
    ("y", 365 * DAY),
    ("w", 7 * DAY),
    ("d", DAY),
    ("h", 3_600_000),
    ("m", 60_000),
    ("s", 1000),
    ("ms", 1),
];
/// Keeps sums of times and durations far from overflowing.
const LONGEST: u64 = 1000 * 365 * DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PromDuration(pub Duration);

impl FromStr for PromDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || {
            "expected a duration such as 90s, 1h30m or 30d: whole numbers with the units \
             y, w, d, h, m, s and ms, the largest first"
                .to_owned()
        };
        let mut rest = text.trim();
        if rest == "0" {
            return Ok(Self(Duration::ZERO));
        }
        let mut units = MILLISECONDS.iter();
        let mut total = 0u64;
        loop {
            let digits = rest.find(|c: char| !c.is_ascii_digit()).ok_or_else(malformed)?;
            let count: u64 = rest[..digits].parse().map_err(|_| malformed())?;
            rest = &rest[digits..];
            let (unit, tail) =
                rest.split_at(rest.find(|c: char| c.is_ascii_digit()).unwrap_or(rest.len()));
            let (_, size) = units.find(|(name, _)| *name == unit.trim()).ok_or_else(malformed)?;
            total = total.saturating_add(count.saturating_mul(*size));
            rest = tail;
            if rest.is_empty() {
                break;
            }
        }
        if total > LONGEST {
            return Err("a duration can be at most 1000y".to_owned());
        }
        Ok(Self(Duration::from_millis(total)))
    }
}

impl fmt::Display for PromDuration {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut rest = self.0.as_millis();
        if rest == 0 {
            return out.write_str("0s");
        }
        for (unit, size) in &MILLISECONDS[2..] {
            let count = rest / u128::from(*size);
            rest %= u128::from(*size);
            if count > 0 {
                write!(out, "{count}{unit}")?;
            }
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for PromDuration {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_and_written() {
        for (text, milliseconds, written) in [
            ("0", 0, "0s"),
            ("15m", 900_000, "15m"),
            ("1h 30m", 5_400_000, "1h30m"),
            ("24h0m0s", DAY, "1d"),
            ("1s500ms", 1500, "1s500ms"),
            ("1y1w", 372 * DAY, "372d"),
        ] {
            let duration: PromDuration = text.parse().unwrap();
            assert_eq!(duration.0, Duration::from_millis(milliseconds));
            assert_eq!(duration.to_string(), written);
        }
    }

    #[test]
    fn what_is_ambiguous_or_huge_is_refused() {
        for text in ["", "15", "1M", "1.5h", "-1s", "m", "1m1h", "1m1m", "1001y", "9999999999999y"]
        {
            assert!(text.parse::<PromDuration>().is_err(), "{text}");
        }
    }
}
