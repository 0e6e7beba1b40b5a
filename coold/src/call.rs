//! What a primitive has of its caller while it runs: a way to stream to it, and word that it has gone.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use anyhow::Result;
use bytes::Bytes;
use coolmesh_schema::{
    agent::MAX_MESSAGE_BYTES,
    failure::{Failure, FailureKind},
    stream::{INPUT_WINDOW, Input, Item, MAX_INPUT_BYTES},
};
use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, Notify, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};

/// Leaves room for the message's own fields.
pub const MAX_JSON_BYTES: usize = MAX_MESSAGE_BYTES - 1024;

#[derive(Clone)]
pub struct Call {
    cancelled: CancellationToken,
    stream: Option<Arc<Stream>>,
}

/// The way back to the caller of a streamed call.
pub trait Outlet: Send + Sync + 'static {
    fn item(&self, json: Bytes) -> BoxFuture<'_, Result<()>>;
    /// Tells the caller that this much input has been taken.
    fn credit(&self, bytes: u32) -> BoxFuture<'_, Result<()>>;
}

struct Stream {
    outlet: Box<dyn Outlet>,
    credit: AtomicI64,
    credited: Notify,
    feed: mpsc::UnboundedSender<Bytes>,
    inputs: Mutex<mpsc::UnboundedReceiver<Bytes>>,
    unread: AtomicI64,
}

/// The primitive's side.
impl Call {
    /// Has one reply and no stream.
    pub fn plain() -> Self {
        Self { cancelled: CancellationToken::new(), stream: None }
    }

    pub fn is_streamed(&self) -> bool {
        self.stream.is_some()
    }

    /// Sends an item once the caller has room for it. On a plain call it does nothing.
    pub async fn emit(&self, item: Item) -> Result<()> {
        let Some(stream) = &self.stream else { return Ok(()) };
        let json = serde_json::to_vec(&item)?;
        anyhow::ensure!(json.len() <= MAX_JSON_BYTES, "an item is over {} MiB", MAX_MESSAGE_BYTES >> 20);
        let spend = |credit: i64| (credit > 0).then_some(credit - json.len() as i64);
        let room = async {
            loop {
                let credited = stream.credited.notified();
                if stream.credit.fetch_update(Ordering::AcqRel, Ordering::Acquire, spend).is_ok() {
                    return Ok(());
                }
                credited.await;
            }
        };
        self.unless_cancelled(room).await?;
        self.unless_cancelled(stream.outlet.item(json.into())).await
    }

    /// The caller's next input; none on a plain call, or once the call is cancelled. No input is lost
    /// if the future is dropped.
    pub async fn input(&self) -> Option<Input> {
        let stream = self.stream.as_ref()?;
        loop {
            let next = async { stream.inputs.lock().await.recv().await };
            let json = self.cancelled.run_until_cancelled(next).await??;
            stream.unread.fetch_sub(json.len() as i64, Ordering::AcqRel);
            let (stream, bytes) = (stream.clone(), json.len() as u32);
            tokio::spawn(async move { stream.outlet.credit(bytes).await });
            // A newer Flux may pass on kinds of input that this host does not know.
            if let Ok(input) = serde_json::from_slice(&json) {
                return Some(input);
            }
        }
    }

    /// Drops `work` if the call is cancelled first.
    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let cancelled = || Err(Failure::new(FailureKind::Cancelled, "the request was cancelled").into());
        self.cancelled.run_until_cancelled(work).await.unwrap_or_else(cancelled)
    }
}

/// The caller's side.
impl Call {
    pub fn streamed(window: u32, outlet: impl Outlet) -> Self {
        #[allow(clippy::disallowed_methods, reason = "it is bounded in bytes, by `unread`")]
        let (feed, inputs) = mpsc::unbounded_channel();
        let stream = Stream {
            outlet: Box::new(outlet),
            credit: i64::from(window).into(),
            credited: Notify::new(),
            feed,
            inputs: inputs.into(),
            unread: 0.into(),
        };
        Self { stream: Some(stream.into()), ..Self::plain() }
    }

    pub fn cancel(&self) {
        self.cancelled.cancel();
    }

    pub fn cancel_on_drop(self) -> DropGuard {
        self.cancelled.drop_guard()
    }

    pub fn add_credit(&self, bytes: u32) {
        if let Some(stream) = &self.stream {
            stream.credit.fetch_add(bytes.into(), Ordering::AcqRel);
            stream.credited.notify_waiters();
        }
    }

    /// Input beyond the caller's credit cancels the call: it can be neither kept nor left out.
    pub fn feed(&self, json: Bytes) {
        let Some(stream) = self.stream.as_ref().filter(|_| !json.is_empty()) else { return };
        let unread = stream.unread.fetch_add(json.len() as i64, Ordering::AcqRel);
        if unread >= INPUT_WINDOW.into() || json.len() > MAX_INPUT_BYTES || stream.feed.send(json).is_err() {
            self.cancel();
        }
    }
}
