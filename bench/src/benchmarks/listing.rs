use std::time::Instant;

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Manifest, Service};
use serde_json::json;

use super::Setup;
use crate::{
    measure::percentile,
    report::{Check, Target},
};

const FEW: usize = 100;
const PAGE: usize = 50;
const REQUESTS: usize = 300;

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    let many = setup.sizes.listed;
    let [few, all] = setup.coolmesh(1, |cluster| {
        // A mesh-only lab stops it once the hosts have joined.
        cluster.lab.start(Service::ControlPlane)?;
        let lab = cluster.lab.manifest()?;
        let mut ids = Vec::new();
        Ok([fill_and_list(&lab, &mut ids, FEW)?, fill_and_list(&lab, &mut ids, many)?])
    })?;
    let check = |(index, which): (usize, &str)| {
        let target = Target::relative((2, 1), "among 100", Some(few[index]));
        Check::at_most(format!("The {which} page of {PAGE} among {many} apps, p50"), all[index], "ms", target)
    };
    Ok(["first", "last"].into_iter().enumerate().map(check).collect())
}

/// Milliseconds for the first page, and for the last.
fn fill_and_list(lab: &Manifest, ids: &mut Vec<i64>, count: usize) -> Result<[f64; 2]> {
    while ids.len() < count {
        let name = format!("app-{}", ids.len());
        let app = json!({"name": name, "docker_registry_image_name": "localhost/web", "ports_exposes": 80, "domains": format!("{name}.test")});
        let saved = lab.api("/applications/apply", Some(&app))?;
        let path = format!("/applications/{}", saved["uuid"].as_str().context("it has no uuid")?);
        ids.push(lab.api(&path, None)?["id"].as_i64().context("it has no id")?);
    }
    let time = |after: i64| {
        let sample = |_| {
            let start = Instant::now();
            let page = lab.api(&format!("/applications?take={PAGE}&after={after}"), None)?;
            ensure!(page.as_array().is_some_and(|page| page.len() == PAGE), "the page is not full");
            Ok(start.elapsed().as_secs_f64() * 1000.0)
        };
        anyhow::Ok(percentile(&(0..REQUESTS).map(sample).collect::<Result<Vec<_>>>()?, 50))
    };
    Ok([time(0)?, time(ids[count - PAGE - 1])?])
}
