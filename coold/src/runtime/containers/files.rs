//! Inline files. They are written before their container is made, and go after it.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, chown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use coolmesh_schema::{names::ContainerName, pki::Fingerprint, primitives::InlineFile};
use tokio::task::spawn_blocking;

use crate::{data_dir, podman::Mount};

/// A folder for each container that has any, which only root can enter.
pub struct Files(PathBuf);

impl Files {
    pub fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    /// `keepers` has, for each file, the folder of the volume that keeps it.
    pub async fn write(
        &self,
        container: &ContainerName,
        files: &[InlineFile],
        keepers: Vec<Option<PathBuf>>,
    ) -> Result<Vec<Mount>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let (folder, files) = (self.0.join(container.as_str()), files.to_vec());
        spawn_blocking(move || {
            data_dir::remove(&folder)?;
            data_dir::make_dir(&folder)?;
            // By number: no part of a caller's path is ever a path on the host.
            let provide = |(index, (file, keeper)): (usize, (&InlineFile, Option<PathBuf>))| {
                let path = match keeper {
                    Some(volume) => keep(&volume, file)?,
                    None => write(folder.join(index.to_string()), file)?,
                };
                // `Z` lets the container in where SELinux is on, and `z` others too.
                let options =
                    [if file.kept_in.is_some() { "z" } else { "Z" }, if file.writable { "rw" } else { "ro" }];
                Ok(Mount::new(path, file.path.as_str(), &options))
            };
            files.iter().zip(keepers).enumerate().map(provide).collect()
        })
        .await?
    }

    pub async fn remove(&self, container: &ContainerName) -> Result<()> {
        let folder = self.0.join(container.as_str());
        spawn_blocking(move || data_dir::remove(&folder)).await?
    }
}

fn write(path: PathBuf, file: &InlineFile) -> Result<PathBuf> {
    data_dir::write(&path, &file.content.0)?;
    chown(&path, Some(file.uid), Some(file.gid))
        .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(file.mode.bits())))
        .and_then(|()| fs::File::open(&path)?.sync_all())
        .with_context(|| format!("cannot set the owner and mode of {}", file.path))?;
    Ok(path)
}

/// Whoever mounts the volume could put a symbolic link in the file's place. So what is mounted is a hard link
/// beside the volume's folder, which no container can reach, and making one follows nothing.
fn keep(volume: &Path, file: &InlineFile) -> Result<PathBuf> {
    let name = format!("file-{}", hex::encode(&Fingerprint::of(&file.content.0).0[..8]));
    let (inside, beside) = (volume.join(&name), volume.with_file_name(&name));
    let draft = volume.with_file_name(format!("draft-{:x}", rand::random::<u64>()));
    if fs::hard_link(&inside, &draft).is_err() {
        fs::hard_link(write(draft.clone(), file)?, &inside)
            .with_context(|| format!("cannot keep {}", file.path))?;
    }
    let is_file = fs::symlink_metadata(&draft)?.is_file();
    if is_file {
        fs::rename(&draft, &beside)?;
    }
    // Renaming leaves both names where they are links to one file.
    data_dir::remove(&draft)?;
    ensure!(is_file, "what its volume has for {} is not a file", file.path);
    Ok(beside)
}

#[test]
fn a_kept_file_is_found_as_it_was_left_and_a_link_in_its_place_is_not_followed() {
    let dir = tempfile::tempdir().unwrap();
    let (volume, (uid, gid)) =
        (dir.path().join("_data"), (nix::unistd::getuid().as_raw(), nix::unistd::getgid().as_raw()));
    fs::create_dir(&volume).unwrap();
    let file =
        serde_json::from_value(serde_json::json!({"path": "/a", "content": "first", "uid": uid, "gid": gid}))
            .unwrap();
    let path = keep(&volume, &file).unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"first");
    fs::write(&path, "second").unwrap();
    let inside = volume.join(path.file_name().unwrap());
    assert_eq!(
        [keep(&volume, &file).unwrap(), inside.clone()].map(|it| fs::read(it).unwrap()),
        [b"second"; 2]
    );
    fs::remove_file(&inside).unwrap();
    std::os::unix::fs::symlink("/etc/passwd", &inside).unwrap();
    assert!(keep(&volume, &file).is_err());
    assert_eq!((fs::read(&path).unwrap(), fs::read_dir(dir.path()).unwrap().count()), (b"second".into(), 2));
}
