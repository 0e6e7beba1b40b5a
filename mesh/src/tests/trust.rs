//! Who may connect, and what a connection may send.

use coolmesh_schema::{
    eviction::Eviction,
    facts::MemberState,
    pki::{self, HOST_NAME},
};
use quinn::{Connection, ConnectionError, Endpoint};
use time::{Duration, OffsetDateTime};

use super::cluster::{Cluster, DEADLINE, Host, loopback, until};
use crate::{
    Config, Error,
    driver::keys::Keys,
    limits::MAX_FRAME_BYTES,
    protocol::{
        Key, Time,
        wire::{self, Frame, Hello, Reason, Standing, Sync},
    },
};

/// Dials as a bare QUIC client.
async fn dial(config: &Config, host: &Host) -> Result<Connection, ConnectionError> {
    let tls = Keys::new(&config.credentials).unwrap().tls(&config.credentials.certificate).unwrap();
    Endpoint::client(loopback()).unwrap().connect_with(tls.client, host.address(), HOST_NAME).unwrap().await
}

async fn refusal(connection: &Connection) -> Option<Reason> {
    match tokio::time::timeout(DEADLINE, connection.closed()).await.unwrap() {
        ConnectionError::ApplicationClosed(close) => Reason::from_code(close.error_code.into_inner()),
        _ => None,
    }
}

fn framed(frame: &Frame) -> Vec<u8> {
    let bytes = wire::encode(frame);
    [&(bytes.len() as u32).to_be_bytes(), &bytes[..]].concat()
}

/// A link that says no hello is closed after a few seconds.
async fn greet(config: &Config, host: &Host) -> (quinn::Connection, quinn::SendStream) {
    let connection = dial(config, host).await.unwrap();
    let mut stream = connection.open_uni().await.unwrap();
    let hello = Frame::Hello(Hello { boot: 1, uptime: Time::ZERO, generation: 1, members: 0 });
    stream.write_all(&framed(&hello)).await.unwrap();
    (connection, stream)
}

#[tokio::test]
async fn two_clusters_cannot_hear_each_other() {
    let (ours, theirs) = (Cluster::new(), Cluster::new());
    let a = ours.start(0, &[]).await;

    assert!(matches!(dial(&theirs.config(1, &[]), &a).await, Err(ConnectionError::TransportError(_))));
    assert_eq!(a.members().len(), 1);
}

#[tokio::test]
async fn an_evicted_host_loses_its_rows_everywhere_and_is_refused_even_by_a_host_that_was_away() {
    let cluster = Cluster::new();
    let [a, away, evicted] = cluster.hosts().await;
    a.put("x", 1).await;
    let position = evicted.put("y", 2).await;
    a.reach(&position).await;
    away.reach(&position).await;
    away.crash().await;

    let forged = Eviction::sign(&Cluster::new().authority, evicted.id().clone()).unwrap();
    assert!(matches!(a.evict(forged).await, Err(Error::Refused(_))));
    for _ in 0..2 {
        a.evict(Eviction::sign(&cluster.authority, evicted.id().clone()).unwrap()).await.unwrap();
    }
    assert_eq!(a.endpoints(), ["h0/x:1"]);
    a.crash().await;
    let (a, away) = (a.again().await, away.again().await);

    for host in [&a, &away] {
        host.holds(&["h0/x:1"]).await;
        until("it is no member", || host.state_of(&evicted).is_none()).await;
        let with_a_new_key = dial(&cluster.config(2, &[]), host).await.unwrap();
        assert_eq!(refusal(&with_a_new_key).await, Some(Reason::Evicted));
    }
}

#[tokio::test]
async fn an_expired_host_joins_once_its_certificate_is_renewed_and_its_old_rows_still_count() {
    let cluster = Cluster::new();
    let a = cluster.start(0, &[]).await;
    let mut config = cluster.config(1, &[&a]);
    let (key, now) = (config.credentials.key.clone(), OffsetDateTime::now_utc());
    config.credentials.certificate = cluster.certify(1, &key, now - Duration::days(400));
    if let Ok(connection) = dial(&config, &a).await {
        let end = tokio::time::timeout(DEADLINE, connection.closed()).await.unwrap();
        assert!(matches!(end, ConnectionError::ConnectionClosed(_)));
    }
    let b = Host::start(config).await;
    b.put("x", 1).await;

    let other_key = cluster.certify(1, &pki::generate_host_key().unwrap(), now);
    assert!(matches!(b.set_certificate(other_key), Err(Error::Credentials(_))));
    assert!(matches!(b.set_certificate(Cluster::new().certify(1, &key, now)), Err(Error::Credentials(_))));
    // Issued by a clock that is an hour ahead.
    b.set_certificate(cluster.certify(1, &key, now + Duration::HOUR)).unwrap();

    a.holds(&["h1/x:1"]).await;
    a.sees(&b, MemberState::Alive).await;
}

