use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use anyhow::Result;
use coolmesh_schema::{failure::FailureKind, names::ContainerName};
use reqwest::{Method, RequestBuilder};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    CALL_LIMIT, Podman, or_default, send,
    spec::{ContainerSpec, HealthConfig},
};
use crate::executor::kind_of;

const RACE_RETRIES: u32 = 50;
const RACE_PAUSE: Duration = Duration::from_millis(20);

/// Podman looks at a container's state and then acts on it. If the process ends in between, or its restart
/// policy starts it, Podman gives up with "container state improper", and the same request then works.
async fn despite_races(request: impl Fn() -> RequestBuilder) -> Result<()> {
    for _ in 0..RACE_RETRIES {
        match send(request()).await {
            Err(error) if kind_of(&error) == FailureKind::Conflict => tokio::time::sleep(RACE_PAUSE).await,
            outcome => return outcome.map(drop),
        }
    }
    send(request()).await.map(drop)
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Inspected {
    pub id: String,
    pub name: String,
    pub image_name: String,
    pub restart_count: u32,
    pub state: State,
    pub config: Config,
    host_config: HostConfig,
    #[serde(default, deserialize_with = "or_default")]
    mounts: Vec<Mounted>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Mounted {
    /// Only a volume has one.
    name: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct State {
    pub status: String,
    pub exit_code: i32,
    pub started_at: String,
    pub finished_at: String,
    pub pid: Option<i32>,
    /// The process that writes the container's log.
    pub conmon_pid: Option<i32>,
    health: Option<Health>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Config {
    #[serde(default, deserialize_with = "or_default")]
    pub labels: BTreeMap<String, String>,
    /// Its own, or else its image's.
    pub healthcheck: Option<HealthConfig>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HostConfig {
    log_config: LogFile,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct LogFile {
    path: PathBuf,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Health {
    log: Option<Vec<HealthRun>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HealthRun {
    output: String,
}

impl Inspected {
    pub fn log_file(&self) -> PathBuf {
        self.host_config.log_config.path.clone()
    }

    pub fn volumes(&self) -> BTreeSet<&String> {
        self.mounts.iter().filter_map(|mount| mount.name.as_ref()).collect()
    }

    pub fn last_health_output(&self) -> Option<&str> {
        Some(&self.state.health.as_ref()?.log.as_ref()?.last()?.output)
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Listed {
    pub id: String,
    pub names: Vec<String>,
    pub image: String,
    #[serde(rename = "ImageID")]
    pub image_id: String,
    pub state: String,
    pub pid: i32,
    /// In Unix seconds.
    pub started_at: i64,
    #[serde(default, deserialize_with = "or_default")]
    pub labels: BTreeMap<String, String>,
}

impl Listed {
    /// None only for a name that coold could not have given.
    pub fn name(&self) -> Option<ContainerName> {
        self.names.first()?.parse().ok()
    }
}

impl Podman {
    /// Gives the new container's id.
    pub async fn create_container(&self, spec: &ContainerSpec) -> Result<String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Made {
            id: String,
            #[serde(default, deserialize_with = "or_default")]
            warnings: Vec<String>,
        }
        let request = self.request(Method::POST, "/containers/create").json(spec);
        let Made { id, warnings } = send(request).await?.json().await?;
        for warning in warnings {
            tracing::warn!(container = %spec.name, "Podman warns: {warning}");
        }
        Ok(id)
    }

    pub async fn start_container(&self, name: &ContainerName) -> Result<()> {
        despite_races(|| self.request(Method::POST, &format!("/containers/{name}/start"))).await
    }

    pub async fn stop_container(&self, name: &ContainerName, grace_seconds: u32) -> Result<()> {
        let path = format!("/containers/{name}/stop?timeout={grace_seconds}");
        let limit = CALL_LIMIT + Duration::from_secs(grace_seconds.into());
        despite_races(|| self.request(Method::POST, &path).timeout(limit)).await
    }

    /// Takes the container's anonymous volumes too: nothing could name them afterwards.
    pub async fn remove_container(&self, name: &ContainerName, force: bool) -> Result<()> {
        let path =
            format!("/containers/{name}?force={force}&volumes=true{}", if force { "&timeout=0" } else { "" });
        let request = || self.request(Method::DELETE, &path);
        if force { despite_races(request).await } else { send(request()).await.map(drop) }
    }

    pub async fn inspect_container<T: DeserializeOwned>(&self, name: &ContainerName) -> Result<T> {
        self.get(&format!("/containers/{name}/json")).await
    }

    /// Stopped ones included.
    pub async fn containers_labelled(&self, label: &str) -> Result<Vec<Listed>> {
        let query = [("all", "true".into()), ("filters", json!({"label": [label]}).to_string())];
        Ok(send(self.request(Method::GET, "/containers/json").query(&query)).await?.json().await?)
    }

    /// Whoever made them.
    pub async fn containers_with_volume(
        &self,
        name: &coolmesh_schema::names::VolumeName,
    ) -> Result<Vec<Listed>> {
        let filters = serde_json::json!({"volume": [name]}).to_string();
        let request =
            self.request(Method::GET, "/containers/json").query(&[("all", "true"), ("filters", &filters)]);
        Ok(send(request).await?.json().await?)
    }

    pub async fn all_containers(&self) -> Result<Vec<Listed>> {
        self.get("/containers/json?all=true").await
    }

    /// Runs the container's [`HealthConfig`] once, and says whether it passed.
    pub async fn run_health_check(&self, name: &ContainerName, limit: Duration) -> Result<bool> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Verdict {
            status: String,
        }
        let request = self.request(Method::GET, &format!("/containers/{name}/healthcheck")).timeout(limit);
        Ok(send(request).await?.json::<Verdict>().await?.status == "healthy")
    }
}
