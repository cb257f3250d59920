//! The HTTP server of both daemons.

use std::convert::Infallible;
use std::net::TcpListener;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use tracing::info;

/// Longer than usual scrape intervals, so that a scraper keeps its connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(150);

#[derive(Args, Clone, Debug)]
pub struct WebFlags {
    /// An address to listen on, as HOST:PORT or :PORT for all interfaces. May be repeated
    #[arg(long = "web.listen-address", value_name = "ADDRESS")]
    addresses: Vec<String>,
}

pub struct WebServer {
    listeners: Vec<TcpListener>,
}

impl WebServer {
    pub fn bind(flags: &WebFlags, default_address: &str) -> anyhow::Result<Self> {
        let default = flags.addresses.is_empty().then_some(default_address);
        let listeners = flags.addresses.iter().map(String::as_str).chain(default).map(|address| {
            let listener = match address.strip_prefix(':') {
                Some(port) => TcpListener::bind(format!("[::]:{port}"))
                    .or_else(|_| TcpListener::bind(format!("0.0.0.0:{port}"))),
                None => TcpListener::bind(address),
            };
            listener.with_context(|| format!("cannot listen on {address}"))
        });
        Ok(Self { listeners: listeners.collect::<anyhow::Result<_>>()? })
    }

    /// Serves requests with `answer` on the current runtime, until that ends.
    pub fn spawn<A, F, B>(self, answer: A) -> anyhow::Result<()>
    where
        A: Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Response<B>> + Send,
        B: Body<Data: Send, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
    {
        for listener in self.listeners {
            listener.set_nonblocking(true)?;
            let (listener, answer) = (tokio::net::TcpListener::from_std(listener)?, answer.clone());
            info!(address = %listener.local_addr()?, "listening");
            tokio::spawn(async move {
                loop {
                    let Ok((stream, _)) = listener.accept().await else {
                        tokio::time::sleep(Duration::from_millis(100)).await;
                        continue;
                    };
                    let answer = answer.clone();
                    tokio::spawn(async move {
                        let service = service_fn(|request| async {
                            Ok::<_, Infallible>(answer(request).await)
                        });
                        let mut http = http1::Builder::new();
                        http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
                        let _ = http.serve_connection(TokioIo::new(stream), service).await;
                    });
                }
            });
        }
        Ok(())
    }
}
