//! Booting a node: new namespaces, then the mounts and files that make it a machine of its own.

use std::{
    env,
    fs::{self, File},
    io,
    os::{
        fd::AsRawFd,
        unix::{
            fs::{PermissionsExt, symlink},
            process::CommandExt,
        },
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, unshare},
    unistd::{sethostname, setsid},
};

use super::{BINARIES, FOLDER, Node, SYSTEM_PATH};
use crate::{
    cgroups::{Cgroups, Layout},
    images, network,
    state::Role,
    wait,
};

/// What a node keeps across a power cut, besides its changes to `/etc`.
const DISK: [&str; 4] = ["/var/lib", "/var/cache", "/var/log", "/var/tmp"];
pub const HOME: &str = "/var/lib/home";
const UNIFIED_CONTROLLERS: &str = "/sys/fs/cgroup/unified/cgroup.controllers";
/// Where a node finds the prefix of a Podman that is not the machine's. Two assets name it too.
const PODMAN_PREFIX: &str = "/run/lab/podman";
const PAUSE: &str = "catatonit";

/// Runs in a process of its own, which leaves the node's init behind.
pub fn power_on(node: Node) -> Result<()> {
    let cgroups = node.state.cgroups.as_ref().context("a mesh-only lab has no namespaces")?;
    cgroups.create_and_join(node.name())?;
    unshare(CloneFlags::CLONE_NEWCGROUP).context("cannot make a cgroup namespace")?;
    cgroups.step_aside(node.name())?;
    // The mount namespace is init's to make: this process still needs the machine's /proc.
    unshare(
        CloneFlags::CLONE_NEWNET
            | CloneFlags::CLONE_NEWUTS
            | CloneFlags::CLONE_NEWIPC
            | CloneFlags::CLONE_NEWPID,
    )
    .context("cannot make namespaces")?;
    let mut init = node.internal("init").env_clear().env("PATH", SYSTEM_PATH).stdin(Stdio::null()).spawn()?;
    let proc = PathBuf::from(format!("/proc/{}", init.id()));
    let ended = wait::until("init to be ready", Duration::from_secs(60), || {
        let ended = init.try_wait()?;
        ensure!(ended.is_some() || fs::read_to_string(proc.join("comm"))?.trim() == PAUSE, "it is mounting");
        Ok(ended)
    })?;
    ensure!(ended.is_none(), "init has failed");
    Ok(fs::write(node.dir().join("init.stat"), fs::read(proc.join("stat"))?)?)
}

/// Runs as pid 1 of the node, and returns only to report a failure.
pub fn init(node: Node) -> Result<()> {
    ensure!(std::process::id() == 1, "this runs only as the first process of a new node");
    let cgroups = node.state.cgroups.as_ref().context("a mesh-only lab has no namespaces")?;
    setsid()?;
    unshare(CloneFlags::CLONE_NEWNS)?;
    propagate(MsFlags::MS_PRIVATE)?;
    sethostname(node.name())?;
    let first_boot = !node.outside(HOME).exists();
    mount_disk(node)?;
    mount_kernel(cgroups)?;
    if first_boot {
        install(node)?;
    }
    // Podman needs its mounts to reach the namespaces that it makes.
    propagate(MsFlags::MS_SHARED)?;
    set_sysctls(node.record.role)?;
    let error = Command::new(PAUSE).arg("-P").current_dir("/").exec();
    Err(error).context("cannot run catatonit")
}

fn mount_disk(node: Node) -> Result<()> {
    fresh("proc", "/proc", "")?;
    // The lab and the programs may lie under a folder that is about to be covered.
    let (lab, binaries) = (File::open(&node.store.dir)?, File::open(&node.state.binaries)?);
    let podman = node.state.podman.as_ref().map(File::open).transpose()?;
    let held = |dir: &File| format!("/proc/self/fd/{}", dir.as_raw_fd());
    env::set_current_dir(node.dir())?;
    fresh("tmpfs", "/run", "mode=755")?;
    fresh("tmpfs", "/dev/shm", "mode=1777")?;
    fs::create_dir("/run/lock")?;
    bind(&held(&binaries), Path::new(BINARIES))?;
    bind(".", Path::new(FOLDER))?;
    if let Some(prefix) = &podman {
        bind(&held(prefix), Path::new(PODMAN_PREFIX))?;
        cover_podman()?;
    }
    for dir in ["etc", "etc.work"] {
        fs::create_dir_all(dir)?;
    }
    fresh("overlay", "/etc", "lowerdir=/etc,upperdir=etc,workdir=etc.work")?;
    for dir in DISK {
        fs::create_dir_all(&dir[1..])?;
        bind(&dir[1..], Path::new(dir))?;
    }
    fs::set_permissions("/var/tmp", fs::Permissions::from_mode(0o1777))?;
    if node.record.role == Role::Control {
        bind("run/coolify", Path::new("/run/coolify"))?;
    }
    if !node.store.state_file().exists() {
        bind(&held(&lab), &node.store.dir)?;
    }
    Ok(())
}

