//! Every page, route and command, with 100,000 jobs stored and with ten times as many: in a longer
//! past, and in the month.

mod site;

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use joulebook::accounting::{DAY, SECOND};
use joulebook_tests::demo::people::{ADMIN, USER};
use joulebook_tests::demo::{self, NODES, Size};
use joulebook_tests::process::Memory;
use tempfile::TempDir;

use self::site::{Site, Way, add_past};

/// Each of the demo's jobs is cut into so many, which gives just over 100,000.
const PIECES: u32 = 6;
/// A question is repeated so often, or until it has taken that long.
const TRIES: usize = 9;
const PATIENCE: Duration = Duration::from_secs(2);

/// `JOB` is the user's longest, and `MONTH` the last 30 days.
const QUESTIONS: [(Way, &[&str]); 4] = [
    (
        Way::Http(USER),
        &[
            "/",
            "/?days=7",
            "/?name=a",
            "/?jobs.sort=-energy",
            "/job?id=JOB",
            "/projects",
            "/project?name=climate",
            "/statements",
            "/statement?number=2",
            "/api/v1/units?MONTH&limit=100",
            "/api/v1/units?MONTH&limit=100&sort=elapsed",
            "/api/v1/units?uuid=JOB",
            "/api/v1/units/receipt?uuid=JOB",
            "/api/v1/units/explain?uuid=JOB",
            "/api/v1/units/series?uuid=JOB",
            "/api/v1/usage/current?MONTH",
            "/api/v1/usage/global",
            "/api/v1/usage?MONTH&step=day&groupby=state",
            "/api/v1/factors?MONTH",
            "/api/v1/users",
            "/api/v1/projects",
        ],
    ),
    (
        Way::Http(ADMIN),
        &[
            "/jobs?project=climate",
            "/cluster",
            "/meters",
            "/waste",
            "/waste?of=jobs&user=ines",
            "/api/v1/units/admin?MONTH&limit=100&sort=elapsed",
            "/api/v1/top/admin?MONTH&of=jobs",
            "/api/v1/energy/admin?MONTH&step=day",
            "/api/v1/reconcile/admin?MONTH&by=node",
            "/api/v1/stats/current/admin?MONTH",
            "/api/v1/stats/global/admin",
            "/api/v1/users/admin",
            "/api/v1/projects/admin",
            "/metrics",
            "/health",
        ],
    ),
    (
        Way::Socket,
        &[
            "jobs -u ines",
            "jobs -a -S 30d -N cpu007",
            "jobs -a -S 30d --group-by project",
            "job JOB",
            "explain JOB",
            "usage --by project,user",
            "top projects --by cost",
            "top jobs --by waste",
            "reconcile -S 30d",
            "statement",
        ],
    ),
    (Way::File, &["check --offline", "report --month this", "recompute --dry-run"]),
];

/// `SITE_NODES` makes the sites smaller.
pub fn run() -> Result<()> {
    let nodes = std::env::var("SITE_NODES").map_or(Ok(NODES), |nodes| nodes.parse())?;
    let (folder, now) = (TempDir::new()?, Timestamp::now().as_millisecond());
    let folders = ["usual", "longer", "denser"].map(|it| folder.path().join(it));
    let fill = |index: usize, pieces| demo::fill(&folders[index], Size { nodes, pieces }, now);
    let demos = [fill(0, PIECES)?, fill(1, PIECES)?, fill(2, 10 * PIECES)?];
    let (few, many) = (demos[0].jobs, demos[2].jobs);
    add_past(&folders[1], 9 * few, now)?;
    let month = format!("from={}&to={}", (now - 30 * DAY) / SECOND, now / SECOND);
    let sites = demos.iter().zip(&folders).map(|(demo, folder)| Site::start(demo, folder, &month));
    let sites = sites.collect::<Result<Vec<_>>>()?;

    println!("CPU with {few} jobs in the month; nine times as many before it; {many} in it");
    for (way, questions) in QUESTIONS {
        for question in questions {
            let costs = least_costs(&sites, way, question);
            let first = *costs[0].as_ref().map_err(|cause| anyhow!("{question}: {cause:#}"))?;
            let cells = costs.map(|cost| match cost {
                Ok(cost) => format!("{cost:9.1?} ({:.1}x)", cost.div_duration_f64(first)),
                Err(refusal) => format!("({refusal})"),
            });
            println!("  {question:52} {}", cells.join(" "));
        }
    }
    for site in &sites {
        println!("  a server's peak: {:.0} MiB", Memory::Peak.mib(site.server.id()));
    }
    Ok(())
}

/// The sites take turns and the least counts, so other work on the machine matters little.
fn least_costs(sites: &[Site], way: Way, question: &str) -> [Result<Duration>; 3] {
    let (mut least, began) = ([(); 3].map(|()| Ok(Duration::MAX)), Instant::now());
    for _ in (0..TRIES).take_while(|&tried| tried == 0 || began.elapsed() < PATIENCE) {
        for (least, site) in least.iter_mut().zip(sites) {
            if let Ok(so_far) = *least {
                *least = site.cost(way, question).map(|cost| cost.min(so_far));
            }
        }
    }
    least
}
