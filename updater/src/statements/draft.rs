//! What a site's statements for a month would be now. It only reads.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Context, Result};
use rusqlite::Connection;

use super::{Billed, Calendar, Key, Line, Month, Note, Statement, totals};
use crate::accounting::{Window, timestamp};
use crate::config::Site;
use crate::pricing::Kind;
use crate::queries::{Billables, Headlines, Reason};
use crate::store::factors::{self, Origin};
use crate::store::{statements as stored, tariffs};
use crate::tariffs::{Account, Field, Item, Sum, UNIT, units};

/// No real line comes near it, and no sum of lines below it overflows.
const MAX_MINOR_UNITS: i64 = 1 << 53;

/// What a line's runs now come to, and what statements have billed for it.
type Entry = (Key, (Sum, Billed));

pub struct Draft {
    pub period: Window,
    /// By project, each with what it bills.
    pub statements: Vec<(Statement, Vec<(Key, Billed)>)>,
    /// The runs that ended in the month and await figures.
    pub unsettled: Vec<i64>,
    pub runaways: Vec<i64>,
    /// The fields that tariffs can ask about, of each kind of run in the month.
    pub subjects: HashSet<[String; 7], foldhash::fast::RandomState>,
}

/// The month that is next to be closed takes the adjustments, so for that it reads every stored run
/// since the site's first closed month. `db` should be in a transaction.
pub fn draft(db: &Connection, site: &Site, month: Month) -> Result<Draft> {
    let closed = stored::closed_months(db, &site.id)?;
    let is_next = closed.last().is_some_and(|(last, _)| last.next() == month);
    let calendar = Calendar { zone: site.time_zone.clone(), closed };
    let adjusted = if is_next { &calendar.closed[..] } else { &[] };
    let mut draft = Draft {
        period: calendar.period(month),
        statements: Vec::new(),
        unsettled: Vec::new(),
        runaways: Vec::new(),
        subjects: HashSet::default(),
    };
    let is_billed = |key: &Key| key.month == month || adjusted.iter().any(|of| of.0 == key.month);
    let (mut clusters, mut books) = (BTreeMap::new(), BTreeMap::<Key, (Sum, Billed)>::new());
    for (cluster, name) in stored::clusters_of(db, &site.id)? {
        let [carbon, price] =
            [Kind::Carbon, Kind::Price].map(|of| factors::origins(db, cluster, of, draft.period));
        clusters.insert(cluster, Cluster { name, carbon: carbon?, price: price? });
        let mut add = |key: Key, sum| {
            if is_billed(&key) {
                books.entry(key).or_default().0.add(sum);
            }
        };
        draft.tally_runs(db, cluster, month, adjusted, &mut add)?;
        stored::expired(db, cluster, add)?;
        stored::billed(db, cluster, |key, line| {
            if is_billed(&key) {
                let billed = &mut books.entry(key).or_default().1;
                billed.quantity += line.quantity;
                billed.amount += line.amount;
            }
        })?;
    }
    for entries in Vec::from_iter(books).chunk_by(|a, b| a.0.project == b.0.project) {
        let mut statement = heading(site, month, draft.period, entries);
        name_providers(&mut statement, entries, &clusters);
        let billed = amounts_due(month, entries)?;
        for (key, due) in &billed {
            let version = key.account.tariff.map(|id| tariffs::version(db, id)).transpose()?;
            let mut line = Line {
                month: key.month,
                adjustment: key.month != month,
                cluster_id: clusters[&key.cluster].name.clone(),
                reason: Reason::new(&key.account, due.quantity, version.as_ref()),
                amount: key.account.currency.decimal(due.amount),
                amount_minor: due.amount,
            };
            if !line.adjustment && !key.account.item.is_tariff() {
                line.reason.rate = mean_price(key, entries);
            }
            match key.account.item {
                Item::IncludedElectricity => statement.not_charged.push(line),
                _ => statement.lines.push(line),
            }
        }
        statement.totals = totals(&statement.lines);
        if statement.runs > 0 || !billed.is_empty() {
            draft.statements.push((statement, billed));
        }
    }
    Ok(draft)
}

