//! Endpoints and rules against real Podman, with no control plane to interfere.

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Options, Run, Service, Signal, WEB_IMAGE};
use coolmesh_schema::primitives::*;
use serde_json::{Value, json};

use crate::{
    agent::Agent,
    scene::{Scene, eventually, in_lab},
};

const HOST: &str = "host1";

fn one_host(test: impl FnOnce(&Scene, &Agent) -> Result<()>) -> Result<()> {
    in_lab(&Options { hosts: 1, ..Options::default() }, |scene| {
        scene.stop(Service::ControlPlane, Signal::SIGTERM)?;
        let host = scene.agent(HOST)?;
        host.call::<ImagesPull>(json!({"reference": WEB_IMAGE}))?;
        test(scene, &host)
    })
}

fn web(name: &str) -> Value {
    json!({"name": name, "image": WEB_IMAGE, "networks": ["coolify-shop-mesh"],
        "health_check": {"port": 80, "path": "/", "interval_ms": 200}})
}

/// Starts a container as an endpoint of the service `web`, and gives its address once DNS does.
fn serve(host: &Agent, name: &str) -> Result<String> {
    host.call::<ContainersCreate>(web(name))?;
    host.call::<ContainersStart>(json!({"id": name}))?;
    let endpoint = json!({"id": name, "service": "web", "namespace": "shop", "port": 80, "container": name});
    host.call::<ServicesRegister>(json!({"endpoints": [endpoint]}))?;
    let address = lookup(host, name)?.pop().context("it has no name")?;
    eventually("the endpoint to be healthy", || {
        ensure!(lookup(host, "web")?.contains(&address));
        Ok(address.clone())
    })
}

fn lookup(host: &Agent, name: &str) -> Result<Vec<String>> {
    Ok(host.call::<DnsLookup>(json!({"name": format!("{name}.shop.coolify.internal")}))?.records)
}

fn await_web(host: &Agent, expected: &[&str]) -> Result<()> {
    eventually(&format!("web to be {expected:?}"), || {
        let found = lookup(host, "web")?;
        ensure!(found == expected, "it is {found:?}");
        Ok(())
    })
}

#[test]
fn an_endpoint_follows_its_container_whoever_changes_it() -> Result<()> {
    one_host(|scene, host| {
        let address = serve(host, "a")?;
        scene.run(HOST, &["podman", "exec", "a", "mv", "/www/index.html", "/tmp"])?;
        await_web(host, &[])?;
        scene.run(HOST, &["podman", "exec", "a", "mv", "/tmp/index.html", "/www"])?;
        await_web(host, &[&address])?;

        scene.run(HOST, &["podman", "kill", "a"])?;
        await_web(host, &[])?;
        host.call::<ContainersStart>(json!({"id": "a"}))?;
        await_web(host, &[&address])?;

        scene.run(HOST, &["coold", "stop"])?;
        scene.run(HOST, &["coold", "start"])?;
        let at_once =
            scene.run(HOST, &["coold", "sql", "--json", "SELECT address FROM endpoints WHERE healthy"])?;
        assert_eq!(serde_json::from_str::<Value>(&at_once)?, json!([{"address": address}]));
        let again = scene.on(HOST, "coold")?.args(["start", "--builder=true"]).finish()?;
        ensure!(again.stderr.contains("keeps the settings that it started with"), "{again:?}");

        // The service that coold started dies too, and coold must see to that.
        let service = scene.shell(HOST, "jq .pid /var/lib/coolmesh/coold/runtime/podman.process")?;
        scene.run(HOST, &["kill", "-KILL", service.trim()])?;
        scene.run(HOST, &["podman", "rm", "--force", "a"])?;
        eventually("the endpoint to go", || {
            ensure!(host.call::<ServicesEndpoints>(json!({}))?.is_empty());
            Ok(())
        })?;
        assert_ne!(serve(host, "a")?, address, "a freed address rests");
        Ok(())
    })
}

#[test]
fn a_rule_opens_one_way_to_one_port_until_it_is_revoked() -> Result<()> {
    one_host(|scene, host| {
        let rule = json!({"id": "r", "namespace": "shop", "src": "a", "dst": "service:web"});
        host.call::<FirewallAllow>(rule)?;
        let addresses = [serve(host, "a")?.parse()?, serve(host, "b")?.parse()?];
        let [a, b] = &scene.containers()?[..] else { anyhow::bail!("there should be two containers") };
        host.call::<MeshWait>(json!({"positions": []}))?;
        assert_eq!(scene.fetch(a, addresses[1])?.hostname, b.hostname);
        assert!(scene.is_dropped(b, addresses[0])?);

        host.call::<ServicesUnregister>(json!({"ids": ["b"], "drain": true}))?;
        host.call::<MeshWait>(json!({"positions": []}))?;
        assert_eq!(lookup(host, "web")?, [addresses[0].to_string()]);
        assert_eq!(
            scene.fetch(a, addresses[1])?.hostname,
            b.hostname,
            "a draining endpoint is still reached"
        );
        let stage = |id: &str, container: &str| {
            let endpoint =
                json!({"id": id, "service": "web", "namespace": "shop", "port": 80, "container": container});
            host.ok(json!({"type": "services.register", "endpoints": [endpoint], "stage": true}))
        };
        stage("a", "a")?;
        stage("new", "b")?;
        assert_eq!(lookup(host, "web")?, [addresses[0].to_string()], "staging changes no answer");

        assert_eq!(host.call::<FirewallList>(json!({"namespace": "shop"}))?.len(), 1);
        host.call::<FirewallRevoke>(json!({"id": "r"}))?;
        host.refuses::<FirewallRevoke>(json!({"id": "r"}), "firewall rule not found: r")?;
        assert!(scene.is_dropped(a, addresses[1])?);

        scene.run(HOST, &["nft", "delete table inet coold"])?;
        eventually("the table to come back", || scene.run(HOST, &["nft", "list table inet coold"]))?;
        assert!(scene.is_dropped(a, addresses[1])?);
        Ok(())
    })
}
