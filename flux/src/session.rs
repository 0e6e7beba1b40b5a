//! One host's stream, from its token and Hello to its end.
//!
//! Reading and deadlines run in a task of their own, apart from writing, so a host that stops reading
//! is still heard and still timed out.

use std::{
    net::SocketAddr,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, SystemTime},
};

use coolmesh_schema::{
    agent::{self, AgentMessage, FluxMessage, PROTOCOL, agent_message, flux_message, reply::Outcome},
    failure::{Failure, FailureKind},
    names::HostId,
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, Interval, MissedTickBehavior, interval_at, sleep_until, timeout},
};
use tonic::{Request, Response, Status, Streaming};

use crate::{
    keys::Keys,
    routing::{CallId, Eviction, QUEUE_SLOTS, Router},
    token::{Grant, Policy, TokenError, Unverified},
    verbs::Verbs,
};

/// What all streams share.
pub struct Sessions {
    pub router: Arc<Router>,
    pub keys: Keys,
    pub policy: Policy,
    pub hello_timeout: Duration,
    pub ping_interval: Duration,
    pub pong_timeout: Duration,
}

/// The gRPC service on one connection.
pub struct Connection {
    pub sessions: Arc<Sessions>,
    pub peer: SocketAddr,
    /// How many of its streams are open with a good token.
    pub open_streams: watch::Sender<usize>,
}

#[tonic::async_trait]
impl agent::agent_server::Agent for Connection {
    type StreamStream = Outbound;

    async fn stream(&self, request: Request<Streaming<AgentMessage>>) -> Result<Response<Outbound>, Status> {
        let header = request.metadata().get("authorization").and_then(|value| value.to_str().ok());
        let jwt = header.and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
        let grant = self.sessions.verify(jwt).await.map_err(|error| refuse(self.peer, &error))?;

        let (queue, requests) = mpsc::channel(QUEUE_SLOTS);
        let (welcome, welcomed) = oneshot::channel();
        let (end, ended) = oneshot::channel();
        let outbound = Outbound {
            sessions: self.sessions.clone(),
            host: grant.host.clone(),
            phase: Phase::Greeting(welcomed),
            requests,
            ended,
        };
        let mut session = Session {
            sessions: self.sessions.clone(),
            peer: self.peer,
            inbound: request.into_inner(),
            expires: Instant::now() + grant.remaining,
            grant,
        };
        let open_streams = self.open_streams.clone();
        open_streams.send_modify(|count| *count += 1);
        tokio::spawn(async move {
            let (Ok(status) | Err(status)) = session.run(queue, welcome).await;
            tracing::info!(host = %session.grant.host, why = status.message(), "stream ended");
            let _ = end.send(status);
            open_streams.send_modify(|count| *count -= 1);
        });
        Ok(Response::new(outbound))
    }
}

impl Sessions {
    async fn verify(&self, jwt: &str) -> anyhow::Result<Grant> {
        let token = Unverified::parse(jwt)?;
        let key = self.keys.get(token.key_id()).await?;
        Ok(self.policy.verify(&token, &key, SystemTime::UNIX_EPOCH.elapsed()?)?)
    }
}

/// The cause goes to the log only, so that a stranger learns nothing from trying.
fn refuse(peer: SocketAddr, cause: &anyhow::Error) -> Status {
    tracing::warn!(%peer, "refused a token: {cause:#}");
    Status::unauthenticated("invalid credentials")
}

struct Session {
    sessions: Arc<Sessions>,
    peer: SocketAddr,
    inbound: Streaming<AgentMessage>,
    grant: Grant,
    expires: Instant,
}

