//! Errors, in CEEMS's envelope.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Json, Response};
use serde::Serialize;
use tracing::error;
use utoipa::ToSchema;

use crate::access::{Forbidden, Unidentified};
use crate::queries::BadRequest;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failure<'a> {
    /// Always `error`.
    status: &'a str,
    /// Always null.
    data: Option<&'a str>,
    error_type: &'a str,
    error: &'a str,
}

pub fn failure(status: StatusCode, error: &str) -> Response {
    let error_type = match status {
        StatusCode::UNAUTHORIZED => "unauthorized",
        StatusCode::FORBIDDEN => "forbidden",
        StatusCode::NOT_FOUND => "not_found",
        StatusCode::TOO_MANY_REQUESTS => "too_many_requests",
        StatusCode::INTERNAL_SERVER_ERROR => "internal",
        _ => "bad_data",
    };
    (status, Json(Failure { status: "error", data: None, error_type, error })).into_response()
}

/// The caller reads only words that were written for it. Other causes go to the log.
pub fn of_error(cause: anyhow::Error) -> Response {
    if let Some(BadRequest(words)) = cause.downcast_ref() {
        failure(StatusCode::BAD_REQUEST, words)
    } else if let Some(Unidentified(words)) = cause.downcast_ref() {
        failure(StatusCode::UNAUTHORIZED, words)
    } else if let Some(Forbidden(words)) = cause.downcast_ref() {
        failure(StatusCode::FORBIDDEN, words)
    } else {
        error!("cannot answer a request: {cause:#}");
        failure(StatusCode::INTERNAL_SERVER_ERROR, "the server's log has the cause")
    }
}
