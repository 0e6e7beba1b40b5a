//! Standard error. Where that is the data folder's own log file, nobody else will rotate it.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::PathBuf,
};

use anyhow::Result;
use nix::{sys::stat::fstat, unistd};

use crate::{
    data_dir::{DataDir, Entry},
    process,
};

const MAX_FILE_BYTES: u64 = 16 << 20;

pub struct Stderr(Option<LogFile>);

impl Stderr {
    pub fn new(dir: &DataDir) -> Self {
        let is_ours = |file: &fs::Metadata| {
            fstat(io::stderr()).is_ok_and(|open| (open.st_dev, open.st_ino) == (file.dev(), file.ino()))
        };
        Self(
            fs::metadata(dir.path(Entry::Log)).ok().filter(is_ours).map(|file| LogFile::new(dir, file.len())),
        )
    }

    /// Failures are passed over: there is nowhere to report them, and the agent must go on.
    pub fn write(&mut self, line: &str) {
        if let Some(Ok(Some(fresh))) = self.0.as_mut().map(|file| file.make_room(line.len() as u64)) {
            unistd::dup2_stdout(&fresh).and(unistd::dup2_stderr(&fresh)).ok();
        }
        io::stderr().write_all(line.as_bytes()).ok();
    }
}

struct LogFile {
    path: PathBuf,
    older: PathBuf,
    bytes: u64,
}

impl LogFile {
    fn new(dir: &DataDir, bytes: u64) -> Self {
        Self { path: dir.path(Entry::Log), older: dir.path(Entry::OlderLog), bytes }
    }

    /// Gives a new file to write to, once the present one is full.
    fn make_room(&mut self, bytes: u64) -> Result<Option<File>> {
        self.bytes += bytes;
        if self.bytes <= MAX_FILE_BYTES {
            return Ok(None);
        }
        self.bytes = bytes;
        // It is missing if the operator has removed it, or if the last new one could not be made.
        fs::rename(&self.path, &self.older).ok();
        process::open_log(&self.path).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_log_is_set_aside_once() {
        let temp = tempfile::tempdir().unwrap();
        let mut file = LogFile::new(&DataDir::new(temp.path()).unwrap(), MAX_FILE_BYTES - 1);
        fs::write(&file.path, "old").unwrap();

        let rotated = [1, 1, 1].map(|bytes| file.make_room(bytes).unwrap().is_some());

        assert_eq!(rotated, [false, true, false]);
        assert_eq!([&file.older, &file.path].map(|path| fs::read_to_string(path).unwrap()), ["old", ""]);
    }
}
