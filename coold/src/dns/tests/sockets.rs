use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    time::timeout,
};

use super::*;
use crate::dns::{framing, tcp::MAX_CONNECTIONS_PER_SOURCE};

pub async fn send_over_tcp(stream: &mut TcpStream, query: &Message) {
    framing::write(stream, &query.to_vec().unwrap()).await.unwrap();
}

pub async fn receive_over_tcp(stream: &mut TcpStream) -> Message {
    Message::from_vec(&timeout(DEADLINE, framing::read(stream, u16::MAX)).await.unwrap().unwrap()).unwrap()
}

fn web() -> Message {
    query("web.prod.coolify.internal.", RecordType::A)
}

#[tokio::test]
async fn the_next_query_sees_each_change_and_a_truncated_answer_is_whole_over_tcp() {
    let cluster = Cluster::new(&["eu"]);
    let server = cluster.serve(&[]).await;
    assert_eq!(summary(&over_udp(&server, &web()).await), "NXDomain | coolify.internal.");
    for count in 1..=20 {
        cluster.register_many("web", count);
        assert_eq!(over_udp(&server, &web()).await.answers.len(), count as usize);
    }
    cluster.register_many("web", 40);
    assert!(over_udp(&server, &web()).await.metadata.truncation);

    let mut stream = TcpStream::connect(server.address()).await.unwrap();
    send_over_tcp(&mut stream, &web()).await;
    stream.shutdown().await.unwrap();
    assert_eq!(receive_over_tcp(&mut stream).await.answers.len(), 40);
    let stats = server.stats();
    assert_eq!((stats.queries, stats.nxdomain, stats.truncated), (23, 1, 1));
}

#[tokio::test]
async fn each_asker_in_a_burst_gets_its_own_reply_whatever_junk_lies_between() {
    let cluster = Cluster::new(&["eu"]);
    for n in 0..50 {
        cluster.put(1, Fact::Endpoint(endpoint(&format!("s{n}"), [10, 0, 0, n].into(), 80)));
    }
    let server = cluster.serve(&[]).await;
    // Holding the view makes the queries queue up, so that they are read in batches.
    let askers = cluster.view.update(|_| {
        let ask = |n: usize| {
            let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
            let query = query(&format!("s{n}.prod.coolify.internal."), RecordType::A).to_vec().unwrap();
            for packet in [&query[..n % 12], &query] {
                socket.send_to(packet, server.address()).unwrap();
            }
            socket
        };
        (0..50).map(ask).collect::<Vec<_>>()
    });
    for (n, socket) in askers.into_iter().enumerate() {
        socket.set_nonblocking(true).unwrap();
        assert_eq!(summary(&receive(&UdpSocket::from_std(socket).unwrap()).await), format!("10.0.0.{n}"));
    }
}

#[test]
fn it_listens_before_its_address_exists_and_shares_its_port_with_no_stranger() {
    let sockets = Sockets::bind("192.0.2.53:0".parse().unwrap()).unwrap();
    let address = sockets.address().unwrap();
    let error = Sockets::bind(address).unwrap_err();
    assert!(format!("{error:#}").contains(&format!("{address}: Address already in use")), "{error:#}");
}

#[tokio::test]
async fn queries_that_come_between_two_servers_are_answered_by_the_second() {
    let cluster = Cluster::new(&["eu"]);
    cluster.register_many("web", 1);
    let sockets = Sockets::bind(LOOPBACK).unwrap();
    let start = || Dns::start(&sockets, &config(&[]), cluster.view.clone()).unwrap();
    let first = start();
    let (udp, address) = (client(&first).await, first.address());
    drop(first);

    udp.send(&web().to_vec().unwrap()).await.unwrap();
    let mut tcp = TcpStream::connect(address).await.unwrap();
    send_over_tcp(&mut tcp, &web()).await;
    let _second = start();

    assert_eq!(summary(&receive(&udp).await), "10.0.0.0");
    assert_eq!(summary(&receive_over_tcp(&mut tcp).await), "10.0.0.0");
}

#[tokio::test]
async fn one_client_cannot_take_every_connection() {
    let cluster = Cluster::new(&["eu"]);
    cluster.register_many("web", 1);
    let server = cluster.serve(&[]).await;
    let mut held = Vec::new();
    for _ in 0..=MAX_CONNECTIONS_PER_SOURCE {
        held.push(TcpStream::connect(server.address()).await.unwrap());
    }
    assert_eq!(timeout(DEADLINE, held.pop().unwrap().read(&mut [0])).await.unwrap().unwrap(), 0);
    send_over_tcp(&mut held[0], &web()).await;
    assert_eq!(summary(&receive_over_tcp(&mut held[0]).await), "10.0.0.0");

    let other = TcpSocket::new_v4().unwrap();
    other.bind("127.0.0.2:0".parse().unwrap()).unwrap();
    let mut other = other.connect(server.address()).await.unwrap();
    send_over_tcp(&mut other, &web()).await;
    assert_eq!(summary(&receive_over_tcp(&mut other).await), "10.0.0.0");
}
