use std::time::Duration;

use anyhow::{Context, Result, bail};
use coolmesh_schema::image::ImageRef;
use reqwest::Method;
use serde::Deserialize;

use super::{JsonLines, Podman, optional, send};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Image {
    pub id: String,
    pub digest: String,
    /// Every name with every manifest that this host has met for the image, from whichever source.
    pub repo_digests: Option<Vec<String>>,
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

/// What Podman calls an image. The digest of a `localhost/` one is its id, which unlike a manifest's
/// digest survives `podman save` and `podman load`, and the loss of its tag.
pub fn image_name(image: &ImageRef) -> String {
    let id = image.digest().filter(|_| image.is_local()).and_then(|digest| digest.strip_prefix("sha256:"));
    id.map_or_else(|| image.to_string(), str::to_owned)
}

impl Podman {
    pub async fn inspect_image(&self, image: &ImageRef) -> Result<Option<Image>> {
        let path = format!("/images/{}/json", image_name(image));
        match optional(send(self.request(Method::GET, &path)).await)? {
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
        send(self.request(Method::DELETE, &format!("/images/{}?force={force}", image_name(image))))
            .await
            .map(drop)
    }
}
