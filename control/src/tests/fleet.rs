//! Following facts, configuring hosts and sweeping them.

use std::{process::Command, time::Duration};

use coolmesh_schema::{names::HostId, primitives::FirewallAllow};
use serde_json::json;

use super::{
    harness::{Plane, eventually, text},
    world::Host,
};

impl Plane {
    /// The path of the cluster's facts, and the host that they come from.
    async fn followed(&self) -> (String, HostId) {
        let path = format!("/clusters/{}/facts", text(&self.get("/clusters").await[0]["uuid"]));
        eventually("a replica is followed", async || self.get(&path).await["via"].is_string()).await;
        let via = text(&self.get(&path).await["via"]).parse().unwrap();
        (path, via)
    }
}

#[tokio::test]
async fn a_replica_that_lags_or_is_far_away_is_left_for_a_better_one() {
    let (mut plane, _) = Plane::with_hosts().await;
    plane.timing.slow_tick = Duration::from_millis(200);
    plane.restart().await;
    let flaws: [(_, fn(&mut Host)); 2] =
        [("lags", |host| host.lag = 7), ("is far away", |host| host.distance = Duration::from_millis(300))];
    for (flaw, cause) in flaws {
        let (path, followed) = plane.followed().await;
        plane.hosts.edit(&followed, cause);
        eventually(&format!("the one that {flaw} is left"), async || {
            plane.get(&path).await["via"].as_str().is_some_and(|now| now != followed.as_str())
        })
        .await;
        assert_eq!(plane.get(&path).await["lag"], 0);
        plane.hosts.edit(&followed, |host| host.lag = 0);
    }
}

#[tokio::test]
async fn facts_come_from_one_replica_and_from_another_when_it_goes() {
    let (mut plane, _) = Plane::with_hosts().await;
    plane.timing.quiet = super::harness::PATIENCE;
    plane.restart().await;
    plane.deploy(json!({})).await;
    let (path, first) = plane.followed().await;
    plane.hosts.lock().received.clear();
    plane.deploy(json!({})).await;
    assert_eq!(plane.hosts.lock().asked("mesh.watch"), [first.clone()].into());

    plane.power(&first, false).await;
    let facts = plane.get(&path).await;
    assert_eq!(plane.hosts.lock().asked("mesh.watch").len(), 2);
    assert!(facts["via"].is_string() && facts["via"] != json!(first));
    let containers = facts["containers"].as_array().unwrap();
    assert_eq!(containers.len(), 3);
    assert!(containers.iter().all(|fact| fact["host_alive"] == (fact["host_id"] != json!(first))));
}

#[tokio::test]
async fn a_lone_replica_is_left_for_one_whose_peers_have_no_stream() {
    let (plane, hosts) = Plane::with_hosts().await;
    plane.hosts.edit(&hosts[1], |host| host.is_connected = false);
    plane.hosts.edit(&hosts[0], |host| host.is_alive = false);
    eventually("the one is down, and not the two", async || {
        let servers = plane.get("/servers").await;
        (0..3).map(|index| text(&servers[index]["mesh_state"])).eq(["down", "alive", "alive"])
    })
    .await;
}

#[tokio::test]
async fn a_replica_that_is_cut_off_from_its_peers_is_left_for_the_larger_side() {
    let (plane, hosts) = Plane::with_hosts().await;
    plane.hosts.edit(&hosts[0], |host| host.is_alive = false);
    eventually("the one is down, and not the two", async || {
        let servers = plane.get("/servers").await;
        (0..3).map(|index| text(&servers[index]["mesh_state"])).eq(["down", "alive", "alive"])
    })
    .await;
}

#[tokio::test]
async fn configuration_that_a_host_loses_comes_back_on_the_slow_tick() {
    let (mut plane, hosts) = Plane::with_hosts().await;
    plane.deploy(json!({})).await;
    plane.timing.slow_tick = Duration::from_millis(100);
    plane.restart().await;
    eventually("it is configured", async || plane.get("/servers").await[0]["configured"] == true).await;
    plane.hosts.edit(&hosts[0], |host| (host.rules, host.ingress, host.files) = Default::default());
    eventually("it is back", async || {
        let host = &plane.hosts.lock().hosts[&hosts[0]];
        host.rules.len() == 2 && !host.ingress.is_empty() && host.domains() == ["web.test"]
    })
    .await;
}

