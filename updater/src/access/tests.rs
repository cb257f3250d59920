//! The rules, on a small site.

use joulebook_common::web_server::Origin;
use tempfile::TempDir;

use super::*;
use crate::accounting::{HOUR, Millis, timestamp};
use crate::queries::{Lifetime, lifetimes};
use crate::sources::{Allocation, Member, Role, Run};
use crate::store::{Select, Store, open_for_reading};

/// 2026-03-02T00:00Z.
pub const BEGIN: Millis = 1_772_409_600_000;

/// One hour from `hour`, on one core more than that.
pub fn run(id: &str, user: &str, project: &str, hour: i64) -> Run {
    let start = BEGIN + hour * HOUR;
    let (id, user, project) = (id.into(), user.into(), project.into());
    let (start, end) = (timestamp(start), Some(timestamp(start + HOUR)));
    let allocation = Allocation { cpus: hour as u32 + 1, ..Allocation::default() };
    Run { id, user, project, start, end, allocation, state: "COMPLETED".into(), ..Run::default() }
}

/// On `hpc`, ann and bo are in physics, which cy coordinates, and di is in biology. On `cloud`,
/// ann and di share a project that is also called physics. `boss` is the admin.
pub fn site() -> (TempDir, Config) {
    let folder = tempfile::tempdir().unwrap();
    let text = "server: {data: {time_zone: UTC}, admin: {users: [boss]}}";
    let config = Config::parse(text, &folder.path().join("config.yml")).unwrap();
    let member = |user: &str, project: &str, role| Member {
        user: user.into(),
        project: project.into(),
        role,
    };
    let hpc = [
        member("ann", "physics", Role::Member),
        member("bo", "physics", Role::Member),
        member("cy", "physics", Role::Coordinator),
        member("di", "biology", Role::Member),
    ];
    let cloud = ["ann", "di"].map(|user| member(user, "physics", Role::Member));
    let runs = [
        run("1", "ann", "physics", 0),
        run("2", "bo", "physics", 1),
        run("3", "di", "biology", 2),
        run("1", "di", "biology", 5),
        run("4", "", "", 6),
        Run { end: None, ..run("10", "ann", "physics", 7) },
    ];
    let fill = |writer: &mut crate::store::Writer| {
        let cluster = writer.add_cluster("hpc", "slurm", BEGIN)?;
        writer.put_members(cluster, &hpc, BEGIN)?;
        writer.put_runs(cluster, &runs)?;
        let cluster = writer.add_cluster("cloud", "openstack", BEGIN)?;
        writer.put_members(cluster, &cloud, BEGIN)?;
        writer
            .connection()
            .execute_batch("INSERT INTO cluster_sites SELECT id, 'default' FROM clusters")?;
        writer.put_runs(cluster, &[run("vm", "di", "physics", 3)])
    };
    Store::open(&config.data.path).unwrap().write(fill).unwrap();
    (folder, config)
}

#[test]
fn each_role_sees_its_runs_and_its_totals() {
    let (_folder, config) = site();
    let db = open_for_reading(&config.data.path).unwrap();
    let ids = |condition: Result<String>| {
        let sql = format!(
            "SELECT job_id FROM enhanced_runs WHERE {} ORDER BY started",
            condition.unwrap()
        );
        db.all(&sql, [], |row| row.get::<_, String>(0)).unwrap().join(" ")
    };
    for (viewer, runs, totals) in [
        (Viewer::user("ann"), "1 vm 10", "1 2 vm 10"),
        (Viewer::user("ann").foreign_to(&["cloud".into()]), "1 10", "1 2 10"),
        (Viewer::user("di").foreign_to(&["cloud".into()]), "3 1", "3 1"),
        (Viewer::user("bo"), "2", "1 2 10"),
        (Viewer::user("cy"), "1 2 10", "1 2 10"),
        (Viewer::user("di"), "3 vm 1", "3 vm 1"),
        (Viewer::user("physics"), "", ""),
        (Viewer::user("Ann"), "", ""),
        (Viewer::FILE_READER.as_user(), "", ""),
        (Viewer::admin("boss"), "1 2 3 vm 1 4 10", "1 2 3 vm 1 4 10"),
    ] {
        let seen = [ids(viewer.runs(&db)), ids(viewer.totals(&db))];
        assert_eq!(seen, [runs, totals], "{viewer:?}");
    }
}

