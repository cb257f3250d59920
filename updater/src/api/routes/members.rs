//! Users, projects and clusters.

use anyhow::Result;
use rusqlite::Connection;

use crate::api::call::{CLUSTER, Call, PROJECT, USER};
use crate::api::reply::Reply;
use crate::api::route::{Kind, Parameter, Route};
use crate::queries::members::{self, Cluster, Project, User};

const ROLE: Parameter = Parameter::new("role", Kind::Text, "`admin` lists the admins instead.");

pub fn routes() -> Vec<Route> {
    vec![
        Route::new::<User>("/users", "The caller's record on each cluster.", &[CLUSTER], users),
        Route::new::<User>("/users/admin", "Any user's records.", &[CLUSTER, USER, ROLE], users),
        Route::new::<Project>("/projects", "The caller's projects.", &[CLUSTER, PROJECT], projects),
        Route::new::<Project>("/projects/admin", "Any project.", &[CLUSTER, PROJECT], projects),
        Route::new::<Cluster>("/clusters/admin", "The clusters.", &[], |call, db| {
            Reply::rows(call, &members::clusters(db, &call.viewer)?)
        }),
    ]
}

fn users(call: &Call, db: &Connection) -> Result<Reply> {
    if call.text(ROLE) != Some("admin") {
        return Reply::rows(
            call,
            &members::users(db, &call.viewer, call.list(CLUSTER), call.list(USER))?,
        );
    }
    let admins = call.api.access.admins.all().into_iter().map(|(name, grants)| {
        let tags = grants.into_iter().map(Into::into).collect();
        User { cluster_id: "all".to_owned(), name, tags, ..User::default() }
    });
    let is_asked_for = |admin: &User| !call.has(USER) || call.list(USER).contains(&admin.name);
    Reply::rows(call, &Vec::from_iter(admins.filter(is_asked_for)))
}

fn projects(call: &Call, db: &Connection) -> Result<Reply> {
    Reply::rows(call, &members::projects(db, &call.viewer, call.list(CLUSTER), call.list(PROJECT))?)
}
