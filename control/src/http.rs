//! What the listeners share: bounded connections, deadlines on reading, and errors as JSON.

use std::{
    net::{IpAddr, Ipv6Addr},
    time::Duration,
};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    http::{HeaderValue, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use hyper::{
    Request,
    body::Incoming,
    service::{Service, service_fn},
};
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
    error::{Error, Result},
    model::Installation,
    types::Message,
};

pub const MAX_API_CONNECTIONS: usize = 512;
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
    answer_peer(stream, router, None).await;
}

/// The other end of a request's connection, among its extensions.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

impl Peer {
    pub(crate) fn of(stream: &TcpStream) -> Self {
        Self(stream.peer_addr().map_or(Ipv6Addr::UNSPECIFIED.into(), |peer| peer.ip().to_canonical()))
    }
}

/// Whose request it is, behind whatever proxies are trusted.
pub fn client_address(parts: &Parts, settings: &Installation) -> IpAddr {
    let peer = parts.extensions.get().map_or(Ipv6Addr::UNSPECIFIED.into(), |Peer(peer)| *peer);
    settings.client(
        peer,
        parts.headers.get_all("x-forwarded-for").into_iter().map(|line| line.to_str().unwrap_or_default()),
    )
}

pub async fn answer_peer(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    peer: Option<Peer>,
) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<Incoming>| {
        if let Some(peer) = peer {
            request.extensions_mut().insert(peer);
        }
        router.call(request)
    });
    let connection = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(READ_DEADLINE)
        .max_buf_size(64 << 10)
        .serve_connection(TokioIo::new(stream), service)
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
        let retry_secs = if let Self::Limited(secs) = self { secs } else { 5 };
        let status = match self {
            Self::Refused(_) => StatusCode::BAD_REQUEST,
            Self::Unauthenticated | Self::NotSignedIn => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::Unpaid(_) => StatusCode::PAYMENT_REQUIRED,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Busy(_) | Self::Limited(_) => StatusCode::TOO_MANY_REQUESTS,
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
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(retry_secs));
        }
        response
    }
}
