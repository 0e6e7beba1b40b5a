use anyhow::Result;
use coolmesh_lab::Signal;
use coolmesh_schema::failure::FailureKind::Unavailable;
use serde_json::json;

use super::{HOST, Host, about, exec};
use crate::scene::eventually;

pub fn podmans_restart_stops_nothing(host: &Host) -> Result<()> {
    let started = || host.ok(about("inspect", "steady")).map(|mut it| it["State"]["StartedAt"].take());
    host.run("steady", json!({}))?;
    host.run("doomed", json!({}))?;
    let before = started()?;
    let mut attached = host.stream(exec("steady", "echo up; sleep 999"))?;
    attached.await_output("up")?;

    host.shell("kill -KILL $(jq .pid /var/lib/coolmesh/coold/runtime/podman.process); podman kill doomed")?;

    attached.finish()?.answer.refused(Unavailable, "Podman")?;
    host.await_fact("doomed", "state", "exited".into())?;
    assert_eq!(eventually("Podman to answer", started)?, before);
    assert!(!host.inside("steady", "ps")?.contains("999"));
    host.remove("doomed")?;
    host.remove("steady")
}

pub fn after_a_power_cut_each_container_follows_its_policy(host: &Host) -> Result<()> {
    let cases = [
        ("unless-stopped", "up", true),
        ("unless-stopped", "stopped", false),
        ("always", "stopped", true),
        ("on-failure", "up", false),
    ];
    let name = |policy, last| format!("{policy}.{last}");
    for (policy, last, _) in cases {
        let files = json!([{"path": "/key", "content": "kept"}]);
        host.run(&name(policy, last), json!({"restart_policy": policy, "files": files}))?;
        if last == "stopped" {
            host.ok(about("stop", &name(policy, last)))?;
        }
    }
    host.scene.restart_coold(HOST, Signal::SIGKILL)?;
    assert_eq!(host.state("always.stopped")?, "exited", "coold's own restart is no reboot");

    host.scene.off(HOST)?;
    host.scene.boot(HOST)?;

    assert_eq!(eventually("the host to return", || host.inside("unless-stopped.up", "cat /key"))?, "kept");
    for (policy, last, returns) in cases {
        assert_eq!(host.state(&name(policy, last))? == "running", returns, "{policy}, {last}");
    }
    Ok(())
}
