//! Caddy's admin API.

use std::{path::Path, time::Duration};

use anyhow::Result;
use reqwest::{Method, RequestBuilder, Response};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::config::SOCKET_NAME;
use crate::{data_dir::SocketPath, local::unix_client};

/// Below Flux's usual timeout, so that the caller learns which step hung.
pub const LIMIT: Duration = Duration::from_secs(20);

/// Caddy's own words on a configuration that it will not run.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{error}")]
pub struct Refusal {
    pub error: String,
}

impl Refusal {
    /// Whether it failed after it had begun to listen. Caddy 2.6 leaves those listeners open, and
    /// they take a share of the requests for as long as it runs.
    pub fn leaves_listeners(&self) -> bool {
        self.error.contains("app module: start:")
    }
}

pub struct Admin {
    http: reqwest::Client,
    _socket: SocketPath,
}

impl Admin {
    pub fn new(folder: &Path) -> Result<Self> {
        let socket = SocketPath::new(folder, SOCKET_NAME)?;
        Ok(Self { http: unix_client(socket.get())?, _socket: socket })
    }

    pub async fn answers(&self) -> bool {
        self.request(Method::GET, "/config/admin").send().await.is_ok()
    }

    /// Translates a Caddyfile to JSON, and changes nothing. The path is the container's.
    pub async fn adapt(&self, caddyfile: &str) -> Result<Map<String, Value>> {
        #[derive(Deserialize)]
        struct Adapted {
            #[serde(default)]
            result: Map<String, Value>,
        }
        // Sent as text, its own imports would be looked for in Caddy's working folder.
        let response = self.post("/adapt", "text/caddyfile", format!("import {caddyfile}\n")).await?;
        Ok(response.json::<Adapted>().await?.result)
    }

    /// Caddy passes over a configuration that it already runs.
    pub async fn load(&self, config: &str) -> Result<()> {
        self.post("/load", "application/json", config.into()).await.map(drop)
    }

    async fn post(&self, path: &str, content_type: &str, body: String) -> Result<Response> {
        let request = self.request(Method::POST, path).header("content-type", content_type);
        let response = request.body(body).send().await?;
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(response.json::<Refusal>().await?.into())
        }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        // Each load replaces the admin server, which would close a kept connection under the next request.
        self.http
            .request(method, format!("http://localhost{path}"))
            .header("connection", "close")
            .timeout(LIMIT)
    }
}
