//! Hosts' tokens that run out.

use std::fs;

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{CONTROL, Options, Service, Signal};

use crate::{
    agent::Agent,
    scene::{Scene, eventually, in_lab},
};

/// Restarts a program of the control node with its clock two hours ahead, when every token has expired.
fn skip_two_hours(scene: &Scene, service: Service, name: &str) -> Result<()> {
    let pid = scene.pid(service)?.context("it does not run")?;
    let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}"));
    let (variables, command) = (read("environ")?, read("cmdline")?);
    let mut words = vec!["env", "LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1"];
    words.extend(["FAKETIME=+2h", "FAKETIME_DONT_FAKE_MONOTONIC=1"]);
    words.extend(variables.split_terminator('\0').chain(command.split_terminator('\0')));
    scene.stop(service, Signal::SIGTERM)?;
    scene.start_daemon(CONTROL, name, &words)
}

#[test]
fn a_host_that_outslept_its_token_gets_back_in_unless_it_was_removed() -> Result<()> {
    in_lab(&Options { hosts: 2, ..Options::default() }, |scene| {
        let [kept, removed] = [scene.agent("host1")?, scene.agent("host2")?];
        let await_only = |ids: &[&Agent]| {
            eventually("the streams to settle", || {
                let streams = scene.flux()?.streams()?;
                ensure!(streams.iter().map(|it| &it.host_id).eq(ids.iter().map(|it| &it.id)), "{streams:?}");
                Ok(())
            })
        };
        scene.json(&["servers", "remove", "host2"])?;
        await_only(&[&kept])?;

        scene.stop_coold(&kept.name, Signal::SIGKILL)?;
        skip_two_hours(scene, Service::ControlPlane, "coolmesh")?;
        skip_two_hours(scene, Service::Flux, "flux")?;
        let token =
            || fs::read(scene.path(&kept.name, "/var/lib/coolmesh/coold/host-jwt")?).context("no token");
        let expired = token()?;
        scene.run(&kept.name, &["coold", "start"])?;

        await_only(&[&kept])?;
        assert!(token()? != expired);
        eventually("the removed host to be refused a new token", || {
            let log = scene.run(&removed.name, &["coold", "call", r#"{"type": "coold.logs"}"#])?;
            ensure!(log.contains("if it was removed, run `coold leave`"), "{log}");
            Ok(())
        })
    })
}
