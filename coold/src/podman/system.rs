//! What Podman says of itself, and of what its containers use.

use std::path::PathBuf;

use anyhow::{Context, Result};
use reqwest::Method;
use serde::Deserialize;

use super::{Podman, send};

/// Its counters of traffic are left out: Podman 4.3 has their directions swapped.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Stats {
    #[serde(rename = "ContainerID")]
    pub id: String,
    #[serde(rename = "CPUNano")]
    pub cpu_ns: u64,
    /// When this was measured; 0 if the container was not running.
    #[serde(rename = "SystemNano")]
    pub at_ns: u64,
    pub mem_usage: u64,
    pub mem_limit: u64,
    #[serde(rename = "PIDs")]
    pub pids: u64,
    pub block_input: u64,
    pub block_output: u64,
}

impl Podman {
    pub async fn version(&self) -> Result<String> {
        let ping = send(self.request(Method::GET, "/_ping")).await?;
        let version = ping.headers().get("Libpod-Api-Version").context("Podman did not give its version")?;
        Ok(version.to_str()?.into())
    }

    /// Slow: Podman asks the package manager about each of its helpers.
    pub async fn storage_path(&self) -> Result<PathBuf> {
        let info: serde_json::Value = self.get("/info").await?;
        Ok(info["store"]["graphRoot"].as_str().context("Podman did not say where its storage is")?.into())
    }

    /// Fails if any of the containers is gone.
    pub async fn stats(&self, ids: &[&str]) -> Result<Vec<Stats>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Report {
            stats: Option<Vec<Stats>>,
        }
        // With no ids, Podman would measure every container.
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let query: Vec<_> = ids.iter().map(|&id| ("containers", id)).collect();
        let request = self.request(Method::GET, "/containers/stats?stream=false").query(&query);
        send(request).await?.json::<Report>().await?.stats.context("Podman could not measure the containers")
    }
}
