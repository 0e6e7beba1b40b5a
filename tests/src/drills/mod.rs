//! Faults that befall an application under steady load, on two control nodes and four hosts in two regions.
//!
//! Each drill fails if the cluster does not come right, and returns how long that took and what it cost.
//! The tests run them for the first, and `bench` for the second.

mod audit;
mod hosts;
mod leader;

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
pub use hosts::{HostLoss, Partition};
pub use leader::{Pause, STEPS, Takeover};
use serde_json::{Value, json};

use crate::{GRACEFUL_SERVER, Impairment, Lab, Load, Manifest, Options, Tally, WEB_IMAGE, wait};

pub const DOMAIN: &str = "web.test";
/// The first two are in one region, with `control1` and the database.
pub const HOSTS: [&str; 4] = ["host1", "host3", "host2", "host4"];
const PATIENCE: Duration = Duration::from_secs(120);
/// A request that takes longer has failed.
const DEADLINE: Duration = Duration::from_secs(30);
/// Each way.
const DELAY_MS: u32 = 10;

pub fn options() -> Options {
    let regions = ["eu", "us"].map(|name| name.parse().expect("it is a region's name")).into();
    Options { hosts: 4, controls: 2, regions, ..Options::default() }
}

pub struct Drill {
    pub lab: Lab,
    pub manifest: Manifest,
}

impl Drill {
    /// Sets the regions of a lab that was made with [`options`] apart, and deploys `web` on every host.
    pub fn new(lab: &Lab) -> Result<Self> {
        let drill = Self { manifest: lab.manifest()?, lab: lab.clone() };
        let regions = options().regions;
        lab.link(&regions[0], &regions[1], Impairment { delay_ms: DELAY_MS, loss_percent: 0.0 })?;
        drill.succeeds(&drill.queue_web(json!({}))?)?;
        Ok(drill)
    }

    /// Queues a new release of `web`, with these fields over the usual ones.
    pub fn queue_web(&self, over: Value) -> Result<Value> {
        self.manifest.api("/applications/apply", Some(&release("web", 4, over)))
    }

    pub fn ended(&self, queued: &Value) -> Result<Value> {
        let path = format!("/deployments/{}", text(&queued["deployment_uuid"]));
        wait::until("the deployment to end", PATIENCE * 2, || {
            let now = self.manifest.api(&format!("{path}?after={}&wait=2", u32::MAX), None)?;
            ensure!(!now["finished_at"].is_null(), "{:#}", self.manifest.api(&path, None)?);
            Ok(())
        })?;
        self.manifest.api(&path, None)
    }

    pub fn succeeds(&self, queued: &Value) -> Result<()> {
        let ended = self.ended(queued)?;
        ensure!(ended["state"] == "running", "{ended:#}");
        Ok(())
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.manifest.api(path, None)?)?)
    }

    pub fn named(&self, path: &str, name: &str) -> Result<Value> {
        self.list(path)?
            .into_iter()
            .find(|it| it["name"] == name)
            .with_context(|| format!("{path} has no {name}"))
    }

    pub fn ingress(&self, host: &str) -> Result<SocketAddr> {
        self.manifest.host(host)?.ingress.context("it has no ingress")
    }

    /// Runs `work` with requests going to the ingress of each of these hosts.
    pub fn under_load<T>(&self, hosts: &[&str], work: impl FnOnce() -> Result<T>) -> Result<(T, Tally)> {
        let loads = hosts.iter().map(|host| Ok(Load::http(self.ingress(host)?, DOMAIN, DEADLINE)));
        let loads = loads.collect::<Result<Vec<_>>>()?;
        loads.iter().try_for_each(|load| load.await_more(1))?;
        let done = work()?;
        Ok((done, loads.into_iter().map(Load::finish).sum()))
    }
}

/// The body that deploys the web image at `<name>.test`, with a message of its own.
pub(crate) fn release(name: &str, replicas: usize, over: Value) -> Value {
    let mut body = json!({
        "name": name, "domains": format!("{name}.test"), "docker_registry_image_name": WEB_IMAGE, "ports_exposes": 80,
        "replicas": replicas, "strategy": "blue_green", "command": ["sh", "-c", GRACEFUL_SERVER],
        "env": {"MESSAGE": rand::random::<u32>().to_string()}, "instant_deploy": true,
    });
    over.as_object().into_iter().flatten().for_each(|(key, value)| body[key] = value.clone());
    body
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
