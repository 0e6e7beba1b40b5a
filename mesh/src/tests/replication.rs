use std::time::Duration;

use coolmesh_schema::{
    facts::{Change, Fact, MemberState, Position},
    primitives::Cursor,
};

use super::cluster::{Cluster, DEADLINE, endpoint, until};
use crate::{Departure, Error};

#[tokio::test]
async fn a_write_reaches_every_host_and_so_does_its_deletion() {
    let cluster = Cluster::new();
    let [a, b, c] = cluster.hosts().await;

    a.put("x", 1).await;
    assert_eq!(a.endpoints(), ["h0/x:1"]);
    b.put("x", 2).await;
    c.reach(&a.put("x", 3).await).await;
    assert!(c.endpoints().contains(&"h0/x:3".into()));
    for host in [&a, &b, &c] {
        host.holds(&["h0/x:3", "h1/x:2"]).await;
    }

    a.delete("x").await;
    c.holds(&["h1/x:2"]).await;
    a.put("x", 4).await;
    c.holds(&["h0/x:4", "h1/x:2"]).await;
}

#[tokio::test]
async fn a_host_learns_where_each_peer_sees_it() {
    let cluster = Cluster::new();
    let [a, b] = cluster.hosts().await;
    for (host, peer) in [(&a, &b), (&b, &a)] {
        until("it is told", || host.view().read().seen_at(peer.id()) == Some(host.address().ip())).await;
    }
}

#[tokio::test]
async fn the_file_of_a_host_that_has_crashed_gives_its_view() {
    let cluster = Cluster::new();
    let [a, b] = cluster.hosts().await;
    b.reach(&a.put("x", 1).await).await;
    b.crash().await;

    let view = crate::read_view(&b.config.data_dir).unwrap();
    assert_eq!(view.read().endpoint(a.id(), "x"), Some(&endpoint("x", 1)));
    assert!(view.read().is_alive(a.id()));
}

#[tokio::test]
async fn a_write_that_changes_nothing_keeps_the_position() {
    let cluster = Cluster::new();
    let a = cluster.start(0, &[]).await;
    let position = a.put("x", 1).await;

    assert_eq!(a.put("x", 1).await, position);
    assert_eq!(a.delete("never-there").await, position);
    let future = Position { seq: position.seq + 1, ..position };
    assert!(matches!(a.wait(&future, Duration::from_millis(10)).await, Err(Error::Timeout)));
}

#[tokio::test]
async fn a_new_host_gets_the_rows_of_a_dead_one_from_any_peer() {
    let cluster = Cluster::new();
    let [a, b] = cluster.hosts().await;
    b.reach(&a.put("x", 1).await).await;
    a.crash().await;
    b.sees(&a, MemberState::Down).await;

    let c = cluster.start(2, &[&b]).await;

    c.holds(&["h0/x:1"]).await;
    c.sees(&a, MemberState::Down).await;
    let a = a.again().await;
    c.sees(&a, MemberState::Alive).await;
}

#[tokio::test]
async fn a_restarted_host_serves_from_disk_at_once_and_finds_its_peers_without_seeds() {
    let cluster = Cluster::new();
    let [a, b] = cluster.hosts().await;
    b.put("own", 1).await;
    b.reach(&a.put("x", 1).await).await;
    b.shutdown(Departure::Restart).await;
    a.shutdown(Departure::Restart).await;

    let b = b.again().await;
    assert_eq!(b.endpoints(), ["h0/x:1", "h1/own:1"]);
    assert_eq!(b.state_of(&a), Some(MemberState::Alive));
    b.sees(&a, MemberState::Down).await;

    let a = a.again().await;
    a.delete("x").await;
    b.holds(&["h1/own:1"]).await;
    b.sees(&a, MemberState::Alive).await;
    assert_eq!(a.stats().recoveries, 0);
}

#[tokio::test]
async fn a_host_that_leaves_is_never_taken_for_dead_and_may_return() {
    let cluster = Cluster::new();
    let [a, b] = cluster.hosts().await;

    b.shutdown(Departure::Leave).await;
    assert_eq!(a.sql("SELECT max(seq) FROM log WHERE origin = 'h1'"), [[2]]);

    a.sees(&b, MemberState::Left).await;
    assert!(matches!(b.write(Vec::new()).await, Err(Error::Stopped)));
    let b = b.again().await;
    a.sees(&b, MemberState::Alive).await;
}

#[tokio::test]
async fn a_watch_resumes_from_its_cursor_and_says_when_it_cannot() {
    let cluster = Cluster::new();
    let a = cluster.start(0, &[]).await;
    a.put("x", 1).await;

    let first = a.watch(None, DEADLINE).await;
    assert!(first.snapshot && !first.gap);
    assert_eq!((first.changes.len(), first.members.len()), (1, 1));
    let idle = a.watch(Some(first.cursor.clone()), Duration::from_millis(10)).await;
    assert!(!idle.snapshot && idle.changes.is_empty() && idle.cursor == first.cursor);

    let (next, _) = tokio::join!(a.watch(Some(first.cursor), DEADLINE), a.put("y", 2));
    let changes: Vec<_> = next.changes.into_iter().map(|owned| owned.change).collect();
    assert_eq!(changes, [Change::Put(Fact::Endpoint(endpoint("y", 2)))]);

    let foreign = a.watch(Some(Cursor("0-1".into())), DEADLINE).await;
    assert!(foreign.snapshot && foreign.gap && foreign.changes.len() == 2);

    a.write((0..9000).map(|n| Change::Put(Fact::Endpoint(endpoint(&format!("e{n}"), 1)))).collect())
        .await
        .unwrap();
    let outrun = a.watch(Some(next.cursor), DEADLINE).await;
    assert!(outrun.snapshot && outrun.gap && outrun.changes.len() == 9002);
}
