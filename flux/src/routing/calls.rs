//! The calls on one stream whose callers still wait, and what is to be written for them.
//!
//! A call holds its own unwritten messages, so they are bounded by its windows and go when it goes.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    task::{Poll, Waker},
};

use bytes::Bytes;
use coolmesh_schema::{
    agent::{self, flux_message::Kind},
    failure::{Failure, FailureKind},
};

use super::{
    Answer, CallError, CallId, Json, Part, Request,
    flow::{ITEM_WINDOW, Inputs, Items},
};

/// With this much unwritten, the host has stopped reading.
const MAX_UNSENT_BYTES: usize = 64 << 20;
/// One write takes calls until it has this much.
const BATCH_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Calls {
    // Boxed, as an emptied map keeps a node with room for several.
    waiting: BTreeMap<CallId, Box<Call>>,
    /// Those of `waiting` that have something to write.
    ready: BTreeSet<CallId>,
    cancels: BTreeSet<CallId>,
    unsent_bytes: usize,
}

struct Call {
    unsent: Option<agent::Request>,
    stream: Option<(Items, Inputs)>,
    answer: Option<Answer>,
    caller: Option<Waker>,
}

/// What a caller leaves behind.
pub enum Remains {
    Nothing,
    Running,
    Unread(Answer),
}

/// The callers' side.
impl Calls {
    pub fn begin(&mut self, id: CallId, request: Request, most: usize) -> Result<(), CallError> {
        if self.waiting.len() >= most || self.unsent_bytes >= MAX_UNSENT_BYTES {
            return Err(CallError::QueueFull);
        }
        self.unsent_bytes += request.command.len();
        let message = agent::Request {
            call: id.0,
            request_id: request.id.as_str().into(),
            command: request.command,
            timeout_ms: request.timeout_ms.unwrap_or(0),
            window: if request.streamed { ITEM_WINDOW } else { 0 },
            fence: request.fence.map(Into::into),
            traceparent: request.traceparent.unwrap_or_default(),
        };
        let stream = request.streamed.then(Default::default);
        self.waiting.insert(id, Box::new(Call { unsent: Some(message), stream, answer: None, caller: None }));
        self.ready.insert(id);
        Ok(())
    }

    /// Every item comes before the answer.
    pub fn poll_part(&mut self, id: CallId, caller: &Waker) -> Poll<Part> {
        let Some(call) = self.waiting.get_mut(&id) else {
            return Poll::Ready(Part::Last(Err(CallError::Unknown)));
        };
        if let Some((items, _)) = &mut call.stream {
            let read = items.read();
            if !read.is_empty() {
                if items.owes_credit() && call.answer.is_none() {
                    self.ready.insert(id);
                }
                return Poll::Ready(Part::Items(read));
            }
        }
        let Some(answer) = call.answer.take() else {
            call.caller = Some(caller.clone());
            return Poll::Pending;
        };
        self.waiting.remove(&id);
        Poll::Ready(Part::Last(answer))
    }

    pub fn input(&mut self, id: CallId, json: Bytes) -> Result<(), CallError> {
        let call = self.running(id).ok_or(CallError::Unknown)?;
        call.stream.as_mut().ok_or(CallError::NotStreamed)?.1.push(json)?;
        self.ready.insert(id);
        Ok(())
    }

    /// Also for a call whose caller has left. One that the host has not seen ends here.
    pub fn cancel(&mut self, id: CallId) {
        if self.waiting.get(&id).is_some_and(|call| call.unsent.is_some()) {
            let failure =
                Failure::new(FailureKind::Cancelled, "the request was cancelled before it was sent");
            self.finish(id, Err(CallError::Failed(failure)));
        } else {
            self.cancels.insert(id);
        }
    }

    pub fn leave(&mut self, id: CallId) -> Remains {
        self.ready.remove(&id);
        match self.waiting.remove(&id).map(|call| (call.answer, call.unsent)) {
            None => Remains::Nothing,
            Some((Some(answer), _)) => Remains::Unread(answer),
            Some((None, None)) => Remains::Running,
            Some((None, Some(unsent))) => {
                self.unsent_bytes -= unsent.command.len();
                Remains::Nothing
            }
        }
    }
}

/// The stream's side.
impl Calls {
    pub fn has_messages(&self) -> bool {
        !(self.ready.is_empty() && self.cancels.is_empty())
    }

    /// Cancels come first, so that none lands after a repeat of its request.
    pub fn take_messages(&mut self, batch: &mut Vec<Kind>) {
        let cancels = mem::take(&mut self.cancels);
        batch.extend(cancels.into_iter().map(|id| Kind::Cancel(agent::Cancel { call: id.0 })));
        let mut bytes = 0;
        while bytes < BATCH_BYTES
            && let Some(id) = self.ready.pop_first()
        {
            let Some(call) = self.waiting.get_mut(&id) else { continue };
            if let Some(request) = call.unsent.take() {
                self.unsent_bytes -= request.command.len();
                bytes += request.command.len();
                batch.push(Kind::Request(request));
            }
            let Some((items, inputs)) = &mut call.stream else { continue };
            batch.extend(items.take_credit().map(|bytes| Kind::Credit(agent::Credit { call: id.0, bytes })));
            for json in inputs.send() {
                bytes += json.len();
                batch.push(Kind::Input(agent::Input { call: id.0, json }));
            }
        }
    }

    /// A bad item fails its call and cancels it: it can be neither kept nor left out.
    pub fn item(&mut self, id: CallId, item: Result<Json, CallError>, cost: usize) {
        let Some(Call { stream: Some((items, _)), caller, .. }) = self.running(id) else { return };
        match item.and_then(|item| items.push(item, cost)) {
            Ok(()) => wake(caller),
            Err(error) => {
                self.cancel(id);
                self.finish(id, Err(error));
            }
        }
    }

    pub fn credit(&mut self, id: CallId, bytes: u32) {
        if let Some(Call { stream: Some((_, inputs)), .. }) = self.running(id) {
            inputs.credit(bytes);
        }
    }

    /// Gives the answer back if nobody waits for it.
    pub fn finish(&mut self, id: CallId, answer: Answer) -> Option<Answer> {
        let Some(call) = self.running(id) else { return Some(answer) };
        call.answer = Some(answer);
        wake(&mut call.caller);
        self.unsent_bytes -= call.unsent.take().map_or(0, |unsent| unsent.command.len());
        self.ready.remove(&id);
        None
    }

    pub fn fail_all(&mut self) {
        let cause = |call: &Call| if call.unsent.is_some() { CallError::SendFailed } else { CallError::Gone };
        let failed: Vec<_> = self.waiting.iter().map(|(id, call)| (*id, cause(call))).collect();
        for (id, error) in failed {
            self.finish(id, Err(error));
        }
    }

    fn running(&mut self, id: CallId) -> Option<&mut Call> {
        self.waiting.get_mut(&id).map(Box::as_mut).filter(|call| call.answer.is_none())
    }
}

pub fn wake(waiter: &mut Option<Waker>) {
    if let Some(waker) = waiter.take() {
        waker.wake();
    }
}