#[tokio::test]
async fn a_host_that_comes_back_with_a_new_key_keeps_its_rows() {
    let cluster = Cluster::new();
    let [a, b] = cluster.hosts().await;
    a.reach(&b.put("x", 1).await).await;
    b.crash().await;

    let b = Host::start(Config { credentials: cluster.config(1, &[]).credentials, ..b.config.clone() }).await;
    b.put("y", 2).await;

    a.holds(&["h1/x:1", "h1/y:2"]).await;
}

#[tokio::test]
async fn a_list_past_its_limit_is_skipped_and_counted() {
    let cluster = Cluster::new();
    let [a, b] = cluster.hosts().await;
    let standing = Standing { key: Key(u64::MAX), generation: u64::MAX, down: false };
    let list = framed(&Frame::Members(vec![standing; 500_000]));
    assert!(list.len() > 8 << 20);
    let (_connection, mut stream) = greet(&cluster.config(2, &[]), &a).await;

    stream.write_all(&list).await.unwrap();

    until("the list is counted", || a.stats().unreadable_messages == 1).await;
    a.reach(&b.put("x", 1).await).await;
}

#[tokio::test]
async fn a_neighbour_that_reads_nothing_has_its_frames_dropped_and_holds_up_no_other() {
    let cluster = Cluster::new();
    let [a, b] = cluster.hosts().await;
    a.put("x", 1).await;
    let (_connection, mut stream) = greet(&cluster.config(2, &[]), &a).await;
    let want = framed(&Frame::Sync(Sync::Want { origin: Key::of(a.id()), have: None }));

    let flood = async {
        // The count is shared with the replica's queue, which these small steps never fill.
        while a.stats().dropped_messages == 0 {
            stream.write_all(&want.repeat(100)).await.unwrap();
            a.reach(&b.put("y", rand::random_range(1..u16::MAX)).await).await;
        }
    };

    tokio::time::timeout(DEADLINE, flood).await.unwrap();
    b.reach(&a.put("z", 1).await).await;
}

#[tokio::test]
async fn an_unknown_frame_is_skipped_and_an_oversized_one_is_refused_by_name() {
    let cluster = Cluster::new();
    let [a, b] = cluster.hosts().await;
    let (connection, mut stream) = greet(&cluster.config(2, &[]), &a).await;

    stream.write_all(&[0, 0, 0, 2, 99, 0]).await.unwrap();
    until("the frame is counted", || a.stats().unreadable_messages == 1).await;
    stream.write_all(&(MAX_FRAME_BYTES as u32 + 1).to_be_bytes()).await.unwrap();

    assert_eq!(refusal(&connection).await, Some(Reason::FrameTooLarge));
    a.reach(&b.put("x", 1).await).await;
}

#[tokio::test]
async fn a_channel_joins_two_members_and_nobody_else() {
    let cluster = Cluster::new();
    let [a, b, c] = cluster.hosts().await;
    let stranger = Cluster::new().start(1, &[]).await;
    assert!(stranger.open_channel(a.id(), a.address()).await.is_err());
    let wrong = b.open_channel(c.id(), a.address()).await.map(drop).unwrap_err();
    assert!(wrong.to_string().contains("it is h0 that answers"), "{wrong}");
    a.evict(Eviction::sign(&cluster.authority, c.id().clone()).unwrap()).await.unwrap();
    until("it is no member", || a.state_of(&c).is_none()).await;
    assert!(async { c.open_channel(a.id(), a.address()).await?.receiver().await }.await.is_err());

    let (dialled, sent) = (a.open_channel(b.id(), b.address()).await.unwrap(), vec![7; 3 << 20]);
    let send = async {
        let mut stream = dialled.sender().await.unwrap();
        stream.write_all(&sent).await.unwrap();
        stream.finish().unwrap();
    };
    let receive = async {
        let accepted = b.accept_channel().await;
        (accepted.receiver().await.unwrap().read_to_end(4 << 20).await.unwrap(), accepted.peer)
    };
    let ((), (received, peer)) =
        tokio::time::timeout(DEADLINE, async { tokio::join!(send, receive) }).await.unwrap();
    assert!(received == sent && peer == *a.id());
}
