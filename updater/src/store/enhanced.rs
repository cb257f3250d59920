//! What enhancers made of each run. The view `enhanced_runs` lays it over the scheduler's record.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use anyhow::Result;
use rusqlite::{Connection, Row, params};
use strum::{EnumCount, VariantArray};

use super::{Select, Writer};
use crate::accounting::Window;
use crate::enhancers::{Batch, Enhanced, Facts, Field, Job, Outcome, Standing, Supplied};

/// The fields before this one are ids in `names`.
const FIRST_TEXT: usize = Field::JobName as usize;

/// It begins with the fields, in their order.
const RECORDS: &str = "SELECT
    user, user_group, project, partition, qos, reservation, wckey, state, gpu_type,
    runs.name, workdir, comment, clusters.name, job_id, display_id, uid, gid, exit_code, node_list,
    started, ended, queued_ms, suspended_ms, time_limit_s, nodes, cpus, memory_bytes, gpus, billing,
    CASE WHEN ?2 THEN EXISTS (
        SELECT 1 FROM runs AS other
        WHERE other.job_id = runs.job_id AND other.cluster = runs.cluster AND other.id != runs.id
    ) ELSE 0 END,
    runs.id, runs.cluster, revision, coalesce(failures, 0)
    FROM json_each(?1) CROSS JOIN runs ON runs.id = value
    CROSS JOIN clusters ON clusters.id = runs.cluster LEFT JOIN enhancer_queue ON run = runs.id";

/// Likewise.
const RESULTS: &str = "SELECT
    user, user_group, project, partition, qos, reservation, wckey, state, gpu_type,
    name, workdir, comment, custom, custom_cut, cost, energy_mj, energy_source, energy_coverage,
    versions, input, currency, run";

const FORGET: &str = "DELETE FROM enhanced WHERE run = ?";

type Map<V> = HashMap<i64, V, foldhash::fast::RandomState>;

#[derive(Clone, Debug)]
pub struct Stored {
    pub enhanced: Enhanced,
    /// What [`super::enhancer_versions::of_list`] takes.
    pub versions: i64,
    pub input: Option<i64>,
    /// Of the cost; empty where the site has none.
    pub currency: String,
}

/// Looks each name up once. Runs share most of theirs.
struct Names<'a> {
    db: &'a Connection,
    texts: Map<String>,
}

impl<'a> Names<'a> {
    fn new(db: &'a Connection) -> Self {
        Self { db, texts: Map::default() }
    }

    fn text(&mut self, id: i64) -> Result<String> {
        if id == 0 {
            return Ok(String::new());
        }
        if let Some(text) = self.texts.get(&id) {
            return Ok(text.clone());
        }
        let mut statement = self.db.prepare_cached("SELECT text FROM names WHERE id = ?")?;
        let text: String = statement.query_row([id], |row| row.get(0))?;
        self.texts.insert(id, text.clone());
        Ok(text)
    }

    /// Of a row that begins with the fields.
    fn field(&mut self, row: &Row, field: Field) -> Result<Option<String>> {
        match field as usize {
            column @ ..FIRST_TEXT => {
                row.get::<_, Option<i64>>(column)?.map(|id| self.text(id)).transpose()
            }
            column => Ok(row.get(column)?),
        }
    }
}

/// Whether any run has been enhanced or is waiting for it.
pub fn is_in_use(db: &Connection) -> Result<bool> {
    let sql = "SELECT EXISTS (SELECT 1 FROM enhanced) OR EXISTS (SELECT 1 FROM enhancer_queue)";
    Ok(db.query_row(sql, [], |row| row.get(0))?)
}

pub fn of_run(db: &Connection, run: i64) -> Result<Option<Stored>> {
    static SQL: LazyLock<String> =
        LazyLock::new(|| format!("{RESULTS} FROM enhanced WHERE run = ?"));
    let found = db.first(&SQL, [run], |row| Ok(stored(row, &mut Names::new(db))))?;
    found.transpose()
}

