//! The API's router without a server, for whoever can read the database.

use std::io::{self, Read};
use std::sync::Arc;

use anyhow::Result;
use axum::body::{BodyDataStream, Bytes};
use axum::http::Request;
use futures_util::StreamExt;
use joulebook_common::web_server::{Origin, Peer, Proof};
use tokio::runtime::{Builder, Runtime};

use super::{Answer, Query};
use crate::access::{Access, Readers};
use crate::api::{Api, BASE};
use crate::config::Config;
use crate::store::open_for_reading;

pub struct InProcess {
    api: Arc<Api>,
    runtime: Runtime,
}

impl InProcess {
    pub fn new(config: &Config) -> Result<Self> {
        // The router would keep the cause of this failure from its caller.
        open_for_reading(&config.data.path)?;
        let mut config = config.clone();
        (config.admin.grafana, config.api.max_query, config.api.requests_limit) =
            (None, None, None);
        let api = Api::new(&config, Access::start(&config)?, Readers::new(&config.data.path));
        Ok(Self { api, runtime: Builder::new_current_thread().enable_all().build()? })
    }

    /// It asks as the server's own user would on the socket.
    pub fn ask(&self, path: &str, query: Query) -> Result<Answer<'_>> {
        let query =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let uid = rustix::process::geteuid().as_raw();
        let peer = Peer { origin: Origin::Socket(uid), proof: Proof::LocalUser(uid) };
        let request = Request::get(format!("{BASE}{path}?{query}")).extension(peer).body(())?;
        let response = self.runtime.block_on(self.api.clone().answer(request.into_parts().0));
        let (head, body) = response.into_parts();
        let chunks = body.into_data_stream();
        let body = Body { runtime: &self.runtime, chunks, unread: Bytes::new() };
        Ok(Answer { status: head.status.as_u16(), headers: head.headers, body: Box::new(body) })
    }
}

struct Body<'a> {
    runtime: &'a Runtime,
    chunks: BodyDataStream,
    unread: Bytes,
}

impl Read for Body<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let Some(chunk) = self.runtime.block_on(self.chunks.next()) else { return Ok(0) };
            self.unread = chunk.map_err(io::Error::other)?;
        }
        let part = self.unread.split_to(buffer.len().min(self.unread.len()));
        buffer[..part.len()].copy_from_slice(&part);
        Ok(part.len())
    }
}
