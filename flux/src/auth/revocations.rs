//! The revoked tokens in force, and the file that carries them over a restart.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use coolmesh_schema::names::HostId;
use parking_lot::{Mutex, RwLock};
use tokio::task::spawn_blocking;

use super::{
    Grant, TokenError, now,
    revoked::{Full, Revocation, Revoked},
};

pub struct Revocations {
    revoked: RwLock<Revoked>,
    /// Locked from before the list is copied until it is on disk, so an older copy never lands last.
    path: Mutex<PathBuf>,
}

impl Revocations {
    /// A file that cannot be read is an error: to go on without it would let revoked hosts in.
    pub fn open(path: PathBuf) -> anyhow::Result<Arc<Self>> {
        let revoked =
            read(&path).with_context(|| format!("cannot read the revocations in {}", path.display()))?;
        Ok(Arc::new(Self { revoked: revoked.into(), path: path.into() }))
    }

    pub fn count(&self) -> usize {
        self.revoked.read().count()
    }

    pub fn list(&self) -> Vec<Revocation> {
        let mut revoked = self.revoked.write();
        revoked.forget_expired(now().as_secs());
        revoked.list()
    }

    /// No revocation can come between the check and `admit`, so whoever revokes finds what was admitted.
    pub fn unless_revoked(
        &self,
        host: &HostId,
        grant: &Grant,
        admit: impl FnOnce(),
    ) -> Result<(), TokenError> {
        let revoked = self.revoked.read();
        if revoked.covers(host, grant, now().as_secs()) {
            return Err(TokenError::Revoked);
        }
        admit();
        Ok(())
    }

    /// Puts a revocation in force, and has `enforce` apply the new list. [`Self::save`] makes it last.
    pub fn add(&self, revocation: Revocation, enforce: impl FnOnce(&Revoked)) -> Result<(), Full> {
        let mut revoked = self.revoked.write();
        revoked.forget_expired(now().as_secs());
        revoked.add(revocation)?;
        enforce(&revoked);
        Ok(())
    }

    /// Goes on to its end even if the future is dropped.
    pub async fn save(self: Arc<Self>) -> anyhow::Result<()> {
        spawn_blocking(move || {
            let path = self.path.lock();
            write(&path, &self.list())
        })
        .await?
    }

    /// The token stays revoked unless its removal is saved. Says whether it was revoked.
    pub async fn remove(self: Arc<Self>, jti: String) -> anyhow::Result<bool> {
        spawn_blocking(move || {
            let path = self.path.lock();
            let mut rest = self.revoked.read().clone();
            if !rest.remove(&jti) {
                return Ok(false);
            }
            write(&path, &rest.list())?;
            Ok(self.revoked.write().remove(&jti))
        })
        .await?
    }
}

fn read(path: &Path) -> anyhow::Result<Revoked> {
    let mut revoked = Revoked::default();
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(revoked),
        text => text?,
    };
    let text = text.trim_start_matches('\u{feff}');
    if !text.trim().is_empty() {
        serde_json::from_str::<Vec<_>>(text)?.into_iter().try_for_each(|entry| revoked.add(entry))?;
    }
    Ok(revoked)
}

fn write(path: &Path, list: &[Revocation]) -> anyhow::Result<()> {
    replace(path, &serde_json::to_vec(list)?)
        .with_context(|| format!("cannot save the revocations in {}", path.display()))
}

/// After a power cut the file is whole, be it the old one or the new.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let (folder, draft) = (path.parent().ok_or(ErrorKind::IsADirectory)?, path.with_added_extension("new"));
    fs::create_dir_all(folder)?;
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, &path)?;
    File::open(folder)?.sync_all()
}
