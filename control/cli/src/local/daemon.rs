//! Background processes, with a log file and a record of who they are.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use nix::{
    errno::Errno,
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::programs;
use crate::files;

pub const POLL: Duration = Duration::from_millis(25);
const START_TIMEOUT: Duration = Duration::from_secs(60);
const STOP_TIMEOUT: Duration = Duration::from_secs(15);
/// A log past this size is set aside when its process starts.
const LOG_ROTATION_BYTES: u64 = 16 << 20;
const TAIL_LINES: usize = 15;
const TAIL_BYTES: u64 = 8192;

/// One process for all time: a pid is reused, but not in the same tick of the same boot.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Process {
    pid: i32,
    start_ticks: u64,
    boot_id: String,
}

impl Process {
    /// The process that has this pid now, unless it has ended.
    fn of(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name, in brackets, may hold anything. After it come the fields from the third on.
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        // The first thread is a zombie while the others are still closing the sockets.
        if matches!(*fields.first()?, "Z" | "X") && *fields.get(17)? == "1" {
            return None;
        }
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Some(Self { pid, start_ticks: fields.get(19)?.parse().ok()?, boot_id: boot_id.trim().into() })
    }

    fn is_running(&self) -> bool {
        Self::of(self.pid).as_ref() == Some(self)
    }
}

/// A program and its arguments.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    program: PathBuf,
    args: Vec<String>,
    version: String,
}

impl Launch {
    pub fn new(program: PathBuf, args: Vec<String>) -> Self {
        Self { version: programs::version_stamp(&program), program, args }
    }
}

#[derive(Serialize, Deserialize)]
struct Started {
    #[serde(flatten)]
    process: Process,
    launch: Launch,
}

pub struct Daemon {
    pub title: &'static str,
    pub log: PathBuf,
    record: PathBuf,
}

impl Daemon {
    pub fn flux(folder: &Path) -> Self {
        Self::new("Flux", folder, "flux")
    }

    pub fn control(folder: &Path) -> Self {
        Self::new("the control plane", folder, "control")
    }

    fn new(title: &'static str, folder: &Path, name: &str) -> Self {
        Self { title, log: folder.join(format!("{name}.log")), record: folder.join(format!("{name}.json")) }
    }

    fn running(&self) -> anyhow::Result<Option<Started>> {
        Ok(files::read_json(&self.record)?.filter(|started: &Started| started.process.is_running()))
    }

    pub fn pid(&self) -> anyhow::Result<Option<i32>> {
        Ok(self.running()?.map(|started| started.process.pid))
    }

    /// Has `launch` running and `is_ready`, in place of an older program or other arguments. Says
    /// whether that took a new process.
    pub async fn ensure(&self, launch: Launch, is_ready: impl AsyncFn() -> bool) -> anyhow::Result<bool> {
        let kept = self.running()?.filter(|started| started.launch == launch);
        let is_new = kept.is_none();
        let process = match kept {
            Some(started) => started.process,
            None => {
                self.stop().await?;
                self.spawn(launch)?
            }
        };
        let ready = async {
            while !is_ready().await {
                if !process.is_running() {
                    return Err(self.failure("stopped as it started"));
                }
                sleep(POLL).await;
            }
            Ok(is_new)
        };
        let late = |_| Err(self.failure(&format!("is not ready after {} s", START_TIMEOUT.as_secs())));
        timeout(START_TIMEOUT, ready).await.unwrap_or_else(late)
    }

    fn spawn(&self, launch: Launch) -> anyhow::Result<Process> {
        let log = open_log(&self.log)?;
        let mut command = programs::command(&launch.program);
        command.args(&launch.args).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // A session of its own, so that neither Ctrl-C nor a closed terminal reaches it.
        #[allow(unsafe_code, reason = "the standard library has no stable way to start a session")]
        // SAFETY: `setsid` is async-signal-safe, and the closure touches nothing else.
        unsafe {
            command.pre_exec(|| nix::unistd::setsid().map(drop).map_err(io::Error::from));
        }
        let mut child =
            command.spawn().with_context(|| format!("cannot run {}", launch.program.display()))?;
        let recorded = (Process::of(child.id().cast_signed()))
            .ok_or_else(|| self.failure("stopped as it started"))
            .map(|process| Started { process, launch })
            .and_then(|started| files::write_json(&self.record, &started).map(|()| started.process));
        if recorded.is_err() {
            // Nothing could find it again.
            let _ = child.kill().and_then(|()| child.wait());
        }
        recorded
    }

