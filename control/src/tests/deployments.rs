//! Deployments whose hosts do as they are told.

use std::collections::BTreeSet;

use coolmesh_schema::primitives::Command;
use serde_json::json;

use super::{
    harness::{CANARY, Plane, eventually, text},
    hosts::Fault,
};
use crate::types::{Deployment, State};

#[tokio::test]
async fn three_replicas_land_on_three_hosts_as_they_were_asked_for() {
    let (plane, hosts) = Plane::with_hosts().await;
    let deployment = plane.deploy(json!({"command": ["httpd", "-f", "a b"]})).await;

    plane.assert_only(&deployment);
    for host in &hosts {
        let world = plane.hosts.lock();
        let [request] = Vec::from_iter(world.hosts[host].requests.values())[..] else {
            panic!("one replica each")
        };
        assert_eq!(request.image.digest(), deployment.digest.as_deref());
        assert_eq!((request.env[0].key(), request.env[0].value()), ("PASSWORD", CANARY));
        assert_eq!(request.command, ["httpd", "-f", "a b"]);
        assert_eq!(request.networks, ["coolify-default-mesh"]);
        assert_eq!(
            request.health_check.as_ref().map(|check| (check.port.unwrap().get(), &check.path)),
            Some((80, &None))
        );
        assert_eq!(request.labels["io.coolmesh.app"], deployment.application_uuid.as_str());
        assert_eq!(world.hosts[host].domains(), ["web.test"]);
    }
    let path = format!("/applications/{}", deployment.application_uuid);
    assert_eq!(plane.get(&path).await["status"], "running:healthy");
    assert_eq!(text(&plane.get(&format!("{path}/logs")).await["logs"]).matches("] last words").count(), 3);
    plane.power(&hosts[0], false).await;
    assert_eq!(plane.get(&path).await["status"], "degraded:unhealthy");
}

#[tokio::test]
async fn a_follower_sees_every_entry_once_and_the_steps_in_order() {
    let (plane, _) = Plane::with_hosts().await;
    let uuid = plane.queue(json!({})).await;
    let mut seen = Vec::new();
    loop {
        let page = plane.get(&format!("/deployments/{uuid}?after={}&wait=30", seen.len())).await;
        let page: Deployment = serde_json::from_value(page).unwrap();
        seen.extend(page.entries().unwrap());
        if page.state.is_final() {
            break;
        }
    }
    assert!(
        seen.iter()
            .map(|entry| entry.order)
            .eq(1..=plane.deployment(&uuid).await.entries().unwrap().len() as i64)
    );
    let mut states: Vec<_> = seen.iter().map(|entry| entry.state.name()).collect();
    states.dedup();
    assert_eq!(
        states,
        ["pending", "pulling", "creating", "starting", "health_waiting", "cutover", "running"]
    );
}

#[tokio::test]
async fn a_rollout_resolves_the_tag_once_and_confirms_each_change_everywhere_before_the_next() {
    let (plane, hosts) = Plane::with_hosts().await;
    plane.deploy(json!({})).await;
    plane.hosts.lock().received.clear();
    let second = plane.deploy(json!({"ports_exposes": "8080", "strategy": "blue-green"})).await;

    plane.assert_only(&second);
    let world = plane.hosts.lock();
    let is_by_tag =
        |command: &Command| matches!(command, Command::ImagesPull(pull) if pull.reference.tag().is_some());
    assert_eq!(world.received.iter().filter(|(_, command)| is_by_tag(command)).count(), 1);
    assert_eq!(world.asked("images.pull"), BTreeSet::from(hosts));
    assert!(world.asked("ingress.apply").is_empty(), "a rollout reloads no proxy, even for a new port");

    let verbs = world.received.iter().map(|(_, command)| command.verb());
    let upkeep = ["mesh.watch", "mesh.members", "firewall.list", "builds.prune", "host.info", "host.renew"];
    let verbs = verbs.filter(|verb| !upkeep.contains(verb));
    let verbs: Vec<_> = verbs.skip_while(|verb| *verb != "services.register").collect();
    let changes = ["services.register", "services.register", "services.unregister"];
    let expected = changes.map(|verb| [[verb; 3], ["mesh.wait"; 3]]);
    assert_eq!(verbs[..18], *expected.as_flattened().as_flattened());
    assert_eq!(verbs[18], "containers.stop");
    let staged = world.received.iter().filter_map(|(_, command)| match command {
        Command::ServicesRegister(register) => Some(register.stage),
        _ => None,
    });
    assert_eq!(Vec::from_iter(staged), [true, true, true, false, false, false]);
}

#[tokio::test]
async fn a_bad_release_fails_with_its_cause_and_the_earlier_one_keeps_serving() {
    let (plane, _) = Plane::with_hosts().await;
    let good = plane.deploy(json!({})).await;
    plane.hosts.lock().fewest_endpoints = 3;
    for (image, deadline, parts) in [
        ("registry.test/missing", 60, &["cannot pull registry.test/missing:latest on "][..]),
        ("localhost/missing", 60, &["does not have the image localhost/missing:latest", "never pulled"]),
        (
            "registry.test/deaf",
            1,
            &["not healthy after 1 s", "not listening on port 80", "connection refused"],
        ),
        // Were it not to fail at once, this would outlast the test's patience.
        ("registry.test/crash", 3600, &["exited with code 3", "booting with <hidden>\nlast words"]),
    ] {
        let fields =
            json!({"docker_registry_image_name": image, "health_deadline": deadline, "domains": "new.test"});
        let cause = plane.fail(fields).await;
        assert!(parts.iter().all(|part| cause.contains(part)), "{cause}");
        plane.assert_only(&good);
    }
    let world = plane.hosts.lock();
    assert_eq!(world.fewest_endpoints, 3);
    assert!(world.hosts.values().all(|host| host.domains() == ["web.test"]));
}

