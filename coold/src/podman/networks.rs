use std::collections::BTreeMap;

use anyhow::Result;
use coolmesh_schema::network::gateway;
use ipnet::Ipv4Net;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{Podman, optional, send};

pub struct PodmanNetwork {
    pub subnets: Vec<String>,
    pub mtu: Option<u32>,
}

impl Podman {
    pub async fn inspect_network(&self, name: &str) -> Result<Option<PodmanNetwork>> {
        #[derive(Deserialize)]
        struct Network {
            #[serde(default)]
            subnets: Vec<Subnet>,
            #[serde(default)]
            options: BTreeMap<String, String>,
        }
        #[derive(Deserialize)]
        struct Subnet {
            subnet: String,
        }
        let request = self.request(Method::GET, &format!("/networks/{name}/json"));
        let Some(found) = optional(send(request).await)? else { return Ok(None) };
        let Network { subnets, options } = found.json().await?;
        Ok(Some(PodmanNetwork {
            subnets: subnets.into_iter().map(|it| it.subnet).collect(),
            mtu: options.get("mtu").and_then(|mtu| mtu.parse().ok()),
        }))
    }

    pub async fn create_network(&self, name: &str, bridge: &str, subnet: Ipv4Net, mtu: u32) -> Result<()> {
        let network = json!({
            "name": name,
            "driver": "bridge",
            "network_interface": bridge,
            // Podman's own DNS would take the gateway's port 53.
            "dns_enabled": false,
            "options": {"mtu": mtu.to_string()},
            "subnets": [{"subnet": subnet, "gateway": gateway(subnet)}],
            "labels": {"io.coolify.managed": "true"},
        });
        send(self.request(Method::POST, "/networks/create").json(&network)).await.map(drop)
    }

    pub async fn remove_network(&self, name: &str) -> Result<()> {
        optional(send(self.request(Method::DELETE, &format!("/networks/{name}"))).await).map(drop)
    }
}
