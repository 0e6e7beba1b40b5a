//! The one gRPC method, and the one place where the end of a stream becomes a gRPC status.

use std::{
    convert::Infallible,
    future::poll_fn,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use coolmesh_schema::agent::{AgentMessage, PUSHBACK, agent_server::SERVICE_NAME};
use hyper::{
    HeaderMap, Request, Response,
    body::{Body, Frame, Incoming},
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use tokio::sync::watch;
use tonic::{Status, metadata::GRPC_CONTENT_TYPE};

use super::{
    frames::{self, Decoder},
    session::{Session, Sessions},
};
use crate::routing::{End, Link};

/// Answers a request with a stream if its token is good. `open_streams` counts it while it lasts.
pub async fn open(
    request: Request<Incoming>,
    peer: SocketAddr,
    sessions: Arc<Sessions>,
    open_streams: watch::Sender<usize>,
) -> Response<Outbound> {
    if request.uri().path().strip_prefix('/').and_then(|path| path.strip_prefix(SERVICE_NAME))
        != Some("/Stream")
    {
        return Status::unimplemented("no such method").into_http();
    }
    let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let jwt = header.and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
    let token = match sessions.verify(jwt).await {
        Ok(token) => token,
        Err(cause) => {
            sessions.refused(peer, &cause);
            return invalid_credentials().into_http();
        }
    };

    let inbound = Inbound { body: request.into_body(), decoder: Decoder::default() };
    let mut session = Session::new(sessions, peer, token, inbound);
    let mut response = Response::new(Outbound(Some(session.link())));
    response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    open_streams.send_modify(|count| *count += 1);
    tokio::spawn(async move {
        session.run().await;
        open_streams.send_modify(|count| *count -= 1);
    });
    response
}

/// What a host writes.
pub struct Inbound {
    body: Incoming,
    decoder: Decoder,
}

impl Inbound {
    /// Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<AgentMessage, End> {
        loop {
            if let Some(message) = self.decoder.pop()? {
                return Ok(message);
            }
            let frame = poll_fn(|cx| Pin::new(&mut self.body).poll_frame(cx)).await;
            if let Some(bytes) = frame.ok_or(End::Closed)?.map_err(|_| End::Broken)?.data_ref() {
                self.decoder.push(bytes);
            }
        }
    }
}

/// What Flux writes to a host, up to the status.
#[derive(Default)]
pub struct Outbound(Option<Arc<Link>>);

impl Body for Outbound {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let Some(link) = &self.0 else { return Poll::Ready(None) };
        let frame = match ready!(link.poll_messages(cx.waker())) {
            Ok(batch) => Frame::data(frames::encode(batch)),
            Err(end) => {
                let mut trailers = HeaderMap::new();
                if let Some(delay) = link.return_delay.get() {
                    trailers.insert(PUSHBACK, (delay.as_millis() as u64).into());
                }
                self.0 = None;
                status(end).add_header(&mut trailers).expect("the message is percent-encoded");
                Frame::trailers(trailers)
            }
        };
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_none()
    }
}

fn status(end: End) -> Status {
    let text = end.to_string();
    match end {
        End::Closed => Status::ok(text),
        End::Broken | End::ShuttingDown => Status::unavailable(text),
        End::Replaced => Status::aborted(text),
        End::Revoked | End::Expired | End::Unbound => invalid_credentials(),
        End::NoHello | End::NoPong => Status::deadline_exceeded(text),
        End::Malformed(_) => Status::invalid_argument(text),
        End::Protocol(_) => Status::failed_precondition(text),
    }
}

/// The cause goes to the log only, so that a stranger learns nothing from trying.
fn invalid_credentials() -> Status {
    Status::unauthenticated("invalid credentials")
}
