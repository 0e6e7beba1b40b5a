//! A protocol-only host: it dials, keeps alive and tries again as coold does, and does no work.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::{Context, Result};
use coolmesh_schema::{
    VERSION,
    agent::{
        AgentMessage, CONNECT_LIMIT, FluxMessage, Hello, KEEP_ALIVE, PROTOCOL, Pong, RETRY_PAUSES, Reply,
        agent_client::AgentClient, agent_message::Kind as Up, flux_message::Kind as Down, pushback,
        reply::Outcome,
    },
    names::HostId,
    primitives::VERBS,
};
use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Streaming, transport::Endpoint};

/// What all the agents have seen.
#[derive(Default)]
pub struct Roll {
    /// How many are connected now.
    pub present: AtomicUsize,
    /// How many times one has been let in.
    pub welcomes: AtomicUsize,
    last_failure: Mutex<Option<anyhow::Error>>,
}

impl Roll {
    pub fn describe_failure(&self) -> String {
        let last = self.last_failure.lock();
        last.as_ref().map_or("none has failed".into(), |failure| format!("the last failure was: {failure:#}"))
    }
}

pub struct Agent {
    pub id: HostId,
    pub token: String,
    pub flux: Endpoint,
    pub roll: Arc<Roll>,
}

impl Agent {
    pub async fn run(self) {
        let (first, longest) = RETRY_PAUSES;
        let mut pause = first;
        loop {
            let failure = match timeout(CONNECT_LIMIT, self.open()).await.context("no answer").flatten() {
                Ok((outbox, inbox)) => {
                    pause = first;
                    self.roll.present.fetch_add(1, Ordering::Relaxed);
                    self.roll.welcomes.fetch_add(1, Ordering::Relaxed);
                    let Err(failure) = serve(outbox, inbox).await;
                    self.roll.present.fetch_sub(1, Ordering::Relaxed);
                    failure
                }
                Err(failure) => failure,
            };
            let turn = failure.downcast_ref().map(pushback).unwrap_or_default();
            *self.roll.last_failure.lock() = Some(failure);
            sleep(turn + pause.mul_f64(rand::random_range(0.5..1.0))).await;
            pause = (pause * 2).min(longest);
        }
    }

    async fn open(&self) -> Result<(mpsc::Sender<AgentMessage>, Streaming<FluxMessage>)> {
        let flux = self.flux.clone().http2_keep_alive_interval(KEEP_ALIVE).keep_alive_timeout(KEEP_ALIVE * 2);
        let mut client = AgentClient::new(flux.connect().await?);
        let (outbox, outgoing) = mpsc::channel(1);
        let (host_id, verbs) = (self.id.to_string(), VERBS.iter().map(|&verb| verb.into()).collect());
        let hello = Hello { protocol: PROTOCOL, host_id, version: VERSION.into(), verbs };
        outbox.send(AgentMessage { kind: Some(Up::Hello(hello)) }).await?;
        let mut request = tonic::Request::new(ReceiverStream::new(outgoing));
        request.metadata_mut().insert("authorization", format!("Bearer {}", self.token).parse()?);
        let mut inbox = client.stream(request).await?.into_inner();
        let first = inbox.message().await?.and_then(|message| message.kind);
        matches!(first, Some(Down::Welcome(_))).then_some((outbox, inbox)).context("Flux sent no welcome")
    }
}

async fn serve(outbox: mpsc::Sender<AgentMessage>, mut inbox: Streaming<FluxMessage>) -> Result<Infallible> {
    loop {
        let answer = match inbox.message().await?.context("Flux closed the stream")?.kind {
            Some(Down::Ping(_)) => Up::Pong(Pong {}),
            Some(Down::Request(request)) => {
                Up::Reply(Reply { call: request.call, outcome: Some(Outcome::Data("{}".into())) })
            }
            _ => continue,
        };
        outbox.send(AgentMessage { kind: Some(answer) }).await?;
    }
}
