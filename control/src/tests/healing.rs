//! Replicas that are replaced, and those that must not be.

use std::time::Duration;

use coolmesh_schema::{failure::FailureKind, names::HostId};
use serde_json::{Value, json};

use super::{
    harness::{Plane, eventually, text},
    hosts::Fault,
};
use crate::types::Deployment;

impl Plane {
    pub async fn with_short_grace() -> (Self, [HostId; 3]) {
        let (mut plane, hosts) = Self::with_hosts().await;
        plane.timing.grace = Duration::from_millis(500);
        plane.restart().await;
        (plane, hosts)
    }

    async fn replicas(&self, of: &Deployment) -> Vec<Value> {
        self.get(&format!("/applications/{}", of.application_uuid)).await["replica_status"]
            .as_array()
            .unwrap()
            .clone()
    }

    /// Waits until its replicas all serve, none of them on that host.
    async fn heals(&self, of: &Deployment, without: &HostId) {
        eventually("the replica is replaced", async || {
            let is_idle = self.get("/deployments").await == json!([]);
            is_idle
                && self
                    .replicas(of)
                    .await
                    .iter()
                    .all(|it| it["serving"] == true && it["server_uuid"] != json!(without))
        })
        .await;
    }

    /// Waits for an event of that kind, and gives its message.
    async fn event(&self, of: &Deployment, kind: &str) -> String {
        text(
            &self
                .finds(&format!("/applications/{}/events", of.application_uuid), |it| it["kind"] == kind)
                .await["message"],
        )
    }

    async fn stands(&self, host: &HostId, standing: &str) {
        eventually(standing, async || self.get(&format!("/servers/{host}")).await["standing"] == standing)
            .await;
    }
}

#[tokio::test]
async fn a_lost_hosts_replica_is_replaced_the_others_are_untouched_and_the_survivor_is_retired() {
    let (plane, hosts) = Plane::with_short_grace().await;
    let app = plane.deploy(json!({})).await;
    plane.hosts.lock().received.clear();
    plane.power(&hosts[2], false).await;
    plane.heals(&app, &hosts[2]).await;
    assert_eq!(plane.event(&app, "heal.started").await, "three is lost");
    assert!(plane.hosts.lock().asked("containers.stop").is_empty());
    assert_eq!(plane.hosts.owners().len(), 4);

    plane.power(&hosts[2], true).await;
    eventually("the survivor is gone", async || plane.hosts.owners().len() == 3).await;
    assert_eq!(plane.hosts.lock().asked("containers.stop"), [hosts[2].clone()].into());
}

#[tokio::test]
async fn a_host_that_its_peers_hear_keeps_its_replica_while_one_that_only_flux_hears_is_drained() {
    let (plane, hosts) = Plane::with_short_grace().await;
    let app = plane.deploy(json!({})).await;
    plane.hosts.edit(&hosts[1], |host| host.is_connected = false);
    plane.hosts.edit(&hosts[2], |host| host.is_alive = false);
    plane.stands(&hosts[2], "degraded").await;
    plane.heals(&app, &hosts[2]).await;
    let replicas = plane.replicas(&app).await;
    assert_eq!(replicas.iter().filter(|it| it["server_name"] == "two").count(), 1, "{replicas:?}");
    plane.stands(&hosts[1], "present").await;
}

#[tokio::test]
async fn a_region_that_vanishes_pauses_rescheduling_until_it_is_drained_and_survivors_are_adopted() {
    let (plane, hosts) = Plane::with_short_grace().await;
    let app = plane.deploy(json!({})).await;
    hosts[..2].iter().for_each(|host| plane.hosts.power(host, false));
    assert!(plane.event(&app, "heal.paused").await.contains("rescheduling is paused"));
    plane.stands(&hosts[0], "paused").await;
    assert_eq!(plane.hosts.owners().len(), 3);

    plane.ok(&format!("POST /servers/{}/drain", hosts[0]), "").await;
    eventually("one replica has moved", async || plane.hosts.owners().len() == 4).await;
    plane.power(&hosts[1], true).await;
    plane.heals(&app, &hosts[0]).await;
    let adopted = plane.hosts.lock().hosts[&hosts[1]].containers.len();
    assert_eq!(adopted, 1);
    assert!(plane.hosts.lock().asked("containers.stop").is_empty());
}

#[tokio::test]
async fn a_replica_with_a_volume_stays_with_it() {
    let (plane, _) = Plane::with_short_grace().await;
    let app = plane.deploy(json!({"replicas": 1, "volumes": "data:/data"})).await;
    let host: HostId = text(&plane.replicas(&app).await[0]["server_uuid"]).parse().unwrap();
    plane.power(&host, false).await;
    assert!(
        plane.event(&app, "heal.blocked").await.ends_with("is lost, but a replica stays with its volume")
    );
    let drain = plane.ok(&format!("POST /servers/{host}/drain"), "").await;
    assert_eq!(drain["remaining"][0]["obstacle"], "a replica stays with its volume");
    plane.ok(&format!("POST /servers/{host}/uncordon"), "").await;

    plane.hosts.edit(&host, |host| (host.containers, host.endpoints) = Default::default());
    plane.power(&host, true).await;
    eventually("it is made again", async || plane.replicas(&app).await[0]["serving"] == true).await;
    assert_eq!(plane.hosts.lock().asked("containers.create"), [host].into());
}

