//! The ingress, as Laravel starts and stops it.

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{
    WEB_PAGE,
    http::{Reply, Request},
};
use serde_json::{Value, json};

use super::{
    containers::App,
    rig::{LARAVEL, Rig},
    status::INGRESS,
};
use crate::scene::eventually;

const MAIN: &str = ":80 {\n\trespond /coolify-health 200\n\trespond 404\n}\n\nimport apps/*.caddy\n";
const RULE: &str = "v5-caddy-ingress:80";

fn apply(apps: &[Value]) -> Value {
    json!({"type": "ingress.apply", "kind": "caddy", "config": MAIN, "apps": apps, "mesh_network": "coolify-default-mesh"})
}

fn site(row: u32, domain: &str, directive: &str) -> Value {
    json!({"name": format!("app_{row}"), "config": format!("http://{domain} {{\n\t{directive}\n}}\n")})
}

fn allow(id: &str, src: &str, dst: &str) -> Value {
    json!({"type": "firewall.allow", "id": id, "namespace": "default", "src": src, "dst": dst, "proto": "tcp", "port": 80})
}

/// As a visitor from another machine, to the first server.
fn visit(rig: &Rig, domain: &str, path: &str) -> Result<Reply> {
    let address = (rig.manifest.host(rig.one.node)?.address, 80).into();
    rig.in_network(LARAVEL, || Request::get(domain, path).send(address))
}

fn await_page(rig: &Rig, domain: &str) -> Result<()> {
    assert_eq!(eventually(domain, || visit(rig, domain, "/")?.checked())?.body, WEB_PAGE);
    Ok(())
}

pub fn it_serves_its_hosts_apps_by_domain(rig: &Rig, near: &App, far: &App) -> Result<()> {
    let proxy = |to: &App| format!("reverse_proxy {}:80", to.domain_name());
    rig.laravel.track(&rig.one.id, INGRESS, None);
    rig.one.output(apply(&[site(1, "near.test", &proxy(near)), site(2, "far.test", &proxy(far))]))?;
    rig.one.output(allow(RULE, "0.0.0.0/0", INGRESS))?;

    assert_eq!(rig.one.listed(INGRESS)?.context("it is not listed")?["state"], "running");
    rig.laravel.await_status(&rig.one.id, INGRESS, "running")?;
    assert_eq!(visit(rig, "other.test", "/coolify-health")?.status, 200);
    assert_eq!(visit(rig, "other.test", "/")?.status, 404);
    await_page(rig, "near.test")
}

pub fn another_hosts_app_takes_a_rule(rig: &Rig, far: &App) -> Result<()> {
    let status = visit(rig, "far.test", "/")?.status;
    ensure!([502, 504].contains(&status), "with no rule it answers {status}");
    for server in [&rig.one, &rig.two] {
        server.output(allow("far", INGRESS, &far.name))?;
    }
    await_page(rig, "far.test")
}

pub fn a_rejected_caddyfile_gets_its_own_hint(rig: &Rig) -> Result<()> {
    let message = rig.one.fails(apply(&[site(3, "new.test", "nonsense")]), "validate Caddyfile")?;
    ensure!(!message.contains("Caddy ingress") && !message.contains("timed out"), "{message}");
    assert_eq!(visit(rig, "near.test", "/")?.body, WEB_PAGE);
    Ok(())
}

pub fn stopping_removes_it(rig: &Rig) -> Result<()> {
    rig.one.output(json!({"type": "firewall.revoke", "id": RULE}))?;
    rig.one.output(json!({"type": "ingress.stop", "kind": "caddy"}))?;
    assert_eq!(rig.one.listed(INGRESS)?, None);
    assert!(visit(rig, "near.test", "/").is_err());
    Ok(())
}
