//! From the times that rows give to the stretches that their values hold for.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, ToSpan};

use super::layout::End;
use super::times::{DateOrder, Day, Moment};
use crate::accounting::{DAY, HOUR, Millis, SECOND, Window, timestamp};
use crate::pricing::FOREVER;

pub struct Entry {
    pub line: u64,
    pub start: Moment,
    pub end: Option<End>,
    pub value: Option<f64>,
}

/// An entry whose start is known.
struct Placed<'a> {
    entry: &'a Entry,
    clock: DateTime,
    start: Millis,
    /// Whether the clock shows this time twice.
    is_repeated: bool,
}

/// In order of time. A later one may cut an earlier one short.
pub fn resolve(
    entries: &[Entry],
    order: Option<DateOrder>,
    zone: &TimeZone,
) -> Result<Vec<(Window, f64)>> {
    let order = order.map_or_else(|| date_order(entries), Ok)?;
    let mut rows = place(entries, order, zone)?;
    rows.sort_unstable_by_key(|row| (row.start, row.entry.line));
    for [earlier, row] in rows.array_windows() {
        ensure!(
            earlier.start != row.start || earlier.entry.value == row.entry.value,
            "line {}: line {} has another value for the same time",
            row.entry.line,
            earlier.entry.line
        );
    }
    rows.dedup_by_key(|row| row.start);
    let rhythm = Rhythm::of(&rows);
    let mut spans = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let Some(value) = row.entry.value else { continue };
        if row.is_repeated && matches!(rhythm, Rhythm::Steps(step) if step <= HOUR) {
            let twins = rows[index.saturating_sub(60)..].iter().take(121);
            ensure!(
                twins.filter(|other| other.clock == row.clock).count() == 2,
                "line {}: the clocks go back, so {} happens twice, but it has one row: add the \
                 other, write the times with offsets, or set `time_zone` to one without summer time",
                row.entry.line,
                row.clock.strftime("%F %R")
            );
        }
        let next = rows.get(index + 1).map(|next| next.start);
        let end = match stated_end(row, next, order, zone)? {
            Some(end) => end,
            None => rhythm.end(&rows, index, zone).unwrap_or(FOREVER).min(next.unwrap_or(FOREVER)),
        };
        spans.push((Window { start: row.start, end }, value));
    }
    Ok(spans)
}

/// One date with a number over 12 settles the whole file.
fn date_order(entries: &[Entry]) -> Result<DateOrder> {
    let mut doubt = None;
    for entry in entries {
        let end = if let Some(End::At(end)) = &entry.end { Some(end.day) } else { None };
        for day in [entry.start.day].into_iter().chain(end) {
            match day {
                Day::Unordered { first: 13.., .. } => return Ok(DateOrder::DayFirst),
                Day::Unordered { second: 13.., .. } => return Ok(DateOrder::MonthFirst),
                Day::Unordered { first, second, year } if first != second => {
                    doubt.get_or_insert((entry.line, first, second, year));
                }
                _ => {}
            }
        }
    }
    let Some((line, first, second, year)) = doubt else { return Ok(DateOrder::DayFirst) };
    bail!(
        "line {line}: {first:02}/{second:02}/{year} can be read in two ways: set `date_order` to \
         day_first or month_first"
    )
}

/// The first row of a time that the clock shows twice is the earlier, in the file's direction.
fn place<'a>(entries: &'a [Entry], order: DateOrder, zone: &TimeZone) -> Result<Vec<Placed<'a>>> {
    let clock = |entry: &Entry| {
        entry
            .start
            .civil(order)
            .with_context(|| format!("line {}: there is no such date", entry.line))
    };
    let ends = [entries.first(), entries.last()].map(|end| end.and_then(|end| clock(end).ok()));
    let (mut rows, mut seen) = (Vec::with_capacity(entries.len()), HashSet::new());
    for index in 0..entries.len() {
        let entry = &entries[if ends[0] > ends[1] { entries.len() - 1 - index } else { index }];
        let clock = clock(entry)?;
        let time = entry.start.zone().unwrap_or(zone).to_ambiguous_timestamp(clock);
        let is_repeated = matches!(time.offset(), AmbiguousOffset::Fold { .. });
        if matches!(time.offset(), AmbiguousOffset::Gap { .. }) && entry.start.clock.is_some() {
            ensure!(
                entry.value.is_none(),
                "line {}: the clocks go forward, so there is no {}: remove the row, or set \
                 `time_zone` to the one that the file is in",
                entry.line,
                clock.strftime("%F %R")
            );
            continue;
        }
        let start =
            if is_repeated && !seen.insert(clock) { time.later() } else { time.compatible() };
        rows.push(Placed { entry, clock, start: start?.as_millisecond(), is_repeated });
    }
    Ok(rows)
}

