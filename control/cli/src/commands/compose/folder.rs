//! A project on this machine's disk. It notes what the compose files read, which is what the server is sent.

use std::{
    cell::RefCell,
    fs,
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use coolmesh_control::compose::{
    Entry, Files, Folder, MAX_PROJECT_BYTES, MAX_PROJECT_FILES, Project, normalise,
};
use coolmesh_schema::stream::Data;

/// In the order that Docker prefers them.
pub const USUAL: [&str; 4] = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"];

pub struct Disk {
    pub root: PathBuf,
    read: RefCell<Files>,
}

impl Disk {
    /// With no file named, the usual one of the present folder and its override.
    pub fn open(files: &[PathBuf], env_files: &[PathBuf]) -> anyhow::Result<(Self, Project)> {
        let files = if files.is_empty() { usual()? } else { files.into() };
        let root = files[0].parent().filter(|_| !files[0].starts_with("/dev") && files[0] != Path::new("-"));
        let root = std::path::absolute(root.filter(|it| *it != Path::new("")).unwrap_or(Path::new(".")))?;
        let disk = Self { root, read: RefCell::default() };
        let project =
            Project { files: disk.take(&files)?, env_files: disk.take(env_files)?, ..Project::default() };
        Ok((disk, project))
    }

    /// Reads them now, as one may be a pipe, and gives their paths in the project.
    fn take(&self, paths: &[PathBuf]) -> anyhow::Result<Vec<String>> {
        let take = |path: &PathBuf| {
            let real =
                std::path::absolute(if path == Path::new("-") { Path::new("/dev/stdin") } else { path })?;
            let name = normalise("", &real.strip_prefix(&self.root).unwrap_or(&real).to_string_lossy());
            self.file(&name, &real).map_err(anyhow::Error::msg).map(|_| name)
        };
        paths.iter().map(take).collect()
    }

    pub fn into_files(self) -> Files {
        self.read.into_inner()
    }

    fn file(&self, name: &str, path: &Path) -> Result<Vec<u8>, String> {
        let mut read = self.read.borrow_mut();
        if let Some(Data(bytes)) = read.get(name) {
            return Ok(bytes.clone());
        }
        let used = name.len() + read.iter().map(|(name, bytes)| name.len() + bytes.0.len()).sum::<usize>();
        let (room, mut bytes) = (MAX_PROJECT_BYTES.saturating_sub(used), Vec::new());
        let outcome =
            fs::File::open(path).and_then(|file| file.take(room as u64 + 1).read_to_end(&mut bytes));
        if outcome.map_err(|error| format!("cannot read {name}: {error}"))? > room
            || read.len() == MAX_PROJECT_FILES
        {
            return Err(format!(
                "with {name}, the files to send are over {MAX_PROJECT_FILES} or {} KiB; build them into an image, or use a named volume",
                MAX_PROJECT_BYTES >> 10
            ));
        }
        read.insert(name.into(), Data(bytes.clone()));
        Ok(bytes)
    }

    /// A link to a folder is not followed, so it cannot lead in a circle.
    fn below(&self, name: &str) -> Result<Vec<(String, Vec<u8>)>, String> {
        let (mut folders, mut files) = (vec![String::new()], Vec::new());
        while let Some(folder) = folders.pop() {
            let cannot = |error: std::io::Error| format!("cannot read {}: {error}", normalise(name, &folder));
            for entry in fs::read_dir(self.root.join(name).join(&folder)).map_err(cannot)? {
                let entry = entry.map_err(cannot)?;
                let inner = normalise(&folder, &entry.file_name().to_string_lossy());
                if entry.file_type().map_err(cannot)?.is_dir() {
                    folders.extend((entry.file_name() != ".git").then_some(inner));
                } else if entry.path().is_file()
                    && ![".gitkeep", ".keep", ".DS_Store"].iter().any(|it| entry.file_name() == *it)
                {
                    files.push((inner.clone(), self.file(&normalise(name, &inner), &entry.path())?));
                }
            }
        }
        files.sort();
        Ok(files)
    }
}

impl Folder for Disk {
    fn read(&self, name: &str) -> Result<Option<Entry>, String> {
        let path = self.root.join(name);
        match fs::metadata(&path) {
            _ if self.read.borrow().contains_key(name) => self.file(name, &path).map(Entry::File).map(Some),
            Ok(found) if found.is_dir() => {
                Ok(Some(self.below(name)?).filter(|all| !all.is_empty()).map(Entry::Folder))
            }
            Ok(found) if found.is_file() => self.file(name, &path).map(Entry::File).map(Some),
            Ok(_) => Err(format!("{name} is neither a file nor a folder")),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(format!("cannot read {name}: {error}")),
        }
    }
}

fn usual() -> anyhow::Result<Vec<PathBuf>> {
    let Some(main) = USUAL.into_iter().find(|name| Path::new(name).exists()) else {
        bail!("there is no compose.yaml or docker-compose.yml here; name a file with -f");
    };
    let (stem, _) = main.split_once('.').context("it has an extension")?;
    let overrides = ["yaml", "yml"].map(|extension| PathBuf::from(format!("{stem}.override.{extension}")));
    Ok([main.into()].into_iter().chain(overrides.into_iter().find(|path| path.exists())).collect())
}
