//! A folder as a gzipped tar, for a builder.

use std::{
    fs::{self, File},
    io::{Read, Seek},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use coolmesh_control::types::MAX_UPLOAD_BYTES;
use flate2::{Compression, write::GzEncoder};
use sha2::{Digest, Sha256};

use super::ignore::Ignore;
use crate::files;

/// In the order that Podman prefers them.
const IGNORE_FILES: [&str; 2] = [".containerignore", ".dockerignore"];

pub struct Archive {
    pub file: File,
    pub bytes: u64,
    /// From the folder, without the folders.
    pub files: Vec<PathBuf>,
}

impl Archive {
    /// Links are packed as links, and never followed.
    pub fn of(root: &Path, dockerfile: Option<&Path>) -> anyhow::Result<Self> {
        ensure!(root.is_dir(), "{} is not a folder", root.display());
        let ignore = match IGNORE_FILES.iter().map(|name| root.join(name)).find(|path| path.exists()) {
            Some(path) => {
                Ignore::parse(&files::read_text(&path)?).with_context(|| path.display().to_string())?
            }
            None => Ignore::default(),
        };
        // The builder needs these, and itself keeps them out of the image if they are ignored.
        let needed =
            IGNORE_FILES.into_iter().chain(["Dockerfile", "Containerfile"]).map(Path::new).chain(dockerfile);
        let needed: Vec<_> = needed.collect();

        let mut file = tempfile::tempfile()?;
        let mut tar = tar::Builder::new(GzEncoder::new(&file, Compression::fast()));
        tar.follow_symlinks(false);
        tar.sparse(false);
        let (mut folders, mut files) = (vec![PathBuf::new()], Vec::new());
        while let Some(folder) = folders.pop() {
            let cannot = |path: &Path| format!("cannot read {}", root.join(path).display());
            for entry in fs::read_dir(root.join(&folder)).with_context(|| cannot(&folder))? {
                let entry = entry.with_context(|| cannot(&folder))?;
                let (path, kind) = (folder.join(entry.file_name()), entry.file_type()?);
                let is_kept = !ignore.hides(&path) || needed.iter().any(|file| file.starts_with(&path));
                if entry.file_name() == ".git" || !(kind.is_dir() || kind.is_file() || kind.is_symlink()) {
                    continue;
                }
                if is_kept {
                    tar.append_path_with_name(entry.path(), &path).with_context(|| cannot(&path))?;
                    let fits = file.metadata()?.len() <= MAX_UPLOAD_BYTES as u64;
                    ensure!(
                        fits,
                        "with {} it is over {} MiB packed; add to .dockerignore",
                        path.display(),
                        MAX_UPLOAD_BYTES >> 20
                    );
                }
                match kind.is_dir() {
                    true if is_kept || ignore.may_except_within(&path) => folders.push(path),
                    false if is_kept => files.push(path),
                    _ => {}
                }
            }
        }
        tar.into_inner()?.finish()?;
        ensure!(!files.is_empty(), "{} has no file that is not ignored", root.display());
        let bytes = file.stream_position()?;
        file.rewind()?;
        Ok(Self { file, bytes, files })
    }

    /// Of its files' names, contents and whether they can be run. Unlike the archive, it does not go by their times.
    pub fn digest(&self, root: &Path) -> anyhow::Result<String> {
        let (mut whole, mut buffer) = (Sha256::new(), vec![0; 64 << 10]);
        for name in std::collections::BTreeSet::from_iter(&self.files) {
            let (path, mut own) = (root.join(name), Sha256::new());
            let about = fs::symlink_metadata(&path)?;
            if about.is_symlink() {
                own.update(fs::read_link(&path)?.as_os_str().as_bytes());
            } else {
                let mut file = File::open(&path)?;
                while let read @ 1.. = file.read(&mut buffer)? {
                    own.update(&buffer[..read]);
                }
            }
            whole.update(name.as_os_str().as_bytes());
            whole.update([
                0,
                u8::from(about.is_symlink()),
                u8::from(about.permissions().mode() & 0o100 != 0),
            ]);
            whole.update(own.finalize());
        }
        Ok(hex::encode(whole.finalize()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_ignored_stays_here_and_a_link_is_not_followed() {
        let root = tempfile::tempdir().unwrap();
        for name in [
            "Dockerfile",
            "ops/web.df",
            "ops/key",
            "src/日本 .js",
            ".env",
            ".git/config",
            "logs/a",
            "logs/keep",
        ] {
            fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            fs::write(root.path().join(name), name).unwrap();
        }
        fs::write(
            root.path().join(".dockerignore"),
            "\u{feff}.env\r\nDockerfile\r\nops\r\nlogs\r\n!logs/keep",
        )
        .unwrap();
        std::os::unix::fs::symlink("/etc", root.path().join("link")).unwrap();

        let archive = Archive::of(root.path(), Some(Path::new("ops/web.df"))).unwrap();
        let mut tar = tar::Archive::new(flate2::read::GzDecoder::new(archive.file));
        let mut names: Vec<_> =
            tar.entries().unwrap().map(|it| it.unwrap().path().unwrap().display().to_string()).collect();
        names.sort();
        assert_eq!(
            names,
            [".dockerignore", "Dockerfile", "link", "logs/keep", "ops", "ops/web.df", "src", "src/日本 .js"]
        );
    }
}
