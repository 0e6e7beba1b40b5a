//! `lab.json`: what the world outside a lab needs to know. What a kind of lab lacks is `null`.

use std::time::Duration;
use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use anyhow::{Context, Result};
use coolmesh_schema::{
    names::{HostId, Region},
    secret::Secret,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::http::{Reply, Request};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// The root API token.
    pub token: Option<Secret>,
    /// In the lab's registry: busybox httpd on port 80, with `sh`.
    pub image: Option<String>,
    pub controls: Vec<Control>,
    pub hosts: Vec<Host>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Control {
    pub name: String,
    /// `http://127.0.0.1:<port>`.
    pub api: String,
    pub flux_socket: PathBuf,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    /// Absent until it has joined.
    pub id: Option<HostId>,
    pub region: Region,
    /// Its own. Other nodes reach it there, unless it is behind NAT.
    pub address: Ipv4Addr,
    /// Where its packets seem to come from, if it is behind NAT.
    pub public_address: Option<Ipv4Addr>,
    /// coold's, as seen outside the lab, while it runs.
    pub pid: Option<i32>,
    /// The bridge's gateway, inside the node; in a mesh-only lab, a loopback port.
    pub dns: Option<SocketAddr>,
    /// Holds the host's JWT for Flux.
    pub token_file: PathBuf,
    /// A loopback port that leads to the host's port 80.
    pub ingress: Option<SocketAddr>,
}

impl Manifest {
    /// Calls the REST API as its root, at a node that is well: a POST if there is a body. The answer must be a success.
    pub fn api(&self, path: &str, body: Option<&Value>) -> Result<Value> {
        self.api_at(self.well()?, path, body, Duration::from_secs(90))
    }

    pub fn api_at(
        &self,
        control: &Control,
        path: &str,
        body: Option<&Value>,
        patience: Duration,
    ) -> Result<Value> {
        let (path, text) = (format!("/api/v1{path}"), body.map(Value::to_string).unwrap_or_default());
        let request = Request {
            method: if body.is_some() { "POST" } else { "GET" },
            body: text.as_bytes(),
            bearer: Some(self.token.as_ref().context("this lab has no control plane")?.expose()),
            patience,
            ..Request::get("lab", &path)
        };
        Ok(serde_json::from_str(&request.send(control.address()?)?.checked()?.body)?)
    }

    /// The first control node that says it is well, or the only one.
    pub fn well(&self) -> Result<&Control> {
        let is_well = |control: &&Control| {
            self.controls.len() == 1 || control.health().is_ok_and(|reply| reply.status == 200)
        };
        self.controls.iter().find(is_well).context("no control node is well")
    }

    pub fn host(&self, name: &str) -> Result<&Host> {
        self.hosts.iter().find(|host| host.name == name).with_context(|| format!("{name} is not a host"))
    }
}

impl Control {
    pub fn health(&self) -> Result<Reply> {
        Request { patience: Duration::from_secs(2), ..Request::get("lab", "/api/health") }
            .send(self.address()?)
    }

    fn address(&self) -> Result<SocketAddr> {
        Ok(self.api.trim_start_matches("http://").parse()?)
    }
}

impl Host {
    pub fn id(&self) -> Result<&HostId> {
        self.id.as_ref().with_context(|| format!("{} has not joined a cluster", self.name))
    }
}
