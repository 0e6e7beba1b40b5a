//! Tokens and hosts that are cut off.

use std::fs;

use coolmesh_flux::Flux;
use coolmesh_schema::agent::agent_message::Kind;
use serde_json::{Value, json};

use crate::rig::{Files, Rig, assert_invalid_credentials, hello, now};

const REVOKE: &str = "/v1/tokens/revoke";

async fn revoke(rig: &Rig, body: Value) -> (u16, Value) {
    let reply = rig.post_json(REVOKE, &body).await.reply().await;
    (reply.status, reply.json())
}

#[tokio::test]
async fn a_revoked_token_loses_its_stream_at_once_and_stays_out_after_a_restart_until_it_is_let_back() {
    let rig = Rig::start(&[]).await;
    let jwt = rig.token("a", json!({"jti": "t/1"}));
    let (mut host, mut other) = (rig.join_with("a", &jwt).await.unwrap(), rig.join("b").await);
    let caller = rig.ask("a", "1", "images.list").await;
    host.request().await;

    assert_eq!(revoke(&rig, json!({"jti": "t/1"})).await, (200, json!({"revoked": "t/1"})));

    assert_eq!(rig.ask("a", "2", "images.list").await.refusal().await.0, 404);
    assert_eq!(caller.refusal().await, (503, "host stream gone".into()));
    assert_invalid_credentials(&host.end().await);
    other.round_trip(&rig, "b").await;

    let rig = rig.restart().await;
    assert_invalid_credentials(&rig.join_with("a", &jwt).await.unwrap_err());
    for removed in [true, false] {
        let reply = rig.delete(&format!("{REVOKE}/t%2F1")).await;
        assert_eq!(reply.json(), json!({"jti": "t/1", "removed": removed}));
    }
    rig.join_with("a", &jwt).await.unwrap();
    rig.restart().await.join_with("a", &jwt).await.unwrap();
}

#[tokio::test]
async fn revoking_a_host_covers_its_tokens_so_far_even_from_a_clock_that_is_ahead() {
    let rig = Rig::start(&[]).await;
    let ahead = now() + 50;
    let issued = |rig: &Rig, iat: u64| rig.token("a", json!({"iat": iat}));
    let host = rig.join_with("a", &issued(&rig, ahead)).await.unwrap();

    assert_eq!(revoke(&rig, json!({"host_id": "a"})).await, (200, json!({"revoked": "a"})));

    assert_invalid_credentials(&host.end().await);
    let rig = rig.restart().await;
    assert_eq!(rig.get(REVOKE).await.json(), json!([{"host_id": "a", "issued_until": ahead}]));
    for iat in [0, ahead] {
        assert_invalid_credentials(&rig.join_with("a", &issued(&rig, iat)).await.unwrap_err());
    }
    rig.join_with("a", &issued(&rig, ahead + 1)).await.unwrap();
}

#[tokio::test]
async fn a_revocation_follows_the_token_that_a_stream_has_now() {
    let rig = Rig::start(&[]).await;
    let token = |jti| rig.token("a", json!({"jti": jti}));
    let mut host = rig.join_with("a", &token("first")).await.unwrap();
    revoke(&rig, json!({"jti": "third"})).await;
    host.renew(token("second")).await;
    host.renew(token("third")).await;
    host.round_trip(&rig, "a").await;

    revoke(&rig, json!({"jti": "first"})).await;
    host.round_trip(&rig, "a").await;
    revoke(&rig, json!({"jti": "second"})).await;
    assert_invalid_credentials(&host.end().await);
}

#[tokio::test]
async fn a_token_that_is_revoked_before_its_hello_does_not_replace_a_good_stream() {
    let rig = Rig::start(&[]).await;
    let mut good = rig.join("a").await;
    let held_back = rig.dial(&rig.token("a", json!({"jti": "t"}))).await.unwrap();
    revoke(&rig, json!({"jti": "t"})).await;
    held_back.send(Kind::Hello(hello("a"))).await;
    assert_invalid_credentials(&held_back.end().await);
    good.round_trip(&rig, "a").await;
}

#[tokio::test]
async fn the_list_is_sorted_and_holds_nothing_that_is_expired_or_malformed() {
    let rig = Rig::start(&[]).await;
    let later = now() + 600;
    for (body, status) in [
        (json!({"jti": "b", "expires_at": null}), 200),
        (json!({"jti": "a", "expires_at": later}), 200),
        (json!({"jti": "c", "expires_at": now() - 600}), 200),
        (json!({"jti": " "}), 400),
        (json!({"jti": "x".repeat(256)}), 400),
        (json!({}), 400),
        (json!({"jti": "d", "host_id": "a"}), 400),
        (json!({"jti": "e", "expires_at": "soon"}), 422),
    ] {
        let (got, reply) = revoke(&rig, body.clone()).await;
        assert_eq!((got, reply["error"].is_string()), (status, status != 200), "{body}: {reply}");
    }
    assert_eq!(rig.get(REVOKE).await.json(), json!([{"jti": "a", "expires_at": later}, {"jti": "b"}]));
}

#[tokio::test]
async fn revocations_that_come_together_are_all_saved() {
    let rig = Rig::start(&[]).await;
    let mut callers = Vec::new();
    for number in 0..20 {
        callers.push(rig.post_json(REVOKE, &json!({"jti": number.to_string()})).await);
    }
    for caller in callers {
        assert_eq!(caller.reply().await.status, 200);
    }
    assert_eq!(rig.restart().await.metric("flux_revocations").await, Some(20));
}

#[tokio::test]
async fn what_cannot_be_saved_is_reported_and_the_token_stays_revoked() {
    let rig = Rig::start(&[]).await;
    fs::write(rig.files.dir.path().join("state"), "a file in the folder's place").unwrap();
    let jwt = rig.token("a", json!({"jti": "t"}));

    let (status, reply) = revoke(&rig, json!({"jti": "t"})).await;

    assert!(status == 500 && reply["error"].as_str().unwrap().contains("cannot save"), "{reply}");
    assert_eq!(rig.delete(&format!("{REVOKE}/t")).await.status, 500);
    assert_invalid_credentials(&rig.join_with("a", &jwt).await.unwrap_err());
}

#[tokio::test]
async fn a_damaged_file_stops_flux_from_starting_and_is_kept() {
    let files = Files::new();
    let path = files.dir.path().join("damaged.json");
    fs::write(&path, r#"[{"jti":"a"},"#).unwrap();
    let settings = files.settings(&[&format!("--revocation-path={}", path.display())]);
    let error = format!("{:#}", Flux::bind(&settings).await.err().unwrap());
    assert!(error.contains("damaged.json") && error.contains("line 1"), "{error}");
    assert_eq!(fs::read_to_string(path).unwrap(), r#"[{"jti":"a"},"#);
}
