use anyhow::Result;
use coolmesh_schema::network::gateway;
use ipnet::Ipv4Net;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{Podman, optional, send};

impl Podman {
    /// The subnets of a network, if it exists.
    pub async fn network_subnets(&self, name: &str) -> Result<Option<Vec<String>>> {
        #[derive(Deserialize)]
        struct Network {
            #[serde(default)]
            subnets: Vec<Subnet>,
        }
        #[derive(Deserialize)]
        struct Subnet {
            subnet: String,
        }
        match optional(send(self.request(Method::GET, &format!("/networks/{name}/json"))).await)? {
            Some(found) => {
                Ok(Some(found.json::<Network>().await?.subnets.into_iter().map(|s| s.subnet).collect()))
            }
            None => Ok(None),
        }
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
