//! One open stream: requests in, and their items and replies out.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use bytes::Bytes;
use coolmesh_ops::trace::{Kind, Span};
use coolmesh_schema::{
    agent::{
        self, AgentMessage, Credit, FluxMessage, Item, Pong, Reauthenticate, Reply,
        agent_message::Kind as Up, flux_message::Kind as Down, reply::Outcome,
    },
    failure::{Failure, FailureKind},
    fence::Fence,
    secret::Secret,
};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;
use tonic::Streaming;

use super::Links;
use crate::{
    call::{Call, Outlet},
    executor::{Admitted, Executor, Request},
};

const OUTBOX: usize = 64;
const SEND_LIMIT: Duration = Duration::from_secs(60);

pub struct Session {
    pub outbox: Outbox,
    pub inbox: Streaming<FluxMessage>,
    pub renewals: watch::Receiver<Option<Secret>>,
    pub reporter: Option<AbortOnDropHandle<()>>,
}

impl Session {
    /// Fails unless it was this host that closed the stream.
    pub async fn serve(mut self, links: &Links) -> Result<()> {
        let calls = Calls::default();
        links.open_streams.inc();
        let ended = links.closing.run_until_cancelled(self.exchange(&links.executor, &calls)).await;
        links.open_streams.dec();
        calls.abandon();
        if let Some(failed) = ended {
            return failed;
        }
        // Flux ends its half once it has read all of ours.
        drop((self.outbox, self.reporter));
        while let Ok(Some(_)) = self.inbox.message().await {}
        Ok(())
    }

    async fn exchange(&mut self, executor: &Arc<Executor>, calls: &Calls) -> Result<()> {
        loop {
            tokio::select! {
                message = self.inbox.message() => match message?.context("Flux closed the stream")?.kind {
                    Some(Down::Request(request)) => answer(executor, request, calls, &self.outbox).await?,
                    Some(Down::Cancel(cancel)) => calls.with(cancel.call, Call::cancel),
                    Some(Down::Credit(credit)) => calls.with(credit.call, |call| call.add_credit(credit.bytes)),
                    Some(Down::Input(input)) => calls.with(input.call, |call| call.feed(input.json)),
                    Some(Down::Ping(_)) => self.outbox.send(Up::Pong(Pong {})).await?,
                    // A newer Flux may say things that this host does not know.
                    Some(Down::Welcome(_)) | None => {}
                },
                Ok(()) = self.renewals.changed() => {
                    let renewed = self.renewals.borrow_and_update().clone();
                    if let Some(jwt) = renewed {
                        self.outbox.send(Up::Reauthenticate(Reauthenticate { jwt: jwt.expose().into() })).await?;
                    }
                }
            }
        }
    }
}

async fn answer(
    executor: &Arc<Executor>,
    mut request: agent::Request,
    calls: &Calls,
    outbox: &Outbox,
) -> Result<()> {
    let (number, parent) = (request.call, std::mem::take(&mut request.traceparent));
    let call = match request.window {
        0 => Call::plain(),
        window => Call::streamed(window, Way { outbox: outbox.clone(), call: number }),
    };
    let mut admitted = match admit(executor, request, call.clone()) {
        Ok(admitted) => admitted,
        Err(refusal) => return outbox.reply(number, Err(refusal)).await,
    };
    calls.0.lock().insert(number, (call, admitted.outlives_caller()));
    let (calls, outbox) = (calls.clone(), outbox.clone());
    // The slot is held until the reply is queued, so a slow Flux cannot make replies pile up.
    tokio::spawn(async move {
        let span = Span::child(admitted.verb(), Kind::Server, Some(&parent));
        let outcome = admitted.run().await.inspect_err(|failure| span.fail(failure.kind.name()));
        drop(span);
        calls.0.lock().remove(&number);
        // With the stream gone, Flux has already failed the call.
        outbox.reply(number, outcome).await.ok();
    });
    Ok(())
}

fn admit(executor: &Arc<Executor>, request: agent::Request, call: Call) -> Result<Admitted, Failure> {
    let fence = request.fence.map(Fence::try_from).transpose();
    let fence = fence.map_err(|error| Failure::new(FailureKind::Invalid, format!("fence.scope: {error}")))?;
    executor.admit(Request { id: request.request_id, command: request.command, fence, call })
}

/// This stream's calls by number, and whether each goes on without the stream.
#[derive(Clone, Default)]
struct Calls(Arc<Mutex<HashMap<u64, (Call, bool)>>>);

impl Calls {
    /// Word of a call may cross its reply, so an unknown number is no fault.
    fn with(&self, number: u64, act: impl FnOnce(&Call)) {
        if let Some((call, _)) = self.0.lock().get(&number) {
            act(call);
        }
    }

    fn abandon(&self) {
        self.0.lock().values().filter(|(_, goes_on)| !goes_on).for_each(|(call, _)| call.cancel());
    }
}

#[derive(Clone)]
pub struct Outbox(mpsc::Sender<AgentMessage>);

impl Outbox {
    pub fn new() -> (Self, mpsc::Receiver<AgentMessage>) {
        let (sender, receiver) = mpsc::channel(OUTBOX);
        (Self(sender), receiver)
    }

    pub async fn send(&self, kind: Up) -> Result<()> {
        let sent = self.0.send_timeout(AgentMessage { kind: Some(kind) }, SEND_LIMIT).await;
        sent.ok().context("Flux has stopped reading")
    }

    async fn reply(&self, call: u64, outcome: Result<Bytes, Failure>) -> Result<()> {
        let outcome = outcome.map_or_else(|failure| Outcome::Failure(failure.into()), Outcome::Data);
        self.send(Up::Reply(Reply { call, outcome: Some(outcome) })).await
    }
}

struct Way {
    outbox: Outbox,
    call: u64,
}

impl Outlet for Way {
    fn item(&self, json: Bytes) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.outbox.send(Up::Item(Item { call: self.call, json })))
    }

    fn credit(&self, bytes: u32) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.outbox.send(Up::Credit(Credit { call: self.call, bytes })))
    }
}
