//! Takes requests, whoever sent them, and decides whether and when each runs.
//!
//! All that depends on order is settled in [`Executor::admit`], which never waits. So requests that
//! arrive in turn take effect in turn, however their tasks are scheduled.

mod fences;
mod repeats;
mod underway;
mod verbs;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use bytes::Bytes;
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    fence::Fence,
    pki::Fingerprint,
    primitives::{Command, Effect},
};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

pub use self::{fences::Fences, verbs::Verbs};
use self::{
    repeats::Repeats,
    underway::{Ticket, Underway, Work},
};
use crate::{call::Call, metrics::Requests};

const MAX_IN_FLIGHT: u32 = 1024;
/// Streams may last for days, so they cannot have every slot.
const MAX_STREAMS: u32 = 256;
/// How long a request waits for those that must end before it.
const TURN_LIMIT: Duration = Duration::from_secs(600);

pub struct Executor {
    verbs: Verbs,
    metrics: Requests,
    slots: Arc<Semaphore>,
    stream_slots: Arc<Semaphore>,
    /// Held while a request is checked against the fences and put in line.
    admission: Mutex<()>,
    underway: Underway,
    repeats: Mutex<Repeats>,
    stopping: CancellationToken,
}

pub struct Request {
    pub id: String,
    pub command: Bytes,
    pub fence: Option<Fence>,
    pub call: Call,
}

/// A request that has its place. It keeps its slot until it is dropped.
pub struct Admitted {
    executor: Arc<Executor>,
    request: Request,
    command: Command,
    ticket: Option<Ticket>,
    span: Span,
    _slots: (OwnedSemaphorePermit, Option<OwnedSemaphorePermit>),
}

impl Executor {
    pub fn new(verbs: Verbs, metrics: Requests) -> Arc<Self> {
        Arc::new(Self {
            verbs,
            metrics,
            slots: Arc::new(Semaphore::new(MAX_IN_FLIGHT as usize)),
            stream_slots: Arc::new(Semaphore::new(MAX_STREAMS as usize)),
            admission: Mutex::default(),
            underway: Underway::default(),
            repeats: Mutex::default(),
            stopping: CancellationToken::new(),
        })
    }

    pub fn offered(&self) -> impl Iterator<Item = &'static str> {
        self.verbs.offered()
    }

    pub fn in_flight(&self) -> usize {
        MAX_IN_FLIGHT as usize - self.slots.available_permits()
    }

    pub fn admit(self: &Arc<Self>, request: Request) -> Result<Admitted, Failure> {
        let span = tracing::error_span!("request", request_id = request.id.as_str());
        self.place(request, span.clone()).inspect_err(|failure| {
            self.metrics.refused(failure.kind);
            // The message may quote a field, which may be a secret.
            tracing::info!(parent: &span, kind = failure.kind.name(), "refused");
        })
    }

    fn place(self: &Arc<Self>, mut request: Request, span: Span) -> Result<Admitted, Failure> {
        let slot = take(&self.slots, MAX_IN_FLIGHT, "requests")?;
        let stream_slot =
            request.call.is_streamed().then(|| take(&self.stream_slots, MAX_STREAMS, "streams"));
        let slots = (slot, stream_slot.transpose()?);
        let invalid = |message: String| Failure::new(FailureKind::Invalid, message);
        let (command, inner) =
            Command::parse_fenced(&request.command).map_err(|error| invalid(error.to_string()))?;
        if inner.is_some() && request.fence.is_some() && inner != request.fence {
            return Err(invalid("fence: the envelope and the command each have one, and they differ".into()));
        }
        request.fence = request.fence.or(inner);

        let _in_order = self.admission.lock();
        if self.stopping.is_cancelled() {
            return Err(stopping());
        }
        if let Some(fence) = &request.fence {
            self.verbs.fences.raise(fence)?;
        }
        let is_change = command.effect() == Effect::Change;
        let ticket = (is_change || request.fence.is_some()).then(|| {
            self.underway.enter(Work {
                request_id: request.id.clone(),
                subject: command.subject().cloned(),
                fence: request.fence.clone(),
                call: request.call.clone(),
            })
        });
        Ok(Admitted { executor: self.clone(), request, command, ticket, span, _slots: slots })
    }

    /// Refuses new requests, stops those that can be stopped, and waits for the rest.
    pub async fn drain(&self, limit: Duration) {
        {
            let _in_order = self.admission.lock();
            self.stopping.cancel();
        }
        self.underway.cancel_all();
        if !crate::wait::until(limit, async || self.in_flight() == 0).await {
            tracing::warn!(requests = self.in_flight(), "stopping with requests under way");
        }
    }
}

