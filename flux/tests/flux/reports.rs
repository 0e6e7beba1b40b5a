//! What Laravel is told.

use coolmesh_schema::agent::{ContainerStatus, agent_message::Kind};
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, net::TcpListener};

use crate::rig::{Host, LARAVEL_TOKEN, Laravel, Rig, logged, soon, until};

async fn report(host: &Host, name: &str, state: &str) {
    host.send(Kind::ContainerStatus(ContainerStatus {
        id: "c1".into(),
        name: name.into(),
        state: state.into(),
    }))
    .await;
}

/// Less its time, which must be there.
fn timeless(mut body: Value) -> Value {
    let at = body.as_object_mut().unwrap().remove("observed_at").unwrap();
    time::OffsetDateTime::parse(at.as_str().unwrap(), &time::format_description::well_known::Rfc3339)
        .unwrap();
    body
}

#[tokio::test]
async fn a_host_and_its_containers_are_reported_under_the_tokens_sub() {
    let (mut laravel, rig) = Laravel::start(&["--require-host-binding=0"]).await;
    let host = rig.join_with("100.64.0.9", &rig.token("a", json!({}))).await.unwrap();
    assert!(host.welcome.report_containers);
    report(&host, "web", "running").await;
    report(&host, "", "removed").await;
    let mut expect = async |kind, id, name, status, message| {
        let expected = json!({
            "resource_type": kind, "host_id": "a", "container_id": id, "container_name": name,
            "status": status, "status_message": message,
        });
        assert_eq!(timeless(laravel.status(200).await), expected);
    };
    expect("server", "", "", "installed", "").await;
    expect("container", "c1", "web", "running", "").await;
    expect("container", "c1", "", "removed", "").await;

    rig.stop.cancel();
    expect("server", "", "", "unreachable", "flux is shutting down").await;
}

#[tokio::test]
async fn nothing_is_reported_without_a_token_for_laravel() {
    let rig = Rig::start(&["--laravel-api-url=http://127.0.0.1:9"]).await;
    assert!(!rig.join("a").await.welcome.report_containers);
    assert_eq!(rig.metric("flux_queued_reports").await, Some(0));
}

#[tokio::test]
async fn a_report_is_repeated_until_it_is_taken_and_holds_up_later_reports_but_no_call() {
    let (mut laravel, rig) = Laravel::start(&[]).await;
    let mut host = rig.join("a").await;
    let unanswered = laravel.next().await;
    for state in ["created", "running", "exited"] {
        report(&host, "web", state).await;
    }
    host.round_trip(&rig, "a").await;
    assert_eq!(rig.metric("flux_queued_reports").await, Some(4));

    let first = unanswered.answer(500);
    for answer in [503, 401, 200] {
        assert_eq!(laravel.status(answer).await, first);
    }
    // None of these answers is a reason to try again.
    for (answer, state) in [(404, "created"), (422, "running"), (202, "exited")] {
        assert_eq!(laravel.status(answer).await["status"], state);
    }
    until(async || rig.metric("flux_queued_reports").await == Some(0)).await;
    for (outcome, count) in [("delivered", 2), ("retried", 3), ("unmatched", 1), ("refused", 1)] {
        assert_eq!(rig.metric(&format!(r#"flux_reports_total{{outcome="{outcome}"}}"#)).await, Some(count));
    }
    assert!(!logged("cannot report to Laravel").is_empty() && logged(LARAVEL_TOKEN).is_empty());
}

#[tokio::test]
async fn a_report_is_repeated_when_its_connection_breaks() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("--laravel-api-url=http://{}", listener.local_addr().unwrap());
    let rig = Rig::start(&[&url, "--laravel-api-token=t"]).await;
    let _host = rig.join("a").await;
    for _ in 0..3 {
        let mut start = [0; 42];
        soon(async { listener.accept().await?.0.read_exact(&mut start).await }).await.unwrap();
        assert_eq!(&start, b"POST /api/v1/internal/flux/resource-status");
    }
}

#[tokio::test]
async fn a_host_is_unreachable_when_its_last_stream_ends_and_not_when_one_is_replaced() {
    let (mut laravel, rig) = Laravel::start(&[]).await;
    let (older, newer) = (rig.join("a").await, rig.join("a").await);
    older.end().await;
    report(&newer, "web", "running").await;
    for status in ["installed", "installed", "running"] {
        assert_eq!(laravel.status(200).await["status"], status);
    }
    drop(newer);
    assert_eq!(laravel.status(200).await["status"], "unreachable");
}

#[tokio::test]
async fn a_flux_with_a_name_sends_heartbeats_and_its_hosts_connections() {
    let (mut laravel, rig) = Laravel::start(&[
        "--id=f1",
        "--public-url=https://flux.example:6443",
        "--internal-url=http://10.0.0.1",
        "--region=eu",
        "--laravel-heartbeat-interval-secs=0.05",
    ])
    .await;
    let mut next_with = async |path: &str, field: &str, value: Value| loop {
        let post = laravel.next().await;
        let (is_wanted, body) = (post.path == path, post.answer(200));
        if is_wanted && body[field] == value {
            return body;
        }
    };

    let _host = rig.join_with("a", &rig.token("a", json!({"caps": ["images.list"]}))).await.unwrap();
    assert_eq!(
        soon(next_with("agent-connections/upsert", "host_id", json!("a"))).await,
        json!({"flux_id": "f1", "host_id": "a", "capabilities": ["images.list"]})
    );
    assert_eq!(
        soon(next_with("fluxs/heartbeat", "connected_agents", json!(1))).await,
        json!({
            "flux_id": "f1", "public_url": "https://flux.example:6443", "internal_url": "http://10.0.0.1",
            "region": "eu", "capacity": 10_000, "connected_agents": 1,
        })
    );
    rig.post_json("/v1/tokens/revoke", &json!({"host_id": "a"})).await.reply().await;
    assert_eq!(
        soon(next_with("agent-connections/disconnect", "host_id", json!("a"))).await,
        json!({"flux_id": "f1", "host_id": "a", "reason": "revoked"})
    );
}