fn stated_end(
    row: &Placed,
    next: Option<Millis>,
    order: DateOrder,
    zone: &TimeZone,
) -> Result<Option<Millis>> {
    let moment = match &row.entry.end {
        None => return Ok(None),
        Some(End::At(moment)) => moment.clone(),
        Some(End::Clock(clock)) => Moment { day: row.entry.start.day, clock: Some(clock.clone()) },
    };
    let line = row.entry.line;
    let mut clock =
        moment.civil(order).with_context(|| format!("line {line}: there is no such date"))?;
    let zone = moment.zone().or(row.entry.start.zone()).unwrap_or(zone);
    let instant = |clock: DateTime| anyhow::Ok(zone.to_timestamp(clock)?.as_millisecond());
    if row.is_repeated {
        return Ok(None);
    }
    let goes_on = match &moment.clock {
        None if row.clock != row.clock.start_of_day() => false,
        // "To 31 January" includes that day, and "to 1 February" does not.
        None => clock == row.clock || (clock.day() != 1 && Some(instant(clock)?) != next),
        Some(_) => matches!(row.entry.end, Some(End::Clock(_))) && clock <= row.clock,
    };
    if goes_on {
        clock = clock.tomorrow()?;
    }
    // 23:59 and 00:29:59 stand for the full minute that follows.
    if clock.minute() % 5 == 4 {
        clock = clock.checked_add(SignedDuration::from_secs(60 - i64::from(clock.second())))?;
    }
    let end = instant(clock)?;
    ensure!(end > row.start, "line {line}: it ends before it starts");
    Ok(Some(end))
}

/// How a file's rows follow each other. Where they keep a rhythm, a missing row is a hole.
#[derive(Clone, Copy)]
enum Rhythm {
    /// The usual gap, of less than a day.
    Steps(Millis),
    Calendar(jiff::Span),
    /// Each value holds until the next, and the last one for good.
    Changes,
}

impl Rhythm {
    fn of(rows: &[Placed]) -> Self {
        let mut counts: HashMap<Millis, usize> = HashMap::new();
        let mut fine = 0;
        for [row, next] in rows.array_windows() {
            let gap = match (next.start - row.start + HOUR) / DAY {
                0 => next.start - row.start,
                28..=31 => 30 * DAY,
                365..=366 => 365 * DAY,
                days => days * DAY,
            };
            *counts.entry(gap).or_default() += 1;
            fine += usize::from(gap <= HOUR);
        }
        let is_most = |count: usize| 2 * count >= rows.len();
        match counts.into_iter().max_by_key(|&(gap, count)| (count, -gap)) {
            // The step may change along the file, as from hours to quarter hours.
            Some((gap, _)) if gap <= HOUR && 2 * fine + 1 >= rows.len() => Self::Steps(gap),
            Some((gap, count)) if is_most(count) => match gap / DAY {
                0 => Self::Steps(gap),
                days @ (1 | 7) => Self::Calendar(days.days()),
                30 => Self::Calendar(1.month()),
                365 => Self::Calendar(1.year()),
                _ => Self::Changes,
            },
            _ => Self::Changes,
        }
    }

    /// The latest that the row at `index` can end.
    fn end(self, rows: &[Placed], index: usize, zone: &TimeZone) -> Option<Millis> {
        let row = &rows[index];
        let gap = |from: Option<usize>| Some(rows.get(from? + 1)?.start - rows[from?].start);
        match self {
            Self::Steps(step) if step <= HOUR => {
                let fine = |from| gap(from).filter(|&gap| (SECOND..=HOUR).contains(&gap));
                let neighbours = fine(index.checked_sub(1)).max(fine(Some(index + 1)));
                let own = fine(Some(index)).filter(|&own| index == 0 || Some(own) <= neighbours);
                Some(row.start + own.or(fine(index.checked_sub(1))).unwrap_or(step))
            }
            // Day and night rates alternate, so only the last row is cut.
            Self::Steps(step) => {
                let last = gap(index.checked_sub(2)).unwrap_or(step);
                Some(row.start + if index + 1 == rows.len() { last } else { DAY })
            }
            Self::Calendar(span) => {
                let zone = row.entry.start.zone().unwrap_or(zone).clone();
                let end = timestamp(row.start).to_zoned_datetime(zone).checked_add(span).ok()?;
                let end = end.timestamp().as_millisecond();
                // With offsets written out, a clock change moves the next row by an hour.
                let next = rows.get(index + 1).map(|next| next.start);
                Some(next.filter(|&next| next <= end + HOUR).unwrap_or(end))
            }
            Self::Changes => None,
        }
    }
}
