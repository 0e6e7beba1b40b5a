use std::collections::BTreeMap;

use anyhow::Result;
use coolmesh_schema::{names::VolumeName, primitives::VolumeOptions};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{Podman, or_default, send};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ListedVolume {
    pub name: String,
    pub mountpoint: String,
    pub created_at: String,
    #[serde(default, deserialize_with = "or_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "or_default")]
    pub options: BTreeMap<String, String>,
}

impl Podman {
    pub async fn create_volume(
        &self,
        name: &VolumeName,
        labels: &BTreeMap<String, String>,
        options: &VolumeOptions,
    ) -> Result<ListedVolume> {
        let body = json!({"Name": name, "Driver": "local", "Labels": labels, "Options": options});
        Ok(send(self.request(Method::POST, "/volumes/create").json(&body)).await?.json().await?)
    }

    pub async fn list_volumes(&self) -> Result<Vec<ListedVolume>> {
        self.get("/volumes/json").await
    }

    /// The volume must exist: Podman takes any prefix of a name, so a missing `db` would mean `db2`.
    pub async fn remove_volume(&self, name: &VolumeName) -> Result<()> {
        send(self.request(Method::DELETE, &format!("/volumes/{name}"))).await.map(drop)
    }
}
