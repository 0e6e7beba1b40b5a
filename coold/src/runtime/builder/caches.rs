//! A folder for each build cache. Its time of change is when a build last used it.

use std::{
    fs::{self, File},
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use coolmesh_schema::primitives::BuildName;
use tokio::sync::Mutex;

use crate::data_dir;

/// A cache is moved here in one step, so that no build finds one half removed. No cache has such a name.
const DOOMED: &str = ".doomed";

pub struct Caches {
    folder: PathBuf,
    /// Those that builds hold are the ones with another reference.
    leased: Mutex<Vec<Arc<BuildName>>>,
}

pub struct Lease {
    pub path: PathBuf,
    _name: Arc<BuildName>,
}

impl Caches {
    pub fn open(folder: PathBuf) -> Result<Self> {
        data_dir::make_dir(&folder)?;
        Ok(Self { folder, leased: Mutex::default() })
    }

    pub async fn lease(&self, name: &BuildName) -> Result<Lease> {
        let (mut leased, path) = (self.leased.lock().await, self.folder.join(name.as_str()));
        data_dir::make_dir(&path.join("tmp"))?;
        File::open(&path)?.set_modified(SystemTime::now())?;
        let name = Arc::new(name.clone());
        leased.retain(|other| Arc::strong_count(other) > 1);
        leased.push(name.clone());
        Ok(Lease { path, _name: name })
    }

    /// Gives the names of those that it removed.
    pub async fn prune(&self, unused_for: Duration) -> Result<Vec<String>> {
        let (leased, doomed, mut removed) = (self.leased.lock().await, self.folder.join(DOOMED), Vec::new());
        super::remove(doomed.clone()).await?;
        for entry in fs::read_dir(&self.folder)?.collect::<Result<Vec<_>, _>>()? {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_held = leased.iter().any(|it| it.as_str() == name && Arc::strong_count(it) > 1);
            if !is_held && entry.metadata()?.modified()?.elapsed().unwrap_or_default() >= unused_for {
                fs::rename(entry.path(), &doomed)?;
                super::remove(doomed.clone()).await?;
                removed.push(name);
            }
        }
        Ok(removed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_cache_goes_only_when_it_is_old_enough_and_no_build_has_it() {
        let temp = tempfile::tempdir().unwrap();
        let caches = Caches::open(temp.path().into()).unwrap();
        let held = caches.lease(&"held".parse().unwrap()).await.unwrap();
        drop(caches.lease(&"idle".parse().unwrap()).await.unwrap());

        assert_eq!(caches.prune(Duration::from_secs(3600)).await.unwrap(), [""; 0]);
        assert_eq!(caches.prune(Duration::ZERO).await.unwrap(), ["idle"]);
        drop(held);
        assert_eq!(caches.prune(Duration::ZERO).await.unwrap(), ["held"]);
        assert_eq!(fs::read_dir(temp.path()).unwrap().count(), 0);
    }
}
