//! The firewall primitives.

use std::{
    io::{ErrorKind, Read, Write},
    net::TcpStream,
};

use anyhow::{Result, ensure};
use coolmesh_lab::{CONTROL, wait};
use coolmesh_schema::failure::FailureKind::NotFound;
use serde_json::json;

use super::{Guest, PUBLISHED, Site, on_all, revoke, rule};
use crate::scene::eventually;

pub fn a_bad_one_is_refused(site: &Site) -> Result<()> {
    let host = &site.hosts[0];
    host.finds_bad(rule("r", "a; flush ruleset", "near", "tcp", 80), "src")?;
    host.finds_bad(rule("r", "near", "10.210.1.256", "tcp", 80), "dst")?;
    host.finds_bad(rule("r", "near", "far", "icmp", 80), "proto")?;
    host.finds_bad(rule("r", "near", "far", "tcp", 0), "port")?;
    host.rejects(revoke("v5:none"), NotFound, "firewall rule not found: v5:none")?;
    host.finds_bad(json!({"type": "firewall.list", "namespace": "No Label"}), "namespace")?;
    assert_eq!(host.ok(json!({"type": "firewall.list"}))?, json!([]));
    Ok(())
}

pub fn one_opens_one_way_to_one_port_and_shows_its_names(site: &Site) -> Result<()> {
    let Site { hosts, near, friend, rogue, far, .. } = site;
    eventually("far's name to reach host1", || {
        ensure!(near.resolve("far.shop")? == Some(far.address));
        Ok(())
    })?;
    assert_eq!(rogue.resolve("far.shop")?, None);

    // The second replaces the first.
    on_all(hosts, rule("r", "rogue", "near", "tcp", 80))?;
    on_all(hosts, rule("r", "rogue", "far", "tcp", 80))?;
    rogue.await_reach(far)?;
    assert_eq!([rogue.resolve("far.shop")?, rogue.resolve("near.shop")?], [Some(far.address), None]);
    assert_eq!(far.resolve("rogue.other")?, None);
    let closed = [(rogue, far.at(81)), (rogue, near.at(80)), (far, rogue.at(80)), (friend, far.at(80))];
    wait::each(closed, |(from, to)| from.expect_dropped(to))?;

    let list = |namespace| hosts[0].ok(json!({"type": "firewall.list", "namespace": namespace}));
    let listed =
        json!([{"id": "r", "namespace": "shop", "src": "rogue", "dst": "far", "proto": "tcp", "port": 80}]);
    assert_eq!([list("")?, list("shop")?, list("other")?], [listed.clone(), listed, json!([])]);

    // Either host's refusal is enough.
    hosts[1].ok(revoke("r"))?;
    rogue.expect_dropped(far.at(80))?;
    hosts[0].ok(revoke("r"))?;
    assert_eq!(rogue.resolve("far.shop")?, None);
    Ok(())
}

pub fn one_follows_a_container_to_another_host(site: &Site) -> Result<()> {
    let Site { scene, hosts, near, .. } = site;
    let early = hosts[0].ok(rule("r", "near", "mover", "tcp", 80))?;
    assert!(early["id"] == "r" && early["output"].to_string().contains("no container mover"), "{early}");
    hosts[1].ok(rule("r", "near", "mover", "tcp", 80))?;

    for host in hosts {
        let mover = Guest::start(scene, host, "mover", "shop")?;
        near.await_reach(&mover)?;
        mover.delete()?;
    }
    let namesake = Guest::start(scene, &hosts[0], "mover", "other")?;
    hosts[0].ok(json!({"type": "mesh.wait", "positions": []}))?;
    near.expect_dropped(namesake.at(80))?;
    namesake.delete()?;
    on_all(hosts, revoke("r"))
}

pub fn revoking_one_cuts_its_connections_both_ways(site: &Site) -> Result<()> {
    for server in [&site.friend, &site.far] {
        on_all(&site.hosts, rule("cut", "near", server.name, "tcp", 7000))?;
        on_all(&site.hosts, rule("kept", "near", server.name, "tcp", 7001))?;
        let (mut cut, mut kept) = (site.near.connect(server, 7000)?, site.near.connect(server, 7001)?);
        on_all(&site.hosts, revoke("cut"))?;

        for ends in [&mut cut, &mut kept] {
            ends.iter_mut().rev().try_for_each(|end| end.write_all(b"x"))?;
        }
        let read = |mut end: TcpStream| end.read(&mut [0]).map_err(|error| error.kind());
        assert_eq!(cut.map(read), [Err(ErrorKind::ConnectionReset); 2], "to {}", server.name);
        assert_eq!(kept.map(read), [Ok(1); 2], "to {}", server.name);
    }
    on_all(&site.hosts, revoke("kept"))
}

pub fn a_freed_address_loses_its_tracked_connections(site: &Site) -> Result<()> {
    let Site { scene, hosts, near, .. } = site;
    let port = json!({"host_ip": "", "host_port": 8081, "container_port": 80, "protocol": "tcp"});
    let brief = Guest::start_with(scene, &hosts[0], "brief", "shop", &[port])?;
    let (freed, host) = (brief.address, scene.manifest.hosts[0].address);
    // A connection that stays open is tracked for days.
    let connect = |port: u16| eventually("the port", || Ok(TcpStream::connect((host, port))?));
    let _open = scene.in_network(CONTROL, || Ok([connect(8081)?, connect(PUBLISHED)?]))?;
    let is_tracked = |address| -> Result<bool> {
        Ok(scene.run("host1", &["cat", "/proc/net/nf_conntrack"])?.contains(&format!("={address} ")))
    };
    assert!(is_tracked(freed)?);

    brief.delete()?;
    eventually("its connections to be flushed", || {
        ensure!(!is_tracked(freed)?);
        Ok(())
    })?;
    assert!(is_tracked(near.address)?, "another container's connections were flushed too");
    crate::scene::until("its port to be closed", || {
        let refused = scene.in_network(CONTROL, || Ok(TcpStream::connect((host, 8081)).err()))?;
        Ok(refused.is_some_and(|error| error.kind() == ErrorKind::ConnectionRefused))
    })
}