/// With the providers that come first in any of the month's slots.
struct Cluster {
    name: String,
    carbon: Vec<Origin>,
    price: Vec<Origin>,
}

impl Draft {
    fn tally_runs(
        &mut self,
        db: &Connection,
        cluster: i64,
        month: Month,
        adjusted: &[(Month, Window)],
        mut take: impl FnMut(Key, Sum),
    ) -> Result<()> {
        let start = adjusted.first().map_or(self.period.start, |(_, first)| first.start);
        let runs = Billables { cluster, period: Window { start, ..self.period } };
        let Some(ids) = runs.ids(db)? else { return Ok(()) };
        let schedule = tariffs::schedule(db, cluster)?;
        let (mut headlines, mut own) = (Headlines::new(cluster), Vec::new());
        let mut projects: BTreeMap<String, BTreeMap<(Month, Account), Sum>> = BTreeMap::new();
        runs.each(db, ids, |run| {
            let (usage, extent) = (&run.usage, run.usage.extent());
            headlines.fill(db, usage, &mut own)?;
            let sums = projects.entry(usage.subject.get(Field::Account).to_owned()).or_default();
            let touched = &adjusted[adjusted.partition_point(|of| of.1.end <= extent.start)..];
            for &(closed, period) in touched.iter().take_while(|of| of.1.start < extent.end) {
                usage.tally(period, &schedule, &own, |account, sum| {
                    if account.item.is_money() {
                        sums.entry((closed, account)).or_default().add(sum);
                    }
                });
            }
            if extent.end <= self.period.start {
                return Ok(());
            }
            usage.tally(self.period, &schedule, &own, |account, sum| {
                sums.entry((month, account)).or_default().add(sum);
            });
            if !self.subjects.contains(usage.subject.fields()) {
                self.subjects.insert(usage.subject.fields().clone());
            }
            let ends_in_month = extent.end <= self.period.end;
            self.unsettled.extend((run.is_unsettled && ends_in_month).then_some(run.id));
            self.runaways.extend((run.is_runaway && ends_in_month).then_some(run.id));
            Ok(())
        })?;
        for (project, sums) in projects {
            for ((month, account), sum) in sums {
                take(Key { project: project.clone(), month, cluster, account }, sum);
            }
        }
        Ok(())
    }
}

/// Of a line of electricity, to six decimals.
fn mean_price(key: &Key, entries: &[Entry]) -> Option<f64> {
    let (_, (sum, _)) = &entries[entries.binary_search_by_key(&key, |entry| &entry.0).ok()?];
    (sum.quantity > 0).then(|| (sum.amount.value() / units(sum.quantity) * 1e6).round() / 1e6)
}

/// Names those whose figures the month's are: not the site's, where all emissions are others'.
fn name_providers(statement: &mut Statement, entries: &[Entry], clusters: &BTreeMap<i64, Cluster>) {
    let (mut carbon, mut price, mut named) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for (&id, cluster) in clusters {
        let kwh = |item| {
            let is_it = |key: &Key| {
                (key.month, key.cluster, key.account.item) == (statement.month, id, item)
            };
            let own = entries.iter().filter(|(key, _)| is_it(key));
            own.map(|(_, (sum, _))| sum.quantity).reduce(|a, b| a + b)
        };
        let [imported, sampled, unknown] =
            [Item::ImportedEmissions, Item::SampledEmissions, Item::NoIntensity].map(kwh);
        let others = [imported, sampled, unknown].into_iter().flatten().reduce(|a, b| a + b);
        if kwh(Item::Energy) > others {
            carbon.extend(&cluster.carbon);
        }
        named.extend(imported.map(|_| "CEEMS (imported with its jobs)".to_owned()));
        named.extend(sampled.map(|_| "an operator's query".to_owned()));
        if kwh(Item::Electricity).or(kwh(Item::IncludedElectricity)).is_some() {
            price.extend(&cluster.price);
        }
    }
    named.extend(describe(carbon));
    statement.emissions_providers.extend(named);
    statement.price_providers.extend(describe(price));
}

