//! What keeps a month from being closed, and what its closer should know.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use rusqlite::Connection;

use super::draft::local_time;
use super::{Calendar, Draft, Month, Request};
use crate::accounting::{Millis, Window};
use crate::config::{Cluster, Config, Site};
use crate::pricing::Kind;
use crate::queries::job_label;
use crate::store::{Select, cursors, factors, recomputes, statements as stored, tariffs};
use crate::tariffs::{Field, Item, Rule, Subject};
use crate::text::format;

/// Runs, rules or values that a message names.
const EXAMPLES: usize = 5;

/// No force overrides these.
pub fn check_order(
    db: &Connection,
    site: &Site,
    calendar: &Calendar,
    Request { month, first, dry_run, .. }: Request,
    now: Millis,
) -> Result<()> {
    if let Some(((begin, _), (last, _))) = calendar.closed.first().zip(calendar.closed.last()) {
        ensure!(month >= *begin, "billing began with {begin}, so {month} cannot be closed");
        ensure!(
            month > *last,
            "{month} is closed: `joulebook statement --month {month}` prints it"
        );
        ensure!(month == last.next(), "months close in order, and {} is next", last.next());
        return Ok(());
    }
    ensure!(calendar.period(month).start <= now, "{month} has not begun");
    // Logs and imports bring runs from before the books, which can be billed but need not be.
    let (mut earliest, mut oldest) = (month, None::<Month>);
    for (cluster, name) in stored::clusters_of(db, &site.id)? {
        let month_of = |time| Month::containing(time, &calendar.zone);
        let opened = month_of(cursors::cluster(db, &name)?.since);
        let sql = "SELECT min(started) FROM runs WHERE +cluster = ?";
        let mut first =
            db.query_row(sql, [cluster], |row| row.get::<_, Option<_>>(0))?.map(month_of);
        stored::expired(db, cluster, |key, _| first = first.into_iter().chain([key.month]).min())?;
        earliest = first.map_or(earliest, |first| earliest.min(first.max(opened)));
        oldest = oldest.into_iter().chain(first).chain([opened]).min();
    }
    let oldest = oldest.unwrap_or(month);
    ensure!(month >= oldest, "the books begin in {oldest}, so {month} cannot be closed");
    ensure!(
        earliest >= month || first || dry_run,
        "months close in order, and the books begin in {earliest}: close that first, or give --first to begin with {month} and never bill the months before it"
    );
    Ok(())
}

/// What only force overrides.
pub fn obstacles(
    db: &Connection,
    config: &Config,
    site: &Site,
    draft: &Draft,
    now: Millis,
) -> Result<Vec<String>> {
    let (mut found, end) = (Vec::new(), draft.period.end);
    let statements = || draft.statements.iter().map(|(statement, _)| statement);
    let has_tariff = !config.tariffs_of(site).is_empty()
        || statements().flat_map(|of| &of.lines).any(|line| line.reason.item.is_tariff());
    for (lacks, what) in [
        (site.currency.is_none(), "a `currency` in its entry of `sites`"),
        (site.price.is_empty() && !has_tariff, "a `price` in its entry of `sites`, or `tariffs`"),
    ] {
        let id = &site.id;
        found.extend(
            lacks.then(|| format!("the site {id} is not configured for bills: it needs {what}")),
        );
    }
    if now < end {
        found.push("the month is not over".to_owned());
    }
    for cluster in config.clusters.iter().filter(|cluster| cluster.site.id == site.id) {
        found.extend(of_cluster(db, cluster, draft.period, now)?);
    }
    for (item, problem) in [
        (Item::NoPrice, "have no price; `joulebook recompute` applies a new one to the past"),
        (Item::ProvisionalPrice, "have a provisional price"),
    ] {
        let notes = statements().flat_map(|of| &of.notes).filter(|note| note.item == item);
        let kwh = notes.map(|note| note.quantity).reduce(|a, b| a + b);
        found.extend(kwh.map(|kwh| format!("{} {problem}", format::energy(kwh))));
    }
    for (runs, problem) in [
        (&draft.unsettled, "unsettled, as readings or enhancers are awaited"),
        (&draft.runaways, "unsettled, as no node holds what the scheduler calls running"),
    ] {
        let names = runs.iter().take(EXAMPLES).map(|&run| job_label(db, run));
        let names = names.collect::<Result<Vec<_>>>()?.join(", ");
        found.extend(
            (!runs.is_empty()).then(|| format!("{} runs are {problem}: {names}", runs.len())),
        );
    }
    found.dedup();
    Ok(found)
}

