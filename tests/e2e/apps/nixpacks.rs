//! A source with no Dockerfile, built by the real Nixpacks.

use std::fs;

use anyhow::Result;
use coolmesh_lab::{Signal, WEB_IMAGE};

use super::{folder, hosts};
use crate::scene::{in_lab, tools};

const HOST: &str = "host1";
/// In place of Nixpacks's own, which is on the internet. What it builds is started by `/bin/bash`.
const BASE: &str = "198.51.100.1:5000/base:1";

#[test]
#[ignore = "Nixpacks takes minutes to compile; `make test-nixpacks` does that and runs this"]
fn it_finds_how_to_start_a_source_and_no_secret_reaches_the_image() -> Result<()> {
    in_lab(&hosts(1), |scene| {
        let base = folder(&[
            ("Dockerfile", &format!("FROM {WEB_IMAGE}\nCOPY --chmod=755 bash /bin/\n")),
            ("bash", "#!/bin/sh\nexec sh \"$@\"\n"),
        ])?;
        let base = base.path().display();
        scene.shell(HOST, &format!("podman build -q -t {BASE} '{base}'; podman push -q {BASE}"))?;
        fs::copy(tools()?.join("cargo/bin/nixpacks"), scene.path(HOST, "/var/cache/nixpacks")?)?;
        let path = scene.shell(HOST, "echo $PATH")?;
        scene.set_variables(HOST, &[&format!("PATH={}:/var/cache", path.trim())])?;
        scene.restart_coold(HOST, Signal::SIGTERM)?;

        let project = folder(&[
            ("Procfile", "web: exec httpd -f -p 0.0.0.0:$PORT -h out\n"),
            ("nixpacks.toml", &format!("buildImage = '{BASE}'\n")),
        ])?;
        let deploy =
            format!("deploy '{}' --name web --port 3000 --domain web.test", project.path().display());
        scene.cli(&format!(
            "{deploy} --build-secret KEY=canary-key --build-command 'mkdir out\necho \"built\" ${{#KEY}} >out/index.html'"
        ))?;

        assert_eq!(scene.page("web.test", "/")?, "built 10\n");
        scene.shell(
            HOST,
            "podman save -qm -o /run/all.tar $(podman images -q 'localhost/coolmesh-build/*')",
        )?;
        assert_eq!(
            scene.shell(HOST, "grep -aoF -e canary -e 'built 10' /run/all.tar | sort -u")?,
            "built 10\n"
        );
        assert!(!scene.log_tails(usize::MAX).contains("canary"));

        let unknown = folder(&[("notes.txt", "")])?;
        let deploy = format!("deploy '{}' --name notes --port 80", unknown.path().display());
        scene.refuses(&deploy, "Nixpacks cannot build this source").map(drop)
    })
}
