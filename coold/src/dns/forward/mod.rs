//! Asking the host's own resolvers about other zones.

mod cache;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use hickory_proto::op::{Edns, Message, MessageType, Query, ResponseCode};
use parking_lot::Mutex;
use tokio::{
    net::{TcpStream, UdpSocket},
    time::{sleep, timeout},
};

use self::cache::Cache;
use super::{
    framing,
    wire::{self, MAX_UDP_BYTES, Question},
};

/// The C library reads no more than this many either.
const MAX_UPSTREAMS: usize = 3;
/// How long an upstream has before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(300);
const RESEND_AFTER: Duration = Duration::from_secs(1);
/// Well within the five seconds that clients wait.
const DEADLINE: Duration = Duration::from_secs(3);
/// The deadline for [`SILENCE`] after a query that no upstream answered, unless one answers meanwhile.
const SHORT_DEADLINE: Duration = Duration::from_millis(900);
const SILENCE: Duration = Duration::from_secs(10);

pub struct Forwarder {
    /// Where we listen: a host that resolves through us lists that among its resolvers.
    own: SocketAddr,
    upstreams: Mutex<Vec<SocketAddr>>,
    /// The upstream that answered last, which is asked first.
    preferred: AtomicUsize,
    silent_since: Mutex<Option<Instant>>,
    cache: Mutex<Cache>,
}

impl Forwarder {
    pub fn new(upstreams: Vec<SocketAddr>, own: SocketAddr) -> Self {
        let upstreams = Mutex::new(usable(upstreams, own));
        Self { own, upstreams, preferred: 0.into(), silent_since: Mutex::default(), cache: Mutex::default() }
    }

    /// Other resolvers may give other answers, so what was learned from the old ones goes.
    pub fn set_upstreams(&self, upstreams: Vec<SocketAddr>) {
        let upstreams = usable(upstreams, self.own);
        if std::mem::replace(&mut *self.upstreams.lock(), upstreams.clone()) != upstreams {
            tracing::info!(?upstreams, "the host's resolvers have changed");
            self.preferred.store(0, Ordering::Relaxed);
            *self.silent_since.lock() = None;
            *self.cache.lock() = Cache::default();
        }
    }

    pub fn cached(&self, question: &Question) -> Option<Message> {
        let reply = self.cache.lock().get(question, Instant::now())?;
        Some(relay(question, reply))
    }

    /// Returns `None` if no upstream gave an answer in time.
    pub async fn ask(&self, question: &Question) -> Option<Message> {
        let silent = self.silent_since.lock().is_some_and(|since| since.elapsed() < SILENCE);
        let Ok(reply) = timeout(if silent { SHORT_DEADLINE } else { DEADLINE }, self.race(question)).await
        else {
            // Renewing the silence would shut out for good an upstream that is merely slow.
            if !silent {
                *self.silent_since.lock() = Some(Instant::now());
            }
            return None;
        };
        let reply = reply?;
        *self.silent_since.lock() = None;
        self.cache.lock().put(question, &reply, Instant::now());
        Some(relay(question, reply))
    }

    async fn race(&self, question: &Question) -> Option<Message> {
        let upstreams = self.upstreams.lock().clone();
        let (first, count) = (self.preferred.load(Ordering::Relaxed), upstreams.len());
        let mut waiting = (first..first + count).map(|index| index % count);
        let mut asked = FuturesUnordered::new();
        loop {
            if let Some(index) = waiting.next() {
                let upstream = upstreams[index];
                asked.push(async move { (index, exchange(upstream, question).await) });
            }
            let (index, outcome) = tokio::select! {
                finished = asked.next() => finished?,
                () = sleep(HEAD_START), if waiting.len() > 0 => continue,
            };
            match outcome {
                Ok(reply) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Some(reply);
                }
                Err(error) => tracing::debug!("resolver {} failed: {error}", upstreams[index]),
            }
        }
    }
}

fn usable(mut upstreams: Vec<SocketAddr>, own: SocketAddr) -> Vec<SocketAddr> {
    upstreams.retain(|&upstream| !reaches(upstream, own));
    upstreams.truncate(MAX_UPSTREAMS);
    if upstreams.is_empty() {
        tracing::warn!("this host has no other resolver, so only the cluster's own names will resolve");
    }
    upstreams
}

