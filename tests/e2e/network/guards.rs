//! What a container cannot do, even with every capability in its own network.
//!
//! A datagram that must be dropped is followed by one that must arrive, and that has to be the first.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use coolmesh_lab::{Signal, wait};
use coolmesh_schema::network::{MESH_PORT, WIREGUARD_PORT};

use super::{
    Guest, Site,
    guest::{bind_udp, next_datagram},
    on_all, revoke, rule,
};

const PORT: u16 = 7000;

pub fn a_container_cannot_reach_its_host(site: &Site) -> Result<()> {
    let Site { scene, hosts, rogue, far, .. } = site;
    let own = scene.manifest.hosts[0].address;
    // No rule opens a host.
    on_all(hosts, rule("all", "rogue", "0.0.0.0/0", "tcp", PORT))?;
    wait::each([rogue.gateway, own, far.gateway], |address| rogue.expect_dropped((address, PORT).into()))?;

    let service = scene.in_network("host1", || bind_udp((Ipv4Addr::UNSPECIFIED, PORT).into()))?;
    let socket = rogue.bind_udp(0)?;
    for address in [rogue.gateway, own, Ipv4Addr::BROADCAST] {
        for port in [PORT, MESH_PORT, WIREGUARD_PORT] {
            socket.send_to(b"from a container", (address, port))?;
        }
    }
    assert_eq!(rogue.resolve("rogue.other")?, Some(rogue.address), "DNS is the one service that it has");
    service.send_to(b"from the host", (Ipv4Addr::LOCALHOST, PORT))?;
    assert_eq!(next_datagram(&service)?, "from the host");
    let tracked = scene.run("host1", &["cat", "/proc/net/nf_conntrack"])?;
    let from_rogue = format!("src={} dst={own} ", rogue.address);
    assert!(!tracked.contains(&from_rogue), "the host let something in:\n{tracked}");
    on_all(hosts, revoke("all"))
}

pub fn a_container_cannot_pass_for_another(site: &Site) -> Result<()> {
    let Site { scene, hosts, near, friend, rogue, .. } = site;
    hosts[0].ok(rule("udp", "friend", "near", "udp", PORT))?;
    hosts[0].ok(rule("tcp", "near", "friend", "tcp", 80))?;
    near.await_reach(friend)?;
    let (service, genuine) = (near.bind_udp(PORT)?, friend.bind_udp(0)?);
    let expect_dropped = |what: &str, from: Ipv4Addr, to: SocketAddr| -> Result<()> {
        rogue.inside(|| Ok(bind_udp((from, 0).into())?.send_to(what.as_bytes(), to)?))?;
        genuine.send_to(b"genuine", near.at(PORT))?;
        assert_eq!(next_datagram(&service)?, "genuine");
        Ok(())
    };
    let (stolen, stolen_mac) = (friend.address, mac_of(friend));
    let know_near = format!("ip neighbour replace {} lladdr {} dev eth0", near.address, mac_of(near));

    rogue.shell(&format!("{know_near}; ip address add {stolen}/32 dev eth0"))?;
    expect_dropped("a broadcast", rogue.address, (Ipv4Addr::BROADCAST, PORT).into())?;
    expect_dropped("another's address", stolen, near.at(PORT))?;

    rogue.shell(&format!("busybox arping -U -c 1 -I eth0 -s {stolen} {stolen}"))?;
    assert!(near.shell(&format!("ip neighbour show {stolen}"))?.contains(&stolen_mac));

    // A new agent must go by what the port was, not by what it now claims.
    rogue.shell(&format!("ip link set eth0 address {stolen_mac}; {know_near}"))?;
    scene.restart_coold("host1", Signal::SIGKILL)?;
    expect_dropped("another's address and MAC", stolen, near.at(PORT))?;
    near.await_reach(friend)
}

fn mac_of(guest: &Guest) -> String {
    format!("02:00:{}", guest.address.octets().map(|octet| format!("{octet:02x}")).join(":"))
}
