//! An entry of `updaters`: a Prometheus, or another engine that speaks its API.

use std::num::NonZeroUsize;
use std::time::Duration;

use joulebook_common::web_client::{WebClient, WebClientConfig};
use joulebook_common::yaml::{Node, Result, Section, nearest};
use promql_parser::parser::{Expr, VectorSelector};
use strum::IntoEnumIterator;

use super::{read_duration, read_number};
use crate::promql;
use crate::sampling::{Field, Template};

const MAX_QUERIES: usize = 200;

#[derive(Clone, Debug)]
pub struct Updater {
    pub id: String,
    /// Has a `url`.
    pub web: WebClientConfig,
    pub query_timeout: Duration,
    /// `None` is what the engine says of itself.
    pub scrape_interval: Option<Duration>,
    pub evaluation_interval: Option<Duration>,
    pub queries: Vec<Query>,
    pub batch: Batch,
    pub purge: Option<Purge>,
}

/// One of an operator's queries.
#[derive(Clone, Debug)]
pub struct Query {
    pub field: Field,
    pub sub_name: String,
    pub template: Template,
}

/// How many ids go into one query.
#[derive(Clone, Copy, Debug)]
pub enum Batch {
    Ids(NonZeroUsize),
    /// As many as keep a query to this many samples of each id's series.
    Samples(f64),
}

/// What to delete from the engine.
#[derive(Clone, Debug)]
pub struct Purge {
    /// The `ceems_*` series of runs shorter than this.
    pub cutoff: Duration,
    /// And these series. None of the selectors can match the books.
    pub selectors: Vec<String>,
}

impl Updater {
    pub fn client(&self) -> anyhow::Result<WebClient> {
        self.web.client(self.query_timeout)
    }

    pub(super) fn read(id: String, section: &mut Section) -> Result<Self> {
        section.node("updater").map(|kind| kind.choice(&[("tsdb", ())])).transpose()?;
        let web = section.required("web")?.section(WebClientConfig::read_with_url)?;
        section.section("extra_config", |extra| {
            Ok(Self {
                id,
                web,
                query_timeout: read_duration(extra, "query_timeout")?
                    .unwrap_or(Duration::from_mins(1)),
                scrape_interval: read_duration(extra, "scrape_interval")?,
                evaluation_interval: read_duration(extra, "evaluation_interval")?,
                queries: read_queries(extra)?,
                batch: Batch::read(extra)?,
                purge: Purge::read(extra)?,
            })
        })
    }
}

fn read_queries(extra: &mut Section) -> Result<Vec<Query>> {
    let mut queries: Vec<Query> = Vec::new();
    for (name, node) in extra.entries("queries")? {
        let field = name.parse().map_err(|_| {
            let nearest = nearest(name, Field::iter().map(Field::name)).unwrap_or_default();
            node.error(format!(
                "unknown key; the nearest known one is `{nearest}`. A name of your own goes under \
                 total_custom_stats, avg_custom_stats, min_custom_stats or max_custom_stats"
            ))
        })?;
        for (sub_name, node) in node.entries()? {
            if queries.len() == MAX_QUERIES {
                return Err(node.error(format!("an updater can have {MAX_QUERIES} queries")));
            }
            if queries.iter().any(|query| (query.field, &query.sub_name) == (field, sub_name)) {
                return Err(node.error("this query is given twice, under its old and new names"));
            }
            queries.push(Query { field, sub_name: sub_name.clone(), template: node.parse()? });
        }
    }
    Ok(queries)
}

impl Batch {
    /// Few enough for VictoriaMetrics, which takes queries of 16 kB.
    const DEFAULT: Self = Self::Ids(NonZeroUsize::new(500).unwrap());
    /// Prometheus's default `--query.max-samples`.
    const ENGINE_SAMPLES: f64 = 5e7;

    pub fn size(self, range: Duration, scrape_interval: Duration) -> usize {
        match self {
            Self::Ids(ids) => ids.get(),
            Self::Samples(samples) => {
                ((samples / range.div_duration_f64(scrape_interval)) as usize).max(10)
            }
        }
    }

    fn read(extra: &mut Section) -> Result<Self> {
        let series: Option<NonZeroUsize> = extra.get("query_max_series")?;
        let share = extra.node("query_min_samples").map(|node| {
            read_number(node, |share| share > 0.0 && share <= 1.0, "over 0 and at most 1")
        });
        Ok(match (extra.get("query_batch_size")?, series, share.transpose()?) {
            (Some(ids), _, _) => Self::Ids(ids),
            (None, None, None) => Self::DEFAULT,
            (None, series, share) => {
                let series = series.map_or(50.0, |series| series.get() as f64);
                Self::Samples(share.unwrap_or(0.5) * Self::ENGINE_SAMPLES / series)
            }
        })
    }
}

impl Purge {
    fn read(extra: &mut Section) -> Result<Option<Self>> {
        let cutoff = read_duration(extra, "cutoff_duration")?;
        let selectors =
            extra.items("labels_to_drop").iter().map(read_selector).collect::<Result<_>>()?;
        let wanted = extra.get("delete_ignored")?.unwrap_or(cutoff.is_some());
        Ok(wanted.then(|| Self { cutoff: cutoff.unwrap_or_default(), selectors }))
    }
}

fn read_selector(node: &Node) -> Result<String> {
    let text = node.text()?.trim();
    let selector = match promql::parse(text).map_err(|error| node.error(error))? {
        Expr::VectorSelector(selector @ VectorSelector { offset: None, at: None, .. })
            if selector.matchers.or_matchers.is_empty() =>
        {
            selector
        }
        _ => return Err(node.error(r#"expected a series selector such as '{job="scratch"}'"#)),
    };
    match (text.strip_prefix('{'), selector.name) {
        (Some(matchers), _) => Ok(format!(r#"{{__name__!~"joulebook_.*",{matchers}"#)),
        (None, Some(name)) if !name.starts_with("joulebook_") => Ok(text.to_owned()),
        _ => Err(node.error("the joulebook_* series are the books, and are never deleted")),
    }
}