fn of_cluster(
    db: &Connection,
    cluster: &Cluster,
    period: Window,
    now: Millis,
) -> Result<Vec<String>> {
    let Ok(cursor) = cursors::cluster(db, &cluster.id) else {
        return Ok(vec![format!("cluster {} has never been read", cluster.id)]);
    };
    let (mut found, site, end) = (Vec::new(), &cluster.site, period.end);
    let mut reached =
        vec![(format!("cluster {}", cluster.id), cursor.read_until.unwrap_or(cursor.since))];
    for updater in &cluster.updaters {
        let until = cursors::updater(db, &updater.id).map_or(cursor.since, |of| of.settled_until);
        reached.push((format!("updater {}", updater.id), until));
    }
    for (source, until) in reached.into_iter().filter(|&(_, until)| until < end && now >= end) {
        found.push(format!("{source} is behind: it has been read to {}", local_time(until, site)));
    }
    for pending in factors::pending(db, cursor.id, period)? {
        if pending.kind == Kind::Price && pending.is_headline {
            let (since, slots) = (local_time(pending.span.start, site), pending.slots);
            found.push(format!(
                    "cluster {} has {slots} slots with a provisional price or none from {}, the first at {since}",
                    cluster.id, pending.provider
                ));
        }
    }
    if recomputes::is_unfinished(db, cursor.id)? {
        found.push(format!("`joulebook recompute` has not finished with cluster {}", cluster.id));
    }
    Ok(found)
}

/// What stands in nobody's way, and may yet be a mistake.
pub fn remarks(
    db: &Connection,
    config: &Config,
    site: &Site,
    month: Month,
    draft: &Draft,
) -> Result<Vec<String>> {
    Ok([
        unapplied_tariffs(db, config, site, draft.period)?,
        late_beginnings(db, site, draft.period)?,
        unused_rules(db, site, month, draft)?,
    ]
    .concat())
}

/// A misspelt partition or state would quietly take a rule's charges off the bills.
fn unused_rules(db: &Connection, site: &Site, month: Month, draft: &Draft) -> Result<Vec<String>> {
    let mut tariffs = BTreeMap::new();
    for (cluster, _) in stored::clusters_of(db, &site.id)? {
        let schedule = tariffs::schedule(db, cluster)?;
        tariffs.extend(schedule.during(draft.period).map(|of| (of.id, of.tariff.clone())));
    }
    let runs = Vec::from_iter(draft.subjects.iter().cloned().map(Subject::new));
    let rules = tariffs.values().flat_map(|tariff| &tariff.rules);
    let mut unused =
        rules.filter(|rule| !runs.is_empty() && !runs.iter().any(|run| run.fits(rule)));
    let warning = |Rule { name, matches, .. }: &Rule| {
        let fits_none =
            |of: &(&Field, &Vec<_>)| !runs.iter().any(|run| run.fits_one_of(*of.0, of.1));
        let hint = matches.iter().find(fits_none).map(|(&field, _)| values_of(field, &runs));
        format!("the rule {name:?} fits no run of {month}{}", hint.unwrap_or_default())
    };
    let mut warnings = Vec::from_iter(unused.by_ref().take(EXAMPLES).map(warning));
    warnings.extend(
        Some(unused.count())
            .filter(|&more| more > 0)
            .map(|more| format!("nor do {more} more rules")),
    );
    Ok(warnings)
}

fn values_of(field: Field, runs: &[Subject]) -> String {
    // Slurm adds who cancelled a job.
    let texts = runs.iter().filter_map(|run| run.get(field).split(" by ").next());
    let all = BTreeSet::from_iter(texts.filter(|text| !text.is_empty()));
    let (name, rest) = (<&str>::from(field), if all.len() > EXAMPLES { ", ..." } else { "" });
    match Vec::from_iter(all.iter().take(EXAMPLES).map(|text| format!("{text:?}"))).join(", ") {
        named if named.is_empty() => format!(": none has a `{name}`"),
        named => format!(": their `{name}` is {named}{rest}"),
    }
}

fn late_beginnings(db: &Connection, site: &Site, period: Window) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for (_, name) in stored::clusters_of(db, &site.id)? {
        let cursors::ClusterCursor { id, since, .. } = cursors::cluster(db, &name)?;
        // A log is read from its top.
        let sql = "SELECT 1 FROM runs WHERE ended < ? AND +cluster = ?";
        let reaches_back = || db.first(sql, [period.start, id], |_| Ok(()));
        if period.start < since && since < period.end && reaches_back()?.is_none() {
            warnings.push(format!(
                "the books of cluster {name} begin at {}: the month's jobs that had ended by then are not billed",
                local_time(since, site)
            ));
        }
    }
    Ok(warnings)
}

fn unapplied_tariffs(
    db: &Connection,
    config: &Config,
    site: &Site,
    period: Window,
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for (cluster, name) in stored::clusters_of(db, &site.id)? {
        let schedule = tariffs::schedule(db, cluster)?;
        if let Some(time) = tariffs::first_difference(&schedule, config.tariffs_of(site), period) {
            warnings.push(format!(
                "at {}, cluster {name} is billed by the tariff that it had then, not by the configured one; `joulebook recompute` applies that to the past",
                local_time(time, site)
            ));
        }
    }
    Ok(warnings)
}
