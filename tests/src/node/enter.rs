//! Running one command on a node, as if it had been started there.

use std::{
    env,
    ffi::{CString, OsString},
    fs::{self, File},
    io::{self, IsTerminal, Write},
    os::unix::{
        ffi::OsStringExt,
        process::{CommandExt, ExitStatusExt},
    },
    process::{Child, Command},
};

use anyhow::{Context, Result};
use nix::{
    sched::{CloneFlags, setns},
    sys::{
        prctl::set_pdeathsig,
        signal::{SigSet, Signal, kill},
    },
    unistd::{Pid, chdir},
};

use super::{BINARIES, COOLD_DATA, Node, SYSTEM_PATH, VARIABLES, init::HOME};

/// Gives the exit code that a shell would. The caller must have one thread, and start no other.
pub fn run(node: Node, words: &[OsString], variables: Vec<(&str, String)>) -> Result<u8> {
    let (program, arguments) = words.split_first().context("give a command")?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(variables);
    command.envs(["TERM", "LANG", "RUST_BACKTRACE"].iter().filter_map(|key| Some((key, env::var_os(key)?))));
    if node.is_isolated() {
        command.env("PATH", format!("{BINARIES}:{SYSTEM_PATH}")).env("HOME", HOME);
        isolate(node, &mut command)?;
    } else {
        let path = [node.state.binaries.clone()].into_iter().chain(env::split_paths(SYSTEM_PATH));
        command.env("PATH", env::join_paths(path)?).env("HOME", node.dir());
        command.env("COOLIFY_COOLD_DATA_DIR", node.inside(COOLD_DATA));
    }
    let own = std::fs::read_to_string(node.dir().join(VARIABLES)).unwrap_or_default();
    command.envs(own.lines().filter_map(|line| line.split_once('=')));
    match command.spawn() {
        Ok(child) if node.is_isolated() => follow(child),
        Ok(child) => {
            // With no namespace to end it, `off` and `down` must be told of it.
            let stat = node.dir().join(format!("daemons/on-{}.stat", child.id()));
            fs::write(&stat, fs::read(format!("/proc/{}/stat", child.id()))?)?;
            let code = follow(child);
            // The lab may have gone meanwhile.
            let _ = fs::remove_file(stat);
            code
        }
        Err(error) => {
            eprintln!("lab: cannot run {} on {}: {error}", program.display(), node.name());
            Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
        }
    }
}

/// Only the child moves into the node, so that we can still see the machine afterwards.
#[allow(unsafe_code, reason = "namespaces are entered between fork and exec")]
fn isolate(node: Node, command: &mut Command) -> Result<()> {
    let init = node.init()?;
    let open = |kind: &str| File::open(init.path(&format!("ns/{kind}")));
    let namespaces =
        ["cgroup", "ipc", "uts", "net", "mnt"].map(open).into_iter().collect::<io::Result<Vec<_>>>()?;
    let entrances = node.state.cgroups.iter().flat_map(|cgroups| cgroups.entrances(node.name()));
    let entrances =
        entrances.map(|path| File::options().write(true).open(path)).collect::<io::Result<Vec<_>>>()?;
    let dir = CString::new(env::current_dir().unwrap_or_default().into_os_string().into_vec())?;
    setns(open("pid")?, CloneFlags::CLONE_NEWPID).context("cannot enter the node")?;
    let enter = move || {
        set_pdeathsig(Signal::SIGKILL)?;
        entrances.iter().try_for_each(|mut entrance| entrance.write_all(b"0"))?;
        namespaces.iter().try_for_each(|namespace| setns(namespace, CloneFlags::empty()))?;
        // The node may not have our folder, and then the command starts in its root.
        let _ = chdir(dir.as_c_str());
        Ok(())
    };
    // SAFETY: the closure only makes system calls, on files and a string that exist before the fork.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

/// Waits for the child, and passes on the signals that ask us to end.
fn follow(mut child: Child) -> Result<u8> {
    let signals = SigSet::from_iter([
        Signal::SIGCHLD,
        Signal::SIGTERM,
        Signal::SIGHUP,
        Signal::SIGINT,
        Signal::SIGQUIT,
    ]);
    signals.thread_block()?;
    loop {
        if let Some(status) = child.try_wait()? {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX));
        }
        match signals.wait()? {
            Signal::SIGCHLD => {}
            // A terminal has sent these to the child too.
            Signal::SIGINT | Signal::SIGQUIT if io::stdin().is_terminal() => {}
            signal => kill(Pid::from_raw(child.id().cast_signed()), signal)?,
        }
    }
}
