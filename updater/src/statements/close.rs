//! Freezes a site's statements for a month.

use anyhow::{Result, bail, ensure};

use super::draft::local_time;
use super::{Calendar, Month, Statement, draft, readiness, text};
use crate::accounting::Millis;
use crate::config::{Config, Site};
use crate::store::statements::{self as stored, Frozen};
use crate::store::{Store, open_for_reading};

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub month: Month,
    pub force: bool,
    /// Billing begins with this month, though earlier ones have runs.
    pub first: bool,
    pub dry_run: bool,
}

#[derive(Debug)]
pub struct Closing {
    pub statements: Vec<Statement>,
    /// What was forced or would have to be, and what else the operator should know.
    pub warnings: Vec<String>,
}

/// It needs no updater's lock, and holds the database only to write the result.
pub fn close(config: &Config, site: &Site, request: Request, now: Millis) -> Result<Closing> {
    let Request { month, force, dry_run, .. } = request;
    let db = open_for_reading(&config.data.path)?;
    let store = (!dry_run).then(|| Store::open_beside_updater(&config.data.path)).transpose()?;
    if let Some(store) = &store {
        store.write(|writer| writer.adopt_tariffs(config, now))?;
    }
    let snapshot = db.unchecked_transaction()?;
    let calendar =
        Calendar { zone: site.time_zone.clone(), closed: stored::closed_months(&db, &site.id)? };
    readiness::check_order(&db, site, &calendar, request, now)?;
    let mut draft = draft(&db, site, month)?;
    let mut warnings = readiness::obstacles(&db, config, site, &draft, now)?;
    let forced = !warnings.is_empty();
    if forced && !force && !dry_run {
        bail!(
            "{month} is not ready to be closed:\n  - {}\n--force closes it as it stands; what comes later is billed as adjustments",
            warnings.join("\n  - ")
        );
    }
    warnings.extend(readiness::remarks(&db, config, site, month, &draft)?);
    let last_number = stored::last_number(&db)?;
    drop(snapshot);
    if let Some(store) = store {
        store.make_durable()?;
        store.write(|writer| {
            let is_as_read = stored::last_number(writer.connection())? == last_number
                && stored::closed_months(writer.connection(), &site.id)? == calendar.closed;
            ensure!(is_as_read, "another `joulebook close` came first: run this one again");
            for (number, (statement, lines)) in (last_number + 1..).zip(&mut draft.statements) {
                statement.number = Some(number);
                statement.closed_at = Some(local_time(now, site));
                statement.forced = forced;
                let (json, text) = (serde_json::to_string(statement)?, text::of(statement)?);
                let title = (&*site.id, month, &*statement.project);
                writer.add_statement(number, title, &Frozen { json, text }, lines)?;
            }
            writer.close_month(&site.id, month, draft.period)
        })?;
    }
    let statements = draft.statements.into_iter().map(|(statement, _)| statement).collect();
    Ok(Closing { statements, warnings })
}
