//! Queries over Prometheus's HTTP API.

use std::io::{BufReader, Read};

use anyhow::{Context, Result, bail};
use joulebook_common::web_client::WebClient;
use reqwest::blocking::Response;
use serde::de::DeserializeOwned;

use super::reply::{self, Each, Labels};
use crate::accounting::{Millis, seconds};

/// How much of an error's body is quoted.
const QUOTED_BYTES: u64 = 400;

pub struct Client {
    pub(super) web: WebClient,
}

impl Client {
    pub fn new(web: WebClient) -> Self {
        Self { web }
    }

    /// Calls `each` for every sample of an instant vector. A reply that turns out to be partial is
    /// an error, so act on the samples only once this has returned.
    pub fn query(
        &self,
        promql: &str,
        time: Millis,
        mut each: impl FnMut(&Labels, f64) -> Result<()>,
    ) -> Result<()> {
        self.query_for(promql, time, Each::Value(&mut each))
    }

    /// The same for a range vector: `each` gets a series' times and values.
    pub fn query_samples(
        &self,
        promql: &str,
        time: Millis,
        mut each: impl FnMut(&Labels, &[(Millis, f64)]) -> Result<()>,
    ) -> Result<()> {
        self.query_for(promql, time, Each::Samples(&mut each))
    }

    fn query_for(&self, promql: &str, time: Millis, each: Each) -> Result<()> {
        let form = [("query", promql.to_owned()), ("time", seconds(time).to_string())];
        self.parse(self.ask("api/v1/query", &form)?, each)
    }

    pub(super) fn parse(&self, reply: impl Read, each: Each) -> Result<()> {
        let url = self.web.url();
        reply::parse(reply, each).with_context(|| format!("cannot use what {url} answers"))
    }

    pub(super) fn ask(&self, path: &str, question: &[(&str, String)]) -> Result<Response> {
        let mut form: Vec<_> = question.iter().map(|(name, value)| (*name, &**value)).collect();
        form.extend([
            // Thanos's and VictoriaMetrics's ways to ask for all the data or none.
            ("partial_response", "false"),
            ("deny_partial_response", "1"),
            // By default VictoriaMetrics answers for 30 seconds ago.
            ("latency_offset", "1ms"),
        ]);
        // Compressing a reply costs the engine more than the query does.
        let request = self.web.post(path).header("Accept-Encoding", "identity");
        self.successful(self.web.send(request.form(&form))?)
    }

    /// Reads a reply that is about the engine itself, of up to `most` bytes.
    pub(super) fn look_up<T: DeserializeOwned>(
        &self,
        path: &str,
        filter: (&str, &str),
        most: u64,
    ) -> Result<T> {
        let reply = self.successful(self.web.send(self.web.get(path).query(&[filter]))?)?;
        Ok(serde_json::from_reader(BufReader::new(reply.take(most)))?)
    }

    pub(super) fn successful(&self, reply: Response) -> Result<Response> {
        let url = self.web.url();
        let status = reply.status();
        if !status.is_success() {
            let mut body = Vec::new();
            // The status is the error, whether or not a body comes with it.
            _ = reply.take(QUOTED_BYTES).read_to_end(&mut body);
            bail!("{url} answers {status}: {:?}", String::from_utf8_lossy(&body).trim());
        }
        Ok(reply)
    }
}
