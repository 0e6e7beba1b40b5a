//! What a caller sends to a streamed call while it runs.

use coolmesh_schema::{
    agent::{self, agent_message, flux_message::Kind},
    stream::MAX_INPUT_BYTES,
};
use serde_json::{Value, json};

use crate::rig::{Host, Rig, call, head};

/// How many of the largest inputs use up the first credit.
const FILL: usize = coolmesh_schema::stream::INPUT_WINDOW as usize / MAX_INPUT_BYTES;
const INPUT: &str = "/v1/coold/requests/1/input";

async fn send(rig: &Rig, input: &Value) -> u16 {
    rig.post_json(INPUT, input).await.reply().await.status
}

async fn received(host: &mut Host) -> (u64, Value) {
    let Kind::Input(input) = host.order().await else { panic!("expected input") };
    (input.call, serde_json::from_slice(&input.json).unwrap())
}

/// As large as one input may be.
fn largest() -> Value {
    json!({"stdin": "x".repeat(MAX_INPUT_BYTES - r#"{"stdin":""}"#.len())})
}

#[tokio::test]
async fn inputs_reach_the_host_in_order() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let _lines = rig.stream(call("1", json!({}))).await;
    let inputs = [
        json!({"stdin": "ls\n"}),
        json!({"stdin": {"base64": "/w=="}}),
        json!({"resize": {"rows": 24, "cols": 80}}),
        json!("eof"),
    ];
    for input in &inputs {
        assert_eq!(send(&rig, input).await, 204);
    }
    let sent = host.request().await.call;
    for input in inputs {
        assert_eq!(received(&mut host).await, (sent, input));
    }
}

#[tokio::test]
async fn input_waits_for_the_hosts_credit_or_for_the_end_of_the_call() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let _lines = rig.stream(call("1", json!({}))).await;
    let sent = host.request().await.call;
    for _ in 0..FILL {
        assert_eq!(send(&rig, &largest()).await, 204);
        received(&mut host).await;
    }

    let waiting = rig.post_json(INPUT, &json!("eof")).await;
    // This would get the input in place of its request, had that not been held back.
    host.round_trip(&rig, "a").await;
    host.send(agent_message::Kind::Credit(agent::Credit { call: sent, bytes: 1 })).await;
    assert_eq!(waiting.reply().await.status, 204);
    assert_eq!(received(&mut host).await.1, "eof");

    let waiting = rig.post_json(INPUT, &json!("eof")).await;
    host.round_trip(&rig, "a").await;
    host.reply_data(sent, "{}").await;
    assert_eq!(waiting.refusal().await, (404, "no such request".into()));
}

#[tokio::test]
async fn input_gives_up_on_a_host_that_does_not_read_it() {
    let rig = Rig::start(&["--dispatch-timeout-secs=0.1"]).await;
    let _host = rig.join("a").await;
    let _lines = rig.stream(call("1", json!({}))).await;
    for _ in 0..FILL {
        assert_eq!(send(&rig, &largest()).await, 204);
    }
    let refusal = rig.post_json(INPUT, &json!("eof")).await.refusal().await;
    assert_eq!(refusal, (503, "the host is not reading its input".into()));
}

#[tokio::test]
async fn input_must_be_well_formed_and_for_a_streamed_call() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    assert_eq!(send(&rig, &json!("eof")).await, 404);
    let _plain = rig.ask("a", "1", "images.list").await;
    host.request().await;
    assert_eq!(send(&rig, &json!("eof")).await, 409);

    for (input, cause) in
        [(json!({"keys": "a"}), "keys"), (json!({"resize": {"rows": 0, "cols": 1}}), "nonzero")]
    {
        let reply = rig.post_json(INPUT, &input).await.reply().await;
        assert!(reply.status == 422 && reply.body.contains(cause), "{reply:?}");
    }
    assert_eq!(
        rig.send(&head(INPUT, "application/json", MAX_INPUT_BYTES + 1)).await.reply().await.status,
        413
    );
}
