//! Builds images from sources that nobody has vetted.
//!
//! Every program of a build runs in a [`sandbox`], and each cache is a Podman store of its own. So a build
//! sees no other cache's images, leaves nothing in the host's store but its result, and ends when it is killed.

mod caches;
mod egress;
mod recipe;
pub mod sandbox;
mod site;
mod source;
mod terms;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    names::ContainerName,
    primitives::{BuildsPrune, BuildsRun, Built, ContainersCreate, ContainersDelete, Pruned},
    stream::Item,
};
use nix::sys::statvfs::statvfs;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::sleep};

pub use self::terms::Capacity;
use self::{
    caches::Caches,
    sandbox::{Place, User},
    site::Site,
};
use super::{containers::Containers, own_image};
use crate::{
    call::Call,
    data_dir,
    podman::{Podman, optional},
    process,
};

const DEFAULT_LIMIT: Duration = Duration::from_secs(3600);
const QUEUE_LIMIT: Duration = Duration::from_secs(6 * 3600);
/// A build is ended before it takes the last of the disk from the host's containers.
const DISK_RESERVE: u64 = 256 << 20;
/// The name of the container that holds a build's network, before its slot's number.
const HOLDER: &str = "coolmesh-build-";

pub struct Builder {
    folder: PathBuf,
    capacity: Capacity,
    podman: Podman,
    containers: Arc<Containers>,
    caches: Caches,
    turns: Semaphore,
    free_slots: Mutex<Vec<usize>>,
}

impl Builder {
    /// Builds end with coold, so whatever is here of one is left over.
    pub async fn open(
        folder: PathBuf,
        capacity: Capacity,
        podman: Podman,
        containers: Arc<Containers>,
    ) -> Result<Self> {
        data_dir::remove(&folder.join("work"))?;
        for left in containers.list().await?.into_iter().filter(|it| is_holder(it.name.as_str())) {
            optional(containers.delete(&ContainersDelete { id: left.name, force: true }).await)?;
        }
        Ok(Self {
            caches: Caches::open(folder.join("caches"))?,
            turns: Semaphore::new(capacity.concurrency),
            free_slots: Mutex::new((0..capacity.concurrency).collect()),
            folder,
            capacity,
            podman,
            containers,
        })
    }

    pub async fn run(&self, request: &BuildsRun, call: &Call) -> Result<Built> {
        if !call.is_streamed() {
            return Err(Failure::new(FailureKind::Invalid, "builds.run needs a streamed call").into());
        }
        if self.turns.available_permits() == 0 {
            call.emit(Item::Progress("Waiting for another build on this server to end".into())).await?;
        }
        let turn = crate::wait::within(QUEUE_LIMIT, async { Ok(self.turns.acquire().await?) });
        let _turn = call.unless_cancelled(turn).await?;
        let slot = self.free_slots.lock().pop().context("no slot is free")?;
        let (holder, work) = (format!("{HOLDER}{slot}").parse()?, self.folder.join(format!("work/{slot}")));

        let built = self.run_in(slot, &holder, &work, request, call).await;

        let removed = optional(self.containers.delete(&ContainersDelete { id: holder, force: true }).await);
        if let Err(error) = removed.and(remove(work).await) {
            tracing::warn!("cannot clear up after a build: {error:#}");
        }
        self.free_slots.lock().push(slot);
        built
    }

    pub async fn prune(&self, request: &BuildsPrune) -> Result<Pruned> {
        let deleted = self.caches.prune(Duration::from_secs(request.unused_seconds)).await?;
        Ok(Pruned { output: format!("caches removed: {}", deleted.len()), deleted })
    }

