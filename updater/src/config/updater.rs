//! An entry of `updaters`: a Prometheus, or another engine that speaks its API.

use std::num::NonZeroUsize;
use std::time::Duration;

use joulebook_common::web_client::{WebClient, WebClientConfig};
use joulebook_common::yaml::{Result, Section};

use super::{read_duration, read_number};

#[derive(Clone, Debug)]
pub struct Updater {
    pub id: String,
    /// Has a `url`.
    pub web: WebClientConfig,
    pub query_timeout: Duration,
    /// `None` is what the engine says of itself.
    pub scrape_interval: Option<Duration>,
    pub evaluation_interval: Option<Duration>,
}

impl Updater {
    pub fn client(&self) -> anyhow::Result<WebClient> {
        self.web.client(self.query_timeout)
    }

    pub(super) fn read(id: String, section: &mut Section) -> Result<Self> {
        section.node("updater").map(|kind| kind.choice(&[("tsdb", ())])).transpose()?;
        let web = section.required("web")?.section(WebClientConfig::read_with_url)?;
        section.section("extra_config", |extra| {
            read_duration(extra, "cutoff_duration")?;
            extra.get::<bool>("delete_ignored")?;
            extra.get::<Vec<String>>("labels_to_drop")?;
            extra.get::<NonZeroUsize>("query_batch_size")?;
            extra.get::<NonZeroUsize>("query_max_series")?;
            if let Some(node) = extra.node("query_min_samples") {
                read_number(node, |share| share > 0.0 && share <= 1.0, "over 0 and at most 1")?;
            }
            extra.entries("queries")?;
            Ok(Self {
                id,
                web,
                query_timeout: read_duration(extra, "query_timeout")?
                    .unwrap_or(Duration::from_mins(1)),
                scrape_interval: read_duration(extra, "scrape_interval")?,
                evaluation_interval: read_duration(extra, "evaluation_interval")?,
            })
        })
    }
}
