//! Upstreams are sockets on loopback that the test itself answers, or does not.

use std::collections::HashSet;

use hickory_proto::{
    op::ResponseCode,
    rr::{RData, Record, rdata::A},
};
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};

use super::{
    sockets::{receive_over_tcp, send_over_tcp},
    *,
};
use crate::dns::responder::MAX_FORWARDS_PER_SOURCE;

struct Upstream {
    udp: UdpSocket,
    tcp: TcpListener,
    address: SocketAddr,
}

impl Upstream {
    fn new() -> Self {
        let Sockets { udp, tcp } = Sockets::bind(LOOPBACK).unwrap();
        let tcp = TcpListener::from_std(tcp.into()).unwrap();
        udp.set_nonblocking(true).unwrap();
        Self { udp: UdpSocket::from_std(udp.into()).unwrap(), address: tcp.local_addr().unwrap(), tcp }
    }

    /// The next query for `name`. Others are resends of earlier ones.
    async fn next(&self, name: &str) -> (Message, SocketAddr) {
        loop {
            let mut buffer = [0; 512];
            let (len, from) = timeout(DEADLINE, self.udp.recv_from(&mut buffer)).await.unwrap().unwrap();
            let query = Message::from_vec(&buffer[..len]).unwrap();
            if query.queries[0].name.to_ascii() == name {
                return (query, from);
            }
        }
    }

    async fn send(&self, reply: &Message, to: SocketAddr) {
        self.udp.send_to(&reply.to_vec().unwrap(), to).await.unwrap();
    }

    /// Answers the next query for `name`, and returns its id and port.
    async fn answer(&self, name: &str) -> (u16, u16) {
        let (query, from) = self.next(name).await;
        self.send(&found(&query, 1), from).await;
        (query.metadata.id, from.port())
    }
}

fn found(query: &Message, count: u8) -> Message {
    let record = |n| Record::from_rdata(query.queries[0].name.clone(), 600, RData::A(A::new(192, 0, 2, n)));
    let mut reply = query.clone().into_response();
    reply.answers.extend((1..=count).map(record));
    reply
}

fn failed(query: Message, code: ResponseCode) -> Message {
    let mut reply = query.into_response();
    reply.metadata.response_code = code;
    reply
}

async fn ask(server: &Dns, name: &str) -> String {
    summary(&over_udp(server, &query(name, RecordType::A)).await)
}

#[tokio::test]
async fn an_outside_name_is_fetched_once_and_then_comes_from_the_cache() {
    let upstream = Upstream::new();
    let server = Cluster::new(&["eu"]).serve(&[upstream.address]).await;
    assert_eq!(tokio::join!(ask(&server, "a.example."), upstream.answer("a.example.")).0, "192.0.2.1");

    let again = over_udp(&server, &query("A.Example.", RecordType::A)).await;
    assert_eq!(
        (again.queries[0].name.to_ascii(), summary(&again)),
        ("A.Example.".into(), "192.0.2.1".into())
    );
    assert!(again.metadata.recursion_available && !again.metadata.authoritative);
    assert_eq!((server.stats().forwarded, server.stats().cache_hits), (1, 1));
}

#[tokio::test]
async fn new_resolvers_are_asked_afresh() {
    let [old, new] = [(); 2].map(|()| Upstream::new());
    let server = Cluster::new(&["eu"]).serve(&[old.address]).await;
    tokio::join!(ask(&server, "a.example."), old.answer("a.example."));
    server.responder.set_upstreams(vec![new.address]);
    assert_eq!(tokio::join!(ask(&server, "a.example."), new.answer("a.example.")).0, "192.0.2.1");
    assert_eq!((server.stats().forwarded, server.stats().cache_hits), (2, 0));
}

#[tokio::test]
async fn a_server_that_stops_still_answers_what_it_has_forwarded() {
    let upstream = Upstream::new();
    let server = Cluster::new(&["eu"]).serve(&[upstream.address]).await;
    let stop = async {
        let (query, from) = upstream.next("a.example.").await;
        let reply = found(&query, 1);
        tokio::join!(biased; server.drain(), upstream.send(&reply, from));
    };
    assert_eq!(tokio::join!(ask(&server, "a.example."), stop).0, "192.0.2.1");
}

#[tokio::test]
async fn each_query_has_its_own_id_and_port() {
    let upstream = Upstream::new();
    let server = Cluster::new(&["eu"]).serve(&[upstream.address]).await;
    let (mut ids, mut ports) = (HashSet::new(), HashSet::new());
    for n in 0..20 {
        let name = format!("n{n}.example.");
        let mut query = query(&name, RecordType::A);
        query.metadata.id = 7;
        let (_, (id, port)) = tokio::join!(over_udp(&server, &query), upstream.answer(&name));
        ids.insert(id);
        ports.insert(port);
    }
    assert!(ids.len() > 10 && ports.len() > 10, "{ids:?} {ports:?}");
}

#[tokio::test]
async fn a_silent_or_failing_upstream_is_passed_over_and_the_one_that_answered_goes_first() {
    let [silent, failing, working] = [(); 3].map(|()| Upstream::new());
    let server = Cluster::new(&["eu"]).serve(&[silent.address, failing.address, working.address]).await;
    let upstreams = async {
        silent.next("a.example.").await;
        let (query, from) = failing.next("a.example.").await;
        failing.send(&failed(query, ResponseCode::ServFail), from).await;
        working.answer("a.example.").await;
    };
    assert_eq!(tokio::join!(ask(&server, "a.example."), upstreams).0, "192.0.2.1");

    let first_asked = async {
        tokio::select! {
            biased;
            _ = working.answer("b.example.") => {}
            _ = silent.next("b.example.") => panic!("the silent upstream was asked first again"),
        }
    };
    assert_eq!(tokio::join!(ask(&server, "b.example."), first_asked).0, "192.0.2.1");
}

