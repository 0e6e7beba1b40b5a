//! A volume's files as a tar stream, out and in.
//!
//! GNU tar does the work. It keeps owners, hard links, holes and extended attributes, and does not
//! follow a link that a running container swaps in while it reads.

use std::{
    fs,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest;
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    names::VolumeName,
    primitives::{Archived, InlineFile, Volume, VolumeOptions, VolumesExport, VolumesImport, VolumesInspect},
    stream::{Data, Input, Item},
};
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStderr},
    task::spawn_blocking,
};

use super::{containers::require_stream, sink::CHUNK_BYTES, volumes::Volumes};
use crate::{call::Call, data_dir, process};

const FAITHFUL: [&str; 5] = ["--numeric-owner", "--acls", "--xattrs", "--xattrs-include=*", "--sparse"];
/// Beside a volume's own folder, and so on the same file system.
const STAGING: &str = "coolmesh-import";

struct Tally(u64, digest::Context);

impl Volumes {
    pub async fn export(&self, request: &VolumesExport, call: &Call) -> Result<Archived> {
        require_stream(call, true, "type")?;
        let folder = folder(&self.inspect(&VolumesInspect { name: request.name.clone() }).await?)?;
        if request.at_rest {
            self.require_rest(&request.name).await?;
        }
        let mut child = tar(&["--create", "--one-file-system", "."], &folder)?;
        let (mut output, errors) =
            (child.stdout.take().expect("it is piped"), complaint(child.stderr.take()));
        let relay = async {
            let (mut tally, mut buffer) = (Tally::new(), vec![0; CHUNK_BYTES]);
            while let read @ 1.. = output.read(&mut buffer).await? {
                tally.add(&buffer[..read]);
                call.emit(Item::Stdout(Data(buffer[..read].into()))).await?;
            }
            Ok(tally)
        };
        let (tally, said) = tokio::try_join!(call.unless_cancelled(relay), errors)?;
        // 1 says that a file changed while it was read.
        match child.wait().await?.code() {
            Some(0) => Ok(tally.finish(false)),
            Some(1) if !request.at_rest => Ok(tally.finish(true)),
            _ => bail!("cannot read volume {}: {said}", request.name),
        }
    }

    pub async fn import(&self, VolumesImport { name }: &VolumesImport, call: &Call) -> Result<Archived> {
        require_stream(call, true, "type")?;
        let _turn = call.unless_cancelled(async { Ok(self.imports.take(name).await) }).await?;
        let folder = folder(&self.find_or_make(name).await?)?;
        self.require_rest(name).await?;
        let staging = folder.with_file_name(STAGING);
        discard(&staging).await?;
        fs::DirBuilder::new().mode(0o755).create(&staging)?;
        let imported = async {
            let archived = call.unless_cancelled(unpack(&staging, call)).await?;
            // This is slow, so it comes before the last look for a container that has started.
            let written = fs::File::open(&staging)?;
            spawn_blocking(move || nix::unistd::syncfs(written)).await??;
            let _use = self.uses.take(&name.to_string()).await;
            self.require_rest(name).await?;
            let (new, old) = (staging.clone(), folder.clone());
            spawn_blocking(move || swap(&new, &old)).await??;
            anyhow::Ok(archived)
        };
        let imported = imported.await.with_context(|| format!("volume {name} was left as it was"));
        discard(&staging).await?;
        imported
    }

    /// For each file, the folder of the volume that keeps it, if one does.
    pub(super) async fn folders_of(&self, files: &[InlineFile]) -> Result<Vec<Option<PathBuf>>> {
        let mut folders = Vec::new();
        for file in files {
            folders.push(match &file.kept_in {
                Some(name) => Some(folder(&self.find_or_make(name).await?)?),
                None => None,
            });
        }
        Ok(folders)
    }

    async fn find_or_make(&self, name: &VolumeName) -> Result<Volume> {
        self.hold().await?.ensure(name).await?;
        self.inspect(&VolumesInspect { name: name.clone() }).await
    }

    async fn require_rest(&self, name: &VolumeName) -> Result<()> {
        let users = self.podman.containers_with_volume(name).await?;
        let Some(user) = users.iter().find(|it| !matches!(&*it.state, "created" | "configured" | "exited"))
        else {
            return Ok(());
        };
        let message = format!("volume {name} is in use by container {}", user.names.join(", "));
        Err(Failure::new(FailureKind::Conflict, message).into())
    }
}

/// A volume with options stands for a folder of the host, or for a mount, and neither is ours to copy.
fn folder(volume: &Volume) -> Result<PathBuf, Failure> {
    let refusal = || Failure::new(FailureKind::Invalid, format!("volume {} has options", volume.name));
    (volume.options == VolumeOptions::default()).then(|| volume.mountpoint.clone().into()).ok_or_else(refusal)
}

fn tar(words: &[&str], folder: &Path) -> Result<Child> {
    let mut command = process::command("tar")?;
    command.env_remove("TAR_OPTIONS").args(["--file=-", "--format=posix"]).args(FAITHFUL).args(words);
    command.current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.kill_on_drop(true).spawn().context("cannot run tar")
}

/// The start of what it says. The rest is read too, so that it never waits on the pipe.
async fn complaint(errors: Option<ChildStderr>) -> Result<String> {
    let (mut errors, mut start) = (errors.expect("it is piped"), Vec::new());
    (&mut errors).take(2048).read_to_end(&mut start).await?;
    tokio::io::copy(&mut errors, &mut tokio::io::sink()).await?;
    Ok(String::from_utf8_lossy(&start).trim().into())
}

async fn unpack(folder: &Path, call: &Call) -> Result<Archived> {
    // Without `--ignore-zeros` it would leave before the padding at the end had come.
    let mut child = tar(&["--extract", "--same-owner", "--same-permissions", "--ignore-zeros"], folder)?;
    let (mut input, errors) = (child.stdin.take().expect("it is piped"), complaint(child.stderr.take()));
    let feed = async move {
        let mut tally = Tally::new();
        loop {
            match call.input().await.context("the caller has left")? {
                Input::Stdin(Data(bytes)) if input.write_all(&bytes).await.is_err() => return Ok(None),
                Input::Stdin(Data(bytes)) => tally.add(&bytes),
                Input::Eof => return anyhow::Ok(Some(tally)),
                Input::Resize { .. } => {}
            }
        }
    };
    let (tally, said) = tokio::try_join!(feed, errors)?;
    ensure!(child.wait().await?.success(), "the archive cannot be unpacked: {said}");
    Ok(tally.filter(|tally| tally.0 > 0).context("the archive is empty")?.finish(false))
}

/// After a power cut, the volume has either all of its old files or all of its new ones.
fn swap(new: &Path, old: &Path) -> Result<()> {
    renameat2(AT_FDCWD, new, AT_FDCWD, old, RenameFlags::RENAME_EXCHANGE)?;
    Ok(fs::File::open(old.join(".."))?.sync_all()?)
}

async fn discard(folder: &Path) -> Result<()> {
    let folder = folder.to_owned();
    spawn_blocking(move || data_dir::remove(&folder)).await?
}

impl Tally {
    fn new() -> Self {
        Self(0, digest::Context::new(&digest::SHA256))
    }

    fn add(&mut self, bytes: &[u8]) {
        self.0 += bytes.len() as u64;
        self.1.update(bytes);
    }

    fn finish(self, changed: bool) -> Archived {
        Archived { bytes: self.0, sha256: hex::encode(self.1.finish()), changed }
    }
}
