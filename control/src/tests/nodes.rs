//! Several control nodes on one PostgreSQL.

use coolmesh_schema::pki;
use serde_json::json;

use super::{
    forge::{Hook, push},
    harness::{CANARY, Plane, client, eventually, from_git, text},
    hosts::Fault,
    postgres::Postgres,
};
use crate::{flux::PEER_NAME, init, setup, timing::Timing, types::State, vault::Vault};

impl Plane {
    async fn leads(&self) {
        eventually("it leads", async || {
            let nodes = self.send("GET /control-nodes", "").await.1;
            nodes
                .as_array()
                .is_some_and(|all| all.iter().any(|it| it["is_self"] == true && it["is_leader"] == true))
        })
        .await;
    }
}

/// The leader, and a standby.
async fn pair() -> (Plane, Plane) {
    let first = Plane::on(Some(Postgres::new())).await;
    first.add_host("one", "eu").await;
    first.leads().await;
    let second = first.second_node().await;
    (first, second)
}

#[tokio::test]
async fn a_webhook_and_a_schedule_fire_once_across_a_takeover() {
    let (mut leader, standby) = pair().await;
    let app = standby.deploy(from_git(json!({}))).await;
    let task = json!({"name": "once", "command": "exit 0", "frequency": "yearly"});
    let tasks = format!("/applications/{}/scheduled-tasks", app.application_uuid);
    let runs =
        format!("{tasks}/{}/executions", text(&standby.ok(&format!("POST {tasks}"), task).await["uuid"]));
    leader.hosts.script(|_, command| {
        matches!(command.verb(), "containers.logs" | "images.pull").then_some(Fault::Hang)
    });
    standby.sql("UPDATE schedules SET next_at = 1").await;
    let (delivery, hooks) =
        (push("main", "a"), [Hook::of(&leader, &app).await, Hook::of(&standby, &app).await]);
    let answers = tokio::join!(hooks[0].github("push", &delivery), hooks[1].github("push", &delivery));
    let queued: Vec<_> =
        [answers.0, answers.1].into_iter().filter(|it| it.1["outcome"] == "accepted").collect();
    assert_eq!(queued.len(), 1);
    eventually("the run has begun", async || !standby.hosts.lock().asked("containers.logs").is_empty()).await;

    leader.stop().await;
    standby.hosts.script(|_, _| None);
    standby.assert_only(&standby.ended(&text(&queued[0].1["deployment_uuid"])).await);
    eventually("the run has ended", async || standby.get(&runs).await[0]["status"] == "success").await;
    assert_eq!(standby.get(&runs).await.as_array().unwrap().len(), 1);
    let started = |(_, command): &&(_, coolmesh_schema::primitives::Command)| {
        command.verb() == "containers.start"
            && command.subject().is_some_and(|name| name.as_str().ends_with("-run"))
    };
    assert_eq!(standby.hosts.lock().received.iter().filter(started).count(), 1);
}

#[tokio::test]
async fn the_leader_commands_through_another_nodes_flux_and_a_stranger_cannot() {
    let (mut leader, standby) = pair().await;
    leader.flux = None;
    assert_eq!(standby.deploy(from_git(json!({}))).await.state, State::Running);
    leader.leads().await;
    eventually("the standby knows what was applied", async || {
        standby.get("/servers").await[0]["configured"] == true
    })
    .await;

    let token = standby.join_token(json!({})).await;
    let enrolment = standby.join(&token, &pki::generate_host_key().unwrap(), 1).await.unwrap();
    assert_eq!((enrolment.flux.len(), enrolment.listeners.len()), (2, 2));
    let ca = reqwest::Certificate::from_pem(enrolment.flux_ca.as_bytes()).unwrap();
    let stranger =
        client().tls_certs_only([ca]).resolve(PEER_NAME, token.address.parse().unwrap()).build().unwrap();
    let refusal = stranger.get(format!("https://{PEER_NAME}/v1/streams")).send().await.unwrap_err();
    assert!(!refusal.is_connect(), "it did not even reach the handshake's end: {refusal:?}");
}

