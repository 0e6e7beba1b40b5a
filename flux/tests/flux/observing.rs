//! Metrics and the log.

use serde_json::json;

use crate::rig::{Rig, call, logged, until};

#[tokio::test]
async fn metrics_count_hosts_and_each_way_that_a_request_ends() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    host.round_trip(&rig, "a").await;
    rig.ask("b", "1", "images.list").await.refusal().await;
    let caller = rig.ask("a", "2", "images.list").await;
    let sent = host.request().await.call;
    assert_eq!(
        (rig.metric("flux_hosts").await, rig.metric("flux_pending_requests").await),
        (Some(1), Some(1))
    );

    drop(caller);
    host.expect_cancel(sent).await;
    let _newer = rig.join("a").await;

    until(async || rig.metric(r#"flux_streams_ended_total{reason="replaced"}"#).await == Some(1)).await;
    for (series, value) in [
        (r#"flux_requests_total{verb="images.list",outcome="ok"}"#, 1),
        (r#"flux_requests_total{verb="images.list",outcome="not_connected"}"#, 1),
        (r#"flux_requests_total{verb="images.list",outcome="hung_up"}"#, 1),
        (r#"flux_request_duration_seconds_count{verb="images.list"}"#, 3),
        ("flux_pending_requests", 0),
        ("flux_late_results", 1),
    ] {
        assert_eq!(rig.metric(series).await, Some(value), "{series}");
    }
}

#[tokio::test]
async fn the_metrics_port_serves_nothing_else() {
    let rig = Rig::start(&["--metrics-bind=127.0.0.1:0"]).await;
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let get = |path| client.get(format!("http://{}{path}", rig.metrics_address.unwrap())).send();
    assert!(get("/metrics").await.unwrap().text().await.unwrap().contains("\nflux_hosts 0\n"));
    assert_eq!(get("/v1/streams").await.unwrap().status(), 404);
}

#[tokio::test]
async fn the_log_names_each_request_and_holds_nothing_that_was_in_it() {
    const SECRET: &str = "hunter2";
    let rig = Rig::start(&[]).await;
    let (good, bad) = (rig.token("a", json!({})), rig.token("a", json!({"aud": "other"})));
    let mut host = rig.join_with("a", &good).await.unwrap();
    rig.join_with("a", &bad).await.unwrap_err();
    host.renew(bad.clone()).await;
    let command =
        json!({"type": "containers.create", "name": "db", "image": "pg", "env": [format!("P={SECRET}")]});
    let lines = rig.stream(call("on\nrecord", json!({"command": command}))).await;
    let sent = host.request().await.call;
    rig.post_json("/v1/coold/requests/on%0Arecord/input", &json!({"stdin": SECRET})).await.reply().await;
    host.fail(sent, "invalid", SECRET).await;
    assert_eq!(lines.last().await["message"], SECRET);

    let [line] = &logged(r"on\nrecord")[..] else { panic!("expected one line") };
    let fields =
        ["level", "request_id", "host", "verb", "outcome"].map(|field| line[field].as_str().unwrap());
    assert_eq!(fields, ["INFO", "on\nrecord", "a", "containers.create", "invalid"]);
    for secret in [SECRET, good.rsplit('.').next().unwrap(), bad.rsplit('.').next().unwrap()] {
        assert!(logged(secret).is_empty(), "{secret}");
    }
}
