//! Traffic while coold restarts, and after its host has lost power.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{CONTROL, Load, NET, Signal, http::Request, wait};
use coolmesh_schema::network::ZONE;
use serde_json::json;

use super::{
    Guest, PUBLISHED, Site,
    guest::expect_caller,
    lookup::{Transport, lookup},
    on_all, rule,
};
use crate::{
    scene::{Scene, eventually},
    user::INGRESS,
};

/// Only a request that hangs outlasts this.
const DEADLINE: Duration = Duration::from_secs(10);

/// `rogue` may reach `far`, and `far` may reach `near`. host1's ingress leads to `far` by name.
pub fn open_the_ways(site: &Site) -> Result<()> {
    let proxy = json!({"handler": "reverse_proxy", "upstreams": [{"dial": format!("far.shop.{ZONE}:80")}],
        "transport": {"protocol": "http", "keep_alive": {"enabled": false}}});
    let config =
        json!({"apps": {"http": {"servers": {"s": {"listen": [":80"], "routes": [{"handle": [proxy]}]}}}}});
    site.hosts[0].ok(json!({"type": "ingress.apply", "format": "json", "config": config.to_string()}))?;
    site.hosts[0].ok(json!({"type": "networks.create", "name": "coolify-kept-mesh"}))?;
    for (id, src, dst) in
        [("a", "rogue", "far"), ("b", "far", "near"), ("c", INGRESS, "far"), ("d", "0.0.0.0/0", INGRESS)]
    {
        on_all(&site.hosts, rule(id, src, dst, "tcp", 80))?;
    }
    expect_open_ways(site)
}

pub fn expect_open_ways(site: &Site) -> Result<()> {
    let Site { scene, near, friend, rogue, far, .. } = site;
    rogue.await_reach(far)?;
    far.await_reach(near)?;
    for port in [80, PUBLISHED] {
        let visit = || Request::get("any.test", "/").send(on_host1(scene, port))?.checked();
        scene.in_network(NET, || eventually(&format!("port {port} of host1"), visit))?;
    }
    friend.inside(|| expect_caller(on_host1(scene, PUBLISHED), friend.address))?;
    wait::each([(rogue, near), (friend, far)], |(from, to)| from.expect_dropped(to.at(80)))?;
    assert_eq!([rogue.resolve("far.shop")?, rogue.resolve("near.shop")?], [Some(far.address), None]);
    Ok(())
}

pub fn a_restart_fails_no_request(site: &Site) -> Result<()> {
    let Site { scene, near, rogue, far, .. } = site;
    let runs = || {
        let script = "podman inspect --format '{{.Name}} {{.State.StartedAt}}' $(podman ps -q) | sort";
        wait::each(["host1", "host2"], |host| scene.shell(host, script))
    };
    let before = runs()?;
    let visits =
        |port| scene.in_network(CONTROL, || Ok(Load::http(on_host1(scene, port), "any.test", DEADLINE)));
    let loads = [
        ("rogue to far", by_name(rogue, far, Transport::Udp)?),
        ("far to near", by_name(far, near, Transport::Tcp)?),
        ("the ingress", visits(80)?),
        ("the published port", visits(PUBLISHED)?),
    ];
    let await_traffic = || loads.iter().try_for_each(|(_, load)| load.await_more(10));

    for (host, peer, signal) in [("host1", "host2", Signal::SIGTERM), ("host2", "host1", Signal::SIGKILL)] {
        await_traffic()?;
        scene.stop_coold(host, signal)?;
        await_down(scene, peer, 1)?;
        await_traffic()?;
        scene.start_coold(host)?;
        await_down(scene, peer, 0)?;
    }
    await_traffic()?;
    upgrade(scene, "host1")?;
    scene.restart_coold("host2", Signal::SIGTERM)?;
    await_traffic()?;

    for (what, load) in loads {
        load.finish().checked().context(what)?;
    }
    assert_eq!(runs()?, before);
    Ok(())
}

/// Runs the agent from another file, as a new version would. Its DNS standby must follow.
fn upgrade(scene: &Scene, host: &str) -> Result<()> {
    let script = r#"cp "$(command -v coold)" /var/tmp/coold; coold stop; /var/tmp/coold start >/dev/null
        readlink "/proc/$(jq .pid /var/lib/coolmesh/coold/runtime/dns.process)/exe""#;
    assert_eq!(scene.shell(host, script)?.trim(), "/var/tmp/coold");
    Ok(())
}

pub fn a_power_cut_needs_no_control_plane(site: &Site) -> Result<()> {
    let scene = site.scene;
    wait::each([CONTROL, "host1", "host2"], |node| scene.off(node))?;
    wait::each(["host1", "host2"], |host| scene.boot(host))?;
    expect_open_ways(site)?;
    let networks = scene.run("host1", &["coold", "call", r#"{"type": "networks.list"}"#])?;
    assert!(networks.contains("coolify-kept-mesh"), "{networks}");
    Ok(())
}

/// Waits until `host` holds this many others to be down.
pub fn await_down(scene: &Scene, host: &str, count: usize) -> Result<()> {
    eventually(&format!("{host} to hold {count} hosts to be down"), || {
        let members = scene.run(host, &["coold", "members"])?;
        ensure!(members.matches(" down ").count() == count, "{members}");
        Ok(())
    })
}

/// Each request looks its server up first.
pub fn by_name(from: &Guest, to: &Guest, transport: Transport) -> Result<Load> {
    let (gateway, name) = (from.gateway, format!("{}.shop", to.name));
    from.inside(|| {
        Ok(Load::start(DEADLINE, move || {
            let address =
                lookup(gateway, &name, transport)?.with_context(|| format!("{name} does not exist"))?;
            Request::get(&name, "/").send((address, 80).into())?.checked().map(drop)
        }))
    })
}

fn on_host1(scene: &Scene, port: u16) -> SocketAddr {
    (scene.manifest.hosts[0].address, port).into()
}
