//! From a query's bytes to a reply's, on either transport.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use coolmesh_mesh::{SharedView, View};
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    names::HostId,
    primitives::{DnsAnswer, DnsCounters, DnsLookup},
};
use hickory_proto::{
    op::{Message, ResponseCode},
    rr::{Name, RecordType},
};
use parking_lot::MutexGuard;

use super::{
    Config,
    forward::Forwarder,
    quota::{Permit, Quota},
    sight::Sight,
    wire::{self, Answer, Question, QuestionName, Rejection, Reply},
    zone::{Ask, Zone},
};

const MAX_FORWARDS: usize = 256;
pub const MAX_FORWARDS_PER_SOURCE: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
}

pub struct Responder {
    view: SharedView,
    host: HostId,
    own: SocketAddr,
    zone: Zone,
    forwarder: Forwarder,
    forwards: Quota,
    counters: Counters,
}

pub enum Outcome {
    /// The reply is in the caller's buffer.
    Ready,
    Silence,
    Forward(Box<Forward>),
}

/// A query that must wait for an upstream.
pub struct Forward {
    responder: Arc<Responder>,
    question: Question,
    transport: Transport,
    _permit: Permit,
}

#[derive(Default)]
struct Counters {
    queries: AtomicU64,
    nxdomain: AtomicU64,
    truncated: AtomicU64,
    malformed: AtomicU64,
    forwarded: AtomicU64,
    cache_hits: AtomicU64,
    forward_failures: AtomicU64,
}

impl Responder {
    pub fn new(config: &Config, own: SocketAddr, upstreams: Vec<SocketAddr>, view: SharedView) -> Self {
        Self {
            view,
            host: config.host.clone(),
            own,
            zone: Zone::new(config),
            forwarder: Forwarder::new(upstreams, own),
            forwards: Quota::new(MAX_FORWARDS, MAX_FORWARDS_PER_SOURCE),
            counters: Counters::default(),
        }
    }

    pub fn follow_view(&self) {
        self.zone.follow(&self.view.read(), Instant::now());
    }

