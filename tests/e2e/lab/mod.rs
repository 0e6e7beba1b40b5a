//! The lab keeps its own promises, on which every other test rests.

mod nat;
mod programs;

use std::{
    fs,
    io::{ErrorKind, Read},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Impairment, Kind, Lab, Manifest, Options, Run, Service, wait};
use coolmesh_schema::primitives::{DnsLookup, ServicesRegister};
use serde_json::json;

use crate::scene::{PATIENCE, Scene, bare, eventually, folder, in_lab, program, take_turn};

fn lab(verb: &str, dir: &Path) -> Result<Command> {
    let mut command = program("lab")?;
    command.args([verb, "--dir"]).arg(dir);
    Ok(command)
}

fn saved(dir: &Path) -> Result<Manifest> {
    Ok(serde_json::from_slice(&fs::read(dir.join("lab.json"))?)?)
}

fn reaches(scene: &Scene, from: &str, to: &str) -> Result<bool> {
    pings(scene, from, scene.manifest.host(to)?.address)
}

fn pings(scene: &Scene, from: &str, to: Ipv4Addr) -> Result<bool> {
    Ok(scene.on(from, "busybox")?.args(["ping", "-c1", "-W1", &to.to_string()]).finish()?.status.success())
}

#[test]
fn a_node_is_a_machine_of_its_own_with_no_route_out() -> Result<()> {
    in_lab(&bare(2), |scene| {
        let on = |script: &str| -> Result<Command> {
            let mut command = lab("on", scene.dir())?;
            command.args(["host2", "--", "sh", "-c", script]);
            Ok(command)
        };
        assert_eq!(on("hostname; cat")?.feed("piped")?, "host2\npiped");
        let failed = on("echo problem >&2; exit 7")?.finish()?;
        assert_eq!((failed.status.code(), &*failed.stderr), (Some(7), "problem\n"));
        assert_eq!(on("kill -KILL $$")?.finish()?.status.code(), Some(137));

        for node in ["net", "host1"] {
            assert_eq!(scene.shell(node, "ip route show default; ip -6 route show default")?, "");
        }
        assert_eq!(scene.shell("host1", "sysctl -n net.ipv4.ip_forward")?, "0\n");
        // Whether crun works on a hybrid machine hangs on this list.
        let list = "/sys/fs/cgroup/unified/cgroup.controllers";
        assert_eq!(scene.run("host1", &["cat", list]).ok(), fs::read_to_string(list).ok());
        scene.shell("host1", "touch /etc/mark /var/lib/mark /run/mark")?;
        scene.shell("host2", "test ! -e /etc/mark; test ! -e /var/lib/mark; test ! -e /run/mark")?;
        assert!(!Path::new("/etc/mark").exists());

        scene.off("host1")?;
        scene.boot("host1")?;
        scene.shell("host1", "test -e /etc/mark; test -e /var/lib/mark; test ! -e /run/mark")?;
        assert!(reaches(scene, "host2", "host1")?);
        Ok(())
    })
}

