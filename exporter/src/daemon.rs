//! The daemon's life: open everything, give up root, serve until told to stop.

use std::sync::Arc;

use anyhow::Context;
use joulebook_common::web_server::WebServer;
use joulebook_common::{heap, systemd};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use crate::checkpoint::{Checkpoint, InUse};
use crate::flags::Flags;
use crate::node::{Node, SharedNode};
use crate::serve::{DEFAULT_ADDRESS, Routes};
use crate::{local_socket, ticker};

pub fn run(flags: &Flags) -> anyhow::Result<()> {
    heap::use_one_arena();
    let server = WebServer::bind(&flags.serve.web, DEFAULT_ADDRESS)?;
    let mut node = Node::open(flags)?;
    match Checkpoint::open(&flags.state_folder()) {
        Ok(checkpoint) => node.keep_in(checkpoint),
        Err(error) if error.is::<InUse>() => return Err(error),
        Err(error) => warn!("{error:#}; each start will begin a new epoch"),
    }
    let offered = flags.collectors.offered();
    let local = offered.is_any().then(|| flags.local_socket.listen()).transpose();
    let local = local.unwrap_or_else(|error| {
        warn!("{error:#}; local jobs and custom metrics are not accounted");
        None
    });
    flags.security.drop_privileges(&flags.paths, node.optional().capabilities())?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        node.start();
        let node = SharedNode::new(node);
        ticker::start(node.clone()).context("cannot start a thread")?;
        if let Some(listener) = local {
            local_socket::spawn(listener, node.clone(), offered)?;
        }
        let routes = Arc::new(Routes::new(&flags.serve, node.clone()));
        server.spawn(flags.serve.limits(), move |request| {
            std::future::ready(routes.answer(&request))
        })?;
        systemd::report_ready();

        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        info!("stopping");
        let mut node = node.lock();
        node.shut_down();
        // The ticker must not write over the sealed checkpoint while the process ends.
        std::mem::forget(node);
        Ok(())
    })
}
