//! Other programs that change what coold has set up.

use std::net::{Ipv4Addr, TcpListener, TcpStream};

use anyhow::{Result, ensure};
use coolmesh_lab::{CONTROL, NET, http::Request};
use coolmesh_schema::failure::FailureKind;
use serde_json::json;

use super::{Guest, PUBLISHED, Site, guest::expect_caller, restarts::expect_open_ways};
use crate::scene::{PATIENCE, eventually};

pub fn a_flushed_ruleset_comes_back_with_ports_and_masquerade(site: &Site) -> Result<()> {
    let Site { scene, hosts, near, friend, .. } = site;
    let tables = || scene.shell("host1", "nft list table inet coold; nft list table bridge coold");
    let before = tables()?;
    scene.run("host1", &["nft", "flush ruleset"])?;
    assert_eq!(eventually("the tables to come back", tables)?, before);
    expect_open_ways(site)?;

    let host = scene.manifest.hosts[0].address;
    let outside = scene.in_network(NET, || Ok(TcpListener::bind("198.51.100.1:0")?))?;
    let _client = near.inside(|| Ok(TcpStream::connect_timeout(&outside.local_addr()?, PATIENCE)?))?;
    assert_eq!(outside.accept()?.1.ip(), host, "it is not masqueraded");
    scene.in_network(CONTROL, || expect_caller((host, PUBLISHED).into(), [198, 51, 100, 2].into()))?;
    scene.in_network("host1", || {
        Request::get("near", "/").send((Ipv4Addr::LOCALHOST, PUBLISHED).into())?.checked()
    })?;

    // Podman finds its own rules gone, and must still stop and start containers.
    for guest in [near, friend] {
        hosts[0].ok(json!({"type": "containers.stop", "id": guest.name}))?;
        hosts[0].ok(json!({"type": "containers.start", "id": guest.name}))?;
    }
    Guest::start(scene, &hosts[0], "later", "shop")?.delete()?;
    expect_open_ways(site)
}

pub fn edits_to_the_tables_and_links_are_undone(site: &Site) -> Result<()> {
    let Site { scene, hosts, .. } = site;
    let ruleset = || scene.run("host2", &["nft", "list table inet coold"]);
    let before = ruleset()?;
    let edits = "insert rule inet coold forward accept; add chain inet coold stray; add table inet theirs";
    scene.run("host2", &["nft", edits])?;
    eventually("the edits to be undone", || {
        ensure!(ruleset()? == before);
        Ok(())
    })?;

    // The kernel sends no notice of this one.
    scene.shell("host2", "echo 0 >/proc/sys/net/ipv4/ip_forward")?;
    let reconcile = json!({"type": "firewall.reconcile"});
    assert_eq!(hosts[1].ok(reconcile.clone())?["output"], "firewall rules loaded: 4");
    assert_eq!(scene.shell("host2", "cat /proc/sys/net/ipv4/ip_forward")?.trim(), "1");
    scene.run("host2", &["nft", "list table inet theirs"])?;
    hosts[1].flux.send(&hosts[1].command(reconcile.clone()).fence("drift", 2))?.data()?;
    hosts[1].flux.send(&hosts[1].command(reconcile).fence("drift", 1))?.refused(FailureKind::Fenced, "")?;

    scene.run("host2", &["ip", "link", "delete", "coolmesh-wg"])?;
    expect_open_ways(site)
}
