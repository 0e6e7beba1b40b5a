//! The files of a control node's data folder.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use coolmesh_schema::secret::Secret;

use crate::{store::Location, vault::Vault};

const SQLITE: &str = "control.db";
/// Where it is there, it is used instead of SQLite.
const DATABASE_URL: &str = "database-url";

#[derive(Clone, Copy)]
pub struct Folder<'a>(pub &'a Path);

impl Folder<'_> {
    pub fn make(self) -> anyhow::Result<()> {
        let flux = self.0.join("flux");
        DirBuilder::new().recursive(true).mode(0o700).create(&flux).with_context(|| cannot("make", &flux))
    }

    /// Holds off any other change to the folder's keys until it is dropped.
    pub fn lock(self) -> anyhow::Result<Lock> {
        let lock = File::open(self.0).with_context(|| cannot("open", self.0))?;
        if lock.try_lock().is_err() {
            bail!("{} is being initialised or backed up, or its master key rotated", self.0.display());
        }
        Ok(Lock(lock))
    }

    pub fn master_key(self) -> PathBuf {
        self.0.join("master.key")
    }

    pub fn keys(self) -> anyhow::Result<Secret> {
        let file = self.master_key();
        read(&file)?.with_context(|| {
            format!(
                "the master key {} is missing, and the database cannot be read without it",
                file.display()
            )
        })
    }

    pub fn vault(self) -> anyhow::Result<Vault> {
        Vault::new(&self.keys()?).with_context(|| cannot("read", &self.master_key()))
    }

    /// `None` in a folder that has not been initialised.
    pub fn database(self) -> anyhow::Result<Option<Location>> {
        let (url, sqlite) = (self.0.join(DATABASE_URL), self.0.join(SQLITE));
        match read(&url)? {
            Some(text) => Location::postgres(text.expose()).map(Some).with_context(|| cannot("read", &url)),
            None => Ok(sqlite.try_exists()?.then_some(Location::Sqlite(sqlite))),
        }
    }

    /// The one at `url`, or else the folder's own, which is made if there is none.
    pub fn choose_database(self, url: Option<&str>) -> anyhow::Result<Location> {
        let sqlite = self.0.join(SQLITE);
        match (url.map(Location::postgres).transpose()?, self.database()?) {
            (Some(location), _) | (None, Some(location)) => Ok(location),
            (None, None) => {
                create(&sqlite).with_context(|| cannot("make", &sqlite))?;
                Ok(Location::Sqlite(sqlite))
            }
        }
    }

    pub fn remember(self, location: &Location) -> anyhow::Result<()> {
        match location {
            Location::Postgres(url) => write(&self.0.join(DATABASE_URL), url.expose()),
            Location::Sqlite(_) => Ok(()),
        }
    }
}

pub struct Lock(File);

impl Drop for Lock {
    /// Closing is not enough: a child that another thread is starting has a copy of the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// A private file that takes its name only once it is whole and on disk.
pub struct Draft<'a> {
    path: &'a Path,
    draft: PathBuf,
}

impl<'a> Draft<'a> {
    pub fn new(path: &'a Path) -> io::Result<(Self, File)> {
        let draft = path.with_added_extension("new");
        let file = create(&draft)?;
        Ok((Self { path, draft }, file))
    }

    pub fn keep(self, file: File) -> io::Result<()> {
        file.sync_all()?;
        fs::rename(&self.draft, self.path)?;
        std::path::absolute(self.path)?.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.draft);
    }
}

/// Less whatever an editor puts around the text.
pub fn read(path: &Path) -> anyhow::Result<Option<Secret>> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').trim().to_owned().into())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| cannot("read", path)),
    }
}

pub fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    let write = || {
        let (draft, mut file) = Draft::new(path)?;
        writeln!(file, "{}", text.trim_end())?;
        draft.keep(file)
    };
    write().with_context(|| cannot("write", path))
}

fn create(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)
}

fn cannot(verb: &str, path: &Path) -> String {
    format!("cannot {verb} {}", path.display())
}
