//! Every command of a rollout fails, repeats or is interrupted, in turn.

use std::time::Duration;

use coolmesh_schema::{failure::FailureKind, primitives::Command};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{
    harness::{Plane, eventually, from_git},
    hosts::Fault,
};
use crate::{clock::Timestamp, types::State};

/// The verbs of a rollout of three batches in order, each with how many of its commands go before the one that is hit.
const COMMANDS: [(&str, usize); 20] = [
    ("builds.run", 0),
    ("images.pull", 1),
    ("images.share", 0),
    ("images.fetch", 1),
    ("containers.create", 1),
    // These four are the pre-deployment command's.
    ("containers.create", 3),
    ("containers.list", 0),
    ("containers.start", 0),
    ("containers.logs", 0),
    ("containers.start", 1),
    ("services.register", 0),
    ("mesh.wait", 1),
    ("services.unregister", 0),
    ("mesh.wait", 4),
    ("containers.start", 2),
    ("containers.start", 3),
    ("services.register", 2),
    ("services.unregister", 2),
    ("containers.stop", 0),
    ("containers.delete", 1),
];
/// A failure of the commands from here on fails nothing.
const CLEANUP: usize = 18;

/// A deployment that has every step.
fn whole(domain: &str) -> Value {
    from_git(json!({"pre_deployment_command": "exit 0", "domains": domain}))
}