impl Admitted {
    pub fn verb(&self) -> &'static str {
        self.command.verb()
    }

    /// Whether anything is gained by going on once the caller cannot be answered.
    pub fn outlives_caller(&self) -> bool {
        self.command.effect() == Effect::Change && !self.request.call.is_streamed()
    }

    /// Must be run to its end, in a task of its own, so that no change is left half done.
    pub async fn run(&mut self) -> Result<Bytes, Failure> {
        let (started, verb) = (Instant::now(), self.command.verb());
        let ticket = self.ticket.take();
        let outcome = self.attempt(ticket).instrument(self.span.clone()).await;
        let outcome = outcome.map_err(|error| self.explain(&error));
        let (parent, took) = (&self.span, started.elapsed());
        match (&outcome, self.command.effect()) {
            (Err(Failure { kind, message }), _) => {
                tracing::info!(parent: parent, verb, kind = kind.name(), cause = message, "failed");
            }
            (Ok(_), Effect::Change) => tracing::info!(parent: parent, verb, ?took, "done"),
            (Ok(_), Effect::Read) => tracing::debug!(parent: parent, verb, ?took, "done"),
        }
        self.executor.metrics.ended(verb, outcome.as_ref().err().map(|failure| failure.kind), took);
        outcome
    }

    async fn attempt(&self, ticket: Option<Ticket>) -> Result<Bytes> {
        let (executor, Request { id, fence, call, .. }) = (&self.executor, &self.request);
        if let Some(fence) = fence {
            executor.verbs.fences.save(fence).await?;
        }
        if let Some(ticket) = &ticket {
            call.unless_cancelled(ticket.turn(TURN_LIMIT)).await?;
        }
        // Boxed, because it is as large as the largest primitive.
        let perform = Box::pin(executor.verbs.perform(&self.command, call));
        if self.command.effect() == Effect::Read {
            drop(ticket);
            let outcome = executor.stopping.run_until_cancelled(call.unless_cancelled(perform)).await;
            return outcome.unwrap_or_else(|| Err(stopping().into()));
        }
        let command = Fingerprint::of(&self.request.command);
        let earlier = executor.repeats.lock().recall(id, command, Instant::now());
        if let Some(reply) = earlier {
            return Ok(reply?);
        }
        let reply = perform.await?;
        executor.repeats.lock().remember(id, command, &reply, Instant::now());
        Ok(reply)
    }

    /// A cancellation that the caller did not ask for is reported by its cause.
    fn explain(&self, error: &anyhow::Error) -> Failure {
        let failure = Failure::new(kind_of(error), format!("{error:#}"));
        if failure.kind != FailureKind::Cancelled {
            return failure;
        }
        let fenced = self.request.fence.as_ref().and_then(|it| self.executor.verbs.fences.check(it).err());
        fenced.or_else(|| self.executor.stopping.is_cancelled().then(stopping)).unwrap_or(failure)
    }
}

fn take(slots: &Arc<Semaphore>, most: u32, what: &str) -> Result<OwnedSemaphorePermit, Failure> {
    let busy = |_| Failure::new(FailureKind::Unavailable, format!("the host has {most} {what} under way"));
    slots.clone().try_acquire_owned().map_err(busy)
}

fn stopping() -> Failure {
    Failure::new(FailureKind::Unavailable, "coold is stopping")
}

/// What a caller may make of an error, judged by its cause.
pub fn kind_of(error: &anyhow::Error) -> FailureKind {
    use coolmesh_mesh::Error as Mesh;
    match error.downcast_ref::<Mesh>() {
        Some(Mesh::Timeout) => FailureKind::Timeout,
        Some(Mesh::Refused(_)) => FailureKind::Invalid,
        Some(Mesh::Busy | Mesh::Stopped | Mesh::Unheard | Mesh::Channel { .. }) => FailureKind::Unavailable,
        _ => error.downcast_ref::<Failure>().map_or(FailureKind::Failed, |failure| failure.kind),
    }
}
