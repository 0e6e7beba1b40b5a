use std::{collections::BTreeMap, net::Ipv4Addr, path::PathBuf, time::Duration};

use anyhow::Result;
use coolmesh_schema::{
    names::ContainerName,
    primitives::{ContainersLogs, MAX_LOG_BYTES, PortProtocol, RestartPolicy, SearchDomain},
    secret::Secret,
};
use reqwest::Method;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{CALL_LIMIT, HostQuirks, JsonLines, Podman, broken, frames::Tail, send};

/// When a container's log reaches this size, it starts again.
const LOG_FILE_BYTES: u64 = 32 << 20;

/// The fields of libpod's `SpecGenerator` that vary.
#[derive(Debug, Serialize)]
pub struct ContainerSpec {
    pub name: ContainerName,
    pub image: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    pub env: BTreeMap<String, Secret>,
    pub labels: BTreeMap<String, String>,
    pub init: bool,
    pub restart_policy: RestartPolicy,
    #[serde(rename = "Networks")]
    pub networks: BTreeMap<&'static str, NetworkAttachment>,
    pub portmappings: Vec<PortSpec>,
    pub dns_server: Vec<Ipv4Addr>,
    pub dns_search: Vec<SearchDomain>,
    pub mounts: Vec<Mount>,
}

#[derive(Debug, Serialize)]
pub struct NetworkAttachment {
    pub static_ips: [Ipv4Addr; 1],
    pub static_mac: String,
}

#[derive(Debug, Serialize)]
pub struct PortSpec {
    pub host_ip: String,
    pub host_port: u16,
    pub container_port: u16,
    pub protocol: PortProtocol,
}

#[derive(Debug, Clone, Serialize)]
#[serde(tag = "type", rename = "bind")]
pub struct Mount {
    pub source: PathBuf,
    pub destination: &'static str,
    pub options: Vec<&'static str>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Inspected {
    pub id: String,
    pub name: String,
    pub image_name: String,
    pub restart_count: u32,
    pub state: InspectedState,
    pub config: InspectedConfig,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct InspectedState {
    pub status: String,
    pub exit_code: i32,
    pub started_at: String,
    pub finished_at: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct InspectedConfig {
    pub labels: Option<BTreeMap<String, String>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Listed {
    pub id: String,
    pub names: Vec<ContainerName>,
    pub image: String,
    pub state: String,
    pub labels: BTreeMap<String, String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Event {
    pub action: String,
    pub actor: Actor,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Actor {
    /// The container's labels, and then `name` and `containerExitCode`.
    pub attributes: BTreeMap<String, String>,
}

impl Podman {
    /// How a container's last run ended, if within a minute. Once it has restarted, only its events remember.
    pub async fn last_exit_code(&self, id: &str) -> Result<Option<i32>> {
        let filters = json!({"container": [id], "event": ["died"]}).to_string();
        let query = [("stream", "false"), ("since", "1m"), ("filters", &filters)];
        let request = self.request(Method::GET, "/events").query(&query).timeout(Duration::from_secs(5));
        let (mut events, mut code) = (JsonLines::new(send(request).await?), None);
        while let Some(Event { actor, .. }) = events.next().await? {
            code = actor.attributes.get("containerExitCode").and_then(|text| text.parse().ok());
        }
        Ok(code)
    }

    /// Gives the new container's id.
    pub async fn create_container(&self, spec: &ContainerSpec, quirks: &HostQuirks) -> Result<String> {
        #[derive(Serialize)]
        struct Body<'a> {
            #[serde(flatten)]
            spec: &'a ContainerSpec,
            #[serde(flatten)]
            quirks: &'a HostQuirks,
            netns: Value,
            log_configuration: Value,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Made {
            id: String,
        }
        let netns = json!({"nsmode": "bridge"});
        let body = Body {
            spec,
            quirks,
            netns,
            log_configuration: json!({"driver": "k8s-file", "size": LOG_FILE_BYTES}),
        };
        Ok(send(self.request(Method::POST, "/containers/create").json(&body)).await?.json::<Made>().await?.id)
    }

    pub async fn start_container(&self, name: &ContainerName) -> Result<()> {
        send(self.request(Method::POST, &format!("/containers/{name}/start"))).await.map(drop)
    }

    pub async fn stop_container(&self, name: &ContainerName, grace_seconds: u32) -> Result<()> {
        let request = self.request(Method::POST, &format!("/containers/{name}/stop?timeout={grace_seconds}"));
        send(request.timeout(CALL_LIMIT + Duration::from_secs(grace_seconds.into()))).await.map(drop)
    }

    /// Takes the container's anonymous volumes too: nothing could name them afterwards.
    pub async fn remove_container(&self, name: &ContainerName, force: bool) -> Result<()> {
        let path =
            format!("/containers/{name}?force={force}&volumes=true{}", if force { "&timeout=0" } else { "" });
        send(self.request(Method::DELETE, &path)).await.map(drop)
    }

    pub async fn inspect_container<T: DeserializeOwned>(&self, name: &ContainerName) -> Result<T> {
        Ok(send(self.request(Method::GET, &format!("/containers/{name}/json"))).await?.json().await?)
    }

    /// Stopped ones included.
    pub async fn containers_labelled(&self, label: &str) -> Result<Vec<Listed>> {
        let query = [("all", "true".into()), ("filters", json!({"label": [label]}).to_string())];
        Ok(send(self.request(Method::GET, "/containers/json").query(&query)).await?.json().await?)
    }

    pub async fn container_logs(&self, request: &ContainersLogs) -> Result<String> {
        let ContainersLogs { id, tail, stdout, stderr, timestamps } = request;
        let lines = if *tail == 0 { "all".into() } else { tail.to_string() };
        let path = format!(
            "/containers/{id}/logs?tail={lines}&stdout={stdout}&stderr={stderr}&timestamps={timestamps}"
        );
        let mut response = send(self.request(Method::GET, &path)).await?;
        let mut tail = Tail::new(MAX_LOG_BYTES);
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            tail.feed(&chunk);
        }
        Ok(tail.into_text())
    }

    /// Containers' events from now on. The stream fails with a timeout after a day: Podman 4.3 leaks a
    /// little for each one that ends.
    pub async fn container_events(&self) -> Result<JsonLines> {
        let query = [("stream", "true".into()), ("filters", json!({"type": ["container"]}).to_string())];
        Ok(JsonLines::new(
            send(self.request(Method::GET, "/events").query(&query).timeout(Duration::from_hours(24)))
                .await?,
        ))
    }
}
