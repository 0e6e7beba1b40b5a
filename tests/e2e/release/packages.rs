//! The manual's install, from what `make dist` left, on bare hosts under a real systemd.

use std::{fs, time::Duration};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{CADDY_IMAGE, Load, Run, SYSTEM_PATH, WEB_IMAGE, WEB_PAGE, http::Request};

use crate::scene::{Scene, bare, conda, eventually, in_lab, repository};

const CONTROL: &str = "host1";
const SERVERS: [&str; 2] = ["host2", "host3"];

/// systemd as the first process of a namespace within the node. It is shown none of the machine's own
/// services, and can change neither the machine's `/tmp` nor its kernel's settings.
const BOOT: &str = r#"
    for folder in /usr/lib/systemd/system/*.wants /usr/lib/systemd/system-generators /etc/systemd/system /tmp; do
        mount -t tmpfs tmpfs "$folder"
    done
    for folder in /proc/sys/fs /proc/sys/kernel /proc/sys/vm; do mount --bind -o ro $folder $folder; done
    mkdir /etc/systemd/system/sysinit.target.wants
    ln -s /usr/lib/systemd/system/systemd-journald.service /etc/systemd/system/sysinit.target.wants
    : >/etc/fstab
    mount --make-rshared /
    exec env container=lab /usr/lib/systemd/systemd --unit=multi-user.target"#;

fn boot(scene: &Scene, host: &str) -> Result<()> {
    scene.allow_packages(host)?;
    scene.shell(host, "rm -f /usr/sbin/policy-rc.d")?;
    let dist = scene.path(host, "/var/tmp")?;
    for file in fs::read_dir(repository()?.join("dist")).context("run `make dist` first")? {
        let file = file?;
        fs::copy(file.path(), dist.join(file.file_name()))?;
    }
    let words = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec", BOOT];
    scene.start_daemon(host, "systemd", &words)?;
    eventually("systemd to start", || root(scene, host, "systemctl is-active multi-user.target")).map(drop)
}

/// As root would type it, with none of the lab's programs or variables.
fn root(scene: &Scene, host: &str, script: &str) -> Result<String> {
    let enter = r#"exec nsenter --target "$(pgrep -ox systemd)" --mount --pid --wdns=/var/tmp env -i HOME=/var/lib/home "$@""#;
    let mut command = scene.on(host, "sh")?;
    command.args(["-c", enter, "sh", &format!("PATH={SYSTEM_PATH}"), "sh", "-ec", script]);
    let said = command.finish_within(Duration::from_secs(180))?.checked();
    said.with_context(|| format!("`{script}` on {host}"))
}

#[test]
#[ignore = "`make test-release` runs it"]
fn packages_install_on_bare_hosts_deploy_an_app_and_upgrade_with_no_container_stopped() -> Result<()> {
    in_lab(&bare(3), |scene| {
        let outcome = install(scene)
            .and_then(|()| upgrade(scene))
            .and_then(|()| readme(scene))
            .and_then(|()| remove(scene));
        for host in [CONTROL, SERVERS[0]].iter().filter(|_| outcome.is_err()) {
            eprintln!("{:#}", root(scene, host, "journalctl --no-pager --lines=60").unwrap_or_default());
        }
        outcome
    })
}

fn install(scene: &Scene) -> Result<()> {
    [CONTROL].iter().chain(&SERVERS).try_for_each(|host| boot(scene, host))?;
    root(scene, CONTROL, "sha256sum --check SHA256SUMS; apt-get install -y ./coolmesh_*.deb")?;
    root(
        scene,
        CONTROL,
        "for work in foca cr-sqlite xterm.js; do grep -q $work /usr/share/doc/coolmesh/NOTICES; done",
    )?;
    eventually("the control plane to answer", || {
        root(scene, CONTROL, "coolmesh login </var/lib/coolmesh/control/root-token")
    })?;
    let users = root(
        scene,
        CONTROL,
        "ps -o user:20= -C coolmesh; ps -o user:20= -C flux; stat -c '%G %a' /run/coolify/flux.sock",
    )?;
    assert_eq!(
        Vec::from_iter(users.split_whitespace()),
        ["coolmesh", "coolmesh-flux", "coolmesh-flux", "660"]
    );
    assert!(root(scene, CONTROL, "coolmesh dashboard")?.contains("/setup#"));
    root(
        scene,
        CONTROL,
        "dpkg -L coolmesh | grep man1/coolmesh-deploy.1.gz; bash -n /usr/share/bash-completion/completions/flux",
    )?;

    let image = format!("--builder --ingress-image {CADDY_IMAGE}");
    root(scene, SERVERS[0], &format!("{} {image}", root(scene, CONTROL, "coolmesh servers add")?.trim()))?;
    let join = root(scene, CONTROL, "coolmesh servers add --no-install")?;
    root(
        scene,
        SERVERS[1],
        &format!("tar xf coolmesh-*.tar.gz; coolmesh-*/install.sh agent; {} {image}", join.trim()),
    )?;
    eventually("both servers to be ready", || {
        let status = root(scene, CONTROL, "coolmesh status")?;
        ensure!(
            status.lines().filter(|it| it.contains("ready") && it.contains(coolmesh_schema::VERSION)).count()
                == 2,
            "{status}"
        );
        Ok(())
    })?;
    root(
        scene,
        CONTROL,
        &format!("coolmesh deploy --name web --image {WEB_IMAGE} --port 80 --replicas 2 --domain web.test"),
    )?;
    for host in SERVERS {
        root(scene, host, "systemctl is-active coold; systemctl is-enabled coold")?;
        let ingress = scene.manifest.host(host)?.ingress.context("it has no ingress")?;
        assert_eq!(Request::get("web.test", "/").send(ingress)?.checked()?.body, WEB_PAGE);
    }
    Ok(())
}

