use std::thread;

use anyhow::{Context, Result};
use coolmesh_lab::Service;
use nix::unistd::Pid;
use serde_json::json;

use super::Setup;
use crate::{
    process::{children, resident_mib},
    report::{Check, Target},
    systems::{Cluster, apps},
};

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    setup.hosts(1, |cluster| {
        let lab = cluster.lab.manifest()?;
        apps::finish(&lab, &apps::queue(&lab, "web", json!({}))?)?;
        thread::sleep(setup.sizes.settling);
        let of = |service| resident_mib(Pid::from_raw(cluster.lab.pid(service)?.context("it has ended")?));
        let parts = [
            ("the control plane", of(Service::ControlPlane)?),
            ("Flux", of(Service::Flux)?),
            ("coold", resident_mib(cluster.pids()[0])?),
        ];
        let all = parts.iter().map(|(_, mib)| mib).sum();
        let mut checks = vec![Check::at_most(
            "Idle memory of the control plane, Flux and coold",
            all,
            "MiB",
            Target::Fixed(75.0),
        )];
        checks.extend(parts.map(|(name, mib)| Check::noted(format!("Of that, {name}"), mib, "MiB")));
        for (helper, pid) in children(cluster.pids()[0])? {
            checks.push(Check::noted(format!("Beside them, `{helper}`"), resident_mib(pid)?, "MiB"));
        }
        Ok(checks)
    })
}