/// Arms one fault, and returns what says that it struck.
fn arm(plane: &Plane, (verb, skip): (&'static str, usize), fault: Fault) -> impl Future<Output = ()> + use<> {
    let (struck, has_struck) = oneshot::channel();
    let (mut struck, mut seen) = (Some(struck), 0);
    plane.hosts.lock().fewest_endpoints = 3;
    plane.hosts.script(move |_, command| {
        seen += usize::from(command.verb() == verb);
        struck.take_if(|_| seen > skip).map(|struck| struck.send(())).map(|_| fault)
    });
    async move {
        let struck = tokio::time::timeout(Duration::from_secs(90), has_struck).await;
        struck.unwrap_or_else(|_| panic!("no {verb} was sent")).unwrap();
    }
}

#[tokio::test]
async fn a_lost_answer_or_a_busy_host_only_repeats_the_step() {
    let (plane, _) = Plane::with_hosts().await;
    plane.deploy(whole("web.test")).await;
    for fault in [Fault::LoseAnswer, Fault::Refuse(FailureKind::Unavailable)] {
        for command in COMMANDS {
            let struck = arm(&plane, command, fault);
            plane.assert_only(&plane.deploy(whole("web.test")).await);
            struck.await;
            assert_eq!(plane.hosts.lock().fewest_endpoints, 3, "{fault:?} at {command:?}");
        }
    }
}

#[tokio::test]
async fn a_failure_before_cleanup_leaves_only_the_earlier_release_and_its_domains() {
    let (plane, _) = Plane::with_hosts().await;
    let good = plane.deploy(whole("web.test")).await;
    for &command in &COMMANDS[..CLEANUP] {
        let struck = arm(&plane, command, Fault::Refuse(FailureKind::Failed));
        let cause = plane.fail(whole("new.test")).await;
        struck.await;
        assert!(cause.contains("scripted fault") && cause.contains(command.0), "{cause}");
        plane.assert_only(&good);
        assert_eq!(plane.hosts.lock().fewest_endpoints, 3, "at {command:?}");
        eventually("only the earlier domain is routed", async || {
            plane.hosts.lock().hosts.values().all(|host| host.domains() == ["web.test"])
        })
        .await;
    }
}

#[tokio::test]
async fn a_failure_in_cleanup_does_not_fail_the_release_and_the_sweep_finishes_it() {
    let (plane, _) = Plane::with_hosts().await;
    plane.deploy(whole("web.test")).await;
    for &command in &COMMANDS[CLEANUP..] {
        let struck = arm(&plane, command, Fault::Refuse(FailureKind::Failed));
        let deployment = plane.deploy(whole("web.test")).await;
        struck.await;
        eventually("the old containers are gone", async || plane.hosts.owners().len() == 3).await;
        plane.assert_only(&deployment);
    }
}

#[tokio::test]
async fn a_restart_at_any_command_finishes_the_deployment_however_long_it_was_down() {
    let (mut plane, _) = Plane::with_hosts().await;
    plane.deploy(whole("web.test")).await;
    for command in COMMANDS {
        let struck = arm(&plane, command, Fault::Hang);
        let uuid = plane.queue(whole("web.test")).await;
        struck.await;
        plane.stop().await;
        let (store, _) = crate::setup::open(&plane.dir.path().join("data")).await.unwrap();
        let mut tx = store.write().await.unwrap();
        let long_ago = Timestamp(1);
        let aged =
            tx.run("UPDATE deployments SET deadline_at = $1 WHERE finished_at IS NULL", &[&long_ago]).await;
        assert_eq!(aged.unwrap(), 1);
        tx.commit().await.unwrap();
        store.close().await;
        plane.start().await;

        let deployment = plane.ended(&uuid).await;
        assert_eq!(deployment.state, State::Running, "at {command:?}: {deployment:?}");
        plane.assert_only(&deployment);
        assert_eq!(plane.hosts.lock().fewest_endpoints, 3, "at {command:?}");
    }
}

#[tokio::test]
async fn a_cancel_at_any_command_leaves_only_the_earlier_release_and_the_queue_moves_on() {
    let (plane, _) = Plane::with_hosts().await;
    let good = plane.deploy(whole("web.test")).await;
    for &command in &COMMANDS[..=CLEANUP] {
        let struck = arm(&plane, command, Fault::Hang);
        let uuid = plane.queue(whole("new.test")).await;
        struck.await;
        plane.ok(&format!("POST /deployments/{uuid}/cancel"), "").await;
        assert_eq!(plane.ended(&uuid).await.status, "cancelled-by-user", "at {command:?}");
        plane.assert_only(&good);
        assert_eq!(plane.hosts.lock().fewest_endpoints, 3, "at {command:?}");
        eventually("its call has ended", async || plane.hosts.open_streams() == 0).await;
    }
    assert_eq!(plane.send(&format!("POST /deployments/{}/cancel", good.deployment_uuid), "").await.0, 400);
}

#[tokio::test]
async fn a_deployment_waits_for_flux_to_return() {
    let (mut plane, _) = Plane::with_hosts().await;
    plane.flux = None;
    eventually("Flux is missed", async || plane.get("/servers").await[0]["connected"] == false).await;
    let uuid = plane.queue(json!({})).await;
    eventually("the log says why", async || {
        plane.deployment(&uuid).await.logs.contains("Flux does not answer")
    })
    .await;
    plane.flux = Some(plane.hosts.listen(&plane.dir.path().join("flux.sock")));
    plane.assert_only(&plane.ended(&uuid).await);
}

#[tokio::test]
async fn a_live_host_that_never_confirms_is_named_and_the_old_containers_stay() {
    let (mut plane, hosts) = Plane::with_hosts().await;
    let good = plane.deploy(json!({})).await;
    plane.timing.step = Duration::from_secs(3);
    plane.restart().await;
    for (verb, problem) in [
        ("mesh.wait", "confirm the change of endpoints on three"),
        ("ingress.files", "three has not applied"),
    ] {
        let slow = hosts[2].clone();
        plane.hosts.script(move |host, command| {
            (*host == slow && command.verb() == verb).then_some(Fault::Refuse(FailureKind::Timeout))
        });
        let cause = plane.fail(json!({"domains": "new.test"})).await;
        assert!(cause.contains("cutover did not finish in 3 s") && cause.contains(problem), "{cause}");
        plane.assert_only(&good);
    }
}

#[tokio::test]
async fn a_host_that_dies_before_any_container_exists_is_planned_around() {
    let (plane, hosts) = Plane::with_hosts().await;
    let doomed = hosts[2].clone();
    plane.hosts.script(move |host, command| {
        (*host == doomed && matches!(command, Command::ImagesPull(_))).then_some(Fault::Hang)
    });
    let uuid = plane.queue(json!({})).await;
    eventually("it pulls", async || plane.hosts.lock().asked("images.pull").contains(&hosts[2])).await;
    plane.power(&hosts[2], false).await;
    plane.assert_only(&plane.ended(&uuid).await);
    assert!(plane.hosts.lock().hosts[&hosts[2]].containers.is_empty());
}
