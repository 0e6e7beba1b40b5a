//! Which stream a request goes to, and whose reply counts. No sockets here: only queues and deadlines.
//!
//! A call belongs to the stream that it was given to, not to the host. So when that stream ends or is
//! replaced the call fails at once, and nothing that an old stream does can touch its successor.
//! Each side holds a guard, [`Attachment`] or `Call`, whose drop frees what it held.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use coolmesh_schema::{agent, envelope, failure::Failure, names::HostId};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, mpsc::error::SendTimeoutError, oneshot},
    time::timeout,
};

use crate::verbs::Verbs;

/// How many requests may wait to be written to one host.
pub const QUEUE_SLOTS: usize = 64;
/// A burst overruns any queue for a moment. Only a host that has stopped reading keeps it full this long.
const QUEUE_PATIENCE: Duration = Duration::from_millis(500);

/// What the host said: JSON, or why it failed.
pub type Answer = Result<Bytes, Failure>;

pub struct Request {
    pub host: HostId,
    pub request_id: Arc<str>,
    pub verb: &'static str,
    pub command: Bytes,
    pub timeout: Duration,
}

/// Why there is no [`Answer`]. Callers match on these texts, so they never change.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RouteError {
    #[error("host not connected")]
    NotConnected,
    #[error("capability {0} is not authorized for this host token")]
    NotAllowed(&'static str),
    #[error("primitive {0} is not supported by host")]
    NotOffered(&'static str),
    #[error("flux at pending-dispatch capacity")]
    AtCapacity,
    #[error("request_id already in flight")]
    Duplicate,
    #[error("host command queue full")]
    QueueFull,
    #[error("host stream send failed")]
    SendFailed,
    /// The host may have run the command.
    #[error("host stream gone")]
    Gone,
    /// The host may have run the command, or still be running it.
    #[error("dispatch timeout")]
    Timeout,
}

/// Why the router let go of a stream.
#[derive(Debug, PartialEq, Eq)]
pub enum Eviction {
    Replaced,
    ShuttingDown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct StreamId(u64);

/// Unique across all streams.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId(pub u64);

pub struct Router {
    pending_max: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    links: HashMap<HostId, Link>,
    in_flight: HashSet<Arc<str>>,
    last_id: u64,
    closed: bool,
}

/// A host's current stream. Dropping it fails its calls.
struct Link {
    id: StreamId,
    offered: Verbs,
    allowed: Verbs,
    queue: mpsc::Sender<agent::Request>,
    calls: BTreeMap<CallId, oneshot::Sender<Answer>>,
    evict: oneshot::Sender<Eviction>,
}

impl Link {
    fn evict(self, why: Eviction) {
        // The stream may be ending by itself.
        let _ = self.evict.send(why);
    }
}

impl Router {
    pub fn new(pending_max: usize) -> Self {
        Self { pending_max, state: Mutex::default() }
    }

    /// Routes the host's requests to `queue` from now on, instead of to any earlier stream.
    pub fn attach(
        self: &Arc<Self>,
        host: HostId,
        offered: Verbs,
        allowed: Verbs,
        queue: mpsc::Sender<agent::Request>,
    ) -> (Attachment, oneshot::Receiver<Eviction>) {
        let (evict, evicted) = oneshot::channel();
        let mut state = self.state.lock();
        state.last_id += 1;
        let id = StreamId(state.last_id);
        let link = Link { id, offered, allowed, queue, calls: BTreeMap::new(), evict };
        if state.closed {
            link.evict(Eviction::ShuttingDown);
        } else if let Some(older) = state.links.insert(host.clone(), link) {
            older.evict(Eviction::Replaced);
        }
        (Attachment { router: self.clone(), host, id }, evicted)
    }

    /// Asks the host and waits. Dropping the future withdraws the request, if it is still queued.
    pub async fn dispatch(&self, request: Request) -> Result<Answer, RouteError> {
        let (call, queue, mut answer) = self.admit(&request)?;
        let message = agent::Request {
            call: call.id.0,
            request_id: request.request_id.to_string(),
            command: request.command,
            timeout_ms: request.timeout.as_millis().try_into().unwrap_or(u64::MAX),
            ..Default::default()
        };
        let exchange = async {
            tokio::select! {
                biased;
                sent = queue.send_timeout(message, QUEUE_PATIENCE) => sent.map_err(|error| match error {
                    SendTimeoutError::Timeout(_) => RouteError::QueueFull,
                    SendTimeoutError::Closed(_) => RouteError::SendFailed,
                })?,
                _ = &mut answer => return Err(RouteError::SendFailed),
            }
            answer.await.map_err(|_| RouteError::Gone)
        };
        timeout(request.timeout, exchange).await.unwrap_or(Err(RouteError::Timeout))
    }

    fn admit(
        &self,
        request: &Request,
    ) -> Result<(Call<'_>, mpsc::Sender<agent::Request>, oneshot::Receiver<Answer>), RouteError> {
        let state = &mut *self.state.lock();
        let link = state.links.get_mut(&request.host).ok_or(RouteError::NotConnected)?;
        if !link.offered.contains(request.verb) {
            return Err(RouteError::NotOffered(request.verb));
        }
        if !link.allowed.contains(request.verb) {
            return Err(RouteError::NotAllowed(request.verb));
        }
        if state.in_flight.len() >= self.pending_max {
            return Err(RouteError::AtCapacity);
        }
        if !state.in_flight.insert(request.request_id.clone()) {
            return Err(RouteError::Duplicate);
        }
        state.last_id += 1;
        let id = CallId(state.last_id);
        let (reply, answer) = oneshot::channel();
        link.calls.insert(id, reply);
        let call =
            Call { router: self, host: request.host.clone(), request_id: request.request_id.clone(), id };
        Ok((call, link.queue.clone(), answer))
    }

    /// Whether anybody still waits for this call.
    pub fn is_pending(&self, host: &HostId, call: CallId) -> bool {
        self.state.lock().links.get(host).is_some_and(|link| link.calls.contains_key(&call))
    }

    /// Every connected host, in order.
    pub fn streams(&self) -> Vec<envelope::Stream> {
        let granted = |link: &Link| link.offered.intersection(link.allowed);
        let mut hosts: Vec<_> =
            self.state.lock().links.iter().map(|(host, link)| (host.clone(), granted(link))).collect();
        hosts.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        hosts
            .into_iter()
            .map(|(host_id, granted)| envelope::Stream { host_id, caps: granted.sorted_names() })
            .collect()
    }

    /// Ends every stream, and any that is attached later.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        state.links.drain().for_each(|(_, link)| link.evict(Eviction::ShuttingDown));
    }
}

/// A request's hold on its id and on one of the pending slots.
struct Call<'a> {
    router: &'a Router,
    host: HostId,
    request_id: Arc<str>,
    id: CallId,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut state = self.router.state.lock();
        state.in_flight.remove(&self.request_id);
        if let Some(link) = state.links.get_mut(&self.host) {
            link.calls.remove(&self.id);
        }
    }
}

