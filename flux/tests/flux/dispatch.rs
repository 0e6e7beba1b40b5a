//! The socket's contract: each status and message that a caller can get.

use serde_json::json;

use crate::rig::{DISPATCH, Rig, call, head, until};

#[tokio::test]
async fn health_needs_no_host_and_streams_lists_what_is_both_offered_and_allowed() {
    let rig = Rig::start(&[]).await;
    let health = rig.get("/v1/health").await;
    assert_eq!((health.status, health.body.as_str()), (200, r#"{"ok":true}"#));

    let _hosts = (rig.join("b").await, rig.join("a").await);
    let caps = ["containers.create", "containers.list", "images.list"];
    assert_eq!(
        rig.get("/v1/streams").await.json(),
        json!([{"host_id": "a", "caps": caps}, {"host_id": "b", "caps": caps}])
    );
}

#[tokio::test]
async fn a_command_reaches_its_host_as_written_and_the_data_comes_back() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let command = r#"{"type":"containers.create", "name":"web","image":"docker.io\/library\/nginx","new":1}"#;
    let body = format!(r#"{{"host_id":"a","request_id":"r\"1","command":{command},"new":1}}"#);

    let caller = rig.post("application/json", &body).await;
    let request = host.request().await;
    host.reply_data(request.call, r#"{"id":"c0ffee"}"#).await;

    assert_eq!((request.command.as_ref(), request.timeout_ms), (command.as_bytes(), 30_000));
    let reply = caller.reply().await;
    assert_eq!(reply.status, 200);
    assert_eq!(reply.json(), json!({"request_id": "r\"1", "status": "ok", "data": {"id": "c0ffee"}}));
}

#[tokio::test]
async fn a_large_reply_is_not_chunked() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let data = json!({"output": "x".repeat(5 << 20)});
    let caller = rig.ask("a", "1", "images.list").await;
    let call = host.request().await.call;
    host.reply_data(call, &data.to_string()).await;
    assert!(caller.reply().await.json()["data"] == data);
}

#[tokio::test]
async fn a_failure_on_the_host_is_200_with_code_500_and_its_kind() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let caller = rig.ask("a", "1", "images.list").await;
    let call = host.request().await.call;
    host.fail(call, "not_found", "no").await;

    let reply = caller.reply().await;
    assert_eq!(reply.status, 200);
    assert_eq!(
        reply.json(),
        json!({"request_id": "1", "status": "error", "code": 500, "message": "no", "kind": "not_found"})
    );
}

#[tokio::test]
async fn a_reply_that_is_not_one_json_value_stays_out_of_the_envelope() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let caller = rig.ask("a", "1", "images.list").await;
    let call = host.request().await.call;
    host.reply_data(call, r#"[],"request_id":"2""#).await;
    assert_eq!(caller.refusal().await, (502, "the host's reply is not JSON".into()));
}

#[tokio::test]
async fn a_bad_request_is_refused_in_plain_text_before_any_host_is_looked_for() {
    let rig = Rig::start(&[]).await;
    let with = |field: &str, value: serde_json::Value| call("1", json!({field: value})).to_string();
    for (body, status, cause) in [
        ("{".into(), 400, "EOF"),
        ("{}".into(), 422, "missing field `host_id`"),
        (with("command", json!({"type": "host.reboot"})), 422, "unknown verb"),
        (with("command", json!({"type": "images.pull"})), 422, "missing field `reference`"),
        (with("command", json!({"type": "images.delete", "reference": "a", "force": null})), 422, "force"),
        (with("request_id", json!("x".repeat(256))), 422, "request_id"),
        (with("fence", json!({"scope": "a b", "epoch": 1})), 422, "fence"),
        (with("timeout_ms", json!(0)), 422, "timeout_ms"),
        (with("timeout_ms", json!(3_600_001)), 422, "timeout_ms"),
    ] {
        let reply = rig.post("application/json", &body).await.reply().await;
        assert!(reply.status == status && reply.body.contains(cause), "{body}: {reply:?}");
    }
    assert_eq!(rig.post("text/plain", &with("new", json!(1))).await.reply().await.status, 415);
    // Refused on its head alone.
    assert_eq!(rig.send(&head(DISPATCH, "application/json", (2 << 20) + 1)).await.reply().await.status, 413);
}

#[tokio::test]
async fn the_host_must_be_connected_and_offer_a_verb_that_its_token_allows() {
    let rig = Rig::start(&[]).await;
    let _host = rig.join("a").await;
    for (host, verb, status, message) in [
        ("b", "images.list", 404, "host not connected"),
        ("a", "mesh.members", 403, "capability mesh.members is not authorized for this host token"),
        ("a", "dns.stats", 501, "primitive dns.stats is not supported by host"),
        ("a", "firewall.list", 501, "primitive firewall.list is not supported by host"),
    ] {
        assert_eq!(rig.ask(host, "1", verb).await.refusal().await, (status, message.into()));
    }
}

#[tokio::test]
async fn pending_requests_are_capped_and_unique_and_a_caller_that_leaves_frees_its_slot() {
    let rig = Rig::start(&["--pending-max=2"]).await;
    let mut host = rig.join("a").await;
    let refusal = async |id| rig.ask("a", id, "images.list").await.refusal().await;
    let first = rig.ask("a", "1", "images.list").await;
    host.request().await;
    assert_eq!(refusal("1").await, (409, "request_id already in flight".into()));
    let _second = rig.ask("a", "2", "images.list").await;
    host.request().await;
    assert_eq!(refusal("1").await, (503, "flux at pending-dispatch capacity".into()));

    drop(first);

    let again = call("1", json!({"timeout_ms": 1}));
    until(async || rig.dispatch(again.clone()).await.refusal().await.0 == 504).await;
}

#[tokio::test]
async fn a_host_at_its_own_cap_is_refused_at_once_and_delays_no_other() {
    let rig = Rig::start(&["--host-pending-max=3"]).await;
    let (mut slow, mut other) = (rig.join("a").await, rig.join("b").await);
    let mut waiting = Vec::new();
    for id in ["1", "2", "3"] {
        waiting.push((rig.ask("a", id, "images.list").await, slow.request().await.call));
    }
    assert_eq!(
        rig.ask("a", "4", "images.list").await.refusal().await,
        (503, "host command queue full".into())
    );
    other.round_trip(&rig, "b").await;

    let (caller, call) = waiting.pop().unwrap();
    slow.reply_data(call, "[]").await;
    assert_eq!(caller.reply().await.status, 200);
    slow.round_trip(&rig, "a").await;
}

#[tokio::test]
async fn a_host_that_reads_nothing_delays_no_other_and_gets_all_once_it_reads() {
    let rig = Rig::start(&[]).await;
    let (mut stalled, mut other) = (rig.join("a").await, rig.join("b").await);
    // Together these are well over the host's HTTP/2 window.
    let command = json!({"type": "images.list", "padding": "x".repeat(1 << 20)});
    let mut callers = Vec::new();
    for n in 0..6 {
        callers.push(rig.dispatch(call(&n.to_string(), json!({"command": command}))).await);
    }
    until(async || rig.metric("flux_pending_requests").await == Some(6)).await;

    other.round_trip(&rig, "b").await;

    for _ in &callers {
        let request = stalled.request().await;
        stalled.reply_data(request.call, &request.request_id).await;
    }
    for (n, caller) in callers.into_iter().enumerate() {
        assert_eq!(caller.reply().await.json()["data"], n);
    }
}

#[tokio::test]
async fn the_envelopes_fence_and_time_limit_reach_the_host() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let _caller =
        rig.dispatch(call("1", json!({"fence": {"scope": "s", "epoch": 7}, "timeout_ms": 90_000}))).await;
    let request = host.request().await;
    let fence = request.fence.unwrap();
    assert_eq!((fence.scope.as_str(), fence.epoch, request.timeout_ms, request.window), ("s", 7, 90_000, 0));
}

#[tokio::test]
async fn replies_in_any_order_find_their_own_callers() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let (mut callers, mut requests) = (Vec::new(), Vec::new());
    for n in 0..100 {
        callers.push(rig.ask("a", &n.to_string(), "images.list").await);
        requests.push(host.request().await);
    }
    for request in requests.iter().rev() {
        host.reply_data(request.call, &format!("[{}]", request.request_id)).await;
    }
    for (n, caller) in callers.into_iter().enumerate() {
        assert_eq!(caller.reply().await.json()["data"], json!([n]));
    }
}
