//! Every route, asked by every role.

use std::collections::BTreeSet;

use super::*;

/// Who has not logged in, a stranger, a member, a member of a cloud project too, a coordinator, an admin.
const ROLES: [&str; 6] = ["", "eve", "bo", "ann", "cy", "boss"];

/// A request, a field, and for each role that field of each row, or the status. `DAY` is added.
#[rustfmt::skip]
const TABLE: &[(&str, &str, [&str; 6])] = &[
    ("/units?running", "uuid", ["401", "", "2", "1 10", "", ""]),
    ("/units?running&scope=all", "uuid", ["401", "", "2", "vm 1 10", "1 10 2", "vm 1 1 10 2 3 4"]),
    ("/units?user=bo", "uuid", ["401", "", "2", "", "", ""]),
    ("/units?user=bo&scope=all", "uuid", ["401", "", "2", "", "2", "2"]),
    ("/units?uuid=1&scope=all", "username", ["401", "", "", "ann", "ann", "ann di"]),
    ("/units?project=physics&sort=energy&scope=all", "uuid", ["401", "", "2", "vm 1", "1 2", "vm 1 2"]),
    ("/units/admin?", "uuid", ["401", "403", "403", "403", "403", "vm 1 1 2 3 4"]),
    ("/units/verify?uuid=2&cluster_id=hpc", "uuid", ["401", "403", "", "403", "", ""]),
    ("/units/verify?uuid=2&uuid=10", "uuid", ["401", "403", "403", "403", "", ""]),
    ("/units/verify?uuid=1", "uuid", ["401", "403", "403", "403", "403", ""]),
    ("/units/verify?uuid=99", "uuid", ["401", "403", "403", "403", "403", ""]),
    ("/units/receipt?uuid=1", "username", ["401", "", "", "ann", "ann", "ann di"]),
    ("/units/receipt?uuid=vm&cluster_id=cloud", "username", ["401", "", "", "di", "", "di"]),
    ("/units/explain?uuid=2", "username", ["401", "", "bo", "", "bo", "bo"]),
    ("/units/unlogged/admin?uuid=1&host=n1", "uuid", ["401", "403", "403", "403", "403", "400"]),
    ("/units/series?", "uuid", ["401", "400", "400", "400", "400", "400"]),
    ("/statements?month=2026-03&drafts", "project", ["401", "", "", "physics", "", " biology physics"]),
    ("/usage/current?user=di", "username", ["401", "", "ann bo", "di ann bo", "ann bo", ""]),
    ("/usage/current?groupby=uuid", "username", ["401", "400", "400", "400", "400", "400"]),
    ("/usage/global?cluster_id=hpc", "username", ["401", "", "ann bo", "ann bo", "ann bo", ""]),
    ("/usage/current/admin?user=bo", "username", ["401", "403", "403", "403", "403", "ann bo"]),
    ("/usage/global/admin?project=biology", "num_units", ["401", "403", "403", "403", "403", "2"]),
    ("/usage?groupby=user", "username", ["401", "", "ann bo", "ann bo di", "ann bo", ""]),
    ("/usage?groupby=user&scope=all", "username", ["401", "", "ann bo", "ann bo di", "ann bo", " ann bo di"]),
    ("/usage?groupby=user&own", "username", ["401", "", "bo", "ann", "", ""]),
    ("/usage?project=biology&step=day&scope=all", "runs", ["401", "", "", "", "", "2"]),
    ("/usage?groupby=user,state", "username", ["401", "", "bo", "ann di", "ann bo", ""]),
    ("/usage?groupby=user&state=completed", "username", ["401", "", "bo", "ann di", "ann bo", ""]),
    ("/usage?groupby=user&groupby=Cust_app", "username", ["401", "", "bo", "ann di", "ann bo", ""]),
    ("/usage?groupby=user&where=Cust_app=", "username", ["401", "", "bo", "ann di", "ann bo", ""]),
    ("/usage?groupby=job", "uuid", ["401", "", "2", "1 vm 10", "1 2 10", ""]),
    ("/usage?groupby=uuid", "username", ["401", "400", "400", "400", "400", "400"]),
    ("/usage/admin?groupby=cluster", "runs", ["401", "403", "403", "403", "403", "1 6"]),
    ("/top?by=cpu_hours", "username", ["401", "", "bo ann", "di bo ann", "bo ann", ""]),
    ("/top?by=cpu_hours&of=projects&scope=all", "project", ["401", "", "physics", "physics", "physics", "biology  physics"]),
    ("/top?by=cpu_hours&of=jobs&user=bo&user=di", "uuid", ["401", "", "2", "vm", "2", ""]),
    ("/top/admin?by=cpu_hours&of=jobs&limit=2", "uuid", ["401", "403", "403", "403", "403", "4 1"]),
    ("/waste?", "uuid", ["401", "", "2", "1", "2 1", ""]),
    ("/waste?of=users", "username", ["401", "", "bo ann", "bo ann", "bo ann", ""]),
    ("/waste/admin?", "uuid", ["401", "403", "403", "403", "403", "3 2 1"]),
    ("/energy/admin?", "jobs_kwh", ["401", "403", "403", "403", "403", "6"]),
    ("/factors?step=day", "pue", ["401", "1", "1", "1", "1", "1"]),
    ("/stats/current/admin?", "num_units", ["401", "403", "403", "403", "403", "1 6"]),
    ("/stats/global/admin?", "num_active_units", ["401", "403", "403", "403", "403", "0 1"]),
    ("/users?user=di&role=admin", "name", ["401", "", "bo", "ann ann", "cy", ""]),
    ("/users/admin?cluster_id=hpc", "name", ["401", "403", "403", "403", "403", "ann bo cy di"]),
    ("/users/admin?role=admin", "name", ["401", "403", "403", "403", "403", "boss"]),
    ("/projects?", "cluster_id", ["401", "", "hpc", "cloud hpc", "hpc", ""]),
    ("/projects?project=biology", "name", ["401", "", "", "", "", ""]),
    ("/projects/admin?", "name", ["401", "403", "403", "403", "403", "physics biology physics"]),
    ("/clusters/admin?", "id", ["401", "403", "403", "403", "403", "cloud hpc"]),
    ("/reconcile/admin?", "jobs_kwh", ["401", "403", "403", "403", "403", "6"]),
    ("/demo/units?", "project", [DEMO_UNITS; 6]),
    ("/demo/usage?", "project", ["demo demo demo demo"; 6]),
];
const DEMO_UNITS: &str = "demo demo demo demo demo demo demo demo demo demo \
                          demo demo demo demo demo demo demo demo demo demo";

#[test]
fn every_route_has_a_row() {
    let with_row = TABLE.iter().filter_map(|(target, ..)| target.split('?').next());
    let routed = routes::all().into_iter().map(|route| route.path);
    assert_eq!(BTreeSet::from_iter(routed), BTreeSet::from_iter(with_row));
}

#[tokio::test]
async fn each_role_gets_what_the_table_says() {
    let site = Site::new();
    site.meter();
    for (target, field, expected) in TABLE {
        for (role, expected) in ROLES.into_iter().zip(expected) {
            let answer = site.get(role, &format!("{target}&{DAY}")).await;
            assert_eq!(answer.each(field), *expected, "{role:?} asks for {target}");
        }
    }
}
