//! Other programs: short ones that coold runs, and long ones that outlive it.

use std::{
    ffi::OsStr,
    fs::{self, OpenOptions},
    os::unix::{fs::OpenOptionsExt, net::UnixStream},
    path::{Path, PathBuf},
    process::Stdio,
    sync::OnceLock,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde::{Deserialize, Serialize};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

use crate::{data_dir, wait};

const RUN_LIMIT: Duration = Duration::from_secs(30);
const START_LIMIT: Duration = Duration::from_secs(120);
const STOP_LIMIT: Duration = Duration::from_secs(10);

/// Finds a program on `PATH`, or among the administrator's, which `sudo` and `su` may leave off it.
pub fn find(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
        .map(|folder| folder.join(program))
        .find(|candidate| candidate.is_file())
}

pub fn command(program: &str) -> Result<Command> {
    find(program).map(Command::new).with_context(|| format!("{program} is not installed"))
}

/// `coold helper <role>`, by a name that works even when an upgrade has replaced the file.
pub fn own_helper(role: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("coold").args(["helper", role]);
    command
}

/// Runs a program to its end, and gives what it printed.
pub async fn run(program: &str, args: &[impl AsRef<OsStr>], input: &str) -> Result<String> {
    let mut command = command(program)?;
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    let mut stdin = child.stdin.take().expect("piped above");
    // A program that stops reading says why in its exit status.
    let feed = async move { stdin.write_all(input.as_bytes()).await.ok() };
    let finished = tokio::time::timeout(RUN_LIMIT, async { tokio::join!(feed, child.wait_with_output()).1 });
    let output = finished.await.with_context(|| format!("{program} ran for over {RUN_LIMIT:?}"))??;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn open_log(path: &Path) -> Result<fs::File> {
    let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}

/// Starts a program in a session of its own, with its output appended to `log`.
pub fn detach(command: &mut Command, log: &Path) -> Result<Child> {
    let file = open_log(log)?;
    command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).current_dir("/");
    #[allow(unsafe_code, reason = "std has no safe way to start a session")]
    // SAFETY: setsid is async-signal-safe, and the closure allocates nothing.
    unsafe {
        command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?));
    }
    command.spawn().with_context(|| format!("cannot run {}", command.as_std().get_program().display()))
}

/// Waits until a detached program is ready. If it exits first, the error ends with its log.
pub async fn await_ready<F: Future<Output = bool>>(
    child: &mut Child,
    log: &Path,
    mut is_ready: impl FnMut() -> F,
) -> Result<()> {
    let ready = wait::until(START_LIMIT, &mut is_ready);
    let how = tokio::select! {
        ready = ready => if ready { return Ok(()) } else { format!("it was not ready in {START_LIMIT:?}") },
        status = child.wait() => format!("it ended ({})", status?),
    };
    let text = data_dir::read(log).ok().flatten().unwrap_or_default();
    let lines: Vec<_> = text.lines().collect();
    bail!("{how}; {} ends:\n{}", log.display(), lines[lines.len().saturating_sub(8)..].join("\n"))
}

/// One run of a process. Unlike a bare pid, it cannot come to mean another.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pid: i32,
    boot: String,
    started: u64,
}

impl Process {
    /// The live process that has this pid now.
    pub fn of(pid: i32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // The program's name, in brackets, may hold anything.
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        let is_zombie = fields.next()? == "Z";
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned();
        (!is_zombie).then_some(Self { pid, boot, started: fields.nth(18)?.parse().ok()? })
    }

    fn is_running(&self) -> bool {
        Self::of(self.pid).as_ref() == Some(self)
    }

    /// Asks it to end, and then makes it.
    pub async fn stop(&self) -> Result<()> {
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            if self.is_running() {
                match kill(Pid::from_raw(self.pid), signal) {
                    Ok(()) | Err(nix::Error::ESRCH) => {}
                    Err(error) => {
                        return Err(error).with_context(|| format!("cannot stop process {}", self.pid));
                    }
                }
            }
            if wait::until(STOP_LIMIT, async || !self.is_running()).await {
                return Ok(());
            }
        }
        bail!("process {} will not end", self.pid)
    }
}

/// A program that coold starts and that goes on without it.
pub struct Helper {
    record: PathBuf,
    log: PathBuf,
}

impl Helper {
    pub fn new(folder: &Path, name: &str) -> Self {
        Self { record: folder.join(format!("{name}.process")), log: folder.join(format!("{name}.log")) }
    }

    pub fn is_running(&self) -> bool {
        data_dir::read_json::<Process>(&self.record)
            .ok()
            .flatten()
            .is_some_and(|process| process.is_running())
    }

    /// Starts it in place of any earlier run.
    pub async fn start<F: Future<Output = bool>>(
        &self,
        command: &mut Command,
        is_ready: impl FnMut() -> F,
    ) -> Result<()> {
        self.stop().await?;
        let mut child = detach(command, &self.log)?;
        if let Some(process) = child.id().and_then(|pid| Process::of(pid.cast_signed())) {
            data_dir::write_json(&self.record, &process)?;
        }
        await_ready(&mut child, &self.log, is_ready).await
    }

    /// Starts one that listens on `socket`, and gives the first connection to it. The file alone shows
    /// nothing: it is there from `bind` on, and refuses until `listen`.
    pub async fn start_server(&self, command: &mut Command, socket: &Path) -> Result<UnixStream> {
        let first = OnceLock::new();
        self.start(command, async || UnixStream::connect(socket).is_ok_and(|it| first.set(it).is_ok()))
            .await?;
        Ok(first.into_inner().expect("it is ready only once connected"))
    }

    pub async fn stop(&self) -> Result<()> {
        if let Some(process) = data_dir::read_json::<Process>(&self.record)? {
            process.stop().await?;
        }
        data_dir::remove(&self.record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_recycled_pid_is_not_signalled() {
        let child = Command::new("sleep").arg("60").kill_on_drop(true).spawn().unwrap();
        let live = Process::of(child.id().unwrap().cast_signed()).unwrap();

        Process { started: live.started - 1, boot: live.boot.clone(), ..live }.stop().await.unwrap();
        assert!(live.is_running());

        live.stop().await.unwrap();
        assert!(!live.is_running());
    }

    #[tokio::test]
    async fn a_server_is_not_ready_while_its_socket_is_only_bound() {
        let temp = tempfile::tempdir().unwrap();
        let (helper, path) = (Helper::new(temp.path(), "x"), temp.path().join("x.sock"));
        let socket = tokio::net::UnixSocket::new_stream().unwrap();
        socket.bind(&path).unwrap();
        let mut command = Command::new("sleep");
        let mut start = std::pin::pin!(helper.start_server(command.arg("60"), &path));

        let early = tokio::time::timeout(Duration::from_millis(100), &mut start).await;
        assert!(early.is_err(), "{early:?}");
        let listener = socket.listen(1).unwrap();

        start.await.unwrap();
        listener.accept().await.unwrap();
        helper.stop().await.unwrap();
    }

    #[tokio::test]
    async fn a_helper_that_dies_is_reported_with_its_last_words() {
        let temp = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", "echo no tun device >&2; exit 3"]);

        let error = Helper::new(temp.path(), "x").start(&mut command, async || false).await.unwrap_err();

        assert!(error.to_string().ends_with("no tun device"), "{error}");
    }
}
