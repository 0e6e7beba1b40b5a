use std::time::Duration;

use anyhow::{Context, Result, bail};
use coolmesh_schema::image::ImageRef;
use reqwest::Method;
use serde::Deserialize;

use super::{JsonLines, Podman, optional, send};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Image {
    pub digest: String,
    #[serde(default)]
    pub config: ImageConfig,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ImageConfig {
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ListedImage {
    pub id: String,
    pub repo_tags: Option<Vec<String>>,
    pub repo_digests: Option<Vec<String>>,
    pub size: u64,
    pub created: i64,
}

impl Podman {
    pub async fn inspect_image(&self, image: &ImageRef) -> Result<Option<Image>> {
        match optional(send(self.request(Method::GET, &format!("/images/{image}/json"))).await)? {
            Some(response) => Ok(Some(response.json().await?)),
            None => Ok(None),
        }
    }

    pub async fn pull_image(&self, image: &ImageRef, limit: Duration) -> Result<()> {
        #[derive(Deserialize)]
        struct Progress {
            error: Option<String>,
            id: Option<String>,
        }
        let request = self.request(Method::POST, "/images/pull").query(&[("reference", image.to_string())]);
        let mut lines = JsonLines::new(send(request.timeout(limit)).await?);
        // The status is 200 whatever happens: the outcome is a line of the body.
        loop {
            match lines.next().await?.context("Podman stopped in the middle")? {
                Progress { error: Some(cause), .. } => bail!(cause),
                Progress { id: Some(_), .. } => return Ok(()),
                _ => {}
            }
        }
    }

    /// Makes an image of one layer, from a tar of its files.
    pub async fn import_image(&self, image: &ImageRef, files: Vec<u8>) -> Result<()> {
        let request = self.request(Method::POST, "/images/import").query(&[("reference", image.to_string())]);
        send(request.header("content-type", "application/x-tar").body(files)).await.map(drop)
    }

    pub async fn list_images(&self) -> Result<Vec<ListedImage>> {
        Ok(send(self.request(Method::GET, "/images/json")).await?.json().await?)
    }

    pub async fn remove_image(&self, image: &ImageRef, force: bool) -> Result<()> {
        send(self.request(Method::DELETE, &format!("/images/{image}?force={force}"))).await.map(drop)
    }
}
