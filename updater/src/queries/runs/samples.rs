//! How far CEEMS's and operators' queries' figures count for a run, beside its energy.

use anyhow::Result;

use super::{Basis, RESOURCES, Reader, Run};
use crate::sampling::{Field, Figure};
use crate::store::Select;

/// Where CEEMS or a query gave the emissions, in place of the slots' factors.
#[derive(Clone, Copy)]
pub struct OwnEmissions {
    pub grams: f64,
    /// For a kilowatt-hour with PUE, if the run has any.
    pub grams_per_kwh: Option<f64>,
}

/// `read` is the share of the run that its readings cover.
pub(super) fn apply(reader: &mut Reader, run: &mut Run, read: f64) -> Result<()> {
    if run.energy.has_readings || run.record.enhanced.energy.is_some() {
        run.samples.retain(|field, _| !field.is_booked());
    }
    apply_use(reader, run, read)?;
    apply_emissions(reader, run)
}

/// An operator's query replaces our figure. CEEMS's counts only for the time that its energy does.
fn apply_use(reader: &Reader, run: &mut Run, read: f64) -> Result<()> {
    let covered = run.energy.coverage.any;
    let theirs = if covered > read { 1.0 - read / covered } else { 0.0 };
    // Our figure counts a node that was not read as idle, and CEEMS's part is of that node.
    let unread = f64::from(run.held.nodes) / f64::from(run.counted.nodes_seen());
    let ours = if theirs > 0.0 { (1.0 - theirs) * unread.max(1.0) } else { 1.0 };
    for (used, (_, field)) in run.used.iter_mut().zip(RESOURCES) {
        let Some(figures) = run.samples.get_mut(&field) else { continue };
        if let Some(own) = *used
            && run.record.imported.is_some()
            && is_imported(reader, run.record.id, field)?
        {
            let both = figures.get("global").map(|it| ours * own + theirs * it.value);
            figures.extend(Figure::new(both.unwrap_or(own), 1).map(|it| ("global".into(), it)));
        }
        *used = figures.get("global").map(|figure| figure.value);
    }
    Ok(())
}

fn is_imported(reader: &Reader, run: i64, field: Field) -> Result<bool> {
    let sql = "SELECT 1 FROM sampled CROSS JOIN tasks ON tasks.id = task
               WHERE run = ? AND kind = 'import' AND field = (SELECT id FROM names WHERE text = ?)";
    Ok(reader.db.first(sql, (run, field.name()), |_| Ok(()))?.is_some())
}

/// The headline is by the first of the site's providers that the samples name, else by their first.
fn apply_emissions(reader: &mut Reader, run: &mut Run) -> Result<()> {
    let Some(given) = Field::EMISSIONS.iter().find_map(|field| run.samples.get(field)) else {
        return Ok(());
    };
    let totals = reader.factors.price(run.record.books.id, &run.energy.slots)?;
    let mut names = totals.emission_names().chain(given.keys().cloned());
    let Some(headline) = names.find(|name| given.contains_key(name)) else { return Ok(()) };
    // A component that they leave out has the site's figures.
    for component in run.energy.known_components() {
        let own = totals.emissions(component);
        let own = own.filter_map(|(name, grams)| Some((name, Figure::new(grams, 1)?)));
        run.samples.entry(Field::EMISSIONS[component as usize]).or_insert_with(|| own.collect());
    }
    let parts = Field::EMISSIONS.iter().filter_map(|field| run.samples.get(field)?.get(&headline));
    let grams = parts.map(|figure| figure.value).sum();
    let grams_per_kwh = (totals.kwh() > 0.0).then(|| grams / totals.kwh());
    run.own_emissions = Some(OwnEmissions { grams, grams_per_kwh });
    let basis = if run.record.imported.is_some() { Basis::Imported } else { Basis::Sampled };
    run.energy.basis.get_or_insert(basis);
    Ok(())
}
