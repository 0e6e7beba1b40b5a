//! Caddy's image: pulled, or in a closed network made from the host's own binary.

use std::time::Duration;

use anyhow::{Context, Result};
use coolmesh_schema::image::ImageRef;

use crate::{podman::Podman, process, runtime::own_image};

pub async fn obtain(podman: &Podman, wanted: &ImageRef) -> Result<ImageRef> {
    if podman.inspect_image(wanted).await?.is_some() {
        return Ok(wanted.clone());
    }
    let binary = process::find("caddy");
    // A closed network may swallow packets, so with a binary at hand the wait is short.
    let limit = Duration::from_secs(if binary.is_some() { 45 } else { 900 });
    let Err(error) = podman.pull_image(wanted, limit).await else { return Ok(wanted.clone()) };
    let binary =
        binary.with_context(|| format!("cannot pull {wanted}, and caddy is not installed: {error:#}"))?;
    tracing::info!("cannot pull {wanted} ({error:#}); making an image from {}", binary.display());
    own_image::make(podman, "caddy", binary).await.context("cannot make an image from the host's caddy")
}
