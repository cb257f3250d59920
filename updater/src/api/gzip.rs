//! `--web.compression`.

use std::io::Write;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{self, HeaderMap, HeaderValue};
use axum::response::Response;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::stream::{self, TryStreamExt};

pub fn is_accepted(request: &HeaderMap) -> bool {
    let lists = request.get_all(header::ACCEPT_ENCODING).iter().filter_map(|it| it.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(|coding| {
        let (name, weight) = coding.split_once(';').unwrap_or((coding, ""));
        let weight = weight.trim().strip_prefix("q=").and_then(|number| number.parse().ok());
        name.trim().eq_ignore_ascii_case("gzip") && weight != Some(0.0)
    })
}

/// A body that fails still fails, and lacks gzip's last bytes as well.
pub fn compress(response: Response, level: u32) -> Response {
    if response.status() != StatusCode::OK {
        return response;
    }
    let (mut head, body) = response.into_parts();
    head.headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    head.headers.append(header::VARY, header::ACCEPT_ENCODING.into());
    let start =
        Some((body.into_data_stream(), GzEncoder::new(Vec::new(), Compression::new(level))));
    let chunks = stream::try_unfold(start, |state| async move {
        let Some((mut plain, mut encoder)) = state else { return anyhow::Ok(None) };
        let Some(chunk) = plain.try_next().await? else {
            return Ok(Some((encoder.finish()?, None)));
        };
        let work = move || encoder.write_all(&chunk).map(|()| encoder);
        let mut encoder = tokio::task::spawn_blocking(work).await??;
        Ok(Some((std::mem::take(encoder.get_mut()), Some((plain, encoder)))))
    });
    Response::from_parts(head, Body::from_stream(chunks))
}
