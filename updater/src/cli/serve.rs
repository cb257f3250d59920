//! `joulebook serve`.

use std::net::TcpListener;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use joulebook_common::page::render_text;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info};

use crate::config::ConfigFlags;
use crate::update::Service;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    config: ConfigFlags,
    /// Where to listen
    #[arg(long = "web.listen-address", default_value = "127.0.0.1:9020", value_name = "ADDRESS")]
    address: String,
}

pub fn run(flags: &Flags) -> Result<()> {
    let config = flags.config.load()?;
    let address = &flags.address;
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    listener.set_nonblocking(true)?;
    let routes = routes(Service::start(&config)?);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        info!("listening on {}", listener.local_addr()?);
        let server = axum::serve(tokio::net::TcpListener::from_std(listener)?, routes);
        tokio::select! {
            _ = server.into_future() => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        Ok(())
    })
}

fn routes(service: Service) -> Router {
    let health = |State(service): State<Service>| {
        answer(move || service.health().map(|()| "OK\n".to_owned()))
    };
    let metrics =
        |State(service): State<Service>| answer(move || Ok(render_text(service.metrics()?)?));
    Router::new().route("/health", get(health)).route("/metrics", get(metrics)).with_state(service)
}

/// The cause of a failure goes to the log only: anyone on this machine can ask.
async fn answer(work: impl FnOnce() -> Result<String> + Send + 'static) -> (StatusCode, String) {
    match tokio::task::spawn_blocking(work).await.unwrap_or_else(|panic| Err(panic.into())) {
        Ok(text) => (StatusCode::OK, text),
        Err(cause) => {
            error!("{cause:#}");
            (StatusCode::SERVICE_UNAVAILABLE, "The job database cannot be read\n".to_owned())
        }
    }
}