#[tokio::test]
async fn a_worker_has_no_probe_and_no_endpoint_but_must_stay_up() {
    let (plane, _) = Plane::with_hosts().await;
    plane.deploy(json!({"name": "Queue Worker", "ports_exposes": "", "domains": "", "replicas": 1})).await;
    {
        let world = plane.hosts.lock();
        let request = world.hosts.values().flat_map(|host| host.requests.values()).next().unwrap();
        assert!(request.name.as_str().starts_with("queue-worker-") && request.health_check.is_none());
        assert!(world.asked("services.register").is_empty());
    }
    let cause =
        plane.fail(json!({"docker_registry_image_name": "crash", "ports_exposes": "", "domains": ""})).await;
    assert!(cause.contains("exited with code 3"), "{cause}");
}

#[tokio::test]
async fn only_hosts_that_are_connected_and_alive_get_replicas() {
    let plane = Plane::new().await;
    assert!(plane.fail(json!({})).await.contains("no server has joined"));
    let [up, parted, cut] =
        [plane.add_host("a", "eu").await, plane.add_host("b", "eu").await, plane.add_host("c", "us").await];
    plane.hosts.edit(&cut, |host| host.is_connected = false);
    plane.hosts.edit(&parted, |host| host.is_alive = false);
    eventually("both are unusable", async || {
        let servers = plane.get("/servers").await;
        servers[1]["mesh_state"] == "down" && servers[2]["connected"] == false
    })
    .await;
    plane.deploy(json!({})).await;
    assert_eq!(plane.hosts.lock().asked("containers.create"), [up].into());
}

#[tokio::test]
async fn a_pinned_application_runs_on_its_server_alone() {
    let (plane, hosts) = Plane::with_hosts().await;
    plane.deploy(json!({"server_uuid": hosts[1]})).await;
    assert_eq!(plane.hosts.lock().asked("containers.create"), [hosts[1].clone()].into());
}

#[tokio::test]
async fn deployments_of_one_application_queue_a_duplicate_is_the_same_one_and_a_newer_replaces_a_waiting_one()
{
    let (plane, _) = Plane::with_hosts().await;
    let stuck = plane.queue(json!({"docker_registry_image_name": "deaf"})).await;
    plane.reaches(&stuck, State::HealthWaiting).await;
    let second = plane.queue(json!({})).await;
    let app = plane.deployment(&second).await.application_uuid;
    for method in ["GET", "POST"] {
        let answer = plane.ok(&format!("{method} /deploy?uuid={app}&force=false"), "").await;
        assert_eq!(answer["deployments"][0]["deployment_uuid"], second);
    }
    assert_eq!(plane.deployment(&second).await.status, "queued");
    let third = plane.queue(json!({"env": {"MORE": "x"}})).await;
    let replaced = plane.deployment(&second).await;
    assert!(replaced.status == "cancelled-by-user" && replaced.error.unwrap().contains(&third));
    assert_eq!(plane.get("/deployments").await.as_array().unwrap().len(), 2);

    plane.ok(&format!("POST /applications/{app}/stop"), "").await;
    for uuid in [stuck, third] {
        assert_eq!(plane.ended(&uuid).await.error.unwrap(), "the application was stopped");
    }
    assert_eq!(plane.hosts.owners(), [""; 0]);
}

#[tokio::test]
async fn a_restart_keeps_the_digest_and_a_deployment_reads_the_tag_again() {
    let (plane, _) = Plane::with_hosts().await;
    let first = plane.deploy(json!({})).await;
    plane.hosts.lock().pushes += 1;
    let act = async |verb| plane.act(&first, verb, json!({})).await;
    let restarted = act("restart").await;
    plane.assert_only(&restarted);
    assert_eq!(restarted.digest, first.digest);
    assert_ne!(act("start").await.digest, first.digest);
    let releases = plane.get(&format!("/applications/{}/releases", first.application_uuid)).await;
    assert_eq!((&releases[0]["serving"], &releases[2]["digest"]), (&json!(true), &json!(first.digest)));
}

#[tokio::test]
async fn deleting_an_application_in_mid_deployment_leaves_nothing() {
    let (plane, _) = Plane::with_hosts().await;
    let app = plane.deploy(json!({})).await.application_uuid;
    plane.hosts.script(|_, command| matches!(command, Command::ContainersStart(_)).then_some(Fault::Hang));
    plane.queue(json!({})).await;
    eventually("both releases exist", async || plane.hosts.owners().len() == 6).await;
    plane.ok(&format!("DELETE /applications/{app}"), "").await;
    eventually("containers, rules and routes are gone", async || {
        let world = plane.hosts.lock();
        world
            .hosts
            .values()
            .all(|host| host.containers.is_empty() && host.rules.is_empty() && host.files.is_empty())
    })
    .await;
}

#[tokio::test]
async fn a_log_goes_after_the_retention_and_its_deployment_stays() {
    let (plane, _) = Plane::with_hosts().await;
    let old = plane.deploy(json!({})).await.deployment_uuid;
    plane.sql("UPDATE deployments SET finished_at = 1").await;
    let new = plane.deploy(json!({})).await;
    eventually("the old log has gone", async || plane.deployment(old.as_str()).await.logs == "[]").await;
    assert_eq!(plane.deployment(new.deployment_uuid.as_str()).await.logs, new.logs);
}
