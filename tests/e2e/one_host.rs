//! coolmesh on one machine: brought up, and taken away again.

use std::fs;

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Layout, Options, Run, WEB_IMAGE, WEB_PAGE, http::Request};

use crate::scene::{Scene, bare, eventually, in_lab, repository};

const HOST: &str = "host1";
/// The owner's own use of Podman, in a way that works under any cgroups and limits.
const PODMAN_RUN: &str =
    "podman --runtime runc run --publish 8080:80 --pids-limit 0 --ulimit nofile=1024 --ulimit nproc=1024";

#[test]
fn an_app_runs_under_each_version_of_cgroups_that_the_machine_has() -> Result<()> {
    let mounts = fs::read_to_string("/proc/self/mounts")?;
    let v1 = mounts.lines().any(|mount| mount.contains(" cgroup ") && !mount.contains("name="));
    let versions = [(v1, Layout::V1, "v1"), (mounts.contains(" cgroup2 "), Layout::V2, "v2")];
    assert!(versions.iter().any(|(mounted, ..)| *mounted), "the machine has no cgroups");
    for (_, layout, version) in versions.into_iter().filter(|(mounted, ..)| *mounted) {
        runs_an_app(layout, version).context(version)?;
    }
    Ok(())
}

fn runs_an_app(layout: Layout, version: &str) -> Result<()> {
    in_lab(&Options { hosts: 1, cgroups: Some(layout), ..Options::default() }, |scene| {
        let replicas = scene.deploy("hello")?;
        assert_eq!(
            scene.run(HOST, &["podman", "info", "--format={{.Host.CgroupsVersion}}"])?.trim(),
            version
        );
        scene.expect_served(&[HOST], &replicas, "hello")
    })
}

/// What `make up` does once it has built, with the programs on `path`.
pub fn deploy_hello(scene: &Scene, path: &str) -> Result<()> {
    let path = format!("PATH={path}");
    scene.run(HOST, &["env", &path, "coolmesh", "up"])?;
    let example = repository()?.join("examples/hello");
    let mut deploy = scene.on(HOST, "env")?;
    let said = deploy.args([&path, "COOLMESH=coolmesh"]).arg(example.join("deploy.sh")).run()?;
    assert!(
        said.contains("http://hello.localhost") && said.contains("http://127.0.0.1:8000/setup#"),
        "{said}"
    );
    let ingress = scene.manifest.host(HOST)?.ingress.context("it has no ingress")?;
    let page = Request::get("hello.localhost", "/").send(ingress)?.checked()?.body;
    assert_eq!(page, fs::read_to_string(example.join("index.html"))?);
    assert_eq!(scene.run(HOST, &["curl", "-sSf", "--max-time", "10", "http://hello.localhost/"])?, page);
    Ok(())
}

#[test]
fn down_leaves_an_idle_host_as_it_was() -> Result<()> {
    in_lab(&bare(1), |scene| {
        // Any use of Podman leaves netavark's shared chains behind, so they are there from the start.
        scene.shell(HOST, &format!("{PODMAN_RUN} --rm {WEB_IMAGE} true; sysctl -w net.ipv4.ip_forward=0"))?;
        up_and_down(scene, || Ok(()))
    })
}

#[test]
fn up_and_down_leave_alone_what_the_host_already_had() -> Result<()> {
    in_lab(&bare(1), |scene| {
        scene.shell(
            HOST,
            &format!(
                "ip link add theirs type bridge; ip address add 172.30.0.1/24 dev theirs
                 nft 'table inet theirs {{ chain in {{ type filter hook input priority 0; tcp dport 23 drop; }}; }}'
                 iptables -A INPUT -p tcp --dport 25 -j DROP
                 {PODMAN_RUN} --detach --name theirs {WEB_IMAGE}"
            ),
        )?;
        up_and_down(scene, || {
            let page =
                scene.run("net", &["curl", "-sSf", "--max-time", "10", "http://198.51.100.11:8080/"])?;
            assert_eq!(page, WEB_PAGE, "their container no longer answers");
            Ok(())
        })
    })
}

fn up_and_down(scene: &Scene, check_theirs: impl Fn() -> Result<()>) -> Result<()> {
    eventually("what the host runs to be ready", &check_theirs)?;
    // Podman's helpers outlast its commands for a moment.
    let before = eventually("the host to be at rest", || {
        let (found, again) = (survey(scene)?, survey(scene)?);
        ensure!(found == again && !found.contains(&"process podman".into()), "{found:#?}");
        Ok(found)
    })?;
    deploy_hello(scene, scene.shell(HOST, "echo $PATH")?.trim())?;
    check_theirs()?;
    let during = survey(scene)?;
    let lost: Vec<_> =
        before.iter().filter(|line| !during.contains(line) && !line.starts_with("net.")).collect();
    assert!(lost.is_empty(), "`up` took away {lost:#?}");

    for _twice in 0..2 {
        scene.run(HOST, &["coolmesh", "down"])?;
    }
    check_theirs()?;
    // The example built this image, so it is the user's to remove.
    scene.run(HOST, &["podman", "rmi", "localhost/coolmesh/hello"])?;
    eventually("the host to be as it was", || {
        let after = survey(scene)?;
        let lost: Vec<_> = before.iter().filter(|line| !after.contains(line)).collect();
        let left: Vec<_> = after.iter().filter(|line| !before.contains(line)).collect();
        ensure!(lost.is_empty() && left.is_empty(), "`down` took away {lost:#?} and left {left:#?}");
        Ok(())
    })
}

/// All that coolmesh might change on a host, a line for each thing.
fn survey(scene: &Scene) -> Result<Vec<String>> {
    let script = r#"
        ls /sys/class/net; ip -4 -oneline address; ip route; ip rule
        nft --stateless list ruleset; iptables -S; iptables -t nat -S
        sysctl net.ipv4.ip_forward; sysctl --all --pattern '^net.bridge.bridge-nf-call'
        podman ps --all --format 'container {{.ID}} {{.Names}} {{.Pid}} {{.StartedAt}}'
        podman network ls --format 'network {{.Name}}'
        podman images --format 'image {{.Repository}}'
        find /var/lib /run /etc -iname '*cool*' -not -path '/run/lab/*' -prune
        printf 'process %s\n' $(ps -e -o comm=)
    "#;
    Ok(scene.shell(HOST, script)?.lines().map(|line| line.trim().to_owned()).collect())
}
