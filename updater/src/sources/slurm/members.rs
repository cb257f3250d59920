//! Accounts' users and coordinators, read from `sacctmgr`.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};

use anyhow::{Context, Result};

use super::Commands;
use crate::sources::{Member, Role};

/// `None` where there is no `sacctmgr`: sites often install `sacct` alone.
pub fn read(commands: &Commands, cluster: &str) -> Result<Option<Vec<Member>>> {
    let list = |what: &[&str]| {
        commands.text("sacctmgr", &[&["--noheader", "--parsable2", "list"], what].concat())
    };
    let is_absent = |cause: &io::Error| cause.kind() == ErrorKind::NotFound;
    let associations = match list(&["associations", "format=Cluster,Account,User"]) {
        Err(error) if error.downcast_ref().is_some_and(is_absent) => return Ok(None),
        outcome => outcome?,
    };
    // Slurm lists an account's coordinators under each of its sub-accounts too.
    let accounts = list(&["accounts", "withcoord", "format=Account,Coordinators"])?;
    parse(&associations, &accounts, cluster).map(Some)
}

/// One slurmdbd may serve several clusters. Until a job has named ours, `cluster` is empty.
fn parse(associations: &str, accounts: &str, cluster: &str) -> Result<Vec<Member>> {
    let (mut members, mut ours) = (Vec::new(), BTreeSet::new());
    let mut add = |project: &str, user: &str, role| {
        if !user.is_empty() && (project, user) != ("root", "root") {
            members.push(Member { project: project.to_owned(), user: user.to_owned(), role });
        }
    };
    for line in associations.lines().filter(|line| !line.is_empty()) {
        let [of_cluster, account, user] = fields(line)?;
        if cluster.is_empty() || of_cluster.eq_ignore_ascii_case(cluster) {
            ours.insert(account);
            add(account, user, Role::Member);
        }
    }
    for line in accounts.lines().filter(|line| !line.is_empty()) {
        let [account, coordinators] = fields(line)?;
        if ours.contains(account) {
            coordinators.split(',').for_each(|user| add(account, user, Role::Coordinator));
        }
    }
    Ok(members)
}

fn fields<const N: usize>(line: &str) -> Result<[&str; N]> {
    let fields: Vec<_> = line.split('|').collect();
    fields.try_into().ok().with_context(|| format!("sacctmgr printed {line:?}, not {N} fields"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_clusters_grant_nothing_and_an_odd_line_is_no_member() {
        let associations =
            "lab|root|\nlab|root|root\nlab|chem|\nlab|chem|ann\nfar|chem|bo\nfar|bio|bo\n";
        let members = parse(associations, "root|\nchem|cy,di\nbio|ed\n", "Lab").unwrap();
        let members = members.iter().map(|it| format!("{} {} {:?}", it.project, it.user, it.role));
        assert!(members.eq(["chem ann Member", "chem cy Coordinator", "chem di Coordinator"]));
        assert!(parse("lab|a|b|ann", "", "lab").unwrap_err().to_string().contains("not 3 fields"));
    }
}
