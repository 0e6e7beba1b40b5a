//! Small files. Those that we write only their owner may read, and a crash cannot tear.

use std::{
    fs,
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use anyhow::Context;
use coolmesh_schema::text;
use serde::{Serialize, de::DeserializeOwned};

const MAX_TEXT_BYTES: u64 = 1 << 20;

pub fn read_json<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Option<T>> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.with_context(|| format!("cannot read {}", path.display()))?,
    };
    // Not serde's message, which may quote a token.
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map(Some)
        .map_err(|error| anyhow::anyhow!("{} is damaged at line {}", path.display(), error.line()))
}

/// A file of the user's, or with `-`, standard input.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let (source, mut bytes) = (if path == "-" { Path::new("/dev/stdin") } else { path }, Vec::new());
    let read = fs::File::open(source).and_then(|file| file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes));
    let size = read.with_context(|| format!("cannot read {}", path.display()))?;
    anyhow::ensure!(
        size as u64 <= MAX_TEXT_BYTES,
        "{} is larger than {MAX_TEXT_BYTES} bytes",
        path.display()
    );
    text::decode(&bytes).with_context(|| format!("{} is not text: save it as UTF-8", path.display()))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> anyhow::Result<()> {
    let write = || -> io::Result<()> {
        let folder = path.parent().unwrap_or(Path::new("."));
        private_folder(folder)?;
        // A temporary file has mode 0600 from its first moment.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{}", serde_json::to_string_pretty(value)?)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        fs::File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn private_folder(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Removes a file, or a folder with its contents, and says whether it was there.
pub fn remove(path: &Path) -> anyhow::Result<bool> {
    let is_folder = fs::symlink_metadata(path).is_ok_and(|file| file.is_dir());
    match if is_folder { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true).with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// An empty file is what a failed export leaves, and must not pass for "none" or "as before".
pub fn secret(file: Option<std::path::PathBuf>) -> anyhow::Result<Option<String>> {
    let Some(file) = file else { return Ok(None) };
    let text = read_text(&file)?;
    anyhow::ensure!(!text.trim().is_empty(), "{} is empty", file.display());
    Ok(Some(text))
}
