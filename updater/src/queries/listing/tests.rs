use joulebook_common::hostlist::Hostlist;
use joulebook_common::manager::Manager;

use super::*;
use crate::access::tests::{BEGIN, run, site};
use crate::accounting::{Changes, HOUR, LedgerKey, SeriesChange, SeriesKey};
use crate::queries::{explain, lifetimes, sees_every_run};
use crate::store::{Store, Writer, open_for_reading};

fn list(db: &Connection, viewer: &Viewer, filter: &Filter, key: SortKey) -> Portion {
    let paging = Paging { key, is_descending: true, after: None, limit: Some(10) };
    Listing::new(db, viewer, filter, &paging).unwrap().take(10).unwrap()
}

#[test]
fn the_nodes_that_only_readings_tell_of_are_listed_without_the_figures_too() {
    let (_folder, config) = site();
    let mut job = run("77", "ann", "physics", 1);
    (job.nodes, job.allocation.nodes) = (Hostlist::new("n1"), 1);
    let fill = |writer: &mut Writer| {
        let cluster = writer.add_cluster("grid", Manager::Gridengine.name(), BEGIN)?;
        writer.put_runs(cluster, &[job])?;
        for hostname in ["n1", "n2"] {
            let (started, job_id, cgroup_host) = (BEGIN + HOUR, "77".into(), String::new());
            let key = SeriesKey { started, job_id, manager: Manager::Gridengine, cgroup_host };
            let change = SeriesChange { read_until: started + HOUR, ended: true, ..<_>::default() };
            let changes = Changes { series: [(key, change)].into(), ..<_>::default() };
            let node = LedgerKey { hostname: hostname.into(), ..<_>::default() };
            writer.book(&node, 0, &[cluster], |_| changes)?;
        }
        Ok(())
    };
    Store::open(&config.data.path).unwrap().write(fill).unwrap();

    for field in ["allocation.nodes", "tags.nodelist"] {
        assert!(RecordFields::of(&[field.to_owned()]).is_none(), "{field} is not the record's");
    }
    let (db, viewer) = (open_for_reading(&config.data.path).unwrap(), Viewer::FILE_READER);
    let filter = Filter { ids: vec!["77".into()], ..<_>::default() };
    let (runs, mut found) = (list(&db, &viewer, &filter, SortKey::Uuid), Vec::new());
    for with_figures in [false, true] {
        let take = |unit: Unit| {
            found.push(format!("{} {}", unit.allocation.nodes, unit.tags.nodelist));
            Ok(())
        };
        runs.read(&db, &viewer, &TimeZone::UTC, with_figures, take).unwrap();
    }
    assert_eq!(found, ["2 n1,n2"; 2]);
}

#[test]
fn a_job_is_found_by_its_id_without_going_through_its_users_runs_or_everyones() {
    let (_folder, config) = site();
    // A query that goes through one of these indexes then finds nothing.
    let emptied = "DROP INDEX runs_by_user; DROP INDEX runs_by_end;
        CREATE INDEX runs_by_user ON runs (user, ended) WHERE 0;
        CREATE INDEX runs_by_end ON runs (ended) WHERE 0;
        PRAGMA writable_schema = ON;
        UPDATE sqlite_schema SET sql = replace(sql, ' WHERE 0', '') WHERE type = 'index'";
    let file = config.data.path.join(crate::store::FILE_NAME);
    Connection::open(file).unwrap().execute_batch(emptied).unwrap();

    let (db, ids) = (open_for_reading(&config.data.path).unwrap(), vec!["2".to_owned()]);
    for viewer in [Viewer::user("bo"), Viewer::user("cy"), Viewer::FILE_READER] {
        let count = |filter: &Filter, key| list(&db, &viewer, filter, key).0.len();
        assert_eq!(count(&Filter::default(), SortKey::EndedAt), 0);
        for (with_tasks, key) in [(false, SortKey::Uuid), (true, SortKey::EndedAt)] {
            let filter = Filter { ids: ids.clone(), with_tasks, ..<_>::default() };
            assert_eq!(count(&filter, key), 1, "{viewer:?} by {key:?}");
        }
        assert_eq!(explain(&db, &viewer, "2", None, &TimeZone::UTC).unwrap().len(), 1);
        assert_eq!(lifetimes(&db, &viewer, "hpc", &ids).unwrap().len(), 1);
        assert!(sees_every_run(&db, &viewer, &[], &ids).unwrap());
    }
}
