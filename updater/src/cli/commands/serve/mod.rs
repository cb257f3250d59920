//! `joulebook serve`.

mod flags;
mod reload;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use axum::body::Body;
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use joulebook_common::page::render_text;
use joulebook_common::systemd;
use joulebook_common::web_server::{Limits, WebFlags, WebServer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, warn};

use self::flags::ApiFlags;
use self::reload::{RESTART_STATUS, Reloads};
use crate::access::{Access, Readers, munge};
use crate::api::Api;
use crate::config::{self, ConfigFlags, Socket};
use crate::gate::Gate;
use crate::pages::Pages;
use crate::setup::exposure;
use crate::update::Service;

const DEFAULT_ADDRESS: &str = "127.0.0.1:9020";
const OPEN_FILES: u64 = 8192;
const LIMITS: Limits = Limits { connections: 512, requests: 256, reply_bytes: 256 << 20 };

#[derive(clap::Args)]
#[command(mut_arg(WebFlags::CONFIG_FILE, |flag| flag.env("CEEMS_API_SERVER_WEB_CONFIG_FILE")))]
pub struct Flags {
    #[command(flatten)]
    config: ConfigFlags,
    /// At SIGHUP, exit with status 75 if the file is valid and has changes that take a restart
    #[arg(long = "config.restart-on-reload")]
    restarts: bool,
    #[command(flatten)]
    web: WebFlags,
    #[command(flatten)]
    api: ApiFlags,
}

pub fn run(flags: &Flags) -> Result<ExitCode> {
    let reloads = Reloads::begin(&flags.config, flags.restarts)?;
    let mut config = flags.config.load()?;
    flags.api.apply(&mut config.api);
    allow_more_files()?;
    joulebook_common::heap::keep_little_in_reserve();
    let mut server = WebServer::bind(&flags.web, DEFAULT_ADDRESS)?;
    let gate = Gate::bind(&config.gate, &flags.web)?;
    let service = Service::start(&config)?;
    let urls = server.urls()?;
    if let Err(cause) = exposure::note_addresses(&config.data.path, &urls) {
        warn!("`joulebook check` will not find this server: {cause:#}");
    }
    open_to_users(&mut server, &config.api)?;
    let access = Access::start(&config)?;
    let readers = Readers::new(&config.data.path);
    let api = Api::new(&config, access.clone(), readers.clone());
    let own_url = urls.into_iter().next().unwrap_or_default();
    let pages = Pages::new(&config, access.clone(), readers, api.clone(), own_url)?;
    let guard = pages.clone();
    server.leave_to_answer(move |path| guard.is_page(path));
    let (books, prefix) = (service.clone(), Arc::<str>::from(config.api.route_prefix.as_str()));
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let hangup = signal(SignalKind::hangup())?;
        server.spawn(LIMITS, move |request| {
            route(books.clone(), api.clone(), pages.clone(), prefix.clone(), request.map(Body::new))
        })?;
        gate.spawn(&config, &access).await?;
        systemd::report_ready();
        // Sources have deadlines of their own, so only a server that stops answering is stuck.
        systemd::feed_watchdog(|| true);
        Ok(tokio::select! {
            _ = terminate.recv() => ExitCode::SUCCESS,
            _ = interrupt.recv() => ExitCode::SUCCESS,
            () = reloads.until_restart(hangup, service) => RESTART_STATUS.into(),
        })
    })
}

/// Only a socket that was asked for must be there: whoever tries joulebook out cannot write /run.
fn open_to_users(server: &mut WebServer, settings: &config::Api) -> Result<()> {
    if settings.accepts_munge {
        server.accept_scheme(munge::scheme(settings.munge_socket.clone()));
    }
    match settings.socket.path().map_or(Ok(()), |path| server.bind_socket(path)) {
        Err(cause) if settings.socket == Socket::Usual => {
            warn!("{cause:#}; server.web.socket names another place, or `none`");
            Ok(())
        }
        outcome => outcome,
    }
}

/// The server takes a share of the limit, and systemd's soft one leaves too few for [`LIMITS`].
fn allow_more_files() -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(OPEN_FILES);
    let current = limit.current.map(|current| current.max(wanted));
    Ok(setrlimit(Resource::Nofile, Rlimit { current, ..limit })?)
}

/// `/health` and `/metrics` are at the root as well as under the prefix.
async fn route(
    service: Service,
    api: Arc<Api>,
    pages: Arc<Pages>,
    prefix: Arc<str>,
    request: Request<Body>,
) -> Response {
    let path = request.uri().path();
    let matches = |name| path == name || path.strip_prefix(&*prefix) == Some(name);
    if pages.takes(path) {
        pages.answer(request).await
    } else if matches("/health") || matches("/api/v1/health") {
        answer(move || service.health().map(|()| "OK\n".to_owned())).await.into_response()
    } else if matches("/metrics") {
        answer(move || Ok(render_text(service.metrics()?)?)).await.into_response()
    } else {
        api.answer(request.into_parts().0).await
    }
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
