//! Finding other programs.

use std::{
    env,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Context;

/// `su` and cron leave these out of PATH, and nft and iptables are in them.
const SYSTEM_FOLDERS: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// One of coolmesh's own programs: beside this one, else on PATH.
pub fn sibling(name: &str) -> anyhow::Result<PathBuf> {
    let beside = env::current_exe()?.with_file_name(name);
    Some(beside.clone()).filter(|path| is_program(path)).or_else(|| on_path(name)).with_context(|| {
        format!("`{name}` is neither at {} nor on PATH: install it with `coolmesh`", beside.display())
    })
}

pub fn on_path(name: &str) -> Option<PathBuf> {
    search_path().into_iter().map(|folder| folder.join(name)).find(|path| is_program(path))
}

/// Whether Podman can find this helper, which is usually not on PATH.
pub fn is_podman_helper(name: &str) -> bool {
    let podman_prefix = on_path("podman").and_then(|podman| Some(podman.parent()?.parent()?.to_owned()));
    let mut prefixes = podman_prefix.into_iter().chain(["/usr".into(), "/usr/local".into()]);
    on_path(name).is_some()
        || prefixes.any(|prefix| {
            ["lib/podman", "libexec/podman"].iter().any(|folder| is_program(&prefix.join(folder).join(name)))
        })
}

/// A command that keeps nothing of the caller's but its ordinary environment.
pub fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir("/").env_remove("COOLMESH_TOKEN");
    if let Ok(path) = env::join_paths(search_path()) {
        command.env("PATH", path);
    }
    command
}

/// Changes when the program is rebuilt or upgraded.
pub fn version_stamp(program: &Path) -> String {
    let modified = program.metadata().and_then(|file| file.modified()).ok();
    format!("{} {modified:?}", program.display())
}

fn search_path() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut folders: Vec<_> = env::split_paths(&path).filter(|folder| folder.is_absolute()).collect();
    for folder in SYSTEM_FOLDERS.map(PathBuf::from) {
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
