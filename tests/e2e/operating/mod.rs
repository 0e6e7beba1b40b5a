//! Running coolmesh for others: its own HTTPS, traces and metrics, and rented servers.

mod traces;

use std::{fs, net::TcpListener, time::Duration};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{CLOUD_TOKEN, CONTROL, Mishap, NET, Options, PACKAGES, Run, Service, Signal, WEB_IMAGE};

use crate::{
    scene::{Scene, eventually, in_lab},
    user::{column, hosts_of},
};

const COLLECTOR: &str = "198.51.100.1:4318";

#[test]
fn an_installation_serves_https_rents_a_server_and_is_followed_from_api_to_host() -> Result<()> {
    in_lab(&Options { hosts: 1, ..Options::default() }, |scene| {
        let collector = scene.in_network(NET, || Ok(TcpListener::bind(COLLECTOR)?))?;
        let root = scene.start_authority(Duration::from_secs(3600))?;
        configure(scene)?;
        has_metrics_and_health(scene)?;
        serves_its_own_domain(scene, &root)?;
        traces::a_request_is_one_trace(scene, &collector)?;
        a_rented_server_joins_takes_a_replica_and_is_destroyed(scene)
    })
}

/// The package stands in for the real one, which `make test-release` installs: it holds a link to the lab's coold.
fn configure(scene: &Scene) -> Result<()> {
    let version = coolmesh_schema::VERSION;
    let pack = format!(
        r#"cd /var/tmp; mkdir -p {PACKAGES} deb/DEBIAN deb/usr/bin; ln -s "$(command -v coold)" deb/usr/bin/coold; chmod -R 755 deb
           printf 'Package: coolmesh-agent\nVersion: {version}\nArchitecture: all\nMaintainer: lab\nDescription: agent\n' >deb/DEBIAN/control
           dpkg-deb --build deb {PACKAGES}/coolmesh-agent_{version}_$(dpkg --print-architecture).deb"#
    );
    scene.shell(CONTROL, &pack)?;
    let variables = [
        &format!("OTEL_EXPORTER_OTLP_ENDPOINT=http://{COLLECTOR}"),
        "OTEL_BSP_SCHEDULE_DELAY=200",
        "COOLMESH_HTTPS_LISTEN=0.0.0.0:443",
        "COOLMESH_HTTP_LISTEN=0.0.0.0:80",
        "COOLMESH_METRICS_LISTEN=127.0.0.1:9001",
        "COOLIFY_FLUX_METRICS_BIND=127.0.0.1:9002",
        "COOLIFY_COOLD_METRICS_BIND=127.0.0.1:9003",
    ];
    [CONTROL, "host1"].iter().try_for_each(|node| scene.set_variables(node, &variables))?;
    for service in [Service::Flux, Service::ControlPlane] {
        scene.stop(service, Signal::SIGTERM)?;
        scene.start(service)?;
    }
    scene.restart_coold("host1", Signal::SIGTERM)
}

/// Every series that the example alerts name is one that a program has.
fn has_metrics_and_health(scene: &Scene) -> Result<()> {
    let mut all = String::new();
    scene.api("/team", None)?;
    for (node, port) in [(CONTROL, 9001), (CONTROL, 9002), ("host1", 9003)] {
        assert_eq!(scene.shell(node, &format!("curl -sSf 127.0.0.1:{port}/health"))?, "OK");
        all += &scene.shell(node, &format!("curl -sSf 127.0.0.1:{port}/metrics"))?;
    }
    let words =
        include_str!("../../../packaging/alerts.yml").split(|c: char| c != '_' && !c.is_alphanumeric());
    for name in words.filter(|word| ["coolmesh_", "flux_", "coold_"].iter().any(|it| word.starts_with(it))) {
        // A family with no member yet is left out of a scrape.
        ensure!(
            all.lines().any(|line| line.starts_with(name)) || name == "coolmesh_cloud_servers",
            "nothing has {name}"
        );
    }
    Ok(())
}

fn serves_its_own_domain(scene: &Scene, root: &str) -> Result<()> {
    let address = scene.shell(CONTROL, "hostname -I")?.split(' ').next().unwrap_or_default().parse()?;
    scene.point("own.test", address)?;
    fs::write(scene.path(NET, "/var/lib/root.crt")?, root)?;
    ensure!(scene.shell(NET, "curl -s http://own.test/").is_err(), "port 80 is taken with no domain set");
    scene.json(&["settings", "--public-url", "https://own.test"])?;
    let curl =
        |rest: &str| scene.shell(NET, &format!("curl -sSf --max-time 20 --cacert /var/lib/root.crt {rest}"));
    assert_eq!(eventually("its certificate", || curl("https://own.test/api/health"))?, "OK");
    assert_eq!(
        curl("-Lo /dev/null -w %{url_effective} http://own.test/login?a=b")?,
        "https://own.test/login?a=b"
    );
    assert!(scene.shell(CONTROL, "coolmesh dashboard")?.starts_with("https://own.test/setup#"));
    Ok(())
}

fn a_rented_server_joins_takes_a_replica_and_is_destroyed(scene: &Scene) -> Result<()> {
    let cloud = scene.start_cloud()?;
    cloud.world().mishaps.push_back(Mishap::AnswerLost);
    scene
        .coolmesh(&["cloud", "connect", "hetzner", "--token-file", "-"])?
        .feed(&format!("{CLOUD_TOKEN}\r\n"))?;
    assert_eq!(column(&scene.json(&["cloud", "sizes"])?, "name"), ["large", "small"]);
    let host = std::thread::scope(|scope| {
        let order = scope
            .spawn(|| scene.json(&["cloud", "create", "rented", "--location", "north", "--size", "small"]));
        let machine =
            eventually("the order", || cloud.world().machines.first().cloned().context("there is none"))?;
        let host = scene.boot_machine(&machine)?;
        assert_eq!(order.join().ok().context("it panicked")??["phase"], "ready");
        anyhow::Ok(host)
    })?;
    scene.run(&host, &["dpkg", "--status", "coolmesh-agent"])?;
    eventually("it to be usable", || {
        let server = scene.json(&["status"])?["servers"][1].take();
        ensure!(
            server["settings"]["is_usable"] == true && server["version"] == coolmesh_schema::VERSION,
            "{server}"
        );
        Ok(())
    })?;

    scene.json(&["deploy", "--name", "web", "--image", WEB_IMAGE, "--replicas", "2"])?;
    assert_eq!(hosts_of(&scene.containers()?), ["host1", &host]);
    scene.json(&["cloud", "destroy", "rented"])?;
    assert_eq!(hosts_of(&scene.containers()?), ["host1", "host1"]);
    assert_eq!(Vec::from_iter(cloud.world().machines.iter().map(|it| it.is_deleted)), [true]);
    Ok(())
}
