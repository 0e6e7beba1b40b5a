//! The volume primitives.

use anyhow::Result;
use coolmesh_schema::primitives::{
    Output, Volume, VolumesCreate, VolumesDelete, VolumesInspect, VolumesList,
};

pub struct Volumes;

impl Volumes {
    pub async fn create(&self, _: &VolumesCreate) -> Result<Volume> {
        anyhow::bail!("unwritten")
    }

    pub async fn inspect(&self, _: &VolumesInspect) -> Result<Volume> {
        anyhow::bail!("unwritten")
    }

    pub async fn list(&self, _: &VolumesList) -> Result<Vec<Volume>> {
        anyhow::bail!("unwritten")
    }

    pub async fn delete(&self, _: &VolumesDelete) -> Result<Output> {
        anyhow::bail!("unwritten")
    }
}
