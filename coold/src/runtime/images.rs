//! The image primitives.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    image::ImageRef,
    primitives::{ImageSummary, ImagesDelete, ImagesPull, Output, Pulled},
};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use crate::podman::{Image, Podman};

const PULL_LIMIT: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Images(pub Podman);

impl Images {
    pub async fn pull_for(&self, request: &ImagesPull, _: &crate::call::Call) -> Result<Pulled> {
        self.pull(request).await
    }

    pub async fn prune(
        &self,
        _: &coolmesh_schema::primitives::ImagesPrune,
    ) -> Result<coolmesh_schema::primitives::Pruned> {
        anyhow::bail!("unwritten")
    }

    pub async fn pull(&self, request: &ImagesPull) -> Result<Pulled> {
        let image = &request.reference;
        let is_settled =
            image.is_local() || (image.digest().is_some() && self.0.inspect_image(image).await?.is_some());
        if !is_settled {
            self.0.pull_image(image, PULL_LIMIT).await?;
        }
        let found = self.0.inspect_image(image).await?.ok_or_else(|| absent(image))?;
        let digest = match image.digest() {
            Some(digest) => digest.to_owned(),
            None if image.is_local() => format!("sha256:{}", found.id),
            None => self.digest_in_registry(image, found).await?,
        };
        Ok(Pulled { digest, output: String::new() })
    }

    /// An image that was built here, or first came from elsewhere, also has digests that the registry
    /// does not know, and Podman does not say which is which.
    async fn digest_in_registry(&self, image: &ImageRef, found: Image) -> Result<String> {
        let named = found.repo_digests.iter().flatten().filter_map(|name| Some(name.split_once('@')?.1));
        let others: BTreeSet<_> = named.filter(|digest| *digest != found.digest).collect();
        let mut digest = &*found.digest;
        // The pull that has just succeeded left one of them, so the last needs no asking.
        for next in others {
            if self.0.pull_image(&image.at_digest(digest)?, PULL_LIMIT).await.is_ok() {
                break;
            }
            digest = next;
        }
        Ok(digest.to_owned())
    }

    pub async fn list(&self) -> Result<Vec<ImageSummary>> {
        let mut summaries = Vec::new();
        for image in self.0.list_images().await? {
            summaries.push(ImageSummary {
                id: image.id,
                repo_tags: image.repo_tags.unwrap_or_default(),
                repo_digests: image.repo_digests.unwrap_or_default(),
                size: image.size,
                created: OffsetDateTime::from_unix_timestamp(image.created)?.format(&Rfc3339)?,
            });
        }
        Ok(summaries)
    }

    pub async fn delete(&self, request: &ImagesDelete) -> Result<Output> {
        self.0.remove_image(&request.reference, request.force).await.map(|()| Output::default())
    }
}

pub fn absent(image: &ImageRef) -> Failure {
    let advice =
        if image.is_local() { "a localhost/ image must be built or loaded there" } else { "pull it first" };
    Failure::new(FailureKind::NotFound, format!("image {image} not found on this host: {advice}"))
}