impl Session {
    /// Returns the status that the stream ends with: `Err` when the host is at fault.
    async fn run(
        &mut self,
        queue: mpsc::Sender<agent::Request>,
        welcome: oneshot::Sender<()>,
    ) -> Result<Status, Status> {
        let offered = self.hello().await?;
        let (attachment, mut evicted) =
            self.sessions.router.attach(self.grant.host.clone(), offered, self.grant.allowed, queue);
        let _ = welcome.send(());

        let mut pong_due = Instant::now() + self.sessions.pong_timeout;
        let mut deadline = pin!(sleep_until(pong_due.min(self.expires)));
        loop {
            let message = tokio::select! {
                biased;
                why = &mut evicted => return Ok(match why {
                    Ok(Eviction::Replaced) => Status::aborted("replaced by a newer stream"),
                    _ => Status::unavailable("flux is shutting down"),
                }),
                () = &mut deadline => return Err(if self.expires <= pong_due {
                    refuse(self.peer, &TokenError::Expired.into())
                } else {
                    Status::deadline_exceeded("no pong in time")
                }),
                message = self.inbound.message() => message?,
            };
            let Some(message) = message else { return Ok(Status::ok("closed by the host")) };
            match message.kind {
                Some(agent_message::Kind::Reply(reply)) => {
                    let answer = match reply.outcome {
                        Some(Outcome::Data(data)) => Ok(data),
                        Some(Outcome::Failure(failure)) => Err(failure.into()),
                        None => Err(Failure::new(FailureKind::Failed, "the host's reply is empty")),
                    };
                    attachment.answer(CallId(reply.call), answer);
                    continue;
                }
                Some(agent_message::Kind::Pong(_)) => pong_due = Instant::now() + self.sessions.pong_timeout,
                Some(agent_message::Kind::Reauthenticate(fresh)) => {
                    // Boxed, as it is rare and would otherwise be part of every session's size.
                    Box::pin(self.renew(&fresh.jwt)).await.map_err(|error| refuse(self.peer, &error))?;
                    attachment.allow(self.grant.allowed);
                }
                Some(agent_message::Kind::Hello(_)) => {
                    return Err(Status::invalid_argument("a second Hello"));
                }
                // From a newer host.
                _ => {}
            }
            deadline.as_mut().reset(pong_due.min(self.expires));
        }
    }

    /// Returns the verbs that the host offers.
    async fn hello(&mut self) -> Result<Verbs, Status> {
        let first = timeout(self.sessions.hello_timeout, self.inbound.message())
            .await
            .map_err(|_| Status::deadline_exceeded("no Hello in time"))??;
        let Some(agent_message::Kind::Hello(hello)) = first.and_then(|message| message.kind) else {
            return Err(Status::invalid_argument("the first message must be Hello"));
        };
        (self.sessions.policy.check_binding(&self.grant.host, self.peer.ip(), &hello.host_id))
            .map_err(|error| refuse(self.peer, &error.into()))?;
        if hello.protocol != PROTOCOL {
            let problem = format!("the host speaks protocol {}, and this Flux {PROTOCOL}", hello.protocol);
            return Err(Status::failed_precondition(problem));
        }
        let version: String = hello.version.chars().take(40).collect();
        tracing::info!(host = %self.grant.host, peer = %self.peer, version, "host connected");
        Ok(Verbs::named(&hello.verbs))
    }

    async fn renew(&mut self, jwt: &str) -> anyhow::Result<()> {
        let grant = self.sessions.verify(jwt).await?;
        anyhow::ensure!(grant.host == self.grant.host, TokenError::OtherHost);
        self.expires = Instant::now() + grant.remaining;
        self.grant = grant;
        Ok(())
    }
}

/// What Flux writes to a host. The end and the pings overtake queued requests.
pub struct Outbound {
    sessions: Arc<Sessions>,
    host: HostId,
    phase: Phase,
    requests: mpsc::Receiver<agent::Request>,
    ended: oneshot::Receiver<Status>,
}

enum Phase {
    Greeting(oneshot::Receiver<()>),
    Open {
        pings: Interval,
    },
    /// The session is over, and its status on the way.
    Closing,
    Closed,
}

impl Outbound {
    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<flux_message::Kind> {
        match &mut self.phase {
            Phase::Greeting(welcomed) => {
                if ready!(Pin::new(welcomed).poll(cx)).is_ok() {
                    let period = self.sessions.ping_interval;
                    let mut pings = interval_at(Instant::now() + period, period);
                    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
                    self.phase = Phase::Open { pings };
                    return Poll::Ready(flux_message::Kind::Welcome(agent::Welcome {
                        protocol: PROTOCOL,
                        report_containers: false,
                    }));
                }
            }
            Phase::Open { pings } => {
                if pings.poll_tick(cx).is_ready() {
                    return Poll::Ready(flux_message::Kind::Ping(agent::Ping {}));
                }
                while let Some(request) = ready!(self.requests.poll_recv(cx)) {
                    if self.sessions.router.is_pending(&self.host, CallId(request.call)) {
                        return Poll::Ready(flux_message::Kind::Request(request));
                    }
                }
            }
            Phase::Closing | Phase::Closed => {}
        }
        self.phase = Phase::Closing;
        Poll::Pending
    }
}

impl tokio_stream::Stream for Outbound {
    type Item = Result<FluxMessage, Status>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if matches!(self.phase, Phase::Closed) {
            return Poll::Ready(None);
        }
        if let Poll::Ready(status) = Pin::new(&mut self.ended).poll(cx) {
            self.phase = Phase::Closed;
            return Poll::Ready(status.ok().filter(|status| status.code() != tonic::Code::Ok).map(Err));
        }
        self.poll_message(cx).map(|kind| Some(Ok(FluxMessage { kind: Some(kind) })))
    }
}