/// Those of `runs` that exist, as their schedulers gave them, without figures.
pub fn jobs(db: &Connection, runs: &[i64], with_shared_ids: bool) -> Result<Vec<Job>> {
    let (mut jobs, runs) = (Vec::with_capacity(runs.len()), serde_json::to_string(runs)?);
    let (mut names, mut results) = (Names::new(db), Map::default());
    db.each(
        &format!("{RESULTS} FROM json_each(?) CROSS JOIN enhanced ON run = value"),
        [&runs],
        |row| {
            results.insert(row.get(21)?, stored(row, &mut names)?);
            Ok(())
        },
    )?;
    db.each(RECORDS, params![runs, with_shared_ids], |row| {
        let run = row.get(30)?;
        let stored = results.remove(&run);
        let standing = Standing {
            cluster: row.get(31)?,
            revision: row.get(32)?,
            failures: row.get(33)?,
            versions: stored.as_ref().map(|stored| stored.versions),
            input: stored.as_ref().and_then(|stored| stored.input),
            is_final: true,
        };
        let earlier = stored.map(|stored| stored.enhanced);
        jobs.push(Job::new(run, standing, facts(row, &mut names)?, earlier));
        Ok(())
    })?;
    Ok(jobs)
}

/// Up to `limit` of a cluster's runs that were alive in `period`, the latest first. With `jobs`,
/// only theirs.
pub fn latest(
    db: &Connection,
    cluster: &str,
    period: Window,
    jobs: &[String],
    limit: u16,
) -> Result<Vec<i64>> {
    db.all(
        "SELECT id FROM runs WHERE +cluster = (SELECT id FROM clusters WHERE name = ?1)
         AND coalesce(ended, ?2) >= ?2 AND started <= ?3
         AND (?4 = '[]' OR job_id IN (SELECT value FROM json_each(?4))
              OR display_id IN (SELECT value FROM json_each(?4)))
         ORDER BY id DESC LIMIT ?5",
        params![cluster, period.start, period.end, serde_json::to_string(jobs)?, limit],
        |row| row.get(0),
    )
}

fn facts(row: &Row, names: &mut Names) -> Result<Facts> {
    let mut fields: [String; Field::COUNT] = Default::default();
    for &field in Field::VARIANTS {
        fields[field as usize] = names.field(row, field)?.unwrap_or_default();
    }
    Ok(Facts {
        fields,
        cluster: row.get(12)?,
        job_id: row.get(13)?,
        display_id: row.get(14)?,
        uid: row.get(15)?,
        gid: row.get(16)?,
        exit_code: names.text(row.get(17)?)?,
        node_list: row.get(18)?,
        start: row.get(19)?,
        end: row.get(20)?,
        queued: row.get(21)?,
        suspended: row.get(22)?,
        time_limit_s: row.get(23)?,
        nodes: row.get(24)?,
        cpus: row.get(25)?,
        memory_bytes: row.get(26)?,
        gpus: row.get(27)?,
        billing: row.get(28)?,
        shares_id: row.get(29)?,
    })
}

fn stored(row: &Row, names: &mut Names) -> Result<Stored> {
    let (versions, input, currency) = (row.get(18)?, row.get(19)?, names.text(row.get(20)?)?);
    Ok(Stored { enhanced: result(row, names)?, versions, input, currency })
}

fn result(row: &Row, names: &mut Names) -> Result<Enhanced> {
    let mut fields = BTreeMap::new();
    for &field in Field::VARIANTS {
        fields.extend(names.field(row, field)?.map(|text| (field, text)));
    }
    let custom = row.get::<_, Option<String>>(12)?;
    let energy = row.get::<_, Option<_>>(15)?.map(|amount| {
        let source = names.text(row.get(16)?)?.parse()?;
        anyhow::Ok(Supplied { amount, source, coverage: row.get(17)? })
    });
    Ok(Enhanced {
        fields,
        custom: custom.map(|text| serde_json::from_str(&text)).transpose()?.unwrap_or_default(),
        custom_cut: row.get(13)?,
        cost: row.get(14)?,
        energy: energy.transpose()?,
    })
}

/// What the rollups hold of a result.
fn summed(result: Option<&Enhanced>) -> impl PartialEq {
    use Field::*;
    let field = |field| result?.fields.get(&field);
    let fields = [User, Group, Account, Partition, Qos, Reservation, State, GpuType].map(field);
    (fields, result.and_then(|of| of.cost), result.and_then(|of| of.energy))
}