/// A text for each final origin. What a provisional one adds goes into its provider's first.
fn describe(origins: BTreeSet<&Origin>) -> impl Iterator<Item = String> {
    let mut all: Vec<(&Origin, String)> = Vec::new();
    for origin in origins {
        match all.iter_mut().find(|of| origin.is_provisional && of.0.provider == origin.provider) {
            Some((first, remarks)) => {
                let is_new = |part: &&str| first.text.split(", ").all(|known| known != *part);
                let news = Vec::from_iter(origin.text.split(", ").filter(is_new)).join(", ");
                *remarks += if remarks.is_empty() { "; in part provisional" } else { "" };
                remarks.extend((!news.is_empty()).then(|| format!(", {news}")));
            }
            None => all.push((origin, String::new())),
        }
    }
    all.into_iter()
        .map(|(origin, remarks)| format!("{} ({}{remarks})", origin.provider, origin.text))
}

/// The month's own lines, then the adjustments.
fn amounts_due(month: Month, entries: &[Entry]) -> Result<Vec<(Key, Billed)>> {
    let mut due = Vec::new();
    for (key, (present, billed)) in entries.iter().filter(|(key, _)| key.account.item.is_money()) {
        let rounded = i64::try_from(present.amount.round(key.account.currency)).ok();
        let rounded = rounded.filter(|amount| (-MAX_MINOR_UNITS..MAX_MINOR_UNITS).contains(amount));
        let rounded = rounded.with_context(|| {
            format!("the project {:?} has an absurd charge in {}", key.project, key.month)
        })?;
        let (quantity, amount) = (present.quantity - billed.quantity, rounded - billed.amount);
        if amount != 0 || (key.month == month && quantity != 0) {
            due.push((key.clone(), Billed { quantity, amount }));
        }
    }
    due.sort_by_key(|(key, _)| key.month != month);
    Ok(due)
}

/// A statement without its lines. There is at least one entry, and all are of one project.
fn heading(site: &Site, month: Month, period: Window, entries: &[Entry]) -> Statement {
    let mut tallies: BTreeMap<Item, Sum> = BTreeMap::new();
    for (key, (sum, _)) in entries.iter().filter(|(key, _)| key.month == month) {
        tallies.entry(key.account.item).or_default().add(*sum);
    }
    let energy = tallies.get(&Item::Energy);
    let has_intensity = |energy: &&Sum| {
        tallies.get(&Item::NoIntensity).is_none_or(|without| without.quantity < energy.quantity)
    };
    let note = |(&item, sum): (&Item, &Sum)| Note {
        item,
        quantity: units(sum.quantity),
        unit: item.unit().to_owned(),
    };
    Statement {
        number: None,
        site: site.id.clone(),
        project: entries[0].0.project.clone(),
        month,
        period_start: local_time(period.start, site),
        period_end: local_time(period.end, site),
        closed_at: None,
        runs: tallies.get(&Item::Runs).map_or(0, |runs| (runs.quantity / UNIT) as u64),
        energy_kwh: energy.map(|energy| units(energy.quantity)),
        emissions_gms: energy.filter(has_intensity).map(|energy| energy.amount.value()),
        emissions_providers: Vec::new(),
        price_providers: Vec::new(),
        lines: Vec::new(),
        totals: Vec::new(),
        not_charged: Vec::new(),
        notes: tallies.range(Item::NoRule..).map(note).collect(),
        forced: false,
    }
}

pub(super) fn local_time(time: i64, site: &Site) -> String {
    timestamp(time).to_zoned_datetime(site.time_zone.clone()).strftime("%FT%T%:z").to_string()
}
