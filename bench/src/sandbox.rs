//! Where the benchmarks run: a network namespace with only loopback, so that no program's outside
//! default reaches anything, and a pid namespace, so that no process outlives the run.

use std::{
    env, fs, io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{self, Command, ExitCode, Stdio},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Lab, Run, SYSTEM_PATH, wait};
use nix::{ifaddrs::getifaddrs, unistd::geteuid};
use parking_lot::Mutex;
use tempfile::TempDir;

const INSIDE: &str = "COOLMESH_BENCH_INSIDE";

pub fn is_inside() -> bool {
    env::var_os(INSIDE).is_some()
}

/// Runs this program again, with the same arguments, as the first process of new namespaces.
pub fn run_inside() -> Result<ExitCode> {
    let mut command = Command::new("unshare");
    command.args(["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    if !geteuid().is_root() {
        command.args(["--map-current-user", "--keep-caps"]);
    }
    command.arg("--").arg(env::current_exe()?).args(env::args_os().skip(1)).env(INSIDE, "1");
    // However we end, the pipe closes, and the run cleans up. In its own group, Ctrl-C cannot cut that short.
    let mut child = (command.stdin(Stdio::piped()).process_group(0).spawn())
        .context("cannot run `unshare`, from the package util-linux")?;
    let _lifeline = child.stdin.take();
    Ok(if child.wait()?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The run's files, as seen from inside.
#[derive(Clone)]
pub struct Sandbox {
    root: Arc<Mutex<PathBuf>>,
}

impl Sandbox {
    pub fn prepare() -> Result<Self> {
        let is_alone =
            getifaddrs()?.all(|link| link.address.is_none_or(|address| address.as_link_addr().is_some()));
        ensure!(
            process::id() == 1 && is_alone,
            "{INSIDE} is set, but these namespaces are not new; unset it"
        );
        (Command::new("ip").env("PATH", SYSTEM_PATH).args(["link", "set", "lo", "up"]).run())
            .context("cannot bring up loopback with `ip`, from the package iproute2")?;

        let root = tempfile::Builder::new().prefix("coolmesh-bench-").tempdir()?.keep();
        let sandbox = Self { root: Arc::new(Mutex::new(root)) };
        let root = sandbox.root.clone();
        thread::spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            // The lock is never given back, so that no benchmark starts anything more.
            let root = root.lock();
            if let Err(error) = remove(&root) {
                eprintln!("bench: {error:#}");
            }
            process::exit(1);
        });
        Ok(sandbox)
    }

    pub fn folder(&self) -> Result<TempDir> {
        let root = self.root.lock();
        TempDir::new_in(&*root).with_context(|| format!("cannot make a folder in {}", root.display()))
    }

    pub fn clear(&self) -> Result<()> {
        remove(&self.root.lock())
    }
}

/// A lab also has cgroups and a link outside its folder, which ending the namespaces would leave.
fn remove(root: &Path) -> Result<()> {
    wait::until(&format!("{} to be removed", root.display()), Duration::from_secs(30), || {
        let Ok(folders) = fs::read_dir(root) else { return Ok(()) };
        for lab in folders.flatten().filter_map(|folder| Lab::open(&folder.path()).ok()) {
            lab.down()?;
        }
        Ok(fs::remove_dir_all(root)?)
    })
}