    /// Says whether it was running.
    pub async fn stop(&self) -> anyhow::Result<bool> {
        let Some(Started { process, .. }) = self.running()? else { return Ok(false) };
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            match kill(Pid::from_raw(process.pid), signal) {
                Ok(()) | Err(Errno::ESRCH) => {}
                Err(error) => return Err(error).with_context(|| format!("cannot stop {}", self.title)),
            }
            let ended = async {
                while process.is_running() {
                    sleep(POLL).await;
                }
            };
            if timeout(STOP_TIMEOUT, ended).await.is_ok() {
                files::remove(&self.record)?;
                return Ok(true);
            }
        }
        bail!("{} (pid {}) does not end, even when killed", self.title, process.pid)
    }

    pub fn failure(&self, what: &str) -> anyhow::Error {
        anyhow!("{} {what}{}", self.title, log_end(&self.log))
    }
}

fn open_log(path: &Path) -> anyhow::Result<File> {
    if path.metadata().is_ok_and(|log| log.len() > LOG_ROTATION_BYTES) {
        fs::rename(path, path.with_extension("log.1"))?;
    }
    let log = File::options().create(true).append(true).mode(0o600).open(path);
    log.with_context(|| format!("cannot open {}", path.display()))
}

/// The last lines of a log, to follow an error's first line. Empty if there are none.
pub fn log_end(path: &Path) -> String {
    match File::open(path).and_then(|mut log| tail(&mut log)) {
        Ok(end) if !end.is_empty() => {
            format!("\nThe end of {}:\n  {}", path.display(), end.replace('\n', "\n  "))
        }
        _ => String::new(),
    }
}

pub fn tail(file: &mut File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.trim_end().lines().collect();
    Ok(lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Launch {
        Launch::new("/bin/sh".into(), vec!["-c".into(), script.into()])
    }

    #[tokio::test]
    async fn a_daemon_is_started_once_replaced_when_it_changes_and_stopped_once() {
        let folder = tempfile::tempdir().unwrap();
        let daemon = Daemon::flux(folder.path());
        assert!(daemon.ensure(shell("exec sleep 60"), async || true).await.unwrap());
        let first = daemon.running().unwrap().unwrap().process;

        assert!(!daemon.ensure(shell("exec sleep 60"), async || true).await.unwrap());
        assert_eq!(daemon.pid().unwrap(), Some(first.pid));

        assert!(daemon.ensure(shell("exec sleep 61"), async || true).await.unwrap());
        assert!(!first.is_running());
        assert_eq!((daemon.stop().await.unwrap(), daemon.stop().await.unwrap()), (true, false));
    }

    #[tokio::test]
    async fn a_pid_that_another_process_now_has_is_not_signalled() {
        let folder = tempfile::tempdir().unwrap();
        let daemon = Daemon::flux(folder.path());
        let mut other = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let now = || Process::of(other.id().cast_signed()).unwrap();

        let earlier_tick = Process { start_ticks: now().start_ticks - 1, ..now() };
        for process in [earlier_tick, Process { boot_id: "an earlier boot".into(), ..now() }] {
            files::write_json(&daemon.record, &Started { process, launch: shell("") }).unwrap();
            assert!(!daemon.stop().await.unwrap());
        }

        assert_eq!(other.try_wait().unwrap(), None);
        other.kill().and_then(|()| other.wait()).unwrap();
    }

    #[tokio::test]
    async fn a_daemon_that_dies_is_reported_with_the_end_of_its_log() {
        let folder = tempfile::tempdir().unwrap();
        let dying = shell("seq 1000; echo 'no such key' >&2");
        let error = Daemon::flux(folder.path()).ensure(dying, async || false).await.unwrap_err().to_string();
        assert!(error.starts_with("Flux stopped as it started\n"), "{error}");
        assert!(error.ends_with("1000\n  no such key") && error.lines().count() == TAIL_LINES + 2, "{error}");
    }
}
