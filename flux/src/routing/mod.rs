//! Which stream a request goes to, and what becomes of its answer. No sockets and no timers here.
//!
//! Each [`Link`] has a lock of its own, and no lock is held across a wait, so one slow host delays no
//! other. The router's lock is taken before a link's, never after.

mod calls;
mod flow;
mod late;
mod link;
mod terms;
#[cfg(test)]
mod tests;
mod ticket;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use coolmesh_schema::{
    agent::{self, flux_message::Kind, reply::Outcome},
    envelope,
    failure::{Failure, FailureKind},
    names::HostId,
};
use parking_lot::Mutex;

use self::{calls::Remains, late::Late};
pub use self::{late::Progress, link::Link, terms::*, ticket::Ticket};
use crate::{auth::Grant, verbs::Verbs};

/// Between one host's return and the next after a restart: about twice what a return costs.
const RETURN_INTERVAL: Duration = Duration::from_micros(1500);

pub struct Limits {
    pub pending: usize,
    pub pending_per_host: usize,
    pub late_results: Duration,
}

/// Hears each host's events in their order. It is called under the router's lock, so it must not wait.
pub type Observer = Box<dyn Fn(&HostId, Event) + Send + Sync>;

pub struct Router {
    limits: Limits,
    observer: Observer,
    state: Mutex<State>,
}

struct State {
    /// Each host's newest stream, which has not ended.
    hosts: HashMap<HostId, Route>,
    /// The requests whose callers wait.
    pending: HashMap<RequestId, (Arc<Link>, CallId)>,
    late: Late,
    last_call: u64,
    closed: bool,
}

struct Route {
    link: Arc<Link>,
    offered: Verbs,
}

pub struct Load {
    pub hosts: usize,
    pub pending: usize,
    pub late: usize,
}

impl Router {
    pub fn new(limits: Limits, observer: Observer) -> Self {
        let late = Late::new(limits.late_results);
        let state =
            State { hosts: HashMap::new(), pending: HashMap::new(), late, last_call: 0, closed: false };
        Self { limits, observer, state: state.into() }
    }

    pub fn load(&self) -> Load {
        let mut state = self.state.lock();
        state.late.trim(Instant::now());
        Load { hosts: state.hosts.len(), pending: state.pending.len(), late: state.late.count() }
    }

    /// Every connected host, in order.
    pub fn streams(&self) -> Vec<envelope::Stream> {
        let mut hosts: Vec<_> =
            self.state.lock().hosts.iter().map(|(host, route)| (host.clone(), route.granted())).collect();
        hosts.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let stream =
            |(host_id, granted): (_, Verbs)| envelope::Stream { host_id, caps: granted.sorted_names() };
        hosts.into_iter().map(stream).collect()
    }

    pub fn grant_of(&self, host: &HostId) -> Option<Grant> {
        self.state.lock().hosts.get(host).map(|route| route.link.grant())
    }
}

/// The callers' side.
impl Router {
    /// Queues the request for its host, or refuses it at once.
    pub fn dispatch(self: &Arc<Self>, request: Request) -> Result<Ticket, CallError> {
        let state = &mut *self.state.lock();
        let route = state.hosts.get(&request.host).ok_or(CallError::NotConnected)?;
        if !route.offered.contains(request.verb) {
            return Err(CallError::NotOffered(request.verb));
        }
        if !route.granted().contains(request.verb) {
            return Err(CallError::NotAllowed(request.verb));
        }
        if state.pending.len() >= self.limits.pending {
            return Err(CallError::AtCapacity);
        }
        if state.pending.contains_key(&request.id) {
            return Err(CallError::Duplicate);
        }
        state.last_call += 1;
        let (link, call, id) = (route.link.clone(), CallId(state.last_call), request.id.clone());
        link.with_calls(|calls| calls.begin(call, request, self.limits.pending_per_host))?;
        state.pending.insert(id.clone(), (link.clone(), call));
        state.late.forget(&id);
        state.late.trim(Instant::now());
        Ok(Ticket { router: self.clone(), link, call, request: id, cancels: true })
    }

    pub fn progress(&self, request: &RequestId) -> Result<Progress, CallError> {
        let state = self.state.lock();
        let pending = state.pending.get(request).map(|(link, call)| Progress::Running(link.clone(), *call));
        pending.or_else(|| state.late.get(request, Instant::now())).ok_or(CallError::Unknown)
    }

