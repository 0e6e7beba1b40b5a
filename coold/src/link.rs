//! The streams that this host holds, one to every Flux.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use coolmesh_schema::{
    VERSION,
    agent::{
        self, AgentMessage, FluxMessage, Hello, MAX_MESSAGE_BYTES, PROTOCOL, Pong, Reauthenticate, Reply,
        agent_client::AgentClient, agent_message::Kind as Up, flux_message::Kind as Down, reply::Outcome,
    },
    enrolment::Enrolment,
    pki::FLUX_NAME,
};
use tokio::sync::{Notify, mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{
    Streaming,
    transport::{Certificate, ClientTlsConfig, Endpoint},
};

use crate::{executor::Executor, wait::Backoff};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// HTTP/2 pings go this often, and a Flux that leaves one unanswered for twice as long is gone.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
const OUTBOX: usize = 64;

#[derive(Clone)]
pub struct Links {
    pub executor: Arc<Executor>,
    pub enrolment: watch::Receiver<Enrolment>,
    /// Notified when a Flux refuses the token.
    pub refused: Arc<Notify>,
}

impl Links {
    /// Follows the enrolment's list of Fluxes.
    pub async fn run(mut self) {
        let mut held = HashMap::new();
        loop {
            let wanted = self.enrolment.borrow_and_update().flux.clone();
            held.retain(|address, _| wanted.contains(address));
            for address in wanted {
                held.entry(address.clone())
                    .or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(self.clone().hold(address))));
            }
            if self.enrolment.changed().await.is_err() {
                return;
            }
        }
    }

    async fn hold(mut self, address: String) {
        let mut backoff = Backoff::up_to(Duration::from_secs(3));
        let mut reported = String::new();
        loop {
            let opened = tokio::time::timeout(CONNECT_LIMIT, self.open(&address)).await;
            let error = match opened.context("no answer").flatten() {
                Ok((outbox, inbox)) => {
                    tracing::info!(address, "connected to Flux");
                    backoff.reset();
                    reported.clear();
                    let Err(error) = self.serve(&outbox, inbox).await;
                    error
                }
                Err(error) => error,
            };
            if error.downcast_ref::<tonic::Status>().is_some_and(|s| s.code() == tonic::Code::Unauthenticated)
            {
                self.refused.notify_one();
            }
            // An outage is logged once, not at every attempt.
            let cause = error.root_cause().to_string();
            if cause != reported {
                tracing::warn!(address, cause, "no stream to Flux; trying again");
                reported = cause;
            }
            backoff.pause().await;
        }
    }

    async fn open(&mut self, address: &str) -> Result<(mpsc::Sender<AgentMessage>, Streaming<FluxMessage>)> {
        let enrolment = self.enrolment.borrow_and_update().clone();
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&enrolment.flux_ca));
        let channel = Endpoint::from_shared(format!("https://{address}"))?
            .tls_config(tls.domain_name(FLUX_NAME))?
            .http2_keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE * 2)
            .connect()
            .await?;

        let (outbox, outgoing) = mpsc::channel(OUTBOX);
        let hello = Hello {
            protocol: PROTOCOL,
            host_id: enrolment.host_id.to_string(),
            version: VERSION.into(),
            verbs: self.executor.verbs().map(String::from).collect(),
        };
        send(&outbox, Up::Hello(hello)).await?;
        let mut bearer: tonic::metadata::AsciiMetadataValue =
            format!("Bearer {}", enrolment.jwt.expose()).parse()?;
        bearer.set_sensitive(true);
        let mut request = tonic::Request::new(ReceiverStream::new(outgoing));
        request.metadata_mut().insert("authorization", bearer);

        let mut client = AgentClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let mut inbox = client.stream(request).await?.into_inner();
        match inbox.message().await?.and_then(|message| message.kind) {
            Some(Down::Welcome(_)) => Ok((outbox, inbox)),
            _ => bail!("Flux sent no welcome"),
        }
    }

    async fn serve(
        &mut self,
        outbox: &mpsc::Sender<AgentMessage>,
        mut inbox: Streaming<FluxMessage>,
    ) -> Result<Infallible> {
        loop {
            tokio::select! {
                message = inbox.message() => match message?.context("Flux closed the stream")?.kind {
                    Some(Down::Request(request)) => self.answer(request, outbox).await?,
                    Some(Down::Ping(_)) => send(outbox, Up::Pong(Pong {})).await?,
                    // A newer Flux may say things that this host does not know.
                    _ => {}
                },
                changed = self.enrolment.changed() => {
                    changed?;
                    let jwt = self.enrolment.borrow_and_update().jwt.expose().to_owned();
                    send(outbox, Up::Reauthenticate(Reauthenticate { jwt })).await?;
                }
            }
        }
    }

    async fn answer(&self, request: agent::Request, outbox: &mpsc::Sender<AgentMessage>) -> Result<()> {
        let call = request.call;
        let reply = move |outcome| Up::Reply(Reply { call, outcome: Some(outcome) });
        match self.executor.admit() {
            Err(busy) => send(outbox, reply(Outcome::Failure(busy.into()))).await,
            Ok(slot) => {
                let outbox = outbox.clone();
                // The slot is held until the reply is queued, so a slow Flux cannot make replies pile up.
                tokio::spawn(async move {
                    let outcome = slot.execute(&request.request_id, &request.command).await;
                    let outcome =
                        outcome.map_or_else(|failure| Outcome::Failure(failure.into()), Outcome::Data);
                    // With the stream gone, Flux has already failed the call.
                    send(&outbox, reply(outcome)).await.ok();
                });
                Ok(())
            }
        }
    }
}

async fn send(outbox: &mpsc::Sender<AgentMessage>, kind: Up) -> Result<()> {
    let sent = outbox.send_timeout(AgentMessage { kind: Some(kind) }, Duration::from_secs(60)).await;
    sent.ok().context("Flux has stopped reading")
}
