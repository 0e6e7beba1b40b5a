//! What lives where in the data folder.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};

use crate::commands::control::ROOT_TOKEN_FILE;

pub const DEFAULT_DATA_DIR: &str = "/var/lib/coolmesh";

pub struct Layout {
    pub root: PathBuf,
}

impl Layout {
    pub fn new(root: &Path) -> anyhow::Result<Self> {
        let root = std::path::absolute(root)?;
        ensure!(root.to_str().is_some(), "the data folder's path must be UTF-8");
        Ok(Self { root })
    }

    /// Holds off any other `up` or `down` until the file is dropped.
    pub fn lock(&self) -> anyhow::Result<File> {
        let root = self.root.display();
        let folder = File::open(&self.root).with_context(|| format!("cannot open {root}"))?;
        match folder.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another `coolmesh up` or `down` is at work in {root}"),
            locked => locked.map(|()| folder).with_context(|| format!("cannot lock {root}")),
        }
    }

    pub fn record(&self) -> PathBuf {
        self.root.join("up.json")
    }

    pub fn control(&self) -> PathBuf {
        self.root.join("control")
    }

    pub fn token_file(&self) -> PathBuf {
        self.control().join(ROOT_TOKEN_FILE)
    }

    pub fn coold(&self) -> PathBuf {
        self.root.join("coold")
    }

    /// The logs and pids of what `up` starts.
    pub fn processes(&self) -> PathBuf {
        self.root.join("processes")
    }
}

/// Whether `path` is anything but absent or an empty folder.
pub fn is_occupied(path: &Path) -> bool {
    fs::read_dir(path).map_or_else(|_| path.exists(), |mut entries| entries.next().is_some())
}