fn upgrade(scene: &Scene) -> Result<()> {
    let ask = |script| SERVERS.iter().map(|host| root(scene, host, script)).collect::<Result<Vec<_>>>();
    let (containers, agents) =
        ("podman ps --sort id --format '{{.ID}} {{.Pid}}'", "systemctl show -p MainPID coold");
    let (before, old) = (ask(containers)?, ask(agents)?);
    let load = Load::http(
        scene.manifest.host(SERVERS[0])?.ingress.context("it has no ingress")?,
        "web.test",
        Duration::from_secs(30),
    );
    root(scene, CONTROL, "coolmesh backup before.backup; apt-get install -y --reinstall ./coolmesh_*.deb")?;
    for (host, upgrade) in SERVERS
        .iter()
        .zip(["apt-get install -y --reinstall ./coolmesh-agent_*.deb", "coolmesh-*/install.sh agent"])
    {
        root(scene, host, upgrade)?;
        eventually("the new agent to answer", || root(scene, host, "coold members"))?;
    }
    load.finish().checked()?;
    assert!(ask(agents)?.iter().zip(&old).all(|(new, old)| new != old), "an agent was not restarted");
    assert_eq!((before.concat().lines().count(), ask(containers)?), (4, before));
    Ok(())
}

/// Each `coolmesh` line of the README, as it is written. The lab's registry stands in for Docker Hub.
fn readme(scene: &Scene) -> Result<()> {
    let postgres = scene.add_engine("postgres", &conda()?)?;
    for host in SERVERS {
        let mirror = r#"printf '[[registry]]\nprefix="docker.io"\nlocation="198.51.100.1:5000"\ninsecure=true\n' >>/etc/containers/registries.conf"#;
        root(scene, host, &format!("{mirror}; pkill -HUP -f 'system servic[e]'"))?;
    }
    for (image, name) in [(WEB_IMAGE, "nginx:latest"), (&postgres, "postgres:17")] {
        root(
            scene,
            SERVERS[0],
            &format!("podman pull -q {image}; podman push -q {image} 198.51.100.1:5000/library/{name}"),
        )?;
    }
    let project = scene.path(CONTROL, "/var/tmp/shop")?;
    fs::create_dir(&project)?;
    fs::write(
        project.join("Dockerfile"),
        format!("FROM {WEB_IMAGE}\nCMD [\"httpd\", \"-f\", \"-p\", \"3000\"]\n"),
    )?;
    fs::write(project.join("compose.yaml"), "services:\n  front:\n    image: nginx\n")?;
    let readme = fs::read_to_string(repository()?.join("README.md"))?;
    let lines = Vec::from_iter(readme.lines().filter(|line| line.starts_with("    coolmesh ")));
    ensure!(lines.len() > 5, "the README has only {lines:?}");
    lines.iter().try_for_each(|line| root(scene, CONTROL, &format!("cd shop\n{line}")).map(drop))
}

fn remove(scene: &Scene) -> Result<()> {
    root(scene, CONTROL, "apt-get purge -y coolmesh; test ! -e /usr/bin/coolmesh; ! pgrep -x coolmesh")?;
    root(scene, SERVERS[0], "apt-get purge -y coolmesh-agent; test -s /var/lib/coolmesh/coold/host.key")?;
    root(
        scene,
        SERVERS[1],
        "coolmesh-*/install.sh --remove agent; test ! -e /usr/bin/coold -a -s /var/lib/coolmesh/coold/host.key",
    )?;
    root(scene, CONTROL, "tar xf coolmesh-*.tar.gz; coolmesh-*/install.sh control")?;
    assert!(
        eventually("the control plane to be back", || root(scene, CONTROL, "coolmesh apps"))?
            .contains("web.example.com")
    );
    Ok(())
}
