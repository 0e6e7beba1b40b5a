//! Timeouts, cancellation, and the results that come after their callers have gone.

use serde_json::json;

use crate::rig::{Host, Rig, call, until};

const REQUEST: &str = "/v1/coold/requests/1";

/// Leaves the request `1` running on the host, with no caller.
async fn time_out(rig: &Rig, host: &mut Host) -> u64 {
    let caller = rig.dispatch(call("1", json!({"timeout_ms": 3000}))).await;
    let sent = host.request().await;
    assert_eq!(caller.refusal().await, (504, "dispatch timeout".into()));
    sent.call
}

#[tokio::test]
async fn a_timeout_cancels_nothing_and_the_result_can_be_read_when_it_comes() {
    let rig = Rig::start(&["--pending-max=1"]).await;
    let mut host = rig.join("a").await;
    let late = time_out(&rig, &mut host).await;
    let running = rig.get(REQUEST).await;
    assert_eq!((running.status, running.json()), (202, json!({"request_id": "1", "status": "running"})));

    host.reply_data(late, r#"["late"]"#).await;
    host.round_trip(&rig, "a").await;

    for _ in 0..2 {
        let kept = rig.get(REQUEST).await;
        assert_eq!(
            (kept.status, kept.json()),
            (200, json!({"request_id": "1", "status": "ok", "data": ["late"]}))
        );
    }
    assert_eq!(rig.delete(REQUEST).await.status, 404);
    // Its caller had the answer, so it was not kept.
    assert_eq!(rig.get("/v1/coold/requests/round%20trip").await.status, 404);
}

#[tokio::test]
async fn the_repeat_of_a_request_that_timed_out_gets_its_own_reply() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let late = time_out(&rig, &mut host).await;

    let caller = rig.ask("a", "1", "images.list").await;
    let fresh = host.request().await.call;
    host.reply_data(late, r#"["late"]"#).await;
    host.reply_data(fresh, r#"["fresh"]"#).await;

    assert_eq!(caller.reply().await.json()["data"], json!(["fresh"]));
    assert_eq!(rig.get(REQUEST).await.status, 404);
}

#[tokio::test]
async fn a_request_that_timed_out_can_be_cancelled_and_ends_with_its_stream() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let late = time_out(&rig, &mut host).await;
    assert_eq!(rig.delete(REQUEST).await.status, 202);
    host.expect_cancel(late).await;

    let _newer = rig.join("a").await;

    let kept = rig.get(REQUEST).await;
    assert_eq!(kept.status, 200);
    assert_eq!(
        kept.json(),
        json!({"request_id": "1", "status": "error", "code": 503, "message": "host stream gone"})
    );
}

#[tokio::test]
async fn a_cancel_reaches_the_host_and_the_caller_gets_the_hosts_reply() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let caller = rig.ask("a", "a/b é?", "images.list").await;
    let sent = host.request().await.call;
    assert_eq!(rig.delete(REQUEST).await.status, 404);

    assert_eq!(rig.delete("/v1/coold/requests/a%2Fb%20%C3%A9%3F").await.status, 202);

    host.expect_cancel(sent).await;
    host.fail(sent, "cancelled", "stopped").await;
    assert_eq!(caller.reply().await.json()["kind"], "cancelled");
}

#[tokio::test]
async fn a_hang_up_cancels_and_a_result_that_was_too_far_on_is_kept() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let caller = rig.ask("a", "1", "images.list").await;
    let sent = host.request().await.call;

    drop(caller);

    host.expect_cancel(sent).await;
    host.reply_data(sent, "[]").await;
    until(async || rig.get(REQUEST).await.json()["data"] == json!([])).await;
}

#[tokio::test]
async fn a_result_is_kept_only_for_its_time() {
    let rig = Rig::start(&["--late-result-secs=0.2"]).await;
    let mut host = rig.join("a").await;
    let late = time_out(&rig, &mut host).await;
    host.reply_data(late, "[]").await;
    host.round_trip(&rig, "a").await;
    until(async || rig.get(REQUEST).await.status == 404).await;
    assert_eq!(rig.metric("flux_late_results").await, Some(0));
}