    async fn run_in(
        &self,
        slot: usize,
        holder: &ContainerName,
        work: &Path,
        request: &BuildsRun,
        call: &Call,
    ) -> Result<Built> {
        remove(work.into()).await?;
        let cache = self.caches.lease(&request.cache).await?;
        let place = Place {
            network_of: self.hold_network(holder).await?,
            work: work.into(),
            cache: cache.path.clone(),
        };
        let site = Site::make(place, self.containers.gateway(), call)?;
        let limit = match request.timeout_seconds {
            0 => DEFAULT_LIMIT,
            seconds => Duration::from_secs(seconds.into()),
        };
        let built = tokio::select! {
            built = call.unless_cancelled(self.build(&site, slot, request)) => built?,
            () = sleep(limit) => anyhow::bail!("the build did not finish in {} s", limit.as_secs()),
            () = disk_is_nearly_full(work) => anyhow::bail!("the build was ended because the disk is nearly full"),
        };
        self.podman.load_images(tokio::fs::File::open(site.outside(terms::ARCHIVE)).await?).await?;
        Ok(built)
    }

    async fn build(&self, site: &Site<'_>, slot: usize, request: &BuildsRun) -> Result<Built> {
        if let Some(egress) = &request.egress {
            site.write(
                egress::FILE,
                egress::table(egress, self.containers.gateway()).as_bytes(),
                User::Root,
            )?;
            let loaded = site.run(User::Root, "nft", &["--file".into(), site::inside(egress::FILE)]).await;
            loaded.context("cannot keep the build from inner networks")?;
        }
        let source::Fetched { commit, known_hosts } =
            source::fetch(site, &request.source, request.egress.is_some()).await?;
        let recipe = recipe::prepare(site, request).await?;
        for (name, content) in terms::files(request, &recipe, data_dir::read(terms::HOST_POLICY.as_ref())?)? {
            site.write(&name, content.as_bytes(), User::Root)?;
        }
        let limits = self.capacity.limits(request.limits);
        let ran = site.run(User::Root, "podman", &terms::build(request, &recipe, limits, slot)?).await;
        ran.with_context(|| format!("the build, which may use {} MiB of memory, failed", limits.0 >> 20))?;
        site.run(User::Root, "podman", &terms::save(&request.image))
            .await
            .context("cannot save the image")?;
        let digest = data_dir::read(&site.outside(terms::IMAGE_ID))?.context("Podman gave no image")?;
        Ok(Built { digest: digest.trim().into(), commit, known_hosts })
    }

    /// Runs an idle container on the bridge, and gives its pid. A build that joins it is behind the
    /// firewall like any container that no rule names.
    async fn hold_network(&self, name: &ContainerName) -> Result<i32> {
        let helpers = ["/usr/libexec/podman/catatonit", "/usr/lib/podman/catatonit"].map(PathBuf::from);
        let pause = process::find("catatonit").or_else(|| helpers.into_iter().find(|path| path.exists()));
        let image =
            own_image::make(&self.podman, "catatonit", pause.context("catatonit is not installed")?).await?;
        let mut request = ContainersCreate::new(name.clone(), image);
        request.command = ["catatonit", "-P"].map(String::from).into();
        self.containers.create(&request).await?;
        self.containers.start(name).await?;
        let found = self.containers.find(name).await?;
        found.and_then(|found| found.inspected.state.pid).context("the build's network did not come up")
    }
}

async fn disk_is_nearly_full(folder: &Path) {
    while statvfs(folder).is_ok_and(|disk| disk.blocks_available() * disk.fragment_size() > DISK_RESERVE) {
        sleep(Duration::from_millis(250)).await;
    }
}

async fn remove(folder: PathBuf) -> Result<()> {
    tokio::task::spawn_blocking(move || data_dir::remove(&folder)).await?
}

/// A user's container may begin as these do.
fn is_holder(name: &str) -> bool {
    name.strip_prefix(HOLDER).is_some_and(|slot| slot.parse::<u8>().is_ok())
}

#[test]
fn a_users_container_is_not_taken_for_a_builds() {
    assert_eq!(["coolmesh-build-0", "coolmesh-build-docs-12345678-0"].map(is_holder), [true, false]);
}
