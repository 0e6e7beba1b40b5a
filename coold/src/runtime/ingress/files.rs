//! The folder that Caddy reads its configuration from.
//!
//! Caddy always starts from `caddy.json`, which holds only what it has accepted and is replaced
//! atomically. A Caddyfile lies in `draft/` only while it is being translated.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::config::APPS;
use crate::data_dir;

/// Where the container finds the folder.
pub const MOUNT: &str = "/etc/caddy";
pub const SAVED: &str = "caddy.json";
pub const DRAFT: &str = "draft";

pub struct Files(pub PathBuf);

impl Files {
    pub async fn saved(&self) -> Result<Option<String>> {
        self.at(SAVED, data_dir::read).await
    }

    pub async fn save(&self, config: String) -> Result<()> {
        let save = move |path: &Path| match data_dir::read(path)? {
            Some(saved) if saved == config => Ok(()),
            _ => data_dir::write(path, config.as_bytes()),
        };
        self.at(SAVED, save).await
    }

    pub async fn forget(&self) -> Result<()> {
        self.at(SAVED, data_dir::remove).await
    }

    pub async fn write_draft(&self, files: Vec<(PathBuf, String)>) -> Result<()> {
        let write = move |draft: &Path| {
            data_dir::remove(draft)?;
            data_dir::make_dir(&draft.join(APPS))?;
            files.iter().try_for_each(|(path, text)| {
                fs::write(draft.join(path), text).with_context(|| format!("cannot write {}", path.display()))
            })
        };
        self.at(DRAFT, write).await
    }

    pub async fn discard_draft(&self) -> Result<()> {
        self.at(DRAFT, data_dir::remove).await
    }

    async fn at<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.0.join(name);
        tokio::task::spawn_blocking(move || work(&path)).await?
    }
}
