//! The streams that this host holds, one to every Flux.

mod address;
mod session;
mod status;

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result, bail};
use coolmesh_mesh::Mesh;
use coolmesh_schema::{
    VERSION,
    agent::{
        CONNECT_LIMIT, Hello, MAX_MESSAGE_BYTES, PROTOCOL, RETRY_PAUSES, agent_client::AgentClient,
        agent_message::Kind as Up, flux_message::Kind as Down, pushback,
    },
    enrolment::Enrolment,
};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::{Code, Status};

pub use self::address::{Address, FluxUrl};
use self::session::{Outbox, Session};
use crate::{enrol::Token, executor::Executor, wait::Backoff};

#[derive(Clone)]
pub struct Links {
    pub executor: Arc<Executor>,
    pub mesh: Mesh,
    pub token: Arc<Token>,
    /// From the settings. With none, the enrolment says where the Fluxes are.
    pub given: Vec<Address>,
    pub enrolment: watch::Receiver<Enrolment>,
    pub open_streams: Gauge,
    /// Cancelled to have every stream send what it holds, and end.
    pub closing: CancellationToken,
}

impl Links {
    /// Returns once it has been closed.
    pub async fn run(mut self) {
        let mut held = HashMap::new();
        loop {
            let enrolled = Address::enrolled(&self.enrolment.borrow_and_update());
            let wanted = if self.given.is_empty() { enrolled } else { self.given.clone() };
            if wanted.is_empty() {
                tracing::warn!("this host takes requests only from `coold call`: `flux_url` is not set");
            }
            held.retain(|address, _| wanted.contains(address));
            for address in wanted {
                held.entry(address.clone())
                    .or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(self.clone().hold(address))));
            }
            if !matches!(self.closing.run_until_cancelled(self.enrolment.changed()).await, Some(Ok(()))) {
                break;
            }
        }
        for stream in held.into_values() {
            stream.await.ok();
        }
    }

    async fn hold(self, address: Address) {
        let flux = address.url.as_str();
        if address.is_exposed() {
            tracing::warn!(flux, "the stream to Flux has no TLS: use it on a private network only");
        }
        let mut backoff = Backoff::up_to(RETRY_PAUSES.1);
        let mut reported = String::new();
        let attempt = || tokio::time::timeout(CONNECT_LIMIT, self.open(&address));
        while let Some(opened) = self.closing.run_until_cancelled(attempt()).await {
            let error = match opened.context("no answer").flatten() {
                Ok(session) => {
                    tracing::info!(flux, "connected to Flux");
                    backoff.reset();
                    reported.clear();
                    let Err(error) = session.serve(&self).await else { return };
                    error
                }
                Err(error) => error,
            };
            let status = error.downcast_ref::<Status>();
            if status.is_some_and(|status| status.code() == Code::Unauthenticated) {
                self.token.stale.notify_one();
            }
            // An outage is logged once, not at every attempt.
            let cause = error.root_cause().to_string();
            if cause != reported {
                tracing::warn!(flux, cause, "no stream to Flux; trying again");
                reported = cause;
            }
            let turn = tokio::time::sleep(status.map(pushback).unwrap_or_default());
            self.closing
                .run_until_cancelled(async {
                    turn.await;
                    backoff.pause().await;
                })
                .await;
        }
    }

    async fn open(&self, address: &Address) -> Result<Session> {
        let (jwt, renewals) = self.token.load()?;
        let channel = address.endpoint()?.connect().await?;

        let (outbox, outgoing) = Outbox::new();
        let hello = Hello {
            protocol: PROTOCOL,
            host_id: self.mesh.id().to_string(),
            version: VERSION.into(),
            verbs: self.executor.offered().map(String::from).collect(),
        };
        outbox.send(Up::Hello(hello)).await?;
        let mut bearer: tonic::metadata::AsciiMetadataValue = format!("Bearer {}", jwt.expose()).parse()?;
        bearer.set_sensitive(true);
        let mut request = tonic::Request::new(ReceiverStream::new(outgoing));
        request.metadata_mut().insert("authorization", bearer);

        let mut client = AgentClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let mut inbox = client.stream(request).await?.into_inner();
        let Some(Down::Welcome(welcome)) = inbox.message().await?.and_then(|message| message.kind) else {
            bail!("Flux sent no welcome")
        };
        let report = || tokio::spawn(status::report(self.mesh.clone(), outbox.clone()));
        let reporter = welcome.report_containers.then(report).map(AbortOnDropHandle::new);
        Ok(Session { outbox, inbox, renewals, reporter })
    }
}
