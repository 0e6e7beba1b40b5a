use anyhow::Result;
use coolmesh_lab::Signal;
use coolmesh_schema::failure::FailureKind::{Denied, NotFound};
use serde_json::{Value, json};

use super::{HOST, Host, about, create, volumes::volume, with};

fn mounting(source: &str) -> Value {
    json!({"volumes": [format!("{source}:/host")]})
}

fn bind(name: &str, path: &str) -> Value {
    with(volume("create", name), json!({"options": {"type": "none", "o": "bind", "device": path}}))
}

fn configure(host: &Host, settings: &str) -> Result<()> {
    host.scene.configure(HOST, settings)?;
    host.scene.restart_coold(HOST, Signal::SIGTERM)
}

pub fn with_no_settings_every_way_out_is_denied(host: &Host) -> Result<()> {
    for (fields, cause) in [
        (json!({"privileged": true}), "allow_privileged"),
        (json!({"capabilities": ["NET_ADMIN"]}), "allowed_capabilities"),
        (json!({"devices": ["/dev/null"]}), "allowed_devices"),
        (json!({"networks": ["host"]}), "network namespace"),
        (json!({"network_mode": "host", "networks": ["coolify-default-mesh"]}), "network namespace"),
        (json!({"network_mode": "container:coolify-v5-caddy"}), "another's namespace"),
        (json!({"pid_mode": "host"}), "pid namespace"),
        (mounting("/var/tmp"), "allowed_mount_sources"),
    ] {
        host.rejects(create("denied", fields), Denied, cause)?;
    }
    host.rejects(bind("denied", "/var/tmp"), Denied, "allowed_mount_sources")?;
    host.finds_bad(create("denied", mounting("../etc")), "volumes[0]")?;
    assert_eq!((host.state("denied")?, host.entry("volumes.list", "denied")?), (Value::Null, Value::Null));
    Ok(())
}

pub fn the_settings_open_what_they_name_and_no_more(host: &Host) -> Result<()> {
    host.shell(
        "cd /var/tmp; mkdir -p open/a/inner open/b closed; echo shared >open/a/file; echo bound >open/b/file
        ln -s ../closed open/out; ln -s a open/alias",
    )?;
    configure(
        host,
        "allow_privileged = true\nallowed_capabilities = ['net_admin']\nallowed_devices = ['/dev/zero']
        allowed_host_namespaces = ['network', 'uts', 'pid']\nallowed_mount_sources = ['/var/tmp/open']",
    )?;
    for path in ["/var/tmp/closed", "/var/tmp/open/out", "/var/tmp/open/../closed"] {
        host.rejects(create("denied", mounting(path)), Denied, path)?;
        host.rejects(bind("denied", path), Denied, path)?;
    }
    host.rejects(create("denied", mounting("/var/tmp/open/absent")), NotFound, "make it first")?;
    host.rejects(create("denied", json!({"capabilities": ["SYS_ADMIN"]})), Denied, "SYS_ADMIN")?;
    host.rejects(create("denied", json!({"ipc_mode": "host"})), Denied, "ipc namespace")?;

    host.ok(bind("bound", "/var/tmp/open/b"))?;
    let fields = json!({"volumes": ["/var/tmp/open/alias:/a", "bound:/b"], "capabilities": ["NET_ADMIN"],
        "devices": ["/dev/zero:/dev/given"]});
    host.run("trusted", fields)?;
    let script = "cat /a/file /b/file; test -c /dev/given; ip address add 192.0.2.5/32 dev lo";
    assert_eq!(host.inside("trusted", script)?, "shared\nbound\n");
    host.rejects(create("denied", mounting("/var/tmp/open/a/inner")), Denied, "can write to")?;
    host.ok(about("stop", "trusted"))?;
    for folder in ["a", "b"] {
        host.shell(&format!("cd /var/tmp/open; mv {folder} away; ln -s ../closed {folder}"))?;
        host.rejects(about("start", "trusted"), Denied, "leads elsewhere")?;
        host.shell(&format!("cd /var/tmp/open; rm {folder}; mv away {folder}"))?;
    }

    let fields = json!({"network_mode": "host", "uts_mode": "host", "pid_mode": "host",
        "command": ["httpd", "-f", "-p", "127.0.0.1:8120"], "health_check": {"port": 8120}});
    host.run("native", fields)?;
    host.await_fact("native", "health", "healthy".into())?;
    assert_eq!(host.inside("native", "hostname; pidof coold >/dev/null")?, host.shell("hostname")?);
    host.ok(create("mighty", json!({"privileged": true})))?;
    assert_eq!(host.ok(about("inspect", "mighty"))?["HostConfig"]["Privileged"], true);

    configure(host, "allow_privileged = false\nallowed_host_namespaces = []")?;
    host.rejects(about("start", "mighty"), Denied, "privileged")?;
    host.rejects(about("restart", "native"), Denied, "namespace")?;
    assert_eq!(host.state("native")?, "running");
    ["trusted", "native", "mighty"].into_iter().try_for_each(|name| host.remove(name))
}
