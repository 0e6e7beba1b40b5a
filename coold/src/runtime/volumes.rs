//! The volume primitives. A volume that coold did not make is the host's owner's, and out of reach.

use std::sync::Arc;

use anyhow::{Context, Result};
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    names::VolumeName,
    primitives::{Output, Volume, VolumeOptions, VolumesCreate, VolumesDelete, VolumesInspect, VolumesList},
};
use tokio::sync::{Mutex, MutexGuard};

use super::{gate::Gate, policy::Claim};
use crate::{
    podman::{ListedVolume, Podman},
    wait::Turns,
};

/// Marks a volume as coold's.
const LABEL: &str = "io.coolmesh.agent.volume";

pub struct Volumes {
    pub(super) podman: Podman,
    pub(super) imports: Turns<VolumeName>,
    /// Held while a container starts, and while an import takes effect, so that neither falls inside the other.
    pub(super) uses: Turns<String>,
    gate: Arc<Gate>,
    changes: Mutex<()>,
}

/// All of Podman's volumes. coold makes and removes none but through this.
pub struct Hold<'a> {
    podman: &'a Podman,
    all: Vec<ListedVolume>,
    _turn: MutexGuard<'a, ()>,
}

impl Volumes {
    pub fn new(podman: Podman, gate: Arc<Gate>) -> Arc<Self> {
        Arc::new(Self {
            podman,
            imports: Turns::default(),
            uses: Turns::default(),
            gate,
            changes: Mutex::new(()),
        })
    }

    pub async fn create(&self, request: &VolumesCreate) -> Result<Volume> {
        let admitted = self.gate.admit(&Claim::of_volume(&request.options)).await?;
        let mut request = request.clone();
        if request.options.is_bind() {
            request.options.device = admitted.real(request.options.device.as_ref()).display().to_string();
        }
        let mut hold = self.hold().await?;
        let Some(existing) = named(&hold.all, &request.name) else { return hold.make(&request).await };
        let same =
            describe(existing).filter(|it| it.labels == request.labels && it.options == request.options);
        let message = || format!("volume {} already exists, with other settings", request.name);
        Ok(same.ok_or_else(|| Failure::new(FailureKind::Conflict, message()))?)
    }

    pub async fn inspect(&self, request: &VolumesInspect) -> Result<Volume> {
        Ok(require(&self.podman.list_volumes().await?, &request.name)?)
    }

    pub async fn list(&self, _: &VolumesList) -> Result<Vec<Volume>> {
        let mut volumes: Vec<_> = self.podman.list_volumes().await?.iter().filter_map(describe).collect();
        volumes.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(volumes)
    }

    pub async fn delete(&self, request: &VolumesDelete) -> Result<Output> {
        let hold = self.hold().await?;
        self.podman.remove_volume(&require(&hold.all, &request.name)?.name).await?;
        Ok(Output::default())
    }

    pub(super) async fn hold(&self) -> Result<Hold<'_>> {
        let turn = self.changes.lock().await;
        Ok(Hold { podman: &self.podman, all: self.podman.list_volumes().await?, _turn: turn })
    }
}

impl Hold<'_> {
    /// What a container would have of the host through this volume.
    pub fn claims_of(&self, name: &VolumeName) -> Result<Vec<Claim>, Failure> {
        let Some(existing) = named(&self.all, name) else { return Ok(Vec::new()) };
        let foreign = || Failure::new(FailureKind::Denied, format!("volume {name} was not made by coold"));
        Ok(Claim::of_volume(&describe(existing).ok_or_else(foreign)?.options))
    }

    pub async fn ensure(&mut self, name: &VolumeName) -> Result<()> {
        if named(&self.all, name).is_none() {
            let plain =
                VolumesCreate { name: name.clone(), labels: [].into(), options: VolumeOptions::default() };
            self.make(&plain).await?;
        }
        Ok(())
    }

    async fn make(&mut self, VolumesCreate { name, labels, options }: &VolumesCreate) -> Result<Volume> {
        let mut labels = labels.clone();
        labels.insert(LABEL.into(), "true".into());
        let made = self.podman.create_volume(name, &labels, options).await;
        self.all.push(made.with_context(|| format!("cannot create volume {name}"))?);
        Ok(require(&self.all, name)?)
    }
}

fn named<'a>(all: &'a [ListedVolume], name: &VolumeName) -> Option<&'a ListedVolume> {
    all.iter().find(|volume| volume.name == name.as_str())
}

fn require(all: &[ListedVolume], name: &VolumeName) -> Result<Volume, Failure> {
    let missing = || Failure::new(FailureKind::NotFound, format!("volume {name} not found"));
    named(all, name).and_then(describe).ok_or_else(missing)
}

/// Nothing, if it is not coold's.
fn describe(volume: &ListedVolume) -> Option<Volume> {
    let mut labels = volume.labels.clone();
    labels.remove(LABEL)?;
    let option = |key: &str| volume.options.get(key).cloned().unwrap_or_default();
    Some(Volume {
        name: volume.name.parse().ok()?,
        mountpoint: volume.mountpoint.clone(),
        created: volume.created_at.clone(),
        labels,
        options: VolumeOptions { r#type: option("type"), device: option("device"), o: option("o") },
    })
}
