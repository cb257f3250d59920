//! Which days to ask a provider for, and when to ask again. No I/O.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::Limits;
use crate::accounting::{DAY, HOUR, MINUTE, Millis, Slot, Window};
use crate::pricing::{Series, Standing};

/// When each day that was answered for is to be asked for again, if ever.
pub type Days = HashMap<i64, Option<Millis>>;

const WEEK: Millis = 7 * DAY;
/// The longest that a day which lacks values is left alone.
const LONGEST_WAIT: Millis = 28 * DAY;
/// A revisable value that has stood this long is not asked for again.
const REVISED_WITHIN: Millis = 365 * DAY;
/// Failures in a row before any wait, so that a repair can be tried at once.
const FREE_FAILURES: u32 = 2;
const LONGEST_BACK_OFF: Millis = 15 * MINUTE;

/// The UTC days of `wanted` that are due, in runs of at most `most`, the newest first.
pub fn due(wanted: Window, known: &Days, most: i64, now: Millis) -> Vec<RangeInclusive<i64>> {
    let mut runs: Vec<RangeInclusive<i64>> = Vec::new();
    let days = (wanted.start.div_euclid(DAY)..=(wanted.end - 1).div_euclid(DAY)).rev();
    for day in days.filter(|&day| is_due(known, day, now)) {
        match runs.last_mut() {
            Some(run) if *run.start() == day + 1 && run.end() - day < most => {
                *run = day..=*run.end()
            }
            _ => runs.push(day..=day),
        }
    }
    runs
}

pub fn is_due(known: &Days, day: i64, now: Millis) -> bool {
    // No wait is set to end later than this, unless the clock was ahead then.
    let age = now - (day + 1) * DAY;
    let latest = now + age.abs() + if age < 0 { HOUR } else { WEEK + DAY };
    known.get(&day).is_none_or(|due| due.is_some_and(|due| due <= now || due > latest))
}

/// The part of `days` that can have been published, in whole hours.
pub fn window(days: RangeInclusive<i64>, limits: Limits, now: Millis) -> Window {
    let horizon = ((now + limits.ahead).div_euclid(HOUR) + 1) * HOUR;
    Window { start: days.start() * DAY, end: horizon.min((days.end() + 1) * DAY) }
}

/// When to ask for a day again, now that `series` holds the answer. The older, the more rarely.
pub fn next_due(
    day: i64,
    series: &Series,
    bridges_gaps: bool,
    limits: Limits,
    now: Millis,
) -> Option<Millis> {
    let standing = |slot| series.of_slot(slot, bridges_gaps).map(|value| value.standing);
    let slots = || (day * Slot::PER_DAY..(day + 1) * Slot::PER_DAY).map(Slot);
    let end = (day + 1) * DAY;
    let wait = ((now - end) / 2).clamp(limits.poll, LONGEST_WAIT.max(limits.poll));
    // Days that come due together share a request.
    let after = |wait: Millis, unit: Millis| ((now + wait - 1).div_euclid(unit) + 1) * unit;
    if let Some(open) = slots().find(|&slot| standing(slot) < Some(Standing::Revisable)) {
        let unit = [WEEK, DAY, 1].into_iter().find(|&unit| unit <= wait).unwrap_or(1);
        let due = after(wait, unit).max(open.start() - limits.ahead);
        let settling = end + limits.settles_after;
        return Some(if now < settling { due.min(settling.max(now + limits.poll)) } else { due });
    }
    let is_revisable = slots().any(|slot| standing(slot) == Some(Standing::Revisable));
    (is_revisable && now - end < REVISED_WITHIN).then(|| after(wait.max(DAY), WEEK))
}

/// How long to leave a feed alone after so many failures in a row.
pub fn back_off(failures: u32) -> Millis {
    let doublings = failures.saturating_sub(FREE_FAILURES).min(8);
    if doublings == 0 { 0 } else { (MINUTE << doublings).min(LONGEST_BACK_OFF) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pricing::Value;

    const LIMITS: Limits =
        Limits { days: Some(3), poll: 15 * MINUTE, ahead: 0, settles_after: DAY };

    #[test]
    fn due_days_are_grouped_from_the_newest_on() {
        let known =
            Days::from([(4, None), (2, Some(12 * DAY)), (1, Some(0)), (9, Some(400 * DAY))]);
        let wanted = Window { start: HOUR, end: 10 * DAY };
        assert_eq!(due(wanted, &known, 3, 10 * DAY), [7..=9, 5..=6, 3..=3, 0..=1]);
    }

    #[test]
    fn a_day_is_asked_for_ever_more_rarely_until_it_is_definitive() {
        let asks = |standing: Option<Standing>| {
            let value = |standing| Value { standing, ..Value::new(0, DAY, 1.0, &"".into()) };
            let series: Series = standing.map(value).into_iter().collect();
            let times =
                std::iter::successors(Some(DAY), |&now| next_due(0, &series, true, LIMITS, now));
            times.take_while(|&time| time < 730 * DAY).collect::<Vec<_>>()
        };
        assert_eq!(asks(Some(Standing::Definitive)).len(), 1);
        let revisable = asks(Some(Standing::Revisable));
        assert!(revisable.len() < 25 && revisable.last() < Some(&(400 * DAY)), "{revisable:?}");
        let missing = asks(None);
        assert!(missing.len() < 60 && missing.contains(&(2 * DAY)), "{missing:?}");
        assert_eq!(missing[1], DAY + 15 * MINUTE);
    }
}
