//! The HTTP server of both daemons, set up by Prometheus's web configuration file.

mod client_certificates;
mod connections;
mod listeners;
mod peer;
mod rate_limit;
mod reload;
mod settings;
#[cfg(test)]
mod tests;
mod tls;
mod tokens;
mod users;

use std::convert::Infallible;
use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::thread::Thread;
use std::time::Duration;

use bytes::Bytes;
use clap::Args;
use http_body_util::{Either, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::io::Errno;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tracing::{debug, info};

pub use self::connections::Limits;
use self::connections::{Connections, Seat};
pub use self::peer::{Origin, Peer, Proof, Scheme};
use self::reload::ConfigFile;
use self::settings::Settings;
pub use self::tokens::token_hash;

/// Longer than usual scrape intervals, so that a scraper keeps its connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(150);
/// For a TLS handshake, and for a client that takes no more of its reply.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 32 << 10;

#[derive(Args, Clone, Debug, Default)]
pub struct WebFlags {
    /// An address to listen on, as HOST:PORT or :PORT for all interfaces. May be repeated
    #[arg(long = "web.listen-address", value_name = "ADDRESS")]
    addresses: Vec<String>,
    /// Listen on the sockets that systemd passes, and on no address
    #[arg(long = "web.systemd-socket")]
    systemd_socket: bool,
    /// TLS and passwords, in the format of Prometheus's web configuration file
    #[arg(id = Self::CONFIG_FILE, long = "web.config.file", value_name = "FILE")]
    config_file: Option<OsString>,
}

impl WebFlags {
    /// The id of `--web.config.file`, to which each daemon gives its own environment variable.
    pub const CONFIG_FILE: &str = "web_config_file";

    /// For a further server with the same protection.
    pub fn at(&self, address: &str) -> Self {
        Self { addresses: vec![address.to_owned()], systemd_socket: false, ..self.clone() }
    }

    /// Loads the web configuration file, and says how it protects the server.
    pub fn check(&self) -> anyhow::Result<String> {
        Ok(self.load()?.0.to_string())
    }

    fn load(&self) -> anyhow::Result<(Settings, Option<ConfigFile>)> {
        let Some(path) = self.config_file.as_ref().filter(|path| !path.is_empty()) else {
            return Ok((Settings::default(), None));
        };
        let mut file = ConfigFile::new(Path::new(path));
        Ok((file.load()?, Some(file)))
    }
}

type Paths = Box<dyn Fn(&str) -> bool + Send + Sync>;

pub struct WebServer {
    listeners: Vec<TcpListener>,
    socket: Option<UnixListener>,
    scheme: Option<Scheme>,
    self_guarded: Option<Paths>,
    settings: Settings,
    file: Option<ConfigFile>,
}

impl WebServer {
    /// Opens what may need root. Call it before any thread is started.
    pub fn bind(flags: &WebFlags, default_address: &str) -> anyhow::Result<Self> {
        let (settings, file) = flags.load()?;
        let listeners = match (flags.systemd_socket, flags.addresses.as_slice()) {
            (true, _) => listeners::from_systemd()?,
            (false, []) => vec![listeners::bind(default_address)?],
            (false, addresses) => {
                addresses.iter().map(|each| listeners::bind(each)).collect::<anyhow::Result<_>>()?
            }
        };
        Ok(Self { listeners, socket: None, scheme: None, self_guarded: None, settings, file })
    }

    /// Also serves every user of this machine at `path`, with no TLS and no password.
    pub fn bind_socket(&mut self, path: &Path) -> anyhow::Result<()> {
        self.socket = Some(crate::unix_socket::open_to_all(path)?);
        Ok(())
    }

    /// Where this machine reaches each port.
    pub fn urls(&self) -> std::io::Result<Vec<String>> {
        let scheme = if self.settings.tls.is_some() { "https" } else { "http" };
        let url = |listener: &TcpListener| {
            let mut address = listener.local_addr()?;
            if address.ip().is_unspecified() {
                address.set_ip(Ipv4Addr::LOCALHOST.into());
            }
            Ok(format!("{scheme}://{address}"))
        };
        self.listeners.iter().map(url).collect()
    }

    pub fn accept_scheme(&mut self, scheme: Scheme) {
        self.scheme = Some(scheme);
    }

    /// Requests for these paths need no password or token: their answer asks for a proof of its own.
    pub fn leave_to_answer(&mut self, paths: impl Fn(&str) -> bool + Send + Sync + 'static) {
        self.self_guarded = Some(Box::new(paths));
    }

    /// Serves requests with `answer` on the current runtime, until that ends. SIGHUP reads the
    /// web configuration again.
    pub fn spawn<A, F, B>(self, limits: Limits, answer: A) -> anyhow::Result<()>
    where
        A: Fn(Request<Incoming>) -> F + Send + Sync + 'static,
        F: Future<Output = Response<B>> + Send + 'static,
        B: Body<Data = Bytes, Error: Into<BoxedError>> + Send + 'static,
    {
        let (publisher, settings) = watch::channel(Arc::new(self.settings));
        let follower = self.file.map(|file| file.follow(publisher)).transpose()?;
        let mut hangup = signal(SignalKind::hangup())?;
        tokio::spawn(async move {
            while hangup.recv().await.is_some() {
                follower.iter().for_each(Thread::unpark);
            }
        });
        let connections = Connections::new(limits);
        let (scheme, self_guarded) = (self.scheme, self.self_guarded);
        let server = Arc::new(Server { settings, scheme, self_guarded, connections, answer });
        for listener in self.listeners {
            listener.set_nonblocking(true)?;
            let (address, protection) = (listener.local_addr()?, server.settings().to_string());
            info!(%address, protection, "listening");
            let listener = Listener::Tcp(tokio::net::TcpListener::from_std(listener)?);
            tokio::spawn(server.clone().accept(listener));
        }
        if let Some(socket) = self.socket {
            socket.set_nonblocking(true)?;
            info!(socket = ?socket.local_addr()?.as_pathname().unwrap_or("".as_ref()), "open to local users");
            tokio::spawn(
                server.accept(Listener::Unix(tokio::net::UnixListener::from_std(socket)?)),
            );
        }
        Ok(())
    }
}

/// A reply in plain text.
pub fn text(status: StatusCode, text: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(text.into()));
    *response.status_mut() = status;
    let plain = HeaderValue::from_static("text/plain; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, plain);
    response
}

type BoxedError = Box<dyn std::error::Error + Send + Sync>;

enum Listener {
    Tcp(tokio::net::TcpListener),
    Unix(tokio::net::UnixListener),
}

enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
}

