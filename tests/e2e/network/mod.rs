//! Networks, the firewall and the overlay, driven through Flux's socket with no control plane.

mod drift;
mod guards;
mod guest;
mod lookup;
mod nat;
mod networks;
mod restarts;
mod rules;
mod settings;

use anyhow::{Context, Result};
use coolmesh_lab::{Options, Service, Signal, WEB_IMAGE, wait};
use serde_json::{Value, json};

use self::guest::Guest;
use crate::{
    agent::Agent,
    scene::{Scene, in_lab, steps},
};

/// The host's port that leads to `near`.
const PUBLISHED: u16 = 8080;

/// `near` and `friend` are on host1 and `far` is on host2, all in `shop`. `rogue` is on host1, in `other`.
struct Site<'a> {
    scene: &'a Scene,
    hosts: Vec<Agent>,
    near: Guest<'a>,
    friend: Guest<'a>,
    rogue: Guest<'a>,
    far: Guest<'a>,
}

type Step = (&'static str, fn(&Site) -> Result<()>);

#[test]
fn the_firewall_follows_names_and_guards_containers_and_the_host() -> Result<()> {
    on_site(steps![
        networks::are_listed_while_created_or_used,
        rules::a_bad_one_is_refused,
        rules::one_opens_one_way_to_one_port_and_shows_its_names,
        rules::one_follows_a_container_to_another_host,
        rules::revoking_one_cuts_its_connections_both_ways,
        rules::a_freed_address_loses_its_tracked_connections,
        guards::a_container_cannot_reach_its_host,
        guards::a_container_cannot_pass_for_another,
        settings::name_the_mtu_and_the_resolver,
    ])
}

#[test]
fn traffic_outlasts_drift_restarts_and_a_power_cut() -> Result<()> {
    on_site(steps![
        restarts::open_the_ways,
        drift::a_flushed_ruleset_comes_back_with_ports_and_masquerade,
        drift::edits_to_the_tables_and_links_are_undone,
        restarts::a_restart_fails_no_request,
        restarts::a_power_cut_needs_no_control_plane,
    ])
}

fn on_site(steps: &[Step]) -> Result<()> {
    in_lab(&Options { hosts: 2, ..Options::default() }, |scene| {
        let hosts = take_over(scene)?;
        let port = json!({"host_ip": "", "host_port": PUBLISHED, "container_port": 80, "protocol": "tcp"});
        let site = Site {
            scene,
            near: Guest::start_with(scene, &hosts[0], "near", "shop", &[port])?,
            friend: Guest::start(scene, &hosts[0], "friend", "shop")?,
            rogue: Guest::start(scene, &hosts[0], "rogue", "other")?,
            far: Guest::start(scene, &hosts[1], "far", "shop")?,
            hosts,
        };
        steps.iter().try_for_each(|(name, step)| step(&site).context(*name))
    })
}

/// Stops the control plane, and gives the hosts, each with the image.
fn take_over(scene: &Scene) -> Result<Vec<Agent>> {
    scene.stop(Service::ControlPlane, Signal::SIGTERM)?;
    wait::each(&scene.manifest.hosts, |host| {
        let agent = scene.agent(&host.name)?;
        agent.ok(json!({"type": "images.pull", "reference": WEB_IMAGE})).map(|_| agent)
    })
}

fn rule(id: &str, src: &str, dst: &str, proto: &str, port: u16) -> Value {
    json!({"type": "firewall.allow", "id": id, "namespace": "shop", "src": src, "dst": dst, "proto": proto, "port": port})
}

fn revoke(id: &str) -> Value {
    json!({"type": "firewall.revoke", "id": id})
}

fn on_all(hosts: &[Agent], command: Value) -> Result<()> {
    wait::each(hosts, |host| host.ok(command.clone())).map(drop)
}
