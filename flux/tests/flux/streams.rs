//! How a host's stream begins and ends.

use coolmesh_schema::agent::{self, agent_message, flux_message};
use serde_json::json;
use tokio::{io::AsyncReadExt, net::TcpStream};
use tonic::Code;

use crate::rig::{Rig, hello, soon};

#[tokio::test]
async fn a_disconnect_fails_the_hosts_calls_without_waiting_for_their_timeout() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let caller = rig.ask("a", "1", "images.list").await;
    host.request().await;
    drop(host);
    assert_eq!(caller.refusal().await, (503, "host stream gone".into()));
    assert_eq!(rig.ask("a", "2", "images.list").await.refusal().await.0, 404);
}

#[tokio::test]
async fn a_newer_stream_replaces_an_older_one_and_outlives_its_end() {
    let rig = Rig::start(&[]).await;
    let mut older = rig.join("a").await;
    let caller = rig.ask("a", "1", "images.list").await;
    older.request().await;

    let mut newer = rig.join("a").await;

    assert_eq!(caller.refusal().await, (503, "host stream gone".into()));
    assert_eq!(older.end().await.code(), Code::Aborted);
    newer.round_trip(&rig, "a").await;
}

#[tokio::test]
async fn a_host_that_sends_no_pong_is_dropped_and_one_that_does_is_kept() {
    let rig = Rig::start(&["--coold-ping-interval-secs=0.05", "--coold-pong-timeout-secs=6"]).await;
    // The older of the two, so it would be the first to go if pongs did not count.
    let mut lively = rig.join("a").await;
    let silent = rig.join("b").await;
    let ponging = async {
        while let Ok(flux_message::Kind::Ping(_)) = lively.next().await {
            lively.send(agent_message::Kind::Pong(agent::Pong {})).await;
        }
    };
    tokio::select! {
        () = ponging => panic!("the host that answers was dropped"),
        status = silent.end() => assert_eq!(status.message(), "no pong in time"),
    }
    lively.round_trip(&rig, "a").await;
}

#[tokio::test]
async fn a_peer_that_says_nothing_is_dropped() {
    let rig = Rig::start(&["--hello-timeout-secs=2"]).await;
    let mut no_handshake = TcpStream::connect(rig.address).await.unwrap();
    let no_hello = rig.dial(&rig.token("a", json!({}))).await.unwrap();
    assert_eq!(no_hello.end().await.message(), "no Hello in time");
    assert_eq!(soon(no_handshake.read(&mut [0])).await.unwrap(), 0);
}

#[tokio::test]
async fn a_stream_starts_with_a_hello_in_our_protocol() {
    let rig = Rig::start(&[]).await;
    for (first, code) in [
        (agent_message::Kind::Pong(agent::Pong {}), Code::InvalidArgument),
        (agent_message::Kind::Hello(agent::Hello { protocol: 2, ..hello("a") }), Code::FailedPrecondition),
    ] {
        let host = rig.dial(&rig.token("a", json!({}))).await.unwrap();
        host.send(first).await;
        assert_eq!(host.end().await.code(), code);
    }
}
