//! The Unix socket's file. Its permissions are all the authentication that callers get.

use std::{
    fs::{self, File, Permissions, TryLockError},
    io::ErrorKind,
    os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use nix::unistd::Group;
use tokio::net::{UnixListener, UnixSocket, UnixStream};

use crate::accept::BACKLOG;

/// Removes the socket when dropped, unless another has taken its place.
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Listens at `path`, replacing a stale socket but never a live one or another kind of file.
pub async fn claim(path: &Path, group: Option<&str>) -> anyhow::Result<(UnixListener, SocketFile)> {
    let group = group.map(str::trim).filter(|name| !name.is_empty()).map(group_id).transpose()?;
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let _turn = take_turn(folder).await?;
    remove_if_stale(path).await?;

    // Nobody can connect before `listen`, so the permissions are never looser than these.
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    let file = SocketFile { path: path.into(), inode: fs::symlink_metadata(path)?.ino() };
    if group.is_some() {
        chown(path, None, group).context("cannot give the socket to its group")?;
    }
    fs::set_permissions(path, Permissions::from_mode(if group.is_some() { 0o660 } else { 0o600 }))?;
    Ok((socket.listen(BACKLOG)?, file))
}

/// Of two that start together, one would take the other's socket for stale before it listens.
async fn take_turn(folder: &Path) -> anyhow::Result<File> {
    let lock = File::open(folder)?;
    for _ in 0..200 {
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(10)).await,
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Ok(()) => return Ok(lock),
        }
    }
    bail!("another process keeps {} locked", folder.display())
}

async fn remove_if_stale(path: &Path) -> anyhow::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        found => ensure!(found?.file_type().is_socket(), "a file that is not a socket is there"),
    }
    match UnixStream::connect(path).await {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(fs::remove_file(path)?),
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error.into()),
        _ => bail!("another process is listening there"),
    }
}

fn group_id(name: &str) -> anyhow::Result<u32> {
    match Group::from_name(name)? {
        Some(group) => Ok(group.gid.as_raw()),
        None => name.parse().ok().with_context(|| format!("there is no group {name:?}")),
    }
}
