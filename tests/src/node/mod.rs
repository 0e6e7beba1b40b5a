//! A node: an init process that holds a set of namespaces, and a folder that is its disk.
//!
//! In a mesh-only lab a node has the folder alone, and its programs run on the machine.

pub mod enter;
pub mod init;

use std::{
    ffi::OsStr,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::{
    sched::{CloneFlags, setns},
    sys::signal::Signal,
};

use crate::{
    process::Process,
    run::{self, Run},
    state::{Kind, NodeRecord, State, Store},
    wait,
};

/// Where a node finds our programs.
pub const BINARIES: &str = "/run/lab/bin";
/// Where a node finds its own folder.
const FOLDER: &str = "/run/lab/node";
/// The system's own programs, which root's PATH does not always hold.
pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// In a node's folder: lines of `NAME=value`, for every command on it.
pub const VARIABLES: &str = "variables";
pub const COOLD_DATA: &str = "/var/lib/coolmesh/coold";
pub const CONTROL_DATA: &str = "/var/lib/coolmesh/control";

/// Saves the process's identity where its starter is waiting for it, and becomes the daemon.
const DAEMON_SCRIPT: &str = r#"exec >>"$0.log" 2>&1; cat /proc/$$/stat >"$0.stat"; exec "$@""#;

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub store: &'a Store,
    pub state: &'a State,
    pub record: &'a NodeRecord,
}

impl<'a> Node<'a> {
    pub fn new(store: &'a Store, state: &'a State, name: &str) -> Result<Self> {
        Ok(Self { store, state, record: state.node(name)? })
    }

    pub fn name(&self) -> &'a str {
        &self.record.name
    }

    pub fn is_isolated(&self) -> bool {
        self.state.kind != Kind::MeshOnly
    }

    pub fn dir(&self) -> PathBuf {
        self.store.nodes().join(self.name())
    }

    /// Where the machine finds a file that the node keeps on its disk at `path`.
    pub fn outside(&self, path: &str) -> PathBuf {
        self.dir().join(path.trim_start_matches('/'))
    }

    /// The same, short enough to name a Unix socket.
    pub fn short(&self, path: &str) -> PathBuf {
        self.state.shortcut.join(self.name()).join(path.trim_start_matches('/'))
    }

    /// What the node's own programs call that file.
    pub fn inside(&self, path: &str) -> PathBuf {
        if self.is_isolated() { path.into() } else { self.short(path) }
    }

    pub fn init(&self) -> Result<Process> {
        Process::from_stat(&self.dir().join("init.stat"))
            .filter(|init| init.is_running())
            .with_context(|| format!("{} is off", self.name()))
    }

    fn internal(&self, verb: &str) -> Command {
        let mut command = Command::new(self.state.binaries.join("lab"));
        command.args([verb, "--dir"]).arg(&self.store.dir).arg(self.name());
        command
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.internal("enter");
        command.arg("--").arg(program);
        command
    }

    /// Brings up the namespaces, with nothing in them but init.
    pub fn power_on(&self) -> Result<()> {
        self.power_off()?;
        self.internal("power-on").run().with_context(|| format!("cannot start {}", self.name()))?;
        Ok(())
    }

    /// Kills every process at once.
    pub fn power_off(&self) -> Result<()> {
        let Some(cgroups) = &self.state.cgroups else {
            // The agent goes last, as one of the others may be starting it.
            self.daemons().try_for_each(|daemon| daemon.end(Signal::SIGKILL))?;
            return self.coold().map_or(Ok(()), |coold| coold.end(Signal::SIGKILL));
        };
        if let Ok(init) = self.init() {
            cgroups.thaw(Some(self.name()));
            init.end(Signal::SIGKILL)?;
        }
        cgroups.remove(Some(self.name()))
    }

    /// Starts a program that outlives us, unless it runs. Its output goes to `<name>.log`.
    pub fn start_daemon<S: AsRef<OsStr>>(
        &self,
        name: &str,
        words: impl IntoIterator<Item = S>,
        stdin: Stdio,
    ) -> Result<()> {
        if self.daemon(name).is_some() {
            return Ok(());
        }
        let stat = self.dir().join(format!("daemons/{name}.stat"));
        File::create(&stat)?;
        let folder = if self.is_isolated() { FOLDER.into() } else { self.dir() };
        let mut command = self.command("setsid");
        command
            .args(["--fork", "sh", "-c", DAEMON_SCRIPT])
            .arg(folder.join("daemons").join(name))
            .args(words);
        run::finish_reading(&mut command, stdin)?.checked()?;
        wait::until(&format!("{name} to start on {}", self.name()), Duration::from_secs(30), || {
            Process::from_stat(&stat).map(drop).context("it has not said who it is")
        })
    }

    pub fn daemon(&self, name: &str) -> Option<Process> {
        self.running(&self.dir().join(format!("daemons/{name}.stat")))
    }

    fn daemons(&self) -> impl Iterator<Item = Process> {
        let files = entries(&self.dir().join("daemons")).map(|entry| entry.path());
        files.filter(|path| has_extension(path, "stat")).filter_map(|stat| self.running(&stat))
    }

    fn running(&self, stat: &Path) -> Option<Process> {
        let process = Process::from_stat(stat)?;
        if self.is_isolated() {
            process.seen_from_outside(self.init().ok()?)
        } else {
            process.is_running().then_some(process)
        }
    }

    /// The agent, whoever started it. Its pid file outlives a power cut, so it is not taken on trust.
    pub fn coold(&self) -> Option<Process> {
        let data = self.outside(COOLD_DATA);
        let pid: i32 = fs::read_to_string(data.join("coold.pid")).ok()?.trim().parse().ok()?;
        let (process, data) = if self.is_isolated() {
            (self.running(&self.init().ok()?.path(&format!("root/proc/{pid}/stat")))?, COOLD_DATA.into())
        } else {
            (Process::of(pid)?, data)
        };
        process.has_open(&data).then_some(process)
    }

    /// Runs `work` on a thread in the node's network namespace. Sockets made there stay in it.
    pub fn in_network<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        if !self.is_isolated() {
            return work();
        }
        in_namespace(&self.init()?.path("ns/net"), work)
    }

    pub fn in_container<T: Send>(&self, name: &str, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let mut inspect = self.command("podman");
        let pid = inspect.args(["container", "inspect", "--format={{.State.Pid}}", "--", name]).run()?;
        ensure!(pid.trim() != "0", "{name} is not running on {}", self.name());
        in_namespace(&self.init()?.path(&format!("root/proc/{}/ns/net", pid.trim())), work)
    }

    /// The logs of what the lab started, and of what coolmesh keeps in its data folder.
    pub fn logs(&self) -> Vec<PathBuf> {
        let mut logs = logs_below(&self.outside("/var/lib/coolmesh"));
        logs.extend(logs_below(&self.dir().join("daemons")));
        logs.sort();
        logs
    }
}

fn in_namespace<T: Send>(network: &Path, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let namespace = File::open(network).with_context(|| format!("cannot open {}", network.display()))?;
    thread::scope(|scope| {
        wait::joined(scope.spawn(|| {
            setns(namespace, CloneFlags::CLONE_NEWNET).context("cannot enter a network namespace")?;
            work()
        }))
    })
}

fn entries(dir: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten()
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found == extension)
}

fn logs_below(dir: &Path) -> Vec<PathBuf> {
    let found = entries(dir).flat_map(|entry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => logs_below(&entry.path()),
        _ => vec![entry.path()],
    });
    found.filter(|path| has_extension(path, "log")).collect()
}