impl Writer<'_> {
    /// Stores the results, and queues the runs that failed or can still change. A run that was
    /// deleted, or enhanced by another process, since it was read is left as it is.
    pub fn put_batch(&mut self, batch: &Batch) -> Result<()> {
        for (run, standing) in &batch.current {
            self.finish_enhancing(*run, standing, batch.next_look(standing), None)?;
        }
        let mut jobs = Vec::new();
        for outcome @ Outcome { job, failure } in self.standing_as_read(&batch.outcomes)? {
            let again = batch.next_turn(outcome);
            self.finish_enhancing(job.run, &job.standing, again, failure.as_ref())?;
            jobs.extend(failure.is_none().then_some(job));
        }
        if jobs.is_empty() || batch.versions.is_empty() {
            return self.forget_enhanced(&jobs);
        }
        let versions = self.add_versions(&batch.versions, batch.now)?;
        self.put_enhanced(&jobs, versions, batch.site.currency.as_deref().unwrap_or_default())?;
        // A run that gets its energy here can be older than the books.
        let with_energy = jobs.iter().filter(|job| job.enhanced.energy.is_some());
        let Some(first) = with_energy.min_by_key(|job| job.facts.start) else { return Ok(()) };
        let period = Window { start: first.facts.start, end: batch.now };
        self.cover_with_factors(first.standing.cluster, &batch.site, period)
    }

    /// Those whose runs are still there, with the results that they had.
    fn standing_as_read<'a>(&self, outcomes: &'a [Outcome]) -> Result<Vec<&'a Outcome>> {
        let sql = "SELECT key, started, versions, input
                   FROM json_each(?) CROSS JOIN runs ON runs.id = value LEFT JOIN enhanced ON run = value";
        let (runs, mut same) = (Vec::from_iter(outcomes.iter().map(|of| of.job.run)), Vec::new());
        self.db.each(sql, [serde_json::to_string(&runs)?], |row| {
            let outcome = &outcomes[row.get::<_, u32>(0)? as usize];
            let Job { facts, standing, .. } = &outcome.job;
            let now: (i64, Option<i64>, Option<i64>) = (row.get(1)?, row.get(2)?, row.get(3)?);
            same.extend(
                (now == (facts.start, standing.versions, standing.input)).then_some(outcome),
            );
            Ok(())
        })?;
        Ok(same)
    }

    /// `versions` stands for the enhancers that made the jobs' results, and `currency` is their costs'.
    pub fn put_enhanced(&mut self, jobs: &[&Job], versions: i64, currency: &str) -> Result<()> {
        let mut reopened = Vec::new();
        for job in jobs {
            let (earlier, result) = (job.earlier.as_ref(), &job.enhanced);
            let input = (!job.awaits_data).then(|| job.input_hash());
            let is_same = (job.standing.versions, job.standing.input, earlier)
                == (Some(versions), input, Some(result));
            // A cost may be in another currency now.
            if result.cost.is_some() || summed(earlier) != summed(Some(result)) {
                reopened.push(job.run);
            } else if is_same {
                continue;
            }
            if earlier.is_some() {
                self.execute(FORGET, [job.run])?;
            }
            self.add_enhanced(job, versions, input, currency)?;
        }
        self.reopen_all(&reopened)
    }

    fn add_enhanced(
        &mut self,
        job: &Job,
        versions: i64,
        input: Option<i64>,
        currency: &str,
    ) -> Result<()> {
        let result = &job.enhanced;
        let mut ids = [None; FIRST_TEXT];
        for (&field, text) in result.fields.range(..Field::JobName) {
            ids[field as usize] = Some(self.name(text)?);
        }
        let custom = (!result.custom.is_empty()).then(|| serde_json::to_string(&result.custom));
        let values = params![
            job.run,
            versions,
            input,
            ids[0],
            ids[1],
            ids[2],
            ids[3],
            ids[4],
            ids[5],
            ids[6],
            ids[7],
            ids[8],
            result.fields.get(&Field::JobName),
            result.fields.get(&Field::WorkDir),
            result.fields.get(&Field::Comment),
            custom.transpose()?,
            result.custom_cut,
            result.cost,
            self.name(result.cost.map_or("", |_| currency))?,
            result.energy.map(|energy| energy.amount),
            self.name(result.energy.map_or("", |energy| energy.source.into()))?,
            result.energy.map(|energy| energy.coverage),
        ];
        // Any other form has SQLite copy each page that it touches, in case it had to be undone.
        let sql = "INSERT OR IGNORE INTO enhanced
                   VALUES (?,?,?, ?,?,?,?,?,?,?,?,?, ?,?,?, ?,?, ?,?, ?,?,?)";
        self.execute(sql, values)
    }

    fn forget_enhanced(&mut self, jobs: &[&Job]) -> Result<()> {
        let runs =
            Vec::from_iter(jobs.iter().filter(|job| job.earlier.is_some()).map(|job| job.run));
        runs.iter().try_for_each(|run| self.execute(FORGET, [run]))?;
        self.reopen_all(&runs)
    }
}
