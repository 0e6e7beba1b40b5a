//! Inline files. They are written before their container is made, and go after it.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, chown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use coolmesh_schema::{names::ContainerName, primitives::InlineFile};
use tokio::task::spawn_blocking;

use crate::{data_dir, podman::Mount};

/// A folder for each container that has any, which only root can enter.
pub struct Files(PathBuf);

impl Files {
    pub fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    pub async fn write(&self, container: &ContainerName, files: &[InlineFile]) -> Result<Vec<Mount>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let (folder, files) = (self.0.join(container.as_str()), files.to_vec());
        spawn_blocking(move || {
            data_dir::remove(&folder)?;
            data_dir::make_dir(&folder)?;
            // By number: no part of a caller's path is ever a path on the host.
            files
                .iter()
                .enumerate()
                .map(|(index, file)| write(&folder.join(index.to_string()), file))
                .collect()
        })
        .await?
    }

    pub async fn remove(&self, container: &ContainerName) -> Result<()> {
        let folder = self.0.join(container.as_str());
        spawn_blocking(move || data_dir::remove(&folder)).await?
    }
}

fn write(path: &Path, file: &InlineFile) -> Result<Mount> {
    data_dir::write(path, &file.content.0)?;
    chown(path, Some(file.uid), Some(file.gid))
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(file.mode.bits())))
        .and_then(|()| fs::File::open(path)?.sync_all())
        .with_context(|| format!("cannot set the owner and mode of {}", file.path))?;
    // `Z` lets the container in where SELinux is on.
    Ok(Mount::new(path.into(), file.path.as_str(), &["Z", "ro"]))
}
