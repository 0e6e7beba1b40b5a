//! The lab whose nodes are plain processes.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Kind, Options, Run, Service, wait};
use coolmesh_schema::primitives::{DnsLookup, ServicesRegister};
use serde_json::json;

use super::{lab, saved};
use crate::scene::{PATIENCE, in_lab};

#[test]
fn a_mesh_only_lab_replicates_on_loopback_and_keeps_its_manifest_current() -> Result<()> {
    in_lab(&Options { kind: Kind::MeshOnly, ..Options::default() }, |scene| {
        assert_eq!(scene.pid(Service::ControlPlane)?, None);
        let (flux, first) = (scene.flux()?, scene.manifest.host("host1")?);
        let endpoint = json!({"id": "e", "service": "db", "namespace": "default", "port": 5432, "address": "203.0.113.7"});
        flux.dispatch(
            first.id()?,
            &ServicesRegister { endpoints: vec![serde_json::from_value(endpoint)?], stage: false },
        )?;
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
