//! The recent slots' rollups, summed again in spans of 4, 16, 64, 256 and 1,024 slots.
//!
//! A span's sums are always those of the slots as they are stored: a write to a slot takes away the
//! sums of the spans around it. A span without a row has nothing in it.

use anyhow::Result;
use rusqlite::{Connection, params};

use super::rollups::{self, Grain, Layer};
use super::{Select, Writer};
use crate::accounting::{Millis, Slot, Window};

/// How many of the next shorter length make a span.
const PARTS: Millis = 4;
const LONGEST: Millis = PARTS.pow(5) * Slot::LENGTH;

/// Is given the start and the sums of a span or a slot.
type Take<'a> = &'a mut dyn FnMut(Millis, &[u8]) -> Result<()>;

/// Spans hold from here on, where every day has its slots.
pub fn since(db: &Connection) -> Result<Millis> {
    let sql = "SELECT until FROM rollup_days WHERE NOT has_slots ORDER BY until DESC";
    Ok(db.first(sql, [], |row| row.get(0))?.unwrap_or(Window::EVER.start))
}

/// Gives what the slots of `window` hold, in as few pieces as it can.
pub fn each(db: &Connection, cluster: i64, window: Window, take: Take) -> Result<()> {
    // The spans around the present have nothing after it.
    let rest = Window { start: window.end, end: round_up(window.end, LONGEST) };
    let is_last = window.length() > PARTS * Slot::LENGTH && !rollups::has_slots(db, cluster, rest)?;
    let end = if is_last { rest.end } else { window.end };
    each_up_to(LONGEST, db, cluster, Window { end, ..window }, take)
}

/// Gives the pieces that a span is the sum of.
pub fn each_part(db: &Connection, cluster: i64, span: Window, take: Take) -> Result<()> {
    each_up_to(span.length() / PARTS, db, cluster, span, take)
}

/// Up to `limit` of the spans that lack their sums, with their clusters. The shortest come first.
pub fn unsummed(db: &Connection, limit: u32) -> Result<Vec<(i64, Window)>> {
    let sql = "SELECT cluster, since, since + length FROM rollup_spans
               WHERE sums IS NULL ORDER BY length LIMIT ?";
    db.all(sql, [limit], |row| Ok((row.get(0)?, Window { start: row.get(1)?, end: row.get(2)? })))
}

fn each_up_to(
    length: Millis,
    db: &Connection,
    cluster: i64,
    window: Window,
    take: Take,
) -> Result<()> {
    if window.length() <= 0 {
        return Ok(());
    }
    if length == Slot::LENGTH {
        return rollups::each(db, Layer { cluster, is_expired: false }, Grain::Slot, window, take);
    }
    let (start, end) = (round_up(window.start, length), round_down(window.end, length));
    if start >= end {
        return each_up_to(length / PARTS, db, cluster, window, take);
    }
    let mut left = vec![Window { end: start, ..window }, Window { start: end, ..window }];
    db.each(
        "SELECT since, sums FROM rollup_spans
         WHERE cluster = ? AND length = ? AND since >= ? AND since < ?",
        [cluster, length, start, end],
        |row| {
            let start = row.get(0)?;
            match row.get_ref(1)?.as_blob_or_null()? {
                Some(sums) => take(start, sums)?,
                None => left.push(Window { start, end: start + length }),
            }
            Ok(())
        },
    )?;
    left.into_iter().try_for_each(|part| each_up_to(length / PARTS, db, cluster, part, take))
}

fn round_down(time: Millis, length: Millis) -> Millis {
    time - time.rem_euclid(length)
}

fn round_up(time: Millis, length: Millis) -> Millis {
    round_down(time + length - 1, length)
}

impl Writer<'_> {
    /// Call it when the rollups of the slots in `period` change.
    pub(super) fn spoil_spans(&self, cluster: i64, period: Window) -> Result<()> {
        let sql = "INSERT INTO rollup_spans VALUES (?, ?, ?, NULL)
                   ON CONFLICT DO UPDATE SET sums = NULL WHERE sums IS NOT NULL";
        let mut length = LONGEST;
        while length > Slot::LENGTH {
            for since in (round_down(period.start, length)..period.end).step_by(length as usize) {
                self.execute(sql, [cluster, length, since])?;
            }
            length /= PARTS;
        }
        Ok(())
    }

    pub(crate) fn put_span(&self, cluster: i64, span: Window, sums: &[u8]) -> Result<()> {
        self.execute(
            "UPDATE rollup_spans SET sums = ? WHERE cluster = ? AND length = ? AND since = ?",
            params![sums, cluster, span.length(), span.start],
        )
    }
}
