use std::time::Duration;

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::URL_SAFE};
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    image::{ImageRef, ImageSelector},
    primitives::RegistryCredentials,
};
use reqwest::{Method, header::HeaderValue};
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use super::{JsonLines, Podman, broken, optional, or_default, send};
use crate::executor::kind_of;

const ARCHIVE_LIMIT: Duration = Duration::from_secs(3600);
const LIST_RETRIES: u32 = 10;
const LIST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Image {
    pub id: String,
    pub digest: String,
    /// Every name with every manifest that this host has met for the image, from whichever source.
    pub repo_digests: Option<Vec<String>>,
    #[serde(default)]
    pub config: ImageConfig,
    #[serde(rename = "RootFS")]
    pub root_fs: RootFs,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct RootFs {
    /// The digests of its uncompressed layers.
    #[serde(default, deserialize_with = "or_default")]
    pub layers: Vec<String>,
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
    /// Its tags, and the digests that it was pulled by.
    #[serde(default, deserialize_with = "or_default")]
    pub names: Vec<String>,
    /// How many use it, those of builds included.
    pub containers: u32,
    #[serde(default)]
    pub parent_id: String,
    #[serde(default)]
    pub read_only: bool,
}

/// A pull under way. Dropping it stops the pull.
pub struct Pull(JsonLines);

impl Pull {
    /// The next line of progress, or none once the image is there.
    pub async fn next(&mut self) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Report {
            #[serde(default)]
            stream: String,
            error: Option<String>,
            id: Option<String>,
        }
        // The status is 200 whatever happens: the outcome is a line of the body.
        match self.0.next().await?.context("Podman stopped in the middle")? {
            Report { error: Some(cause), .. } => Err(pull_failure(cause).into()),
            Report { id: Some(_), .. } => Ok(None),
            Report { stream, .. } => Ok(Some(stream.trim_end().into())),
        }
    }

    pub async fn finish(mut self) -> Result<()> {
        while self.next().await?.is_some() {}
        Ok(())
    }
}

pub fn pull_failure(cause: String) -> Failure {
    let is_absent = ["manifest unknown", "name unknown"].iter().any(|code| cause.contains(code));
    Failure::new(if is_absent { FailureKind::NotFound } else { FailureKind::Failed }, cause)
}

/// What Podman calls an image. The digest of a `localhost/` one is its id, which unlike a manifest's
/// digest survives `podman save` and `podman load`, and the loss of its tag.
pub fn image_name(image: &ImageRef) -> String {
    let id = image.digest().filter(|_| image.is_local()).and_then(|digest| digest.strip_prefix("sha256:"));
    id.map_or_else(|| image.to_string(), str::to_owned)
}

fn selected(image: &ImageSelector) -> String {
    match image {
        ImageSelector::Id(id) => id.clone(),
        ImageSelector::Name(name) => image_name(name),
    }
}

impl Podman {
    pub async fn inspect_image(&self, image: &ImageRef) -> Result<Option<Image>> {
        self.find_image(&ImageSelector::Name(image.clone())).await
    }

    pub async fn find_image(&self, image: &ImageSelector) -> Result<Option<Image>> {
        optional(self.get(&format!("/images/{}/json", selected(image))).await)
    }

    pub async fn begin_pull(
        &self,
        image: &ImageRef,
        credentials: Option<&RegistryCredentials>,
        limit: Duration,
    ) -> Result<Pull> {
        let mut request =
            self.request(Method::POST, "/images/pull").query(&[("reference", image.to_string())]);
        if let Some(credentials) = credentials {
            let mut value = HeaderValue::try_from(URL_SAFE.encode(serde_json::to_vec(credentials)?))?;
            value.set_sensitive(true);
            request = request.header("X-Registry-Auth", value);
        }
        Ok(Pull(JsonLines::new(send(request.timeout(limit)).await?)))
    }

    pub async fn pull_image(&self, image: &ImageRef, limit: Duration) -> Result<()> {
        self.begin_pull(image, None, limit).await?.finish().await
    }

    /// Makes an image of one layer, from a tar of its files.
    pub async fn import_image(&self, image: &ImageRef, files: Vec<u8>) -> Result<()> {
        let request = self.request(Method::POST, "/images/import").query(&[("reference", image.to_string())]);
        send(request.header("content-type", "application/x-tar").body(files)).await.map(drop)
    }

    /// As a Docker archive.
    pub async fn save_image(&self, id: &str, out: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
        let request = self.request(Method::GET, &format!("/images/{id}/get?format=docker-archive"));
        let mut response = send(request.timeout(ARCHIVE_LIMIT)).await?;
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            out.write_all(&chunk).await?;
        }
        Ok(out.flush().await?)
    }

    pub async fn load_images(&self, archive: impl AsyncRead + Send + 'static) -> Result<()> {
        let body = reqwest::Body::wrap_stream(ReaderStream::with_capacity(archive, 128 << 10));
        let request = self.request(Method::POST, "/images/load").header("content-type", "application/x-tar");
        send(request.body(body).timeout(ARCHIVE_LIMIT)).await.map(drop)
    }

    /// Podman fails the whole list if an image is removed while it reads them.
    pub async fn list_images(&self) -> Result<Vec<ListedImage>> {
        for _ in 0..LIST_RETRIES {
            match self.get("/images/json").await {
                Err(error) if matches!(kind_of(&error), FailureKind::Failed | FailureKind::NotFound) => {
                    tokio::time::sleep(LIST_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
        self.get("/images/json").await
    }

    pub async fn remove_image(&self, image: &ImageRef, force: bool) -> Result<()> {
        self.remove_selected_image(&ImageSelector::Name(image.clone()), force).await
    }

    pub async fn remove_selected_image(&self, image: &ImageSelector, force: bool) -> Result<()> {
        send(self.request(Method::DELETE, &format!("/images/{}?force={force}", selected(image))))
            .await
            .map(drop)
    }

    /// Removes an image by each of its names, and leaves its parents. False if it is in use, or gone.
    pub async fn discard_image(&self, image: &ListedImage) -> Result<bool> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Report {
            #[serde(default, deserialize_with = "or_default")]
            deleted: Vec<String>,
            #[serde(default, deserialize_with = "or_default")]
            errors: Vec<String>,
            exit_code: i32,
        }
        // By id, an image with several names would need force, which takes containers too.
        let names = if image.names.len() > 1 { &image.names[..] } else { std::slice::from_ref(&image.id) };
        let query: Vec<_> = names.iter().map(|name| ("images", name)).collect();
        let request = self.request(Method::DELETE, "/images/remove?noprune=true").query(&query);
        let Report { deleted, errors, exit_code } = send(request).await?.json().await?;
        // As from `podman rmi`: 1 is an image that is gone, and 2 one that is in use.
        anyhow::ensure!(exit_code <= 2, "cannot remove image {}: {}", image.id, errors.join("; "));
        Ok(deleted.contains(&image.id))
    }
}
