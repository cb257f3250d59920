//! Why a request is not sent on.

use hyper::StatusCode;
use tracing::error;

pub type Result<T> = std::result::Result<T, Refusal>;

#[derive(Debug, PartialEq)]
pub struct Refusal {
    pub status: StatusCode,
    pub reason: String,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self { status, reason: reason.into() }
    }

    pub fn bad(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub fn forbidden(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, reason)
    }

    /// CEEMS's `errorType`.
    pub fn kind(&self) -> &'static str {
        match self.status {
            StatusCode::UNAUTHORIZED => "unauthorized",
            StatusCode::FORBIDDEN => "forbidden",
            StatusCode::SERVICE_UNAVAILABLE => "unavailable",
            status if status.is_client_error() => "bad_request",
            _ => "internal",
        }
    }
}

impl From<anyhow::Error> for Refusal {
    /// The cause can name files and servers, so it goes to the log only.
    fn from(cause: anyhow::Error) -> Self {
        error!("the gate cannot answer: {cause:#}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the gate failed; its log has the cause")
    }
}
