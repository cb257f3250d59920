//! `joulebook serve`.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use hyper::service::Service as _;
use hyper_util::service::TowerToHyperService;
use joulebook_common::page::render_text;
use joulebook_common::web_server::{Limits, WebFlags, WebServer};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::error;

use crate::config::ConfigFlags;
use crate::update::Service;

const DEFAULT_ADDRESS: &str = "127.0.0.1:9020";
const WATCH_INTERVAL: Duration = Duration::from_secs(10);
const LIMITS: Limits = Limits { connections: 512, requests: 256, reply_bytes: 256 << 20 };

#[derive(clap::Args)]
#[command(mut_arg(WebFlags::CONFIG_FILE, |flag| flag.env("CEEMS_API_SERVER_WEB_CONFIG_FILE")))]
pub struct Flags {
    #[command(flatten)]
    config: ConfigFlags,
    #[command(flatten)]
    web: WebFlags,
}

pub fn run(flags: &Flags) -> Result<()> {
    let loaded = modified(&flags.config);
    let config = flags.config.load()?;
    let server = WebServer::bind(&flags.web, DEFAULT_ADDRESS)?;
    let service = Service::start(&config)?;
    let routes = TowerToHyperService::new(routes(service.clone()));
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let hangup = signal(SignalKind::hangup())?;
        server.spawn(LIMITS, move |request| {
            let response = routes.call(request);
            async {
                let Ok(response) = response.await;
                response
            }
        })?;
        let _ = sd_notify::notify(&[NotifyState::Ready]);
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = reload(&flags.config, loaded, hangup, service) => {}
        }
        Ok(())
    })
}

/// Reloads the enhancers at each SIGHUP, and when the configuration file is no longer as `loaded`.
async fn reload(
    flags: &ConfigFlags,
    mut loaded: Option<SystemTime>,
    mut hangup: Signal,
    service: Service,
) {
    loop {
        let is_asked = tokio::time::timeout(WATCH_INTERVAL, hangup.recv()).await.is_ok();
        let present = modified(flags);
        if is_asked || present != loaded {
            loaded = present;
            let (flags, service) = (flags.clone(), service.clone());
            _ = tokio::task::spawn_blocking(move || service.reload_enhancers(flags.load())).await;
        }
    }
}

fn modified(flags: &ConfigFlags) -> Option<SystemTime> {
    flags.file.metadata().and_then(|file| file.modified()).ok()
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
