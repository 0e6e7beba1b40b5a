//! Frees the disks of hosts that are filling up: of images that no release needs, and then of build caches.
//!
//! Only images that coolmesh pulled or built are ever removed, and never a volume.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use coolmesh_schema::{
    image::ImageSelector,
    names::HostId,
    primitives::{BuildsPrune, HostStats, ImageSummary, ImagesDelete, ImagesList},
};
use tokio::time::{Instant, sleep};

use super::{SharedView, View};
use crate::{
    clock::DAY, flux::or_gone, ids::ClusterId, model::BUILT_IMAGES, serve::Context, store::Artifact,
};

/// A cache that has been unused for the first goes in any case. Under pressure, the next goes until there is room.
const CACHE_AGES: [Duration; 4] = [DAY.saturating_mul(30), DAY.saturating_mul(7), DAY, Duration::ZERO];

pub async fn collect(context: Context, cluster: ClusterId, view: SharedView) {
    let mut tidied: HashMap<HostId, Instant> = HashMap::new();
    loop {
        sleep(context.timing.collection).await;
        let hosts: Vec<_> =
            view.read(|view| view.servers.keys().filter(|host| view.is_usable(host)).cloned().collect());
        tidied.retain(|host, at| hosts.contains(host) && at.elapsed() < DAY);
        for host in hosts {
            let (is_full, builds) =
                view.read(|view| (looks_full(&context, view, &host), view.offers::<BuildsPrune>(&host)));
            let tidy = async {
                if is_full {
                    remove_images(&context, &cluster, &host).await?;
                }
                for (index, age) in CACHE_AGES
                    .into_iter()
                    .enumerate()
                    .filter(|_| builds && (is_full || !tidied.contains_key(&host)))
                {
                    if index > 0 && !(is_full && measures_full(&context, &host).await?) {
                        break;
                    }
                    context
                        .flux
                        .call(&host, &BuildsPrune { unused_seconds: age.as_secs() }, context.timing.pulling)
                        .await?;
                }
                anyhow::Ok(())
            };
            match tidy.await {
                Ok(()) => drop(tidied.entry(host).or_insert_with(Instant::now)),
                Err(error) => tracing::warn!(%host, %error, "cannot free its disk"),
            }
        }
    }
}

fn looks_full(context: &Context, view: &View, host: &HostId) -> bool {
    view.resources(host).is_some_and(|it| is_past(context, it.disk_bytes, it.disk_available_bytes))
}

async fn measures_full(context: &Context, host: &HostId) -> anyhow::Result<bool> {
    let usage = context.flux.ask(host, &HostStats {}, context.timing.step).await?;
    Ok(is_past(context, usage.disk_bytes, usage.disk_available_bytes))
}

fn is_past(context: &Context, bytes: u64, available: u64) -> bool {
    bytes.saturating_sub(available) > bytes / 100 * u64::from(context.disk_threshold)
}

async fn remove_images(context: &Context, cluster: &ClusterId, host: &HostId) -> anyhow::Result<()> {
    // Listed before the intent is read, so that an image which comes meanwhile is not among them.
    let images = context.flux.ask(host, &ImagesList {}, context.timing.step).await?;
    let mut tx = context.store.read().await?;
    let (pulled, needed) = (tx.pulled_images(cluster).await?, tx.needed_images(cluster).await?);
    drop(tx);
    for image in unneeded(&images, &pulled, &needed) {
        // One with several names loses them one by one, and goes with the last.
        let names = image
            .repo_tags
            .iter()
            .chain([&image.id])
            .filter_map(|name| ImageSelector::try_from(name.clone()).ok());
        for reference in names {
            let request = ImagesDelete { reference, force: false };
            if let Err(error) = or_gone(context.flux.call(host, &request, context.timing.step).await) {
                tracing::debug!(%host, image = image.id, %error, "an image stays");
            }
        }
    }
    Ok(())
}

fn unneeded<'a>(images: &'a [ImageSummary], pulled: &[String], needed: &[Artifact]) -> Vec<&'a ImageSummary> {
    let pulled: HashSet<_> = pulled.iter().collect();
    // A release that has no digest yet may be about to get that of the image with its name.
    let needed: HashSet<_> =
        needed.iter().map(|it| it.digest.clone().unwrap_or_else(|| it.image.to_string())).collect();
    let is_ours = |it: &ImageSummary| {
        it.repo_tags.iter().any(|tag| tag.starts_with(BUILT_IMAGES))
            || it.repo_digests.iter().any(|name| pulled.contains(name))
    };
    let is_needed = |it: &ImageSummary| {
        let digests = it.repo_digests.iter().filter_map(|name| Some(name.split_once('@')?.1));
        needed.contains(&format!("sha256:{}", it.id))
            || digests.chain(it.repo_tags.iter().map(String::as_str)).any(|name| needed.contains(name))
    };
    images.iter().filter(|image| is_ours(image) && !is_needed(image)).collect()
}
