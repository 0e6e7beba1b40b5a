//! Real agents, whose replicas and DNS must come to agree whatever happens to their disks.

use std::{collections::BTreeSet, fs, net::TcpListener, path::PathBuf, process::Command, time::SystemTime};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Kind, Options, Run};
use coolmesh_schema::{facts::MemberState, primitives::*};
use serde_json::{Value, json};

use crate::{
    agent::Agent,
    scene::{HOSTS, Scene, eventually, in_lab, program},
};

fn mesh(test: impl FnOnce(&Scene, [Agent; 3]) -> Result<()>) -> Result<()> {
    in_lab(&Options { kind: Kind::MeshOnly, ..Options::default() }, |scene| {
        test(scene, [scene.agent(HOSTS[0])?, scene.agent(HOSTS[1])?, scene.agent(HOSTS[2])?])
    })
}

fn data_dir(scene: &Scene, host: &Agent) -> Result<PathBuf> {
    scene.path(&host.name, "/var/lib/coolmesh/coold")
}

fn coold(scene: &Scene, host: &Agent) -> Result<Command> {
    let mut command = program("coold")?;
    command.arg("--data-dir").arg(data_dir(scene, host)?);
    Ok(command)
}

/// Endpoint `n` of the service `db` is at 192.0.2.`n`.
fn register(host: &Agent, n: u8) -> Result<Written> {
    let endpoint = json!({"id": n.to_string(), "service": "db", "namespace": "shop", "port": 5432, "address": address(n)});
    eventually("the host to take the endpoint", || {
        host.call::<ServicesRegister>(json!({"endpoints": [endpoint]}))
    })
}

fn address(n: u8) -> String {
    format!("192.0.2.{n}")
}

/// Waits until each host's SQLite file holds exactly `stored`, and its DNS listener answers exactly `served`.
fn agree(scene: &Scene, hosts: &[&Agent], stored: &[u8], served: &[u8]) -> Result<()> {
    let set = |numbers: &[u8]| numbers.iter().copied().map(address).collect::<BTreeSet<_>>();
    eventually(&format!("every host to hold {stored:?} and serve {served:?}"), || {
        let mut dumps = BTreeSet::new();
        for host in hosts {
            let dump = coold(scene, host)?
                .args(["sql", "--json", "SELECT * FROM endpoints ORDER BY address"])
                .run()?;
            let rows: Vec<Value> = serde_json::from_str(&dump)?;
            let held: BTreeSet<_> =
                rows.iter().filter_map(|row| row["address"].as_str().map(String::from)).collect();
            ensure!(held == set(stored) && rows.len() == stored.len(), "{} holds {dump}", host.name);
            dumps.insert(dump);

            let dns = scene.manifest()?.host(&host.name)?.dns.context("it has no DNS")?;
            let mut dig = Command::new("dig");
            dig.args([format!("@{}", dns.ip()), format!("-p{}", dns.port())]);
            let answer = dig.args(["+short", "+tries=1", "db.shop.coolify.internal"]).run()?;
            ensure!(
                answer.lines().map(String::from).collect::<BTreeSet<_>>() == set(served),
                "{}: {answer}",
                host.name
            );
        }
        ensure!(dumps.len() == 1, "the replicas differ: {dumps:#?}");
        Ok(())
    })
}

#[test]
fn a_write_is_waited_for_watched_and_caught_up_on() -> Result<()> {
    mesh(|scene, [a, b, c]| {
        let snapshot = b.call::<MeshWatch>(json!({}))?;
        assert!(snapshot.snapshot && !snapshot.gap);
        b.call::<MeshWait>(json!({"positions": [register(&a, 1)?.position]}))?;
        assert_eq!(b.call::<DnsLookup>(json!({"name": "db.shop.coolify.internal"}))?.records, [address(1)]);
        let page = b.call::<MeshWatch>(json!({"cursor": snapshot.cursor}))?;
        assert!(!page.snapshot && page.changes.iter().any(|change| change.owner == a.id), "{page:?}");
        assert!(c.call::<MeshWatch>(json!({"cursor": page.cursor}))?.gap, "a cursor is one replica's");
        assert!(b.call::<CorrosionTables>(json!({}))?.output.contains(&address(1)));
        assert!(b.call::<DnsStats>(json!({})).is_ok_and(|stats| stats.malformed == 0));
        b.refuses::<ContainersList>(json!({}), "is not supported by host")?;
        assert!(coold(scene, &b)?.args(["sql", "DELETE FROM endpoints"]).run().is_err());

        // The writer is gone by the time that c returns, so c must learn its writes from b.
        scene.off(&c.name)?;
        register(&a, 2)?;
        let last = a.call::<ServicesUnregister>(json!({"ids": ["1"]}))?.position;
        b.call::<MeshWait>(json!({"positions": [last]}))?;
        register(&b, 3)?;
        scene.off(&a.name)?;
        scene.boot(&c.name)?;
        agree(scene, &[&b, &c], &[2, 3], &[3])?;
        scene.boot(&a.name)?;
        agree(scene, &[&a, &b, &c], &[2, 3], &[2, 3])
    })
}

