//! Who may open a stream, and how one ends.

use coolmesh_schema::agent::{self, agent_message, flux_message};
use jsonwebtoken::{Algorithm, EncodingKey};
use serde_json::json;
use tokio::{io::AsyncReadExt, net::TcpStream};
use tonic::{Code, Status};

use crate::rig::{Rig, hello, new_key, now, sign, soon};

#[track_caller]
fn assert_invalid_credentials(status: &Status) {
    assert_eq!((status.code(), status.message()), (Code::Unauthenticated, "invalid credentials"));
}

#[tokio::test]
async fn every_token_fault_gets_the_same_answer() {
    let rig = Rig::start(&[]).await;
    let dir = rig.files.dir.path();
    let stranger = new_key(&rcgen::PKCS_ECDSA_P256_SHA256, &dir.join("outside.pub"));
    let public_key_as_secret = EncodingKey::from_secret(&std::fs::read(dir.join("jwt.pub")).unwrap());
    let good = rig.token("a", json!({}));
    for jwt in [
        String::new(),
        // The header is {"alg":"none"}.
        format!("eyJhbGciOiJub25lIn0.{}.", good.split('.').nth(1).unwrap()),
        sign(&public_key_as_secret, Algorithm::HS256, None, "a", json!({})),
        sign(&stranger, Algorithm::ES256, None, "a", json!({})),
        sign(&stranger, Algorithm::ES256, Some("unknown"), "a", json!({})),
        sign(&stranger, Algorithm::ES256, Some("../outside"), "a", json!({})),
        rig.token("a", json!({"aud": "other"})),
        rig.token("a", json!({"exp": now() - 120})),
        rig.token("a", json!({"exp": now() + 7200})),
        rig.token("a", json!({"exp": null})),
        rig.token("a", json!({"team_id": ""})),
        rig.token("b", json!({})),
        rig.token("192.0.2.1", json!({})),
    ] {
        assert_invalid_credentials(&rig.join_with("a", &jwt).await.unwrap_err());
    }
    assert_eq!(rig.get("/v1/streams").await.json(), json!([]));
    rig.join_with("a", &good).await.unwrap();
}

#[tokio::test]
async fn a_key_in_the_folder_counts_for_as_long_as_it_is_there() {
    let rig = Rig::start(&[]).await;
    let path = rig.files.dir.path().join("keys/next.pub");
    let key = new_key(&rcgen::PKCS_ECDSA_P384_SHA384, &path);
    let jwt = sign(&key, Algorithm::ES384, Some("next"), "a", json!({}));
    rig.join_with("a", &jwt).await.unwrap();

    std::fs::remove_file(path).unwrap();
    assert_invalid_credentials(&rig.join_with("a", &jwt).await.unwrap_err());
}

#[tokio::test]
async fn rsa_keys_verify_rs_and_ps_tokens() {
    let rig = Rig::start(&["--max-token-lifetime-secs=0"]).await;
    std::fs::write(rig.files.dir.path().join("keys/rsa.pub"), include_str!("rsa/key.pub")).unwrap();
    for jwt in [include_str!("rsa/rs256.jwt"), include_str!("rsa/ps256.jwt")] {
        rig.join_with("a", jwt.trim()).await.unwrap();
    }
}

#[tokio::test]
async fn with_binding_off_the_token_names_the_host_and_not_the_hello() {
    let rig = Rig::start(&["--require-host-binding=0"]).await;
    let _host = rig.join_with("b", &rig.token("a", json!({}))).await.unwrap();
    assert_eq!(rig.get("/v1/streams").await.json()[0]["host_id"], "a");
}

#[tokio::test]
async fn a_stream_ends_when_its_token_does_unless_it_is_renewed() {
    let rig = Rig::start(&[]).await;
    let exp = now() + 4;
    let mut renewed = rig.join_with("a", &rig.token("a", json!({"exp": exp}))).await.unwrap();
    renewed.renew(rig.token("a", json!({"caps": ["images.list"]}))).await;
    let lapsed = rig.join_with("b", &rig.token("b", json!({"exp": exp + 1}))).await.unwrap();

    assert_invalid_credentials(&lapsed.end().await);

    assert!(now() > exp);
    renewed.round_trip(&rig, "a").await;
    assert_eq!(rig.get("/v1/streams").await.json(), json!([{"host_id": "a", "caps": ["images.list"]}]));
}

#[tokio::test]
async fn another_hosts_token_does_not_renew_a_stream() {
    let rig = Rig::start(&[]).await;
    let host = rig.join("a").await;
    host.renew(rig.token("b", json!({}))).await;
    assert_invalid_credentials(&host.end().await);
    assert_eq!(rig.get("/v1/streams").await.json(), json!([]));
}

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
    let rig = Rig::start(&["--coold-ping-interval-secs=0.05", "--coold-pong-timeout-secs=3"]).await;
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
