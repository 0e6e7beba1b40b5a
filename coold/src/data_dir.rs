//! The folder that holds all that this host remembers.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{ErrorKind, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Serialize, de::DeserializeOwned};

/// Of everything in the folder but the replica, which has its own.
const FORMAT: u32 = 1;

/// Everything that coold puts in its folder, so that leaving removes this and nothing else.
#[derive(Debug, Clone, Copy)]
pub enum Entry {
    Format,
    Settings,
    Key,
    Enrolment,
    Jwt,
    Mesh,
    Registrations,
    Fences,
    /// The state of the container runtime and its network.
    Runtime,
    Socket,
    Log,
    OlderLog,
    Pid,
}

impl Entry {
    const ALL: [Self; 13] = [
        Self::Format,
        Self::Settings,
        Self::Key,
        Self::Enrolment,
        Self::Jwt,
        Self::Mesh,
        Self::Registrations,
        Self::Fences,
        Self::Runtime,
        Self::Socket,
        Self::Log,
        Self::OlderLog,
        Self::Pid,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Format => "format",
            Self::Settings => "config.toml",
            Self::Key => "host.key",
            Self::Enrolment => "enrolment.json",
            Self::Jwt => "host-jwt",
            Self::Mesh => "mesh",
            Self::Registrations => "registrations.json",
            Self::Fences => "fences.json",
            Self::Runtime => "runtime",
            Self::Socket => "coold.sock",
            Self::Log => "coold.log",
            Self::OlderLog => "coold.log.1",
            Self::Pid => "coold.pid",
        }
    }
}

#[derive(Debug, Clone)]
pub struct DataDir(PathBuf);

impl DataDir {
    pub const DEFAULT: &str = "/var/lib/coolmesh/coold";

    /// Refuses a folder of a newer format, before anything can touch it.
    pub fn new(path: &Path) -> Result<Self> {
        let dir = Self(std::path::absolute(path).context("the data folder's path is empty")?);
        // Whoever may not enter the folder is told so by what they came to do, and `doctor` still runs.
        let file = Some(dir.path(Entry::Format)).filter(|file| file.exists());
        let format = file.map(|file| read_json(&file)).transpose()?.flatten().unwrap_or(FORMAT);
        ensure!(
            format <= FORMAT,
            "{} has format {format}, and this coold reads up to {FORMAT}; run the version that wrote it, or a later one",
            dir.0.display()
        );
        Ok(dir)
    }

    pub fn mark_format(&self) -> Result<()> {
        write_json(&self.path(Entry::Format), &FORMAT)
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn path(&self, entry: Entry) -> PathBuf {
        self.0.join(entry.name())
    }

    /// Removes coold's own entries, and the folder if nothing else is in it.
    pub fn remove(&self) -> Result<()> {
        for path in Entry::ALL.map(|entry| self.path(entry)) {
            remove(&path)?;
            remove(&draft_of(&path))?;
        }
        match fs::remove_dir(&self.0) {
            Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty) => {
                Err(error).with_context(|| format!("cannot remove {}", self.0.display()))
            }
            _ => Ok(()),
        }
    }
}

/// Makes a folder that only its owner can enter.
pub fn make_dir(path: &Path) -> Result<()> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent)
        .and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(path))
        .with_context(|| format!("cannot make {}", path.display()))
}

/// Removes a file or a folder, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot remove {}", path.display()))
        }
        _ => Ok(()),
    }
}

pub fn read(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Replaces a private file, so that a power cut leaves either the old contents or the new.
pub fn write(path: &Path, contents: &[u8]) -> Result<()> {
    let draft = draft_of(path);
    let replace = || {
        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(contents)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(path.parent().unwrap_or(path))?.sync_all()
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

fn draft_of(path: &Path) -> PathBuf {
    path.with_added_extension("new")
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parse = |text: String| {
        // Not serde's own message, which may quote a key.
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| anyhow::anyhow!("{} is damaged, at line {}", path.display(), error.line()))
    };
    read(path)?.map(parse).transpose()
}

pub fn write_json<T: Serialize>(path: &Path, value: &T) -> Result<()> {
    write(path, &serde_json::to_vec_pretty(value)?)
}

/// A value that is the same in memory and on disk.
pub struct Stored<T> {
    path: PathBuf,
    value: T,
}

impl<T: Default + Clone + PartialEq + Serialize + DeserializeOwned> Stored<T> {
    pub fn open(path: PathBuf) -> Result<Self> {
        Ok(Self { value: read_json(&path)?.unwrap_or_default(), path })
    }

    pub fn get(&self) -> &T {
        &self.value
    }

    /// Makes a change, which takes effect only once it is saved.
    pub async fn update<R>(&mut self, change: impl FnOnce(&mut T) -> R) -> Result<R> {
        let mut value = self.value.clone();
        let result = change(&mut value);
        if value != self.value {
            let (path, json) = (self.path.clone(), serde_json::to_vec_pretty(&value)?);
            tokio::task::spawn_blocking(move || write(&path, &json)).await??;
            self.value = value;
        }
        Ok(result)
    }
}

/// A way to a Unix socket that fits the kernel's 108 bytes however deep its folder lies.
pub struct SocketPath {
    folder: File,
    name: &'static str,
}

impl SocketPath {
    pub fn new(folder: &Path, name: &'static str) -> Result<Self> {
        Ok(Self {
            folder: File::open(folder).with_context(|| format!("cannot open {}", folder.display()))?,
            name,
        })
    }

    /// Valid while `self` lives.
    pub fn get(&self) -> PathBuf {
        format!("/proc/self/fd/{}/{}", self.folder.as_raw_fd(), self.name).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removing_the_folder_spares_what_is_not_coolds() {
        let temp = tempfile::tempdir().unwrap();
        let dir = DataDir::new(temp.path()).unwrap();
        write(&dir.path(Entry::Key), b"key").unwrap();
        make_dir(&dir.path(Entry::Mesh)).unwrap();
        fs::write(temp.path().join("notes.txt"), "mine").unwrap();

        dir.remove().unwrap();

        let left: Vec<_> =
            fs::read_dir(temp.path()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        assert_eq!(left, ["notes.txt"]);
    }

    #[tokio::test]
    async fn a_change_that_cannot_be_saved_is_not_made() {
        let temp = tempfile::tempdir().unwrap();
        let path = temp.path().join("value.json");
        let mut stored = Stored::<Vec<u8>>::open(path.clone()).unwrap();
        stored.update(|list| list.push(1)).await.unwrap();
        fs::create_dir(draft_of(&path)).unwrap();

        assert!(stored.update(|list| list.push(2)).await.is_err());

        assert_eq!(stored.get(), &[1]);
        assert_eq!(Stored::<Vec<u8>>::open(path).unwrap().get(), &[1]);
    }
}