impl Listener {
    async fn accept(&self) -> std::io::Result<(Stream, Peer)> {
        Ok(match self {
            Self::Tcp(listener) => {
                let (stream, address) = listener.accept().await?;
                let origin = Origin::Address(address.ip());
                (Stream::Tcp(stream), Peer { origin, proof: Proof::None })
            }
            Self::Unix(listener) => {
                let (stream, _) = listener.accept().await?;
                let uid = stream.peer_cred()?.uid();
                let peer = Peer { origin: Origin::Socket(uid), proof: Proof::LocalUser(uid) };
                (Stream::Unix(stream), peer)
            }
        })
    }
}

struct Server<A> {
    scheme: Option<Scheme>,
    self_guarded: Option<Paths>,
    settings: watch::Receiver<Arc<Settings>>,
    connections: Arc<Connections>,
    answer: A,
}

impl<A, F, B> Server<A>
where
    A: Fn(Request<Incoming>) -> F + Send + Sync + 'static,
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxedError>> + Send + 'static,
{
    fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    async fn accept(self: Arc<Self>, listener: Listener) {
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    let (seat, evicted) = self.connections.seat(peer.origin);
                    let server = self.clone();
                    tokio::spawn(async move {
                        tokio::select! {
                            biased;
                            _ = evicted => debug!(?peer, "closed a connection to make room"),
                            outcome = server.serve(stream, peer, &seat) => if let Err(error) = outcome {
                                debug!(?peer, "a connection failed: {error}");
                            }
                        }
                    });
                }
                Err(error) => {
                    if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) {
                        self.connections.evict_one();
                    }
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
            // A flood of connections must not starve those that are already here.
            tokio::task::yield_now().await;
        }
    }

    async fn serve(&self, stream: Stream, mut peer: Peer, seat: &Seat) -> Result<(), BoxedError> {
        let stream = match stream {
            Stream::Tcp(stream) => stream,
            Stream::Unix(stream) => {
                return self
                    .speak_http(seat.watch(stream), peer, seat, std::future::pending())
                    .await;
            }
        };
        stream.set_nodelay(true)?;
        rustix::net::sockopt::set_tcp_user_timeout(&stream, STALL_TIMEOUT.as_millis() as u32)?;
        let (stream, mut settings) = (seat.watch(stream), self.settings.clone());
        let (tls, verifies_certificates) = {
            let settings = settings.borrow_and_update();
            (settings.tls.clone(), settings.verifies_certificates)
        };
        let Some(tls) = tls else {
            return self.speak_http(stream, peer, seat, std::future::pending()).await;
        };
        // Boxed, so that a plain connection has no room set aside for TLS.
        Box::pin(async {
            let handshake = TlsAcceptor::from(tls).accept(stream);
            let stream = tokio::time::timeout(STALL_TIMEOUT, handshake).await??;
            if verifies_certificates && stream.get_ref().1.peer_certificates().is_some() {
                peer.proof = Proof::Login;
            }
            // New settings may no longer admit this client's certificate.
            self.speak_http(stream, peer, seat, async { _ = settings.changed().await }).await
        })
        .await
    }

    async fn speak_http(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        peer: Peer,
        seat: &Seat,
        outdated: impl Future<Output = ()>,
    ) -> Result<(), BoxedError> {
        let service = service_fn(|request| async {
            Ok::<_, Infallible>(self.reply(request, peer, seat).await)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
        // Without `writev`, each connection would keep a copy of its largest reply.
        http.max_buf_size(MAX_HEAD_BYTES).writev(true);
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            () = outdated => connection.as_mut().graceful_shutdown(),
            outcome = connection.as_mut() => return Ok(outcome?),
        }
        Ok(connection.await?)
    }

    async fn reply(
        &self,
        mut request: Request<Incoming>,
        mut peer: Peer,
        seat: &Seat,
    ) -> Response<Either<B, Full<Bytes>>> {
        seat.note_progress();
        // A client that sends many requests at once takes turns with the others.
        tokio::task::yield_now().await;
        let settings = self.settings();
        let is_self_guarded = self.self_guarded.as_ref().is_some_and(|it| it(request.uri().path()));
        let (headers, scheme) = (request.headers(), self.scheme.as_ref());
        let refusal = settings.refusal(headers, scheme, is_self_guarded, &mut peer.proof);
        let mut response = match refusal.await {
            Some(refusal) => refusal.map(Either::Right),
            None if !seat.begin_request() => {
                let busy = "Too many requests are being answered. Try again later.\n";
                text(StatusCode::SERVICE_UNAVAILABLE, busy).map(Either::Right)
            }
            None => {
                request.extensions_mut().insert(peer);
                let response = (self.answer)(request).await;
                seat.begin_reply(response.body().size_hint().lower());
                response.map(Either::Left)
            }
        };
        response.headers_mut().extend(settings.headers.iter().cloned());
        response
    }
}
