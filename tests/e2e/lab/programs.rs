//! What runs on a node: its Podman and its coold.

use std::{fs, net::Ipv4Addr, process::Command, time::Duration};

use anyhow::Result;
use coolmesh_lab::{
    Load, Options, PRIVATE_IMAGE, REGISTRY_PASSWORD, REGISTRY_USER, Run, SYSTEM_PATH, Signal, WEB_IMAGE,
    http::Request,
};
use coolmesh_schema::failure::FailureKind;
use serde_json::json;

use super::{lab, saved};
use crate::{
    agent::Agent,
    scene::{PATIENCE, Scene, eventually, in_lab, other_podman},
};

#[test]
fn a_host_has_the_podman_the_registries_and_the_settings_that_were_asked_for() -> Result<()> {
    let options = Options { hosts: 1, ..Options::default() }.with_settings("host1", "log_level = 'debug'");
    in_lab(&options, |scene| {
        let podman = other_podman().map_or("podman".into(), |prefix| prefix.join("bin/podman"));
        let version = Command::new(podman).env("PATH", SYSTEM_PATH).arg("--version").run()?;
        let serving =
            scene.run("host1", &["podman", "--remote", "version", "--format={{.Server.Version}}"])?;
        assert_eq!(format!("podman version {serving}"), version);

        the_private_registry_wants_its_password(scene)?;
        refusals_come_whole(&scene.agent("host1")?)?;
        coold_restarts_alone(scene)?;
        let settings = fs::read_to_string(scene.path("host1", "/var/lib/coolmesh/coold/config.toml")?)?;
        assert!(settings.contains("log_level = \"debug\"") && settings.contains("advertise"), "{settings}");
        Ok(())
    })
}

fn the_private_registry_wants_its_password(scene: &Scene) -> Result<()> {
    let pull = |words: &[&str]| scene.run("host1", &[&["podman", "pull", "--quiet"], words].concat());
    let refusal = format!("{:#}", pull(&[PRIVATE_IMAGE]).expect_err("no password was given"));
    assert!(refusal.contains("authentication required"), "{refusal}");
    let private = pull(&[&format!("--creds={REGISTRY_USER}:{REGISTRY_PASSWORD}"), PRIVATE_IMAGE])?;
    let open = pull(&[WEB_IMAGE])?;
    assert_ne!(private, open);
    assert_eq!(pull(&["docker.io/library/web:1"])?, open);
    Ok(())
}

fn refusals_come_whole(agent: &Agent) -> Result<()> {
    agent.rejects(json!({"type": "containers.start", "id": "absent"}), FailureKind::NotFound, "absent")?;
    let nobody = Agent::new("nobody", "nobody".parse()?, agent.flux.clone());
    let plain = nobody.send(json!({"type": "containers.list"}))?;
    assert_eq!((plain.status, plain.message()), (404, "host not connected"));
    assert_eq!(nobody.stream(json!({"type": "containers.list"}))?.finish()?.answer.status, 404);
    Ok(())
}

fn coold_restarts_alone(scene: &Scene) -> Result<()> {
    let agent = scene.agent("host1")?;
    agent.ok(json!({"type": "containers.create", "name": "web", "image": WEB_IMAGE}))?;
    agent.ok(json!({"type": "containers.start", "id": "web"}))?;
    let inside = (Ipv4Addr::LOCALHOST, 80).into();
    let request = || Request::get("web", "/").send(inside);
    scene.in_container("host1", "web", || eventually("httpd", request))?;
    let load = scene.in_container("host1", "web", || Ok(Load::http(inside, "web", PATIENCE)))?;
    let nowhere = scene.in_network("net", || Ok(Load::http(inside, "web", Duration::from_secs(1))))?;

    let pid = || anyhow::Ok(saved(scene.dir())?.host("host1")?.pid);
    let first = pid()?;
    lab("restart", scene.dir())?.args(["host1", "--kill"]).run()?;
    assert!(pid()?.is_some() && pid()? != first);
    agent.ok(json!({"type": "containers.list"}))?;
    scene.stop_coold("host1", Signal::SIGTERM)?;
    assert_eq!(pid()?, None);

    load.await_more(3)?;
    load.finish().checked()?;
    let refused = nowhere.finish();
    assert_eq!(refused.failed, refused.sent);
    Ok(())
}