/// A stream's place in the router. Once the stream is replaced, its methods do nothing.
pub struct Attachment {
    router: Arc<Router>,
    host: HostId,
    id: StreamId,
}

impl Attachment {
    /// Hands over a reply, if this stream was asked and the caller still waits.
    pub fn answer(&self, call: CallId, answer: Answer) {
        if let Some(caller) = self.with_link(|link| link.calls.remove(&call)).flatten() {
            let _ = caller.send(answer);
        }
    }

    pub fn allow(&self, allowed: Verbs) {
        self.with_link(|link| link.allowed = allowed);
    }

    fn with_link<T>(&self, act: impl FnOnce(&mut Link) -> T) -> Option<T> {
        self.router.state.lock().links.get_mut(&self.host).filter(|link| link.id == self.id).map(act)
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let mut state = self.router.state.lock();
        if state.links.get(&self.host).is_some_and(|link| link.id == self.id) {
            state.links.remove(&self.host);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        pin::Pin,
        task::{Context, Poll, Waker},
    };

    use super::*;

    type Waiting<'a> = Pin<Box<dyn Future<Output = Result<Answer, RouteError>> + 'a>>;

    fn connect(router: &Arc<Router>, host: &str) -> (Attachment, mpsc::Receiver<agent::Request>) {
        let (queue, requests) = mpsc::channel(QUEUE_SLOTS);
        (router.attach(host.parse().unwrap(), Verbs::ALL, Verbs::ALL, queue).0, requests)
    }

    /// A dispatch that has got as far as it can without the host.
    fn ask<'a>(router: &'a Router, host: &str, request_id: &str) -> Waiting<'a> {
        let mut waiting: Waiting = Box::pin(tokio::task::unconstrained(router.dispatch(Request {
            host: host.parse().unwrap(),
            request_id: request_id.into(),
            verb: "images.list",
            command: Bytes::new(),
            timeout: Duration::from_secs(30),
        })));
        assert!(poll(&mut waiting).is_pending());
        waiting
    }

    fn poll(waiting: &mut Waiting) -> Poll<Result<Answer, RouteError>> {
        waiting.as_mut().poll(&mut Context::from_waker(Waker::noop()))
    }

    #[tokio::test]
    async fn a_reply_counts_only_from_the_stream_that_was_asked() {
        let router = Arc::new(Router::new(10));
        let (replaced, _) = connect(&router, "a");
        let (asked, mut requests) = connect(&router, "a");
        let (other, _) = connect(&router, "b");
        let mut waiting = ask(&router, "a", "1");
        let call = CallId(requests.try_recv().unwrap().call);

        other.answer(call, Ok("other".into()));
        replaced.answer(call, Ok("replaced".into()));
        drop(replaced);
        assert!(poll(&mut waiting).is_pending());

        asked.answer(call, Ok("asked".into()));
        assert_eq!(poll(&mut waiting), Poll::Ready(Ok(Ok("asked".into()))));
    }

    #[tokio::test]
    async fn a_caller_that_leaves_withdraws_its_request_and_leaves_nothing_behind() {
        let router = Arc::new(Router::new(1));
        let (_attachment, mut requests) = connect(&router, "a");
        let waiting = ask(&router, "a", "1");
        let (host, call) = ("a".parse().unwrap(), CallId(requests.try_recv().unwrap().call));
        assert!(router.is_pending(&host, call));

        drop(waiting);

        assert!(!router.is_pending(&host, call));
        assert!(router.state.lock().in_flight.is_empty());
    }

    #[tokio::test]
    async fn a_full_queue_rides_out_a_burst_refuses_a_stall_and_delays_no_other_host() {
        let router = Arc::new(Router::new(1000));
        let (stalled, mut requests) = connect(&router, "a");
        let (_other, mut other_requests) = connect(&router, "b");
        let mut queued: Vec<_> = (0..QUEUE_SLOTS).map(|n| ask(&router, "a", &n.to_string())).collect();

        let mut burst = ask(&router, "a", "burst");
        requests.try_recv().unwrap();
        assert!(poll(&mut burst).is_pending());
        assert_eq!(requests.len(), QUEUE_SLOTS);

        assert_eq!(ask(&router, "a", "stall").await, Err(RouteError::QueueFull));
        let _elsewhere = ask(&router, "b", "elsewhere");
        assert_eq!(other_requests.try_recv().unwrap().request_id, "elsewhere");

        let mut unsent = ask(&router, "a", "unsent");
        drop(stalled);
        assert_eq!(poll(&mut unsent), Poll::Ready(Err(RouteError::SendFailed)));
        assert!(queued.iter_mut().all(|call| poll(call) == Poll::Ready(Err(RouteError::Gone))));
    }
}
