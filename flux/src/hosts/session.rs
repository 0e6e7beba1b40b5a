//! One host's stream, from its token and Hello to its end.
//!
//! Reading and deadlines run in a task of their own, apart from writing, so a host that stops reading
//! is still heard and still timed out.

use std::{convert::Infallible, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use coolmesh_schema::agent::{self, PROTOCOL, agent_message::Kind, flux_message};
use tokio::time::{Instant, sleep_until, timeout};

use super::grpc::Inbound;
use crate::{
    auth::{Gate, TokenError, Verified},
    metrics::Metrics,
    routing::{CallId, End, Link, Router},
    verbs::Verbs,
};

/// What all streams share.
pub struct Sessions {
    pub router: Arc<Router>,
    pub gate: Gate,
    pub metrics: Arc<Metrics>,
    pub report_containers: bool,
    pub hello_timeout: Duration,
    pub ping_interval: Duration,
    pub pong_timeout: Duration,
}

impl Sessions {
    pub(super) async fn verify(&self, jwt: &str) -> anyhow::Result<Verified> {
        timeout(self.hello_timeout, self.gate.verify(jwt)).await.context("its key was not read in time")?
    }

    pub(super) fn refused(&self, peer: SocketAddr, cause: &anyhow::Error) {
        self.metrics.tokens_refused.inc();
        tracing::warn!(%peer, "refused a token: {cause:#}");
    }
}

pub struct Session {
    sessions: Arc<Sessions>,
    peer: SocketAddr,
    link: Arc<Link>,
    inbound: Inbound,
    expires: Instant,
    pong_due: Instant,
}

impl Session {
    pub fn new(sessions: Arc<Sessions>, peer: SocketAddr, token: Verified, inbound: Inbound) -> Self {
        let (link, now) = (Arc::new(Link::new(token.host, token.grant)), Instant::now());
        Self { sessions, peer, link, inbound, expires: now + token.remaining, pong_due: now }
    }

    pub fn link(&self) -> Arc<Link> {
        self.link.clone()
    }

    pub async fn run(&mut self) {
        let Err(cause) = self.converse().await;
        let end = self.sessions.router.detach(&self.link, cause);
        self.sessions.metrics.stream_ended(end);
        tracing::info!(host = %self.link.host, peer = %self.peer, why = end.to_string(), "stream ended");
    }

    async fn converse(&mut self) -> Result<Infallible, End> {
        let first = timeout(self.sessions.hello_timeout, self.inbound.next()).await;
        self.greet(first.map_err(|_| End::NoHello)??.kind)?;

        self.pong_due = Instant::now() + self.sessions.pong_timeout;
        let mut ping_due = Instant::now() + self.sessions.ping_interval;
        let link = self.link();
        let (mut ended, mut alarm) = (pin!(link.ended()), pin!(sleep_until(ping_due)));
        loop {
            let due = ping_due.min(self.pong_due).min(self.expires);
            if due != alarm.deadline() {
                alarm.as_mut().reset(due);
            }
            let message = tokio::select! {
                biased;
                end = &mut ended => return Err(end),
                () = &mut alarm => None,
                message = self.inbound.next() => Some(message?),
            };
            match message {
                Some(message) => self.handle(message.kind).await?,
                None if due == self.expires => return Err(End::Expired),
                None if due == self.pong_due => return Err(End::NoPong),
                None => {
                    link.announce(flux_message::Kind::Ping(agent::Ping {}));
                    ping_due = Instant::now() + self.sessions.ping_interval;
                }
            }
        }
    }

    fn greet(&self, first: Option<Kind>) -> Result<(), End> {
        let Some(Kind::Hello(hello)) = first else {
            return Err(End::Malformed("the first message must be Hello"));
        };
        let (Sessions { router, gate, report_containers, .. }, host) = (&*self.sessions, &self.link.host);
        let refuse = |end, cause: TokenError| {
            self.sessions.refused(self.peer, &cause.into());
            end
        };
        (gate.policy.check_binding(host, self.peer.ip(), &hello.host_id))
            .map_err(|cause| refuse(End::Unbound, cause))?;
        if hello.protocol != PROTOCOL {
            return Err(End::Protocol(hello.protocol));
        }
        let (offered, report_containers) = (Verbs::named(&hello.verbs), *report_containers);
        let attach =
            || router.attach(&self.link, offered, agent::Welcome { protocol: PROTOCOL, report_containers });
        (gate.revocations.unless_revoked(host, &self.link.grant(), attach))
            .map_err(|cause| refuse(End::Revoked, cause))?;
        let version: String = hello.version.chars().take(40).collect();
        tracing::info!(%host, peer = %self.peer, version, "host connected");
        Ok(())
    }

    async fn handle(&mut self, message: Option<Kind>) -> Result<(), End> {
        match message {
            Some(Kind::Reply(reply)) => self.sessions.router.reply(&self.link, reply),
            Some(Kind::Item(item)) => self.link.item(CallId(item.call), &item.json),
            Some(Kind::Credit(credit)) => self.link.credit(CallId(credit.call), credit.bytes),
            Some(Kind::ContainerStatus(status)) => self.sessions.router.container_status(&self.link, status),
            Some(Kind::Pong(_)) => self.pong_due = Instant::now() + self.sessions.pong_timeout,
            Some(Kind::Reauthenticate(fresh)) => {
                // Boxed, as it is rare and would otherwise be part of every session's size.
                if let Err(cause) = Box::pin(self.renew(fresh.jwt)).await {
                    let cause = cause.context(format!("{} keeps its old one", self.link.host));
                    self.sessions.refused(self.peer, &cause);
                }
            }
            Some(Kind::Hello(_)) => return Err(End::Malformed("a second Hello")),
            // From a newer host.
            None => {}
        }
        Ok(())
    }

    async fn renew(&mut self, jwt: String) -> anyhow::Result<()> {
        let Verified { host, grant, remaining } = self.sessions.verify(&jwt).await?;
        anyhow::ensure!(host == self.link.host, TokenError::OtherHost);
        self.sessions.gate.revocations.unless_revoked(&host, &grant, || self.link.renew(grant.clone()))?;
        self.expires = Instant::now() + remaining;
        tracing::debug!(%host, "token renewed");
        Ok(())
    }
}