#[test]
fn to_have_no_project_is_not_to_share_one() {
    let (_folder, config) = site();
    let member = Member { user: "flo".into(), project: String::new(), role: Role::Coordinator };
    let store = Store::open(&config.data.path).unwrap();
    store.write(|writer| writer.put_members(1, &[member], BEGIN)).unwrap();
    let (db, flo) = (open_for_reading(&config.data.path).unwrap(), Viewer::user("flo"));
    for sight in [flo.sight_of_runs(&db), flo.sight_of_totals(&db)] {
        assert!(!sight.unwrap().shows(0, 1, 0));
    }
}

#[test]
fn a_reused_id_is_each_owners_for_their_own_time() {
    let (_folder, config) = site();
    let db = open_for_reading(&config.data.path).unwrap();
    let of = |user, cluster| {
        let found = lifetimes(&db, &Viewer::user(user), cluster, &["1".into(), "2".into()]);
        found.unwrap().into_values().flatten().collect::<Vec<_>>()
    };
    let at = |hour: i64| Some(BEGIN + hour * HOUR);
    let first = Lifetime { start: BEGIN, end: at(1) };
    let second = Lifetime { start: BEGIN + 5 * HOUR, end: at(6) };
    assert_eq!((of("ann", "hpc"), of("di", "hpc")), (vec![first], vec![second]));
    assert_eq!(of("ann", "cloud"), []);
}

#[tokio::test]
async fn a_header_is_believed_only_from_who_has_proved_itself() {
    let access = Access::start(&site().1).unwrap();
    let nameless = 3_999_999;
    for (proof, names, expected) in [
        (Proof::None, &["boss"][..], Err("--web.config.file")),
        (Proof::Login, &[], Err("send_user_header")),
        (Proof::Login, &[""], Err("send_user_header")),
        (Proof::Login, &["boss", "ann"], Err("must come once")),
        (Proof::Login, &["ann"], Ok(Viewer::user("ann"))),
        (Proof::Login, &["root"], Ok(Viewer::user("root"))),
        (Proof::Login, &["boss"], Ok(Viewer::admin("boss"))),
        (Proof::LocalUser(nameless), &[], Ok(Viewer::user("3999999"))),
        (Proof::LocalUser(nameless), &["boss"], Err("cannot ask as another")),
        (Proof::LocalUser(0), &[], Ok(Viewer::admin("root"))),
        (Proof::LocalUser(0), &["ann"], Ok(Viewer::user("ann"))),
        (Proof::RemoteUser(0), &[], Ok(Viewer::user("root"))),
        (Proof::RemoteUser(0), &["boss"], Err("cannot ask as another")),
    ] {
        let header =
            |name: &&str| (HeaderName::from_static("x-grafana-user"), name.parse().unwrap());
        let (headers, mut extensions) = (names.iter().map(header).collect(), Extensions::new());
        extensions.insert(Peer { origin: Origin::Socket(0), proof });
        match (access.viewer(&headers, &extensions).await, expected) {
            (Err(refusal), Err(words)) => assert!(refusal.0.contains(words), "{refusal}"),
            (viewer, expected) => assert_eq!(viewer.ok(), expected.ok(), "{proof:?} {names:?}"),
        }
    }
}

#[tokio::test]
async fn a_unix_user_is_not_a_clouds_user_of_the_same_name() {
    let text = "clusters: [{id: hpc, manager: slurm}, {id: pods, manager: k8s},
                {id: ours, manager: k8s, extra_config: {unix_users: true}}]";
    let access = Access::start(&Config::parse(text, "config.yml".as_ref()).unwrap()).unwrap();
    let mut extensions = Extensions::new();
    extensions.insert(Peer { origin: Origin::Socket(0), proof: Proof::RemoteUser(0) });
    let viewer = access.viewer(&HeaderMap::new(), &extensions).await.unwrap();
    assert_eq!(viewer.as_user(), Viewer::user("root").foreign_to(&["pods".into()]));
}
