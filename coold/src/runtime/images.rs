//! The image primitives.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    image::ImageRef,
    pki::Fingerprint,
    primitives::{ImageSummary, ImagesDelete, ImagesPrune, ImagesPull, Output, Pruned, Pulled},
    stream::Item,
};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use super::{guarded_pull, record::Record};
use crate::{
    call::Call,
    podman::{Image, ListedImage, Podman},
    wait::Refreshes,
};

const PULL_LIMIT: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Images {
    pub(super) podman: Podman,
    /// By the hash of the request, so that only one with the same login shares another's answer.
    pulls: Arc<Refreshes<[u8; 32], String>>,
}

impl Images {
    pub fn new(podman: Podman) -> Self {
        Self { podman, pulls: Arc::default() }
    }

    pub async fn pull(&self, request: &ImagesPull, call: &Call) -> Result<Pulled> {
        let key = Fingerprint::of(&serde_json::to_vec(request)?).0;
        let digest = match call.is_streamed() {
            // Its caller may be slow to read its progress, and must hold up nobody else.
            true => call.unless_cancelled(self.obtain(request, call)).await?,
            false => call.unless_cancelled(self.pulls.get(key, self.obtain(request, call))).await?,
        };
        Ok(Pulled { digest, output: String::new() })
    }

    /// Gives the image's digest.
    async fn obtain(&self, request: &ImagesPull, call: &Call) -> Result<String> {
        let image = &request.reference;
        let is_settled = image.is_local()
            || (image.digest().is_some()
                && !request.always
                && self.podman.inspect_image(image).await?.is_some());
        if !is_settled {
            self.fetch(request, image, call).await?;
        }
        let found = self.podman.inspect_image(image).await?.ok_or_else(|| absent(image))?;
        match image.digest() {
            Some(digest) => Ok(digest.to_owned()),
            None if image.is_local() => Ok(format!("sha256:{}", found.id)),
            None => self.digest_in_registry(request, found, call).await,
        }
    }

    async fn fetch(&self, request: &ImagesPull, image: &ImageRef, call: &Call) -> Result<()> {
        let login = request.credentials.as_ref();
        if let Some(egress) = &request.egress
            && guarded_pull::applies(image, egress).await?
        {
            return guarded_pull::pull(image, login, egress, PULL_LIMIT, call).await;
        }
        let mut pull = self.podman.begin_pull(image, login, PULL_LIMIT).await?;
        while let Some(line) = pull.next().await? {
            call.emit(Item::Progress(line)).await?;
        }
        Ok(())
    }

    /// An image that was built here, or first came from elsewhere, also has digests that the registry
    /// does not know, and Podman does not say which is which.
    async fn digest_in_registry(&self, request: &ImagesPull, found: Image, call: &Call) -> Result<String> {
        let named = found.repo_digests.iter().flatten().filter_map(|name| Some(name.split_once('@')?.1));
        let others: BTreeSet<_> = named.filter(|digest| *digest != found.digest).collect();
        let mut digest = &*found.digest;
        // The pull that has just succeeded left one of them, so the last needs no asking.
        for next in others {
            let pinned = request.reference.at_digest(digest)?;
            if self.fetch(request, &pinned, call).await.is_ok() {
                break;
            }
            digest = next;
        }
        Ok(digest.to_owned())
    }

    pub async fn list(&self) -> Result<Vec<ImageSummary>> {
        let mut summaries = Vec::new();
        for image in self.podman.list_images().await? {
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

    pub async fn delete(&self, ImagesDelete { reference, force }: &ImagesDelete) -> Result<Output> {
        let name = String::from(reference.clone());
        let missing = || Failure::new(FailureKind::NotFound, format!("image {name} not found on this host"));
        let id = self.podman.find_image(reference).await?.ok_or_else(missing)?.id;
        if *force {
            let containers = self.podman.all_containers().await?;
            if containers.iter().any(|it| it.image_id == id && Record::from_labels(&it.labels).is_none()) {
                let message = format!("image {name} is in use by a container that coold did not make");
                return Err(Failure::new(FailureKind::Conflict, message).into());
            }
        }
        self.podman.remove_selected_image(reference, *force).await.map(|()| Output::default())
    }

    pub async fn prune(&self, request: &ImagesPrune) -> Result<Pruned> {
        let mut spared = BTreeSet::new();
        for image in &request.keep {
            spared.extend(self.podman.find_image(image).await?.map(|found| found.id));
        }
        let mut deleted = Vec::new();
        // An image's parent comes loose only when it has gone. Each is tried once, so this ends.
        loop {
            let images = self.podman.list_images().await?;
            let unneeded = unneeded(&images, request.all, &spared);
            if unneeded.is_empty() {
                return Ok(Pruned { output: format!("images removed: {}", deleted.len()), deleted });
            }
            for image in unneeded {
                spared.insert(image.id.clone());
                if self.podman.discard_image(image).await? {
                    deleted.push(image.id.clone());
                }
            }
        }
    }
}

fn unneeded<'a>(images: &'a [ListedImage], all: bool, spared: &BTreeSet<String>) -> Vec<&'a ListedImage> {
    let parents: BTreeSet<_> = images.iter().map(|image| &image.parent_id).collect();
    let is_needed = |it: &ListedImage| {
        it.containers > 0 || it.read_only || parents.contains(&it.id) || spared.contains(&it.id)
    };
    images.iter().filter(|image| !is_needed(image) && (all || image.names.is_empty())).collect()
}

pub fn absent(image: &ImageRef) -> Failure {
    let advice =
        if image.is_local() { "a localhost/ image must be built or loaded there" } else { "pull it first" };
    Failure::new(FailureKind::NotFound, format!("image {image} not found on this host: {advice}"))
}
