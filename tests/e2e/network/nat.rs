//! Two public hosts and two behind NAT, on an underlay with a small MTU.

use std::{
    io::{self, Read, Write},
    thread,
};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Options, Signal, wait};
use serde_json::json;

use super::{
    Guest,
    guest::next_datagram,
    lookup::Transport,
    on_all,
    restarts::{await_down, by_name},
    take_over,
};
use crate::{
    agent::Agent,
    scene::{Scene, eventually, in_lab},
};

const UNDERLAY_MTU: u16 = 1340;
const BYTES: usize = 1 << 20;
const TUNNEL_MTU: &str = "1260";

#[test]
fn hosts_behind_nat_are_full_members_on_a_small_mtu() -> Result<()> {
    in_lab(&Options { hosts: 4, nat: 2, mtu: Some(UNDERLAY_MTU), ..Options::default() }, |scene| {
        let hosts = take_over(scene)?;
        let within = json!({"type": "firewall.allow", "id": "within", "namespace": "shop",
            "src": "namespace:shop", "dst": "namespace:shop", "proto": "any"});
        on_all(&hosts, within)?;
        let places = hosts.iter().zip(["one", "two", "three", "four"]);
        let guests = wait::each(places, |(host, name)| Guest::start(scene, host, name, "shop"))?;
        let (three, four) = (&guests[2], &guests[3]);

        let pairs = guests.iter().flat_map(|from| guests.iter().map(move |to| (from, to)));
        wait::each(pairs.filter(|(from, to)| from.name != to.name), |(from, to)| from.await_reach(to))?;
        large_transfers_arrive(scene, three, four).context("the MTU")?;

        let relay = relay_in_use(&hosts)?;
        let (relay, other) = (&guests[relay], &guests[1 - relay]);
        its_agent_may_restart(scene, &relay.host, three, four).context("the relay's restart")?;

        scene.off(&relay.host)?;
        three.await_reach(four).context("through the other public host")?;
        assert_eq!(hosts[relay_in_use(&hosts)?].name, other.host);

        // It has forgotten where their routers let it in, and they hold sessions that it has lost.
        scene.boot(&relay.host)?;
        wait::each([three, four], |hidden| relay.await_reach(hidden)).context("after a reboot").map(drop)
    })
}

fn large_transfers_arrive(scene: &Scene, from: &Guest, to: &Guest) -> Result<()> {
    for link in ["coolmesh-wg", "coolmesh0"] {
        let shown = scene.run(&from.host, &["ip", "link", "show", link])?;
        ensure!(shown.contains(&format!(" mtu {TUNNEL_MTU} ")), "{shown}");
    }
    let datagram = "x".repeat(4000);
    let service = to.bind_udp(7000)?;
    from.bind_udp(0)?.send_to(datagram.as_bytes(), to.at(7000))?;
    assert_eq!(next_datagram(&service)?, datagram);

    // With links that promise too much and no word of it by ICMP, only a clamped MSS gets through.
    for guest in [from, to] {
        let script = "ip link set eth0 mtu 1500
            nft 'table ip deaf { chain in { type filter hook input priority 0; ip protocol icmp drop; }; }'";
        guest.shell(script)?;
    }
    let [mut client, server] = from.connect(to, 7000)?;
    thread::scope(|scope| {
        scope.spawn(|| client.write_all(&vec![0; BYTES]));
        assert_eq!(io::copy(&mut server.take(BYTES as u64), &mut io::sink())?, BYTES as u64);
        Ok(())
    })
}

fn its_agent_may_restart(scene: &Scene, relay: &str, from: &Guest, to: &Guest) -> Result<()> {
    let load = by_name(from, to, Transport::Udp)?;
    scene.stop_coold(relay, Signal::SIGKILL)?;
    await_down(scene, &from.host, 1)?;
    load.await_more(20)?;
    scene.start_coold(relay)?;
    await_down(scene, &from.host, 0)?;
    load.await_more(20)?;
    load.finish().checked().map(drop)
}

/// Which of the public hosts it is, by the facts. Of the two behind NAT, the lower id chooses.
fn relay_in_use(hosts: &[Agent]) -> Result<usize> {
    let chooser = hosts[2..].iter().min_by_key(|host| &host.id).context("no host is behind NAT")?;
    eventually("a relay", || {
        let page = chooser.ok(json!({"type": "mesh.watch"}))?;
        let rows = page["changes"].as_array().into_iter().flatten();
        let nats = rows.map(|row| (&row["owner"], &row["change"]["put"]["body"]["wireguard"]["nat"]));
        let nats: Vec<_> = nats.filter(|(_, nat)| nat.is_object()).collect();
        ensure!(nats.len() == 2, "two hosts should be behind NAT: {nats:?}");
        let (_, nat) =
            nats.iter().find(|(owner, _)| *owner == chooser.id.as_str()).context("it is public")?;
        hosts[..2].iter().position(|host| nat["relay"] == host.id.as_str()).context("it has no relay")
    })
}
