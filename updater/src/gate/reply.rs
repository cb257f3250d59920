//! Replies, which are passed on piece by piece.

use std::io::{self, BufWriter, Write};

use axum::Json;
use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Response};
use futures_util::stream::poll_fn;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tracing::debug;

use super::refusal::{Refusal, Result};

const PIECE_BYTES: usize = 64 << 10;
const PIECES_AHEAD: usize = 2;

type Writing = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()>>;

pub struct Reply {
    status: StatusCode,
    format: Option<HeaderValue>,
    write: Writing,
}

impl Reply {
    /// Of the backend's headers only the format is passed on.
    pub fn of(
        upstream: reqwest::blocking::Response,
        write: impl FnOnce(reqwest::blocking::Response, &mut dyn Write) -> io::Result<()> + 'static,
    ) -> Self {
        let (status, format) = (upstream.status(), upstream.headers().get(CONTENT_TYPE).cloned());
        Self { status, format, write: Box::new(|out| write(upstream, out)) }
    }

    pub fn json(write: impl FnOnce(&mut dyn Write) -> io::Result<()> + 'static) -> Self {
        let format = Some(HeaderValue::from_static("application/json"));
        Self { status: StatusCode::OK, format, write: Box::new(write) }
    }
}

/// Runs `work`, which may block, and then streams its reply. The thread is its own, so that a slow
/// backend holds up neither the API's threads nor the server's end.
pub async fn stream(work: impl FnOnce() -> Result<Reply> + Send + 'static) -> Result<Response> {
    let (head, has_head) = oneshot::channel();
    let (pieces, mut received) = mpsc::channel(PIECES_AHEAD);
    let thread = std::thread::Builder::new().spawn(move || match work() {
        Err(refusal) => _ = head.send(Err(refusal)),
        Ok(Reply { status, format, write }) => {
            _ = head.send(Ok((status, format)));
            let mut out = BufWriter::with_capacity(PIECE_BYTES, Pieces(pieces.clone()));
            // The connection is then broken off, so that half a reply is not taken for a whole.
            if let Err(error) = write(&mut out).and_then(|()| out.flush()) {
                debug!("a reply of the gate was cut short: {error}");
                _ = pieces.blocking_send(Err(error));
            }
        }
    });
    thread.map_err(anyhow::Error::from)?;
    let (status, format) = has_head.await.map_err(anyhow::Error::from)??;
    let body = Body::from_stream(poll_fn(move |task| received.poll_recv(task)));
    let mut response = (status, body).into_response();
    response.headers_mut().extend(format.map(|format| (CONTENT_TYPE, format)));
    Ok(response)
}

impl IntoResponse for Refusal {
    /// CEEMS's envelope, and `code` and `message` for Pyroscope's clients.
    fn into_response(self) -> Response {
        let code = match self.status {
            StatusCode::UNAUTHORIZED => "unauthenticated",
            StatusCode::FORBIDDEN => "permission_denied",
            status if status.is_client_error() => "invalid_argument",
            _ => self.kind(),
        };
        let body = json!({
            "status": "error", "data": null, "errorType": self.kind(), "error": self.reason,
            "code": code, "message": self.reason,
        });
        (self.status, Json(body)).into_response()
    }
}

struct Pieces(mpsc::Sender<io::Result<Bytes>>);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes)));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