#[tokio::test]
async fn a_leader_that_was_replaced_can_write_nothing() {
    let (leader, standby) = pair().await;
    let lease = leader.timing.lease;
    let store = &leader.context().store;
    let epoch = store.beat(lease).await.unwrap().0.epoch;
    assert!(standby.context().store.take_lead(epoch, lease * 100).await.unwrap().is_none());
    let (term, fence) = store.take_lead(epoch, lease).await.unwrap().unwrap();
    assert!(fence.epoch > epoch);
    // The node's own loop finds that its term is over, and begins another.
    eventually("its writes are refused", async || {
        term.write().await.is_err_and(|it| it.to_string().contains("no longer leads"))
    })
    .await;
}

#[tokio::test]
async fn a_node_starts_although_a_dead_one_has_left_a_write_open() {
    let mut plane = Plane::on(Some(Postgres::new())).await;
    let data_dir = plane.context().data_dir.clone();
    plane.stop().await;
    plane.timing.lease = Timing::default().lease;
    let (dead, _) = setup::open(&data_dir).await.unwrap();
    dead.enlist("192.0.2.9:6444", "192.0.2.9:6443", plane.timing.lease).await.unwrap();
    let abandoned = dead.write().await.unwrap();

    plane.start().await;
    plane.leads().await;
    assert!(abandoned.commit().await.is_err());
}

#[tokio::test]
async fn the_api_says_that_the_database_is_away_and_recovers_by_itself() {
    let (leader, standby) = pair().await;
    let postgres = leader.postgres.as_ref().unwrap();
    postgres.crash().unwrap();
    for node in [&leader, &standby] {
        let (status, answer) = node.send("GET /applications", "").await;
        assert!(
            status == 503 && text(&answer["message"]).contains("The database cannot be reached"),
            "{answer}"
        );
        eventually("it is unwell", async || node.send("GET /health", "").await.0 == 503).await;
    }
    postgres.start();
    eventually("it is well", async || standby.send("GET /health", "").await.0 == 200).await;
    standby.assert_only(&standby.deploy(json!({})).await);
}

#[tokio::test]
async fn a_node_needs_the_master_key_and_cannot_be_left_with_an_old_one() {
    let (leader, mut standby) = pair().await;
    let (dir, url) = (tempfile::tempdir().unwrap(), leader.postgres.as_ref().unwrap().url());
    let refusal = async || format!("{:#}", init(dir.path(), Some(&url)).await.unwrap_err());
    assert!(refusal().await.contains("is missing") && !dir.path().join("master.key").exists());
    std::fs::write(dir.path().join("master.key"), Vault::generate_key().expose()).unwrap();
    assert!(refusal().await.contains("the master key does not open"));

    let (status, answer) = leader.send("POST /master-key/rotate", "").await;
    assert!(status == 400 && text(&answer["message"]).contains("Stop the other nodes"), "{answer}");
    let (frozen, _) = crate::setup::open(&standby.dir.path().join("data")).await.unwrap();
    standby.stop().await;
    leader.ok("POST /master-key/rotate", "").await;
    assert!(frozen.write().await.is_err_and(|error| error.to_string().contains("has been rotated")));
}

#[tokio::test]
async fn a_bad_url_is_refused_without_being_repeated() {
    let dir = tempfile::tempdir().unwrap();
    for url in [
        "mysql://u:canary@127.0.0.1/x",
        "postgres://u:canary#@127.0.0.1/x",
        "postgres://u:canary@127.0.0.1:9/x",
        CANARY,
    ] {
        let refusal = format!("{:#}", init(dir.path(), Some(url)).await.unwrap_err());
        assert!(
            !refusal.contains("canary") && (refusal.contains("looks like") || refusal.contains("refused")),
            "{refusal}"
        );
        assert!(!dir.path().join("database-url").exists());
    }
}