    pub fn sight(&self) -> MutexGuard<'_, Sight> {
        self.zone.sight.lock()
    }

    pub fn is_forwarding(&self) -> bool {
        self.forwards.is_used()
    }

    pub fn set_upstreams(&self, upstreams: Vec<SocketAddr>) {
        self.forwarder.set_upstreams(upstreams);
    }

    /// Never waits for the network. `scratch` and `out` are reused so that nothing is allocated.
    pub fn respond(
        self: &Arc<Self>,
        packet: &[u8],
        source: IpAddr,
        transport: Transport,
        scratch: &mut Vec<Ipv4Addr>,
        out: &mut Vec<u8>,
    ) -> Outcome {
        count(&self.counters.queries);
        let question = match Question::read(packet) {
            Ok(question) => question,
            Err(rejection) => {
                count(&self.counters.malformed);
                let Rejection::Reply(reply) = rejection else { return Outcome::Silence };
                wire::write_message(&reply, 512, out);
                return Outcome::Ready;
            }
        };
        let source = source.to_canonical();
        let limit = transport.limit(&question);
        let most = usize::from(limit) / wire::SMALLEST_RECORD_BYTES;
        let ask = Ask { name: question.name.text(), record: question.record, source, most };
        let (answer, is_local) = {
            let view = self.view.read();
            (self.zone.answer(&view, &ask, scratch), self.is_local(&view, source))
        };

        let is_transfer = matches!(question.record, RecordType::AXFR | RecordType::IXFR);
        let reply = if is_transfer || (answer.is_none() && !is_local) {
            question.reply(ResponseCode::Refused, is_local)
        } else if let Some(answer) = answer {
            if matches!(answer, Answer::Missing { .. }) {
                count(&self.counters.nxdomain);
            }
            Reply { question: &question, answer: &answer, recursion_available: is_local }.write(limit, out);
            self.settle_truncation(transport, out);
            return Outcome::Ready;
        } else if let Some(reply) = self.forwarder.cached(&question) {
            count(&self.counters.cache_hits);
            reply
        } else if let Some(permit) = self.forwards.take(source) {
            count(&self.counters.forwarded);
            let responder = self.clone();
            return Outcome::Forward(Box::new(Forward { responder, question, transport, _permit: permit }));
        } else {
            self.forward_failure(&question)
        };
        self.write(&question, &reply, transport, out);
        Outcome::Ready
    }

    pub fn lookup(&self, request: &DnsLookup) -> Result<DnsAnswer, Failure> {
        let invalid = |field: &str, text: &str, what: &str| {
            let text: String = text.chars().take(80).collect();
            Failure::new(FailureKind::Invalid, format!("{field}: {text:?} is not {what}"))
        };
        let record = request.record.as_deref().unwrap_or("A");
        let record = (record.to_ascii_uppercase().parse().ok())
            .ok_or_else(|| invalid("record", record, "a record type, such as A, SRV or PTR"))?;
        let name = match request.name.parse::<Ipv4Addr>() {
            Ok(address) if record == RecordType::PTR => Some(Name::from(address)),
            _ => Name::from_labels(request.name.trim_end_matches('.').split('.').map(str::as_bytes)).ok(),
        };
        let name = (name.as_ref().and_then(QuestionName::new))
            .ok_or_else(|| invalid("name", &request.name, "a DNS name"))?;

        let ask = Ask { name: name.text(), record, source: Ipv4Addr::LOCALHOST.into(), most: usize::MAX };
        let mut scratch = Vec::new();
        let Some(answer) = self.zone.answer(&self.view.read(), &ask, &mut scratch) else {
            return Ok(DnsAnswer { status: "REFUSED".into(), records: Vec::new() });
        };
        let question =
            Question { id: 0, recursion_desired: false, checking_disabled: false, name, record, edns: None };
        let reply = Reply { question: &question, answer: &answer, recursion_available: false }.to_message();
        let mut records: Vec<_> = reply.answers.iter().map(|record| record.data.to_string()).collect();
        records.sort();
        let status = if matches!(answer, Answer::Missing { .. }) { "NXDOMAIN" } else { "NOERROR" };
        Ok(DnsAnswer { status: status.into(), records })
    }

    pub fn stats(&self) -> DnsCounters {
        let counters = &self.counters;
        DnsCounters {
            queries: counters.queries.load(Relaxed),
            nxdomain: counters.nxdomain.load(Relaxed),
            truncated: counters.truncated.load(Relaxed),
            malformed: counters.malformed.load(Relaxed),
            forwarded: counters.forwarded.load(Relaxed),
            cache_hits: counters.cache_hits.load(Relaxed),
            forward_failures: counters.forward_failures.load(Relaxed),
        }
    }

    /// Whether `source` is this host or one of its containers, for whom alone we forward.
    fn is_local(&self, view: &View, source: IpAddr) -> bool {
        source.is_loopback()
            || source == self.own.ip()
            || matches!((source, view.host(&self.host)), (IpAddr::V4(source), Some(host)) if host.subnet.contains(&source))
    }

    fn forward_failure(&self, question: &Question) -> Message {
        count(&self.counters.forward_failures);
        question.reply(ResponseCode::ServFail, true)
    }

    fn write(&self, question: &Question, reply: &Message, transport: Transport, out: &mut Vec<u8>) {
        wire::write_message(reply, transport.limit(question), out);
        self.settle_truncation(transport, out);
    }

    fn settle_truncation(&self, transport: Transport, reply: &mut [u8]) {
        if wire::is_truncated(reply) {
            count(&self.counters.truncated);
            // Over TCP there is nothing larger to ask for, and some clients discard a reply with the flag.
            if transport == Transport::Tcp {
                wire::clear_truncated(reply);
            }
        }
    }
}

impl Forward {
    /// Returns the reply, within the forwarder's deadline.
    pub async fn finish(self: Box<Self>) -> Vec<u8> {
        let Self { responder, question, transport, .. } = &*self;
        let reply = responder.forwarder.ask(question).await;
        let reply = reply.unwrap_or_else(|| responder.forward_failure(question));
        let mut out = Vec::new();
        responder.write(question, &reply, *transport, &mut out);
        out
    }
}

impl Transport {
    fn limit(self, question: &Question) -> u16 {
        match self {
            Self::Udp => question.udp_limit(),
            Self::Tcp => u16::MAX,
        }
    }
}

fn count(counter: &AtomicU64) {
    counter.fetch_add(1, Relaxed);
}
