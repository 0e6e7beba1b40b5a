//! Who may open a stream, and for how long.

use jsonwebtoken::{Algorithm, EncodingKey};
use serde_json::json;

use crate::rig::{Rig, assert_invalid_credentials, new_key, now, sign};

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
    let exp = now() + 7;
    let mut renewed = rig.join_with("a", &rig.token("a", json!({"exp": exp}))).await.unwrap();
    renewed.renew(rig.token("a", json!({"caps": ["images.list"]}))).await;
    let lapsed = rig.join_with("b", &rig.token("b", json!({"exp": exp + 1}))).await.unwrap();

    assert_invalid_credentials(&lapsed.end().await);

    assert!(now() > exp);
    renewed.round_trip(&rig, "a").await;
    assert_eq!(rig.get("/v1/streams").await.json(), json!([{"host_id": "a", "caps": ["images.list"]}]));
}

#[tokio::test]
async fn a_bad_renewal_is_ignored_and_disturbs_no_call() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let caller = rig.ask("a", "1", "images.list").await;
    let call = host.request().await.call;
    let before = rig.get("/v1/streams").await.json();

    host.renew(rig.token("b", json!({"caps": []}))).await;
    host.renew(rig.token("a", json!({"caps": [], "exp": now() - 120}))).await;
    host.renew("junk".into()).await;
    host.reply_data(call, "[]").await;

    assert_eq!(caller.reply().await.json()["data"], json!([]));
    assert_eq!(rig.get("/v1/streams").await.json(), before);
    assert_eq!(rig.metric("flux_tokens_refused_total").await, Some(3));
}

#[tokio::test]
async fn the_default_key_is_replaced_with_no_restart_and_no_lost_stream() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let key = new_key(&rcgen::PKCS_ECDSA_P256_SHA256, &rig.files.dir.path().join("jwt.pub"));

    assert_invalid_credentials(&rig.join_with("b", &rig.token("b", json!({}))).await.unwrap_err());
    host.renew(sign(&key, Algorithm::ES256, None, "a", json!({"caps": ["images.list"]}))).await;

    host.round_trip(&rig, "a").await;
    assert_eq!(rig.get("/v1/streams").await.json(), json!([{"host_id": "a", "caps": ["images.list"]}]));
}

#[tokio::test]
async fn a_wildcard_grants_what_the_host_offers_only_if_wildcards_are_on() {
    let offered = json!(["containers.create", "containers.list", "images.list", "mesh.members"]);
    for (flag, caps) in
        [("--allow-wildcard-capabilities=0", json!([])), ("--allow-wildcard-capabilities", offered)]
    {
        let rig = Rig::start(&[flag]).await;
        let _host =
            rig.join_with("a", &rig.token("a", json!({"caps": ["host-agent:default"]}))).await.unwrap();
        assert_eq!(rig.get("/v1/streams").await.json()[0]["caps"], caps);
    }
}
