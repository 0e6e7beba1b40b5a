//! One stream of one host, as its callers, its reader and its writer share it.
//!
//! A call belongs to the link that it was given to, not to the host. So it fails when that stream ends,
//! no other stream can answer it, and nothing that an old stream does can touch its successor.

use std::{
    sync::OnceLock,
    task::{Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use coolmesh_schema::{agent::flux_message::Kind, names::HostId};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    Answer, CallError, CallId, End, Json,
    calls::{Calls, wake},
};
use crate::auth::Grant;

pub struct Link {
    pub host: HostId,
    /// How long the host is asked to wait before it dials again.
    pub return_delay: OnceLock<Duration>,
    state: Mutex<State>,
    /// For whoever waits to queue input: there may be room now, or no call any more.
    input_room: Notify,
    /// For the reader.
    ended: Notify,
}

struct State {
    grant: Grant,
    calls: Calls,
    /// A `Welcome` or a `Ping`, which overtakes all else.
    notice: Option<Kind>,
    end: Option<End>,
    writer: Option<Waker>,
}

impl Link {
    pub fn new(host: HostId, grant: Grant) -> Self {
        let state = State { grant, calls: Calls::default(), notice: None, end: None, writer: None };
        Self {
            host,
            return_delay: OnceLock::new(),
            state: state.into(),
            input_room: Notify::new(),
            ended: Notify::new(),
        }
    }

    pub fn grant(&self) -> Grant {
        self.state.lock().grant.clone()
    }

    pub fn renew(&self, grant: Grant) {
        self.state.lock().grant = grant;
    }

    /// Does nothing while an earlier notice is unwritten.
    pub fn announce(&self, notice: Kind) {
        let mut state = self.state.lock();
        state.notice.get_or_insert(notice);
        wake(&mut state.writer);
    }

    /// What to write next, or why there is no more.
    pub fn poll_messages(&self, writer: &Waker) -> Poll<Result<Vec<Kind>, End>> {
        let mut state = self.state.lock();
        if let Some(end) = state.end {
            return Poll::Ready(Err(end));
        }
        let mut batch = Vec::from_iter(state.notice.take());
        state.calls.take_messages(&mut batch);
        if batch.is_empty() {
            state.writer = Some(writer.clone());
            return Poll::Pending;
        }
        Poll::Ready(Ok(batch))
    }

    pub fn item(&self, call: CallId, json: &[u8]) {
        let item = parse(json);
        self.advance(|calls| calls.item(call, item, json.len()));
    }

    pub fn credit(&self, call: CallId, bytes: u32) {
        self.advance(|calls| calls.credit(call, bytes));
    }

    /// For the one reader.
    pub async fn ended(&self) -> End {
        loop {
            if let Some(end) = self.end() {
                return end;
            }
            self.ended.notified().await;
        }
    }

    pub(super) fn end(&self) -> Option<End> {
        self.state.lock().end
    }

    /// Fails every call. Of several causes the first stands, and is returned.
    pub(super) fn close(&self, cause: End) -> End {
        let mut state = self.state.lock();
        let end = *state.end.get_or_insert(cause);
        state.calls.fail_all();
        wake(&mut state.writer);
        self.input_room.notify_waiters();
        self.ended.notify_one();
        end
    }

    /// Waits for the host's credit.
    pub(super) async fn input(&self, call: CallId, json: Bytes) -> Result<(), CallError> {
        loop {
            let room = self.input_room.notified();
            match self.with_calls(|calls| calls.input(call, json.clone())) {
                Err(CallError::InputFull) => room.await,
                queued => return queued,
            }
        }
    }

    pub(super) fn with_calls<T>(&self, act: impl FnOnce(&mut Calls) -> T) -> T {
        let mut state = self.state.lock();
        let result = act(&mut state.calls);
        if state.calls.has_messages() {
            wake(&mut state.writer);
        }
        result
    }

    /// As [`Self::with_calls`], for an act that may end a call or give it credit.
    pub(super) fn advance<T>(&self, act: impl FnOnce(&mut Calls) -> T) -> T {
        let result = self.with_calls(act);
        self.input_room.notify_waiters();
        result
    }
}

pub fn parse(json: &[u8]) -> Answer {
    serde_json::from_slice::<Json>(json).map_err(|_| CallError::NotJson)
}
