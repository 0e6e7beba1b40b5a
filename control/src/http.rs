//! What both listeners share: bounded connections, deadlines on reading, and errors as JSON.

use std::time::Duration;

use axum::{
    Json, Router,
    body::{Body, Bytes},
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    api::types::Message,
    error::{Error, Result},
};

/// For a request's head, and again for its body.
pub const READ_DEADLINE: Duration = Duration::from_secs(20);

/// Handles up to `limit` connections at once; the rest wait in the kernel's backlog. Dropping it ends them all.
pub async fn accept<F>(listener: TcpListener, limit: usize, handle: impl Fn(TcpStream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < limit => match accepted {
                Ok((stream, _)) => {
                    let _ = stream.set_nodelay(true);
                    connections.spawn(handle(stream));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(200)).await;
                }
            },
        }
    }
}

pub async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, router: Router) {
    let connection = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(READ_DEADLINE)
        .max_buf_size(64 << 10)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .with_upgrades();
    if let Err(error) = connection.await {
        tracing::debug!(%error, "a connection ended early");
    }
}

pub async fn read_body(body: Body, limit: usize) -> Result<Bytes> {
    let read = async {
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            bytes.extend(chunk.map_err(|_| Error::Refused("The body was cut short.".into()))?);
            if bytes.len() > limit {
                return Err(Error::TooLarge(limit));
            }
        }
        Ok(bytes.into())
    };
    timeout(READ_DEADLINE, read)
        .await
        .map_err(|_| Error::Refused("The body did not arrive in time.".into()))?
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut body = Message { message: self.to_string(), ..Message::default() };
        let status = match self {
            Self::Refused(_) => StatusCode::BAD_REQUEST,
            Self::Unauthenticated => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Busy(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::DatabaseAway => StatusCode::SERVICE_UNAVAILABLE,
            Self::Invalid(problems) => {
                body.errors = problems;
                StatusCode::UNPROCESSABLE_ENTITY
            }
            Self::Internal(_) => {
                tracing::error!(error = body.message, "a request failed");
                body.message = "The request failed; the control plane's log has the cause.".into();
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        let mut response = (status, Json(body)).into_response();
        if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("5"));
        }
        response
    }
}