#[test]
fn a_restored_wiped_or_corrupt_replica_loses_no_write_and_revives_no_row() -> Result<()> {
    mesh(|scene, [a, b, c]| {
        let all = [&a, &b, &c];
        let replica = data_dir(scene, &a)?.join("mesh");
        let saved = scene.dir().join("snapshot");
        let while_off = |work: &dyn Fn() -> Result<()>| {
            scene.off(&a.name)?;
            work()?;
            scene.boot(&a.name)
        };
        register(&a, 1)?;
        register(&b, 2)?;
        agree(scene, &all, &[1, 2], &[1, 2])?;
        while_off(&|| Command::new("cp").arg("-a").args([&replica, &saved]).run().map(drop))?;
        register(&a, 3)?;
        a.call::<ServicesUnregister>(json!({"ids": ["1"]}))?;
        b.call::<ServicesUnregister>(json!({"ids": ["2"]}))?;
        agree(scene, &all, &[3], &[3])?;

        while_off(&|| Ok(fs::remove_dir_all(&replica).and_then(|()| fs::rename(&saved, &replica))?))?;
        register(&a, 4)?;
        agree(scene, &all, &[3, 4], &[3, 4])?;

        while_off(&|| Ok(fs::remove_dir_all(&replica)?))?;
        register(&a, 5)?;
        agree(scene, &all, &[3, 4, 5], &[3, 4, 5])?;

        while_off(&|| {
            fs::read_dir(&replica)?.try_for_each(|file| Ok(fs::write(file?.path(), [0x5a; 8192])?))
        })?;
        register(&a, 6)?;
        agree(scene, &all, &[3, 4, 5, 6], &[3, 4, 5, 6])
    })
}

#[test]
fn clocks_that_are_an_hour_off_either_way_order_nothing() -> Result<()> {
    mesh(|scene, [a, b, c]| {
        let all = [&a, &b, &c];
        let restart = |host: &Agent, offset: &str| {
            coold(scene, host)?.arg("stop").run()?;
            let mut start = scene.on(&host.name, "env")?;
            start
                .args(["LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1", "FAKETIME_DONT_FAKE_MONOTONIC=1"]);
            let said =
                start.arg(format!("FAKETIME={offset}")).args(["sh", "-ec", "coold start; date +%s"]).run()?;
            let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
            anyhow::Ok(((said.trim().parse::<f64>()? - now) / 3600.0).round())
        };
        assert_eq!([restart(&a, "+1h")?, restart(&b, "-1h")?], [1.0, -1.0]);
        register(&a, 1)?;
        register(&b, 2)?;
        agree(scene, &all, &[1, 2], &[1, 2])?;

        // Its clock now goes back two hours, and what it says next must still win.
        assert_eq!(restart(&a, "-1h")?, -1.0);
        register(&a, 3)?;
        a.call::<ServicesUnregister>(json!({"ids": ["1"]}))?;
        agree(scene, &all, &[2, 3], &[2, 3])
    })
}

#[test]
fn a_cluster_too_large_to_link_all_to_all_agrees_and_notices_a_death() -> Result<()> {
    let regions = vec!["eu".parse()?, "us".parse()?];
    in_lab(&Options { kind: Kind::MeshOnly, hosts: 30, regions, ..Options::default() }, |scene| {
        let hosts =
            scene.manifest.hosts.iter().map(|host| scene.agent(&host.name)).collect::<Result<Vec<_>>>()?;
        let hosts: Vec<_> = hosts.iter().collect();
        for n in [1, 2, 29] {
            register(hosts[usize::from(n)], n)?;
        }
        agree(scene, &hosts, &[1, 2, 29], &[1, 2, 29])?;
        scene.off(&hosts[29].name)?;
        agree(scene, &hosts[..29], &[1, 2, 29], &[1, 2])
    })
}

#[test]
fn a_probed_address_is_served_only_while_it_answers_and_a_leaver_not_at_all() -> Result<()> {
    mesh(|scene, [a, b, _]| {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let port = listener.local_addr()?.port();
        let probe = json!({"port": port, "interval_ms": 500, "retries": 1});
        let endpoint = json!({"id": "e", "service": "vm", "namespace": "shop", "port": port, "address": "127.0.0.1", "probe": probe});
        a.call::<ServicesRegister>(json!({"endpoints": [endpoint]}))?;
        let served = |count: usize| {
            eventually(&format!("{count} addresses"), || {
                let found = b.call::<DnsLookup>(json!({"name": "vm.shop.coolify.internal"}))?.records;
                ensure!(found.len() == count, "{found:?}");
                Ok(())
            })
        };
        served(1)?;
        drop(listener);
        served(0)?;

        coold(scene, &a)?.arg("leave").run()?;
        eventually("the leave to be known", || {
            let members = b.call::<MeshMembers>(json!({}))?;
            ensure!(members.iter().any(|it| it.id == a.id && it.state == MemberState::Left), "{members:?}");
            Ok(())
        })?;
        assert!(coold(scene, &b)?.arg("members").run()?.contains("left"));
        Ok(())
    })
}