#[tokio::test]
async fn a_reply_to_another_query_is_ignored_and_a_lost_query_is_sent_again() {
    let upstream = Upstream::new();
    let server = Cluster::new(&["eu"]).serve(&[upstream.address]).await;
    let upstream = async {
        let (query, from) = upstream.next("a.example.").await;
        let [mut wrong_id, mut wrong_name] = [found(&query, 2), found(&query, 3)];
        wrong_id.metadata.id ^= 1;
        wrong_name.queries[0].name = Name::root();
        upstream.send(&wrong_id, from).await;
        upstream.send(&wrong_name, from).await;
        upstream.answer("a.example.").await;
    };
    assert_eq!(tokio::join!(ask(&server, "a.example."), upstream).0, "192.0.2.1");
}

#[tokio::test]
async fn an_upstream_without_edns_is_asked_without_it() {
    let upstream = Upstream::new();
    let server = Cluster::new(&["eu"]).serve(&[upstream.address]).await;
    let upstream = async {
        loop {
            let (mut query, from) = upstream.next("a.example.").await;
            if query.edns.take().is_none() {
                return upstream.send(&found(&query, 1), from).await;
            }
            query.queries.clear();
            upstream.send(&failed(query, ResponseCode::FormErr), from).await;
        }
    };
    assert_eq!(tokio::join!(ask(&server, "a.example."), upstream).0, "192.0.2.1");
}

#[tokio::test]
async fn a_truncated_reply_is_fetched_over_tcp_and_cut_to_what_the_asker_takes() {
    let upstream = Upstream::new();
    let server = Cluster::new(&["eu"]).serve(&[upstream.address]).await;
    let big = query("big.example.", RecordType::A);
    let upstream = async {
        let (query, from) = upstream.next("big.example.").await;
        upstream.send(&found(&query, 0).truncate(), from).await;
        let (mut stream, _) = timeout(DEADLINE, upstream.tcp.accept()).await.unwrap().unwrap();
        let query = receive_over_tcp(&mut stream).await;
        send_over_tcp(&mut stream, &found(&query, 100)).await;
    };
    let (cut, ()) = tokio::join!(over_udp(&server, &big), upstream);
    assert!(cut.metadata.truncation && (1..100).contains(&cut.answers.len()));

    let mut stream = TcpStream::connect(server.address()).await.unwrap();
    send_over_tcp(&mut stream, &big).await;
    assert_eq!(receive_over_tcp(&mut stream).await.answers.len(), 100);
}

#[tokio::test]
async fn an_internal_answer_overtakes_a_forwarded_one_on_both_transports() {
    let (cluster, upstream) = (Cluster::new(&["eu"]), Upstream::new());
    cluster.register_many("web", 1);
    let server = cluster.serve(&[upstream.address]).await;
    let internal = query("web.prod.coolify.internal.", RecordType::A);

    let socket = client(&server).await;
    for query in [&query("a.example.", RecordType::A), &internal] {
        socket.send(&query.to_vec().unwrap()).await.unwrap();
    }
    assert_eq!(summary(&receive(&socket).await), "10.0.0.0");
    upstream.answer("a.example.").await;
    assert_eq!(summary(&receive(&socket).await), "192.0.2.1");

    let mut stream = TcpStream::connect(server.address()).await.unwrap();
    for query in [&query("b.example.", RecordType::A), &internal] {
        send_over_tcp(&mut stream, query).await;
    }
    assert_eq!(summary(&receive_over_tcp(&mut stream).await), "10.0.0.0");
    upstream.answer("b.example.").await;
    assert_eq!(summary(&receive_over_tcp(&mut stream).await), "192.0.2.1");
}

#[tokio::test]
async fn with_no_upstream_that_answers_the_reply_is_servfail() {
    let [silent, closed] = [(); 2].map(|()| Upstream::new());
    // A connected socket keeps its port from other tests, and refuses everyone but its peer.
    closed.udp.connect(silent.address).await.unwrap();
    for upstreams in [&[][..], &[closed.address], &[silent.address]] {
        let server = Cluster::new(&["eu"]).serve(upstreams).await;
        assert_eq!(ask(&server, "a.example.").await, "ServFail");
        assert_eq!(server.stats().forward_failures, 1);
    }
}

#[test]
fn past_its_share_of_forwards_an_asker_fails_at_once_and_others_do_not() {
    let cluster = Cluster::new(&["eu"]);
    let (packet, source) = (query("a.example.", RecordType::A).to_vec().unwrap(), [10, 210, 1, 3]);
    let start =
        |_| cluster.responder.respond(&packet, source.into(), Transport::Udp, &mut vec![], &mut vec![]);
    let waiting: Vec<_> = (0..MAX_FORWARDS_PER_SOURCE).map(start).collect();
    assert_eq!(summary(&cluster.ask_from(source, "a.example.", RecordType::A).unwrap()), "ServFail");
    assert_eq!(cluster.ask_from([10, 210, 1, 4], "a.example.", RecordType::A), None);
    drop(waiting);
    assert_eq!(cluster.ask_from(source, "a.example.", RecordType::A), None);
}
