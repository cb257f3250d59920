//! What an engine says of itself, and Prometheus's admin API.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use joulebook_common::duration::PromDuration;
use joulebook_common::yaml;
use reqwest::StatusCode;
use serde::Deserialize;

use super::Client;
use crate::accounting::{Window, seconds};
use crate::sampling::Intervals;

/// A configuration that lists every node can be long.
const MAX_STATUS_BYTES: u64 = 16 << 20;

impl Client {
    /// Prometheus's global intervals, or their defaults where the engine tells none.
    pub fn intervals(&self) -> Result<Intervals> {
        let status = self.status("config")?;
        Ok(status.get("yaml").and_then(|text| global_intervals(text)).unwrap_or(Intervals::DEFAULT))
    }

    /// Why the engine cannot delete a series over a stretch of time, if it cannot.
    pub fn obstacle_to_deleting(&self) -> Result<Option<&'static str>> {
        // Others have no such flag. VictoriaMetrics takes the call, but deletes all of a series.
        Ok(match self.status("flags")?.get("web.enable-admin-api").map(String::as_str) {
            Some("true") => None,
            Some(_) => Some("Prometheus runs without --web.enable-admin-api"),
            None => Some("only Prometheus itself can confine a delete to one run's time"),
        })
    }

    /// Deletes the samples in `window`, whose end is left out.
    pub fn delete(&self, selectors: &[String], window: Window) -> Result<()> {
        let mut form: Vec<_> = selectors.iter().map(|text| ("match[]", text.clone())).collect();
        form.extend(
            [("start", window.start), ("end", window.end - 1)]
                .map(|(name, time)| (name, seconds(time).to_string())),
        );
        let request = self.web.post("api/v1/admin/tsdb/delete_series").form(&form);
        self.successful(self.web.send(request)?).map(drop)
    }

    /// Empty where the engine has no such page. One that is only away for now is an error.
    fn status(&self, page: &str) -> Result<HashMap<String, String>> {
        #[derive(Default, Deserialize)]
        struct Reply {
            data: HashMap<String, String>,
        }
        let reply = self.web.send(self.web.get(&format!("api/v1/status/{page}")))?;
        if let StatusCode::BAD_REQUEST
        | StatusCode::FORBIDDEN
        | StatusCode::NOT_FOUND
        | StatusCode::METHOD_NOT_ALLOWED
        | StatusCode::NOT_IMPLEMENTED = reply.status()
        {
            return Ok(HashMap::new());
        }
        let mut body = Vec::new();
        self.successful(reply)?.take(MAX_STATUS_BYTES).read_to_end(&mut body)?;
        match serde_json::from_slice::<Reply>(&body) {
            Err(error) if error.is_eof() && !body.is_empty() => {
                anyhow::bail!("the {page} of {} is cut short or too long", self.web.url())
            }
            reply => Ok(reply.unwrap_or_default().data),
        }
    }
}

fn global_intervals(config: &str) -> Option<Intervals> {
    #[derive(Deserialize)]
    struct Global {
        scrape_interval: PromDuration,
        evaluation_interval: PromDuration,
    }
    // Only this section is parsed, for the rest can be longer than a file of ours may be.
    let lines = config.lines().skip_while(|&line| line != "global:").skip(1);
    let lines: Vec<_> = lines.take_while(|line| line.starts_with(' ')).collect();
    let global: Global = yaml::parse(&lines.join("\n"), Path::new("")).ok()?.to().ok()?;
    let (scrape, evaluation) = (global.scrape_interval.0, global.evaluation_interval.0);
    (!scrape.is_zero()).then_some(Intervals { scrape, evaluation })
}
