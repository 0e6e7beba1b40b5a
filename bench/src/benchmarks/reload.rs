use std::{fs, time::Duration};

use anyhow::{Context, Result};
use coolmesh_lab::Load;
use serde_json::{Value, json};

use super::Setup;
use crate::{
    report::{Check, Target},
    systems::apps,
};

const CONFIG: &str = "/var/lib/coolmesh/coold/runtime/ingress/config/caddy.json";
const CHANGES: usize = 20;
const CLIENTS: usize = 8;

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    setup.hosts(1, |cluster| {
        let lab = cluster.lab.manifest()?;
        apps::finish(&lab, &apps::queue(&lab, "web", json!({}))?)?;
        let ingress = lab.hosts[0].ingress.context("it has no ingress")?;
        let under_load = |change: &dyn Fn(usize) -> Result<()>| {
            let loads = [(); CLIENTS].map(|()| Load::http(ingress, "web.test", Duration::from_secs(2)));
            (1..=CHANGES).try_for_each(|number| change(number).and_then(|()| loads[0].await_more(10)))?;
            let all: coolmesh_lab::Tally = loads.map(Load::finish).into_iter().sum();
            anyhow::Ok((all.failed, all.sent))
        };
        let (failed, sent) = under_load(&|number| apps::finish(&lab, &apps::queue(&lab, &format!("other-{number}"), json!({}))?))?;
        let added = Check::at_most(format!("Failed of {sent} requests while {CHANGES} domains are added"), failed as f64, "", Target::Fixed(0.0));

        let config: Value = serde_json::from_slice(&fs::read(cluster.lab.path(&lab.hosts[0].name, CONFIG)?)?)?;
        let (failed, sent) = under_load(&|number| {
            let mut changed = config.clone();
            changed["apps"]["http"]["servers"]["http"]["idle_timeout"] = format!("{}s", 300 + number).into();
            cluster.call(json!({"type": "ingress.apply", "format": "json", "tls": true, "config": changed.to_string()})).map(drop)
        })?;
        Ok(vec![added, Check::noted(format!("Failed of {sent} requests in {CHANGES} reloads of Caddy"), failed as f64, "")])
    })
}
