//! Reads a container's log from its file.
//!
//! Podman's API would hold a whole tail in memory, and can lose lines both between a tail and what
//! follows it and at a container's exit. Here the file is the only buffer, however slow the reader.

mod format;
mod tail;

use std::{
    io::{ErrorKind, SeekFrom},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use coolmesh_schema::primitives::{ContainersLogs, MAX_LOG_BYTES, Output};
use tokio::{
    fs::{self, File},
    io::{AsyncReadExt, AsyncSeekExt},
};

use self::{
    format::{Decoder, View},
    tail::Wanted,
};
use super::sink::{CHUNK_BYTES, Sink};
use crate::{call::Call, podman::Pieces, process::Process};

const FOLLOW_PAUSE: Duration = Duration::from_millis(100);

/// `writer` is the pid of the process that adds to the file, while there is one.
pub async fn read(
    path: PathBuf,
    writer: Option<i32>,
    request: &ContainersLogs,
    call: &Call,
) -> Result<Output> {
    let file = match File::open(&path).await {
        // The container has never run.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Output::default()),
        opened => opened.with_context(|| format!("cannot open {}", path.display()))?,
    };
    let length = file.metadata().await?.len();
    let mut log = Log { file, decoder: Decoder::new(View::of(request)), sink: Sink::new(call) };
    let wanted = Wanted {
        lines: if request.tail == 0 { u64::MAX } else { request.tail.into() },
        bytes: if call.is_streamed() { u64::MAX } else { MAX_LOG_BYTES as u64 },
    };
    let start = if wanted.lines.min(wanted.bytes) == u64::MAX {
        0
    } else {
        let (file, view) = (log.file.try_clone().await?.into_std().await, View::of(request));
        tokio::task::spawn_blocking(move || tail::start(file, length, view, wanted)).await??
    };
    log.file.seek(SeekFrom::Start(start)).await?;
    match writer.filter(|_| request.follow) {
        Some(writer) => log.follow(&path, writer).await?,
        // Up to its present end, which a busy container would otherwise keep out of reach.
        None => log.copy(length - start).await?,
    }
    Ok(Output { output: log.sink.into_text() })
}

struct Log<'a> {
    file: File,
    decoder: Decoder,
    sink: Sink<'a>,
}

impl Log<'_> {
    async fn copy(&mut self, most: u64) -> Result<()> {
        let (mut rest, mut buffer) = ((&mut self.file).take(most), vec![0; CHUNK_BYTES]);
        while let read @ 1.. = rest.read(&mut buffer).await? {
            let mut pieces = Pieces::default();
            self.decoder.feed(&buffer[..read], &mut pieces);
            self.sink.write(pieces).await?;
        }
        Ok(())
    }

    async fn follow(&mut self, path: &Path, writer: i32) -> Result<()> {
        let first_seen = Process::of(writer);
        loop {
            // Both are asked before the copy, so that it takes all that was written until then.
            let is_over = first_seen.is_none() || Process::of(writer) != first_seen;
            let successor = self.successor(path).await?;
            self.copy(u64::MAX).await?;
            match successor {
                Some(file) => self.file = file,
                None if is_over => return Ok(()),
                None => tokio::time::sleep(FOLLOW_PAUSE).await,
            }
        }
    }

    /// A log that reaches its size limit is replaced by a new file.
    async fn successor(&self, path: &Path) -> Result<Option<File>> {
        let own = self.file.metadata().await?.ino();
        let is_replaced = fs::metadata(path).await.is_ok_and(|now| now.ino() != own);
        Ok(if is_replaced { File::open(path).await.ok() } else { None })
    }
}