#[tokio::test]
async fn a_host_gets_the_rules_when_it_connects_and_loses_only_stale_ones_of_ours() {
    let (plane, hosts) = Plane::with_hosts().await;
    plane.power(&hosts[2], false).await;
    plane.deploy(json!({})).await;
    plane.hosts.edit(&hosts[2], |host| {
        for id in ["coolmesh:ingress:default:gone", "operator"] {
            let rule = json!({"id": id, "namespace": "default", "src": "a", "dst": "b", "port": 1});
            let rule: FirewallAllow = serde_json::from_value(rule).unwrap();
            host.rules.insert(rule.id.clone(), rule);
        }
    });
    plane.power(&hosts[2], true).await;
    eventually("it is configured", async || plane.get("/servers").await[2]["configured"] == true).await;

    let world = plane.hosts.lock();
    let host = &world.hosts[&hosts[2]];
    assert_eq!(host.domains(), ["web.test"]);
    assert_eq!(
        json!(Vec::from_iter(host.rules.values())),
        json!([
            {"id": "coolmesh:ingress:default:web", "namespace": "default", "src": "coolify-v5-caddy", "dst": "service:web", "proto": "tcp"},
            {"id": "coolmesh:namespace:default", "namespace": "default", "src": "namespace:default", "dst": "namespace:default", "proto": "any"},
            {"id": "operator", "namespace": "default", "src": "a", "dst": "b", "proto": "tcp", "port": 1},
        ])
    );
}

#[tokio::test]
async fn an_edit_changes_no_route_and_frees_no_domain_until_it_is_deployed() {
    let (mut plane, hosts) = Plane::with_hosts().await;
    let app = plane.deploy(json!({})).await.application_uuid;
    plane.ok(&format!("PATCH /applications/{app}"), json!({"domains": "new.test"})).await;
    plane.restart().await;
    eventually("it is configured", async || plane.get("/servers").await[0]["configured"] == true).await;
    assert_eq!(plane.hosts.lock().hosts[&hosts[0]].domains(), ["web.test"]);
    let rival = json!({"docker_registry_image_name": "web", "ports_exposes": 80, "domains": "WEB.test"});
    assert_eq!(plane.send("POST /applications/dockerimage", &rival).await.0, 409);

    plane.deploy(json!({"domains": "new.test"})).await;
    eventually("the route moved", async || plane.hosts.lock().hosts[&hosts[0]].domains() == ["new.test"])
        .await;
    assert_eq!(plane.send("POST /applications/dockerimage", &rival).await.0, 201);
}

#[tokio::test]
async fn a_host_that_missed_a_rollout_is_swept_when_it_returns_of_our_containers_only() {
    let (plane, hosts) = Plane::with_hosts().await;
    plane.deploy(json!({})).await;
    plane.power(&hosts[2], false).await;
    let second = plane.deploy(json!({})).await;
    assert!(second.logs.contains("three is away"), "{}", second.logs);
    plane.hosts.edit(&hosts[2], |host| {
        let mut foreign = host.containers.values().next().unwrap().clone();
        (foreign.name, foreign.labels) = ("foreign".parse().unwrap(), [].into());
        host.containers.insert(foreign.name.clone(), foreign);
    });
    assert_eq!(plane.hosts.owners().len(), 4);

    plane.power(&hosts[2], true).await;
    eventually("the orphan is gone", async || plane.hosts.owners().len() == 3).await;
    plane.assert_only(&second);
    assert!(plane.hosts.lock().hosts[&hosts[2]].containers.contains_key("foreign"));
}

#[tokio::test]
async fn a_serving_endpoint_that_was_left_withdrawn_is_put_back() {
    let (plane, hosts) = Plane::with_hosts().await;
    plane.deploy(json!({})).await;
    plane
        .hosts
        .edit(&hosts[1], |host| host.endpoints.values_mut().for_each(|endpoint| endpoint.draining = true));
    eventually("it is in DNS again", async || plane.hosts.in_dns().len() == 3).await;
}

#[tokio::test]
async fn a_server_cannot_be_removed_until_its_replicas_are_gone() {
    let (plane, hosts) = Plane::with_hosts().await;
    let deployment = plane.deploy(json!({})).await;
    let app = &deployment.application_uuid;
    let server = format!("/servers/{}", hosts[0]);
    assert_eq!(plane.get(&format!("{server}/resources")).await[0]["name"], "web");
    assert_eq!(
        plane.get(&format!("{server}/domains")).await,
        json!([{"ip": "192.0.2.1", "domains": ["web.test"]}])
    );
    let (status, refusal) = plane.send(&format!("DELETE {server}"), "").await;
    assert_eq!(status, 400);
    assert!(text(&refusal["message"]).contains("one runs replicas of web"), "{refusal}");

    plane.act(&deployment, "stop", json!({})).await;
    plane.ok(&format!("DELETE {server}"), "").await;
    assert!(plane.hosts.lock().hosts[&hosts[0]].containers.is_empty());
    assert_eq!(plane.get(&format!("/applications/{app}")).await["status"], "exited:unhealthy");
}

#[tokio::test]
async fn the_real_caddy_accepts_the_ingress_configuration() {
    let (plane, hosts) = Plane::with_hosts().await;
    plane.deploy(json!({})).await;
    let config = plane.hosts.lock().hosts[&hosts[0]].ingress.clone();
    let file = plane.dir.path().join("caddy.json");
    std::fs::write(&file, config).unwrap();
    let homes = ["HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"].map(|name| (name, plane.dir.path()));
    let output = Command::new("caddy").args(["validate", "--config"]).arg(file).envs(homes).output();
    let output = output.expect("this test needs `caddy`, which `make test` installs");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