/// Asks one upstream, under a random id and from a port that the kernel picks at random.
async fn exchange(upstream: SocketAddr, question: &Question) -> io::Result<Message> {
    let mut query = Message::query();
    query.metadata.id = rand::random();
    query.metadata.recursion_desired = true;
    query.metadata.checking_disabled = question.checking_disabled;
    query.add_query(Query::query(question.name.suffix(0), question.record));
    let mut edns = Edns::new();
    edns.set_max_payload(MAX_UDP_BYTES).set_dnssec_ok(question.dnssec_ok());
    query.set_edns(edns);

    let mut reply = exchange_once(upstream, &query).await?;
    if reply.metadata.response_code == ResponseCode::FormErr {
        // So says a resolver that predates EDNS (RFC 6891, section 7).
        query.edns = None;
        reply = exchange_once(upstream, &query).await?;
    }
    match reply.metadata.response_code {
        ResponseCode::NoError | ResponseCode::NXDomain => Ok(reply),
        code => Err(io::Error::other(format!("it answered {code}"))),
    }
}

async fn exchange_once(upstream: SocketAddr, query: &Message) -> io::Result<Message> {
    let packet = query.to_vec().map_err(io::Error::other)?;
    let any: IpAddr =
        if upstream.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(upstream).await?;
    let mut resend = tokio::time::interval(RESEND_AFTER);
    // One byte more than we invite, to notice a resolver that sends more.
    let mut buffer = vec![0; usize::from(MAX_UDP_BYTES) + 1];
    loop {
        let len = tokio::select! {
            _ = resend.tick() => {
                socket.send(&packet).await?;
                continue;
            }
            len = socket.recv(&mut buffer) => len?,
        };
        let received = &buffer[..len];
        if received.starts_with(&packet[..2]) && (wire::is_truncated(received) || len == buffer.len()) {
            break;
        }
        if let Some(reply) = read_reply(query, received) {
            return Ok(reply);
        }
    }

    drop(socket);
    let mut stream = TcpStream::connect(upstream).await?;
    framing::write(&mut stream, &packet).await?;
    read_reply(query, &framing::read(&mut stream, u16::MAX).await?)
        .ok_or_else(|| io::Error::other("its reply over TCP does not answer the query"))
}

fn read_reply(query: &Message, packet: &[u8]) -> Option<Message> {
    Message::from_vec(packet).ok().filter(|reply| {
        // Some resolvers leave the question out of an error.
        let is_bare_error = reply.queries.is_empty()
            && !matches!(reply.metadata.response_code, ResponseCode::NoError | ResponseCode::NXDomain);
        reply.metadata.message_type == MessageType::Response
            && reply.metadata.id == query.metadata.id
            && (reply.queries == query.queries || is_bare_error)
    })
}

/// An upstream's records, under our asker's id and question.
fn relay(question: &Question, upstream: Message) -> Message {
    let mut reply = question.reply(upstream.metadata.response_code, true);
    reply.answers = upstream.answers;
    reply.authorities = upstream.authorities;
    reply.additionals = upstream.additionals;
    reply
}

/// Whether a packet to `upstream` would arrive at a socket bound to `own`.
fn reaches(upstream: SocketAddr, own: SocketAddr) -> bool {
    let (to, at) = (upstream.ip().to_canonical(), own.ip().to_canonical());
    let is_local = || std::net::UdpSocket::bind((to, 0)).is_ok();
    upstream.port() == own.port()
        && (to == at || (to.is_unspecified() && at.is_loopback()) || (at.is_unspecified() && is_local()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn we_are_never_our_own_upstream() {
        for (upstream, own, is_us) in [
            ("10.210.0.1:53", "10.210.0.1:53", true),
            ("[::ffff:10.210.0.1]:53", "10.210.0.1:53", true),
            ("0.0.0.0:53", "127.0.0.1:53", true),
            ("127.0.0.53:53", "0.0.0.0:53", true),
            ("127.0.0.53:53", "10.210.0.1:53", false),
            ("127.0.0.1:53", "127.0.0.1:8600", false),
        ] {
            let left = usable(vec![upstream.parse().unwrap()], own.parse().unwrap());
            assert_eq!(left.is_empty(), is_us, "{upstream} from {own}");
        }
    }
}
