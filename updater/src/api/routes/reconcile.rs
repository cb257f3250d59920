//! The meters' totals against the accounts.

use anyhow::Result;
use rusqlite::Connection;

use crate::api::call::{CLUSTER, Call, FROM, TO};
use crate::api::reply::Reply;
use crate::api::route::{Kind, Parameter, Route};
use crate::queries::{Balance, GroupBy, reconcile};

const BY: Parameter = Parameter::new(
    "by",
    Kind::Choice(&["cluster", "node"]),
    "What a row is. The default is `cluster`.",
);

pub fn routes() -> Vec<Route> {
    let summary = "What the meters counted, against jobs, idle and system.";
    vec![Route::new::<Balance>("/reconcile/admin", summary, &[CLUSTER, FROM, TO, BY], balances)]
}

fn balances(call: &Call, db: &Connection) -> Result<Reply> {
    let by = if call.text(BY) == Some("node") { GroupBy::Node } else { GroupBy::Cluster };
    let mut balances = reconcile(db, &call.viewer, call.period()?, by)?;
    balances.retain(|row| !call.has(CLUSTER) || call.list(CLUSTER).contains(&row.cluster_id));
    Reply::rows(call, &balances)
}