#[test]
fn a_power_cut_tells_no_peer() -> Result<()> {
    in_lab(&bare(2), |scene| {
        let address = scene.manifest.host("host1")?.address;
        let listener = scene.in_network("host1", || Ok(TcpListener::bind((address, 7000))?))?;
        listener.set_nonblocking(true)?;
        let mut caller = scene.on("host2", "busybox")?;
        caller.args(["nc", &address.to_string(), "7000", "-e", "sleep", "600"]);
        let mut caller = caller.spawn()?;
        let (mut stream, _): (TcpStream, _) = eventually("the call", || Ok(listener.accept()?))?;

        scene.off("host2")?;
        assert_eq!(
            eventually("the caller to end", || caller.try_wait()?.context("it runs"))?.code(),
            Some(137)
        );
        stream.set_read_timeout(Some(Duration::from_secs(1)))?;
        assert_eq!(stream.read(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
        Ok(())
    })
}

#[test]
fn a_cut_parts_its_nodes_from_the_rest_until_it_heals() -> Result<()> {
    in_lab(&bare(3), |scene| {
        lab("cut", scene.dir())?.args(["host1", "host2"]).run()?;
        scene.off("host2")?;
        scene.boot("host2")?;
        assert!(reaches(scene, "host1", "host2")?);
        assert!(!reaches(scene, "host2", "host3")? && !reaches(scene, "host3", "host1")?);
        lab("heal", scene.dir())?.run()?;
        assert!(reaches(scene, "host2", "host3")?);
        Ok(())
    })
}

#[test]
fn a_link_delays_and_loses_packets_between_its_regions_only() -> Result<()> {
    in_lab(&Options { regions: vec!["eu".parse()?, "us".parse()?], ..bare(3) }, |scene| {
        let socket = |host: &str| -> Result<UdpSocket> {
            let address = scene.manifest()?.host(host)?.address;
            let socket = scene.in_network(host, || Ok(UdpSocket::bind((address, 0))?))?;
            socket.set_read_timeout(Some(PATIENCE))?;
            Ok(socket)
        };
        lab("link", scene.dir())?.args(["eu", "us", "--delay", "150"]).run()?;
        let (eu, us, also_us) = (socket("host1")?, socket("host2")?, socket(&scene.add()?)?);
        for (from, to) in [(&eu, &us), (&us, &eu), (&eu, &also_us)] {
            let sent = Instant::now();
            from.send_to(b"late", to.local_addr()?)?;
            assert_eq!(to.recv_from(&mut [0; 8])?, (4, from.local_addr()?));
            assert!(sent.elapsed() >= Duration::from_millis(150));
        }

        let (one, other) = (&scene.manifest.hosts[0].region, &scene.manifest.hosts[1].region);
        scene.link(other, one, Impairment { delay_ms: 0, loss_percent: 50.0 })?;
        for _ in 0..200 {
            eu.send_to(b"", us.local_addr()?)?;
        }
        // A link keeps order, so the first of these to arrive comes after all of those.
        let (mut arrived, mut buffer) = (0, [0; 8]);
        us.set_nonblocking(true)?;
        eventually("the last packet", || {
            eu.send_to(b"end", us.local_addr()?)?;
            while us.recv(&mut buffer)? == 0 {
                arrived += 1;
            }
            Ok(())
        })?;
        assert!((50..=150).contains(&arrived), "{arrived} of 200 arrived");

        scene.link(one, other, Impairment { delay_ms: 0, loss_percent: 100.0 })?;
        assert!(!reaches(scene, "host1", "host2")? && reaches(scene, "host1", "host3")?);
        Ok(())
    })
}

#[test]
fn down_removes_all_of_a_lab_that_crashed_as_it_came_up_and_nothing_else() -> Result<()> {
    in_lab(&bare(1), |neighbour| {
        let parent = tempfile::tempdir_in("/var/tmp")?;
        let dir = parent.path().join("a long name, with: odd parts ".repeat(5));
        fs::create_dir(&dir)?;
        fs::write(dir.join("mine"), "")?;

        let mut up = lab("up", &dir)?.args(["--hosts", "2"]).spawn()?;
        let seen = eventually("a host to join", || {
            let manifest = Lab::open(&dir)?.manifest()?;
            let agent = manifest.host("host1")?.pid.context("coold does not run")?;
            // The socket's path starts with the name that the lab goes by on the machine.
            let name = manifest.controls[0].flux_socket.iter().nth(2).context("the path is short")?;
            Ok((agent, name.to_owned()))
        });
        up.kill()?;
        up.wait()?;
        let traces = || {
            let name = &seen.as_ref().ok()?.1;
            let mut find = Command::new("find");
            Some(find.args(["/run", "/sys/fs/cgroup", "-name"]).arg(name).arg("-prune").finish().ok()?.stdout)
        };
        let during = traces();
        lab("down", &dir)?.run()?;

        let after = traces();
        assert!(!Path::new(&format!("/proc/{}", seen?.0)).exists());
        assert!(during.is_some_and(|found| found.contains("/sys/fs/cgroup")));
        assert_eq!(after.as_deref(), Some(""));
        assert_eq!(
            fs::read_dir(&dir)?.flatten().map(|entry| entry.file_name()).collect::<Vec<_>>(),
            ["mine"]
        );
        lab("down", &dir)?.run()?;
        neighbour.run("host1", &["true"]).map(drop)
    })
}

#[test]
fn bad_requests_are_refused_with_their_cause() -> Result<()> {
    let refused = |dir: &Path, words: &[&str], cause: &str| {
        let finished = lab(words[0], dir)?.args(&words[1..]).finish()?;
        ensure!(!finished.status.success() && finished.stderr.contains(cause), "{words:?}: {finished:?}");
        Ok(())
    };
    {
        let (_turn, dir) = (take_turn()?, folder()?);
        refused(&dir, &["up", "--controls", "2"], "one control node")?;
        refused(&dir, &["up", "--hosts", "0"], "1 to 240 hosts")?;
        refused(&dir, &["up", "--hosts", "2", "--nat", "2"], "at least one host must be left outside NAT")?;
        refused(&dir, &["up", "--mesh-only", "--nat", "1"], "a mesh-only lab has no NAT")?;
        refused(&dir, &["up", "--mtu", "575"], "from 576 to 9000")?;
        refused(&dir, &["up", "--podman", "/nowhere"], "/nowhere/bin/podman is missing")?;
        refused(&dir, &["up", "--mesh-only", "--set", "host9:a=1"], "there is no node \"host9\"")?;
        refused(&dir, &["up", "--mesh-only", "--set", "host1:a"], "the settings for host1")?;
        refused(&dir, &["add"], "there is no lab")?;
        assert!(!dir.exists());
    }
    in_lab(&bare(1), |scene| {
        refused(scene.dir(), &["up", "--bare"], "already holds a lab")?;
        refused(scene.dir(), &["off", "host9"], "the nodes are net, host1")?;
        refused(scene.dir(), &["off", "net"], "stays on")?;
        refused(scene.dir(), &["restart", "host1"], "coold does not run on host1")?;
        refused(scene.dir(), &["link", "default", "mars", "--delay", "1"], "no region mars")?;
        refused(scene.dir(), &["link", "a", "b", "--delay", "1", "--loss", "101"], "from 0 to 100")?;
        scene.off("host1")?;
        refused(scene.dir(), &["on", "host1", "--", "true"], "host1 is off")
    })
}

#[test]
fn a_mesh_only_lab_replicates_on_loopback_and_keeps_its_manifest_current() -> Result<()> {
    in_lab(&Options { kind: Kind::MeshOnly, ..Options::default() }, |scene| {
        assert_eq!(scene.pid(Service::ControlPlane)?, None);
        let (flux, first) = (scene.flux()?, scene.manifest.host("host1")?);
        let endpoint = json!({"id": "e", "service": "db", "namespace": "default", "port": 5432, "address": "203.0.113.7"});
        flux.dispatch(first.id()?, &ServicesRegister { endpoints: vec![serde_json::from_value(endpoint)?] })?;
        let await_records = |host: &str, expected: &[&str]| {
            let lookup = DnsLookup { name: "db.default.coolify.internal".into(), record: None };
            wait::until(&format!("{expected:?} on {host}"), PATIENCE, || {
                let answer = flux.dispatch(saved(scene.dir())?.host(host)?.id()?, &lookup)?;
                ensure!(answer.records == expected, "{answer:?}");
                Ok(())
            })
        };
        assert_eq!(lab("add", scene.dir())?.run()?, "host4\n");
        assert_eq!(scene.pid(Service::ControlPlane)?, None);
        await_records("host4", &["203.0.113.7"])?;

        let listeners = Command::new("ss").arg("-Hlntup").run()?;
        for host in saved(scene.dir())?.hosts {
            let owner = format!("pid={},", host.pid.context("coold does not run")?);
            let lines = listeners.lines().filter(|line| line.contains(&owner));
            let bound: Vec<SocketAddr> =
                lines.filter_map(|line| line.split_whitespace().nth(4)?.parse().ok()).collect();
            assert!(bound.contains(&host.dns.context("it has no DNS")?), "{bound:?}");
            assert!(bound.iter().all(|address| address.ip() == Ipv4Addr::LOCALHOST), "{bound:?}");
            assert_eq!(fs::read_to_string(&host.token_file)?.split('.').count(), 3);
        }

        lab("off", scene.dir())?.arg("host1").run()?;
        assert_eq!(saved(scene.dir())?.host("host1")?.pid, None);
        await_records("host2", &[])?;
        lab("boot", scene.dir())?.arg("host1").run()?;
        let booted = saved(scene.dir())?.host("host1")?.clone();
        assert!(booted.pid.is_some() && booted.pid != first.pid);
        assert_eq!((&booted.id, booted.dns), (&first.id, first.dns));
        await_records("host2", &["203.0.113.7"])
    })
}
