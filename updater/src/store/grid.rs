//! What providers have published, and when each may be asked again.

use std::sync::Arc;

use anyhow::Result;
use rusqlite::{Connection, params};

use super::{Select, Writer};
use crate::accounting::{Millis, Slot, Window};
use crate::config::Site;
use crate::grid::plan::Days;
use crate::pricing::{BRIDGE, Grid, STAND_IN_FOR, Series, Value};

/// In place of a day, for a feed that is read whole.
pub const ALL_DAYS: i64 = -1;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wait {
    pub until: Millis,
    /// In a row.
    pub failures: u32,
    pub cause: String,
}

/// All that the site's rates in `period` depend on.
pub fn of_site(db: &Connection, site: &Site, period: Window) -> Result<Grid> {
    let margin = Window { start: period.start - STAND_IN_FOR, end: period.end };
    site.feeds.iter().map(|feed| Ok((feed.key.clone(), series(db, &feed.key, margin)?))).collect()
}

/// Like [`of_site`], with `newer` values laid over the stored ones.
pub fn of_site_with(db: &Connection, site: &Site, period: Window, newer: &Grid) -> Result<Grid> {
    let mut grid = of_site(db, site, period)?;
    let margin = Window { start: period.start - STAND_IN_FOR - BRIDGE, end: period.end + BRIDGE };
    for (feed, series) in &mut grid {
        let values = newer.get(feed).into_iter().flat_map(|newer| newer.during(margin));
        values.for_each(|value| series.insert(value.clone()));
    }
    Ok(grid)
}

/// The values of `period`, and the neighbours that can bridge a gap in it.
pub fn series(db: &Connection, feed: &str, period: Window) -> Result<Series> {
    let mut statement = db.prepare_cached(
        "SELECT since, until, per_kwh, (SELECT text FROM names WHERE id = currency),
                (SELECT text FROM names WHERE id = origin), standing
         FROM grid_values WHERE feed = (SELECT id FROM names WHERE text = ?) AND until >= ?
         ORDER BY until",
    )?;
    let mut rows = statement.query(params![feed, period.start - BRIDGE])?;
    let (mut series, mut origin) = (Series::default(), Arc::from(""));
    while let Some(row) = rows.next()? {
        let start = row.get(0)?;
        if start > period.end + BRIDGE {
            break;
        }
        let text = |column| anyhow::Ok(row.get_ref(column)?.as_str()?);
        if *origin != *text(4)? {
            origin = text(4)?.into();
        }
        series.insert(Value {
            currency: Some(text(3)?).filter(|code| !code.is_empty()).map(Arc::from),
            standing: text(5)?.parse()?,
            ..Value::new(start, row.get(1)?, row.get(2)?, &origin)
        });
    }
    Ok(series)
}

/// That of the feed's newest value, where it names one.
pub fn currency(db: &Connection, feed: &str) -> Result<Option<String>> {
    let sql = "SELECT (SELECT text FROM names WHERE id = currency) FROM grid_values
               WHERE feed = (SELECT id FROM names WHERE text = ?) ORDER BY until DESC LIMIT 1";
    Ok(db.first(sql, [feed], |row| row.get(0))?.filter(|code: &String| !code.is_empty()))
}

pub fn days(db: &Connection, feed: &str) -> Result<Days> {
    let sql = "SELECT day, due FROM grid_days WHERE feed = (SELECT id FROM names WHERE text = ?)";
    Ok(db.all(sql, [feed], |row| row.try_into())?.into_iter().collect())
}

/// The start of a cluster's first slot whose headline provider has yet to answer for it.
pub fn first_unanswered(db: &Connection, cluster: i64) -> Result<Option<Millis>> {
    let sql = "SELECT slot FROM factors INDEXED BY provisional_factors
               WHERE cluster = ? AND rank = 0 AND provisional AND NOT EXISTS (
                   SELECT 1 FROM grid_days WHERE feed = factors.feed AND day IN (slot / ?, ?)
               ) ORDER BY slot LIMIT 1";
    db.first(sql, [cluster, Slot::PER_DAY, ALL_DAYS], |row| Ok(Slot(row.get(0)?).start()))
}

pub fn file_digest(db: &Connection, feed: &str) -> Result<Option<String>> {
    db.first("SELECT digest FROM grid_files WHERE feed = ?", [feed], |row| row.get(0))
}

pub fn wait(db: &Connection, subject: &str) -> Result<Wait> {
    let sql = "SELECT until, failures, cause FROM grid_waits WHERE subject = ?";
    let wait = db.first(sql, [subject], |row| {
        Ok(Wait { until: row.get(0)?, failures: row.get(1)?, cause: row.get(2)? })
    })?;
    Ok(wait.unwrap_or_default())
}

impl Writer<'_> {
    /// Stores `new` in the place of `old`, and returns the stretch in which they differ.
    pub fn replace_series(
        &mut self,
        feed: &str,
        old: &Series,
        new: &Series,
    ) -> Result<Option<Window>> {
        let feed = self.name(feed)?;
        for Value { span, .. } in old.not_in(new) {
            self.execute("DELETE FROM grid_values WHERE feed = ? AND until = ?", [feed, span.end])?;
        }
        let mut changed: Option<Window> = None;
        for Value { span, per_kwh, currency, origin, standing } in new.not_in(old) {
            let values = params![
                feed,
                span.end,
                span.start,
                per_kwh,
                self.name(currency.as_deref().unwrap_or_default())?,
                self.name(origin)?,
                <&str>::from(standing),
            ];
            self.execute("INSERT INTO grid_values VALUES (?,?,?,?,?,?,?)", values)?;
            changed.get_or_insert(*span).end = span.end;
        }
        Ok(changed)
    }

    pub fn set_due(&mut self, feed: &str, day: i64, due: Option<Millis>) -> Result<()> {
        let values = params![self.name(feed)?, day, due];
        self.execute("REPLACE INTO grid_days VALUES (?,?,?)", values)
    }

    /// `None` while a file is being stored.
    pub fn set_file_digest(&mut self, feed: &str, digest: Option<&str>) -> Result<()> {
        match digest {
            Some(digest) => self.execute("REPLACE INTO grid_files VALUES (?, ?)", [feed, digest]),
            None => self.execute("DELETE FROM grid_files WHERE feed = ?", [feed]),
        }
    }

    pub fn set_wait(&mut self, subject: &str, wait: &Wait) -> Result<()> {
        let values = params![subject, wait.until, wait.failures, wait.cause];
        self.execute("REPLACE INTO grid_waits VALUES (?,?,?,?)", values)
    }
}