    pub fn cancel(&self, request: &RequestId) -> Result<(), CallError> {
        let (link, call) = self.running(request)?;
        link.advance(|calls| calls.cancel(call));
        Ok(())
    }

    /// Waits for the host's credit. Nothing is queued if the future is dropped.
    pub async fn input(&self, request: &RequestId, json: Bytes) -> Result<(), CallError> {
        let (link, call) = self.running(request)?;
        link.input(call, json).await
    }

    fn running(&self, request: &RequestId) -> Result<(Arc<Link>, CallId), CallError> {
        match self.progress(request)? {
            Progress::Running(link, call) => Ok((link, call)),
            Progress::Ended(_) => Err(CallError::Unknown),
        }
    }

    /// All under one hold of the lock, so that a reply finds the call either on its link or in `late`.
    fn release(&self, ticket: &Ticket) {
        let mut state = self.state.lock();
        state.pending.remove(&ticket.request);
        let progress = match ticket.link.advance(|calls| calls.leave(ticket.call)) {
            Remains::Nothing => return,
            Remains::Unread(answer) => Progress::Ended(answer.into()),
            Remains::Running => {
                if ticket.cancels {
                    ticket.link.with_calls(|calls| calls.cancel(ticket.call));
                }
                Progress::Running(ticket.link.clone(), ticket.call)
            }
        };
        state.late.keep(ticket.call, ticket.request.clone(), progress, Instant::now());
    }
}

/// The streams' side.
impl Router {
    /// Welcomes the host, and routes its requests to `link` from now on, instead of to any earlier one.
    pub fn attach(&self, link: &Arc<Link>, offered: Verbs, welcome: agent::Welcome) {
        let mut state = self.state.lock();
        if state.closed {
            link.close(End::ShuttingDown);
            return;
        }
        link.announce(Kind::Welcome(welcome));
        let route = Route { link: link.clone(), offered };
        (self.observer)(&link.host, Event::Joined { granted: route.granted() });
        if let Some(older) = state.hosts.insert(link.host.clone(), route) {
            older.link.close(End::Replaced);
        }
    }

    /// Ends a stream, attached or not. Returns the cause that stands.
    pub fn detach(&self, link: &Arc<Link>, cause: End) -> End {
        let mut state = self.state.lock();
        if state.routes_to(link) {
            state.hosts.remove(&link.host);
            (self.observer)(&link.host, Event::Left(cause));
        }
        link.close(cause)
    }

    pub fn reply(&self, from: &Arc<Link>, reply: agent::Reply) {
        let answer = match reply.outcome {
            Some(Outcome::Data(json)) => link::parse(&json),
            Some(Outcome::Failure(failure)) => Err(CallError::Failed(failure.into())),
            None => Err(CallError::Failed(Failure::new(FailureKind::Failed, "the host's reply is empty"))),
        };
        let call = CallId(reply.call);
        if let Some(answer) = from.advance(|calls| calls.finish(call, answer)) {
            self.state.lock().late.settle(from, call, answer, Instant::now());
        }
    }

    pub fn container_status(&self, from: &Arc<Link>, status: agent::ContainerStatus) {
        let state = self.state.lock();
        if state.routes_to(from) {
            (self.observer)(&from.host, Event::Container(status));
        }
    }

    pub fn evict(&self, cause: End, unwanted: impl Fn(&Link) -> bool) {
        for (host, route) in self.state.lock().hosts.extract_if(|_, route| unwanted(&route.link)) {
            (self.observer)(&host, Event::Left(cause));
            route.link.close(cause);
        }
    }

    /// Ends every stream, and any that is attached later. Each host is given its turn to dial again.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        for (turn, route) in (0..).zip(state.hosts.values()) {
            route.link.return_delay.get_or_init(|| RETURN_INTERVAL * turn);
        }
        drop(state);
        self.evict(End::ShuttingDown, |_| true);
    }
}

impl State {
    fn routes_to(&self, link: &Arc<Link>) -> bool {
        self.hosts.get(&link.host).is_some_and(|route| Arc::ptr_eq(&route.link, link))
    }
}

impl Route {
    fn granted(&self) -> Verbs {
        self.offered.intersection(self.link.grant().allowed)
    }
}
