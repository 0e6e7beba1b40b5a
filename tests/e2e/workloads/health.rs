use anyhow::{Result, ensure};
use coolmesh_lab::WEB_IMAGE;
use coolmesh_schema::failure::FailureKind::{Conflict, Invalid};
use serde_json::json;

use super::{Host, about, create, with};
use crate::scene::eventually;

pub fn each_kind_of_check_is_scheduled_and_runs_on_demand(host: &Host) -> Result<()> {
    let server = "httpd -p 80 -h /www";
    // The command passes only if its last argument arrives whole.
    let command = json!({"command": ["grep", "-q", "the coolmesh lab", "/www/index.html"]});
    let (hide, show) = ("mv /www/index.html /tmp", "mv /tmp/index.html /www");
    for (name, check, spoil, mend, cause) in [
        ("by-tcp", json!({"port": 80}), "killall httpd", server, "connection refused"),
        ("by-http", json!({"port": 80, "path": "/index.html"}), hide, show, "HTTP status 404"),
        ("by-command", command, hide, show, "No such file"),
    ] {
        let check = with(check, json!({"interval_ms": 300, "timeout_ms": 20_000, "retries": 2}));
        host.ok(create(
            name,
            json!({"command": ["sh", "-c", format!("{server}; sleep 600")], "health_check": check}),
        ))?;
        host.rejects(about("healthcheck.run", name), Conflict, "not running")?;
        host.ok(about("start", name))?;
        host.await_fact(name, "health", "healthy".into())?;
        assert_eq!(host.ok(about("healthcheck.run", name))?, json!({"healthy": true, "output": "healthy"}));

        host.inside(name, spoil)?;
        host.await_fact(name, "health", "unhealthy".into())?;
        let reply = host.ok(about("healthcheck.run", name))?;
        assert!(reply["healthy"] == false && reply["output"].to_string().contains(cause), "{reply}");
        host.inside(name, mend)?;
        host.await_fact(name, "health", "healthy".into())?;
        host.remove(name)?;
    }
    Ok(())
}

pub fn the_images_own_check_runs_on_demand(host: &Host) -> Result<()> {
    let recipe = format!("FROM {WEB_IMAGE}\nHEALTHCHECK CMD test -d /www");
    host.shell(&format!(
        "mkdir /var/tmp/recipe; echo '{recipe}' >/var/tmp/recipe/Containerfile
        podman build -q --format docker -t localhost/checked /var/tmp/recipe"
    ))?;
    host.run("checked", json!({"image": "localhost/checked"}))?;
    assert_eq!(host.ok(about("healthcheck.run", "checked"))?["healthy"], true);
    host.rejects(about("healthcheck.run", "coolify-v5-caddy"), Invalid, "has no health check")
}

pub fn a_command_that_hangs_is_ended(host: &Host) -> Result<()> {
    let script = "test -e /tmp/hung || { touch /tmp/hung; sleep 888; }; false";
    host.run("hung", json!({"health_check": {"command": ["sh", "-c", script], "timeout_ms": 1000}}))?;
    eventually("the first check to begin", || host.inside("hung", "test -e /tmp/hung"))?;
    eventually("its child to be ended", || {
        let processes = host.inside("hung", "ps -o args")?;
        ensure!(!processes.lines().any(|line| line == "sleep 888"), "{processes}");
        Ok(())
    })?;
    host.await_fact("hung", "health", "starting".into())?;
    host.remove("hung")
}