#[tokio::test]
async fn a_survivor_is_not_stopped_while_a_replica_is_unwell_and_a_failed_healing_is_tried_again() {
    let (plane, hosts) = Plane::with_short_grace().await;
    let app = plane.deploy(json!({})).await;
    plane.power(&hosts[2], false).await;
    plane.heals(&app, &hosts[2]).await;

    plane.hosts.script(|_, command| {
        (command.verb() == "containers.create").then_some(Fault::Refuse(FailureKind::Failed))
    });
    plane.hosts.edit(&hosts[0], |host| (host.containers, host.endpoints) = Default::default());
    plane.power(&hosts[2], true).await;
    plane.event(&app, "deployment.failed").await;
    assert_eq!(plane.hosts.lock().hosts[&hosts[2]].containers.len(), 1);
    assert!(plane.hosts.lock().asked("containers.stop").is_empty());

    plane.hosts.script(|_, _| None);
    eventually("there are just its three", async || {
        plane.replicas(&app).await.iter().all(|it| it["serving"] == true) && plane.hosts.owners().len() == 3
    })
    .await;
}

#[tokio::test]
async fn a_deployment_whose_host_is_lost_gives_up_without_waiting_for_its_deadline() {
    let (plane, hosts) = Plane::with_short_grace().await;
    let app = plane.deploy(json!({})).await;
    let doomed = hosts[2].clone();
    plane.hosts.script(move |host, command| {
        (*host == doomed && command.verb() == "containers.create").then_some(Fault::Hang)
    });
    let uuid = plane.queue(json!({})).await;
    eventually("it creates", async || plane.hosts.lock().hosts[&hosts[2]].containers.len() == 2).await;
    plane.power(&hosts[2], false).await;
    assert_eq!(plane.ended(&uuid).await.error.unwrap(), "three is lost");
    plane.heals(&app, &hosts[2]).await;
}

#[tokio::test]
async fn a_cordoned_server_keeps_its_replicas_and_a_drained_one_hands_them_over_first() {
    let (plane, hosts) = Plane::with_hosts().await;
    let app = plane.deploy(json!({})).await;
    let server = format!("/servers/{}", hosts[0]);
    plane.ok(&format!("POST {server}/cordon"), "").await;
    plane.act(&app, "scale", json!({"replicas": 6})).await;
    assert_eq!(plane.hosts.lock().hosts[&hosts[0]].containers.len(), 1);

    plane.hosts.lock().fewest_endpoints = 6;
    assert_eq!(
        plane.ok(&format!("POST {server}/drain"), "").await["remaining"][0]["application_name"],
        "web"
    );
    eventually("it is drained", async || {
        plane.get(&format!("{server}/drain")).await["remaining"] == json!([])
    })
    .await;
    assert_eq!(plane.hosts.owners().len(), 6);
    assert_eq!(plane.hosts.lock().fewest_endpoints, 6);
    plane.ok(&format!("DELETE {server}"), "").await;
}

#[tokio::test]
async fn a_drain_with_nowhere_to_go_says_why_and_moves_nothing() {
    let (plane, hosts) = Plane::with_hosts().await;
    let app = plane.deploy(json!({"replicas": 1, "server_uuid": hosts[0]})).await;
    let drain = plane.ok(&format!("POST /servers/{}/drain", hosts[0]), "").await;
    assert!(text(&drain["remaining"][0]["obstacle"]).contains("pinned to another server"), "{drain}");
    assert!(plane.event(&app, "heal.blocked").await.starts_with("one is being drained, but"));
    assert_eq!(plane.hosts.in_dns(), [app.deployment_uuid.as_str()]);
}

#[tokio::test]
async fn a_server_that_is_removed_by_force_has_its_replicas_replaced_but_no_volume_made_anew() {
    let (plane, hosts) = Plane::with_hosts().await;
    let web = plane.deploy(json!({})).await;
    let db = plane.deploy(json!({"name": "db", "domains": "", "replicas": 1, "volumes": "data:/data"})).await;
    let server = plane.replicas(&db).await[0]["server_uuid"].take();
    let stolen = hosts.iter().find(|host| json!(host) == server).unwrap();
    assert_eq!(plane.send(&format!("DELETE /servers/{stolen}"), "").await.0, 400);
    plane.ok(&format!("DELETE /servers/{stolen}?force=true"), "").await;

    plane.heals(&web, stolen).await;
    assert!(plane.event(&web, "heal.started").await.ends_with("has been removed"));
    assert!(plane.event(&db, "heal.blocked").await.contains("with its volume"));
    assert_eq!(plane.get("/volumes").await, json!([]));
    assert_eq!(plane.act(&db, "restart", json!({})).await.status, "finished");
    plane.heals(&db, stolen).await;
}