/// However `podman` is called on this node, the prefix's runs.
fn cover_podman() -> Result<()> {
    let wrapper = "/run/lab/podman-wrapper";
    fs::write(wrapper, include_str!("../../assets/podman"))?;
    fs::set_permissions(wrapper, fs::Permissions::from_mode(0o755))?;
    bind(wrapper, &images::program("podman", "podman")?)
}

/// A `/sys` that shows this node's links and cgroups.
fn mount_kernel(cgroups: &Cgroups) -> Result<()> {
    let machines_controllers = fs::read(UNIFIED_CONTROLLERS).unwrap_or_default();
    umount2("/sys", MntFlags::MNT_DETACH).context("cannot unmount /sys")?;
    fresh("sysfs", "/sys", "")?;
    if cgroups.layout == Layout::V2 {
        return fresh("cgroup2", "/sys/fs/cgroup", "");
    }
    fresh("tmpfs", "/sys/fs/cgroup", "mode=755")?;
    for hierarchy in cgroups.hierarchies.iter().filter(|hierarchy| !hierarchy.is_v2()) {
        let name = hierarchy.controllers.trim_start_matches("name=");
        let none = if name == hierarchy.controllers { "" } else { "none," };
        fresh("cgroup", &format!("/sys/fs/cgroup/{name}"), &format!("{none}{}", hierarchy.controllers))?;
        for alias in name.split(',').filter(|alias| *alias != name) {
            symlink(name, format!("/sys/fs/cgroup/{alias}"))?;
        }
    }
    if cgroups.layout == Layout::Hybrid {
        fresh("cgroup2", "/sys/fs/cgroup/unified", "")?;
        // crun refuses a hybrid machine whose list is not empty. A node must fail where the machine would.
        fs::write("/run/lab/cgroup.controllers", machines_controllers)?;
        bind("/run/lab/cgroup.controllers", Path::new(UNIFIED_CONTROLLERS))?;
    }
    Ok(())
}

/// Makes `/etc` that of a bare machine, whatever this one has been given.
fn install(node: Node) -> Result<()> {
    for path in ["containers.conf", "containers.conf.d", "storage.conf", "networks", "registries.conf.d"] {
        remove(&Path::new("/etc/containers").join(path))?;
    }
    fs::create_dir_all("/etc/containers")?;
    let name = node.name();
    for (path, text) in [
        ("/etc/hostname", format!("{name}\n")),
        ("/etc/hosts", format!("127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {name}\n")),
        // Nothing listens there, so outside names fail at once.
        ("/etc/resolv.conf", format!("nameserver {}\n", network::ROUTER)),
        ("/etc/containers/registries.conf", include_str!("../../assets/registries.conf").into()),
    ] {
        // It may be a link to a file that is the machine's.
        remove(Path::new(path))?;
        fs::write(path, text).with_context(|| format!("cannot write {path}"))?;
    }
    if node.state.podman.is_some() {
        fs::write("/etc/containers/containers.conf", include_str!("../../assets/containers.conf"))?;
    }
    Ok(fs::create_dir_all(HOME)?)
}

/// A new namespace copies some of these from the machine.
fn set_sysctls(role: Role) -> Result<()> {
    let set = |key: &str, value: &str| {
        let path = Path::new("/proc/sys/net").join(key);
        if path.exists() {
            fs::write(path, value).with_context(|| format!("cannot set {key}"))
        } else {
            Ok(())
        }
    };
    set("ipv4/ip_forward", if role.is_router() { "1" } else { "0" })?;
    for table in ["iptables", "ip6tables", "arptables"] {
        set(&format!("bridge/bridge-nf-call-{table}"), "0")?;
    }
    // A relay hands packets back on a device that does not lead to their source.
    set("ipv4/conf/all/rp_filter", "0")?;
    set("ipv4/conf/default/rp_filter", "0")
}

fn remove(path: &Path) -> Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot remove {}", path.display()))
        }
        _ => Ok(()),
    }
}

fn fresh(kind: &str, target: &str, options: &str) -> Result<()> {
    fs::create_dir_all(target)?;
    mount(Some(kind), target, Some(kind), MsFlags::empty(), Some(options))
        .with_context(|| format!("cannot mount {kind} on {target}"))
}

fn bind(source: &str, target: &Path) -> Result<()> {
    if !target.exists() {
        fs::create_dir_all(target)?;
    }
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND, None::<&str>)
        .with_context(|| format!("cannot mount {}", target.display()))
}

fn propagate(how: MsFlags) -> Result<()> {
    mount(None::<&str>, "/", None::<&str>, how | MsFlags::MS_REC, None::<&str>)
        .context("cannot set the propagation of mounts")
}
