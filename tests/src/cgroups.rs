//! A cgroup for each node in each of the machine's hierarchies, and what the node sees of them.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use crate::{process::Process, wait};

/// On v2 a cgroup that hands out controllers may hold no process, so a node's own live below it.
const LEAF: &str = "system";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    V1,
    V2,
    Hybrid,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hierarchy {
    /// As in `/proc/self/cgroup`: `cpu,cpuacct`, `name=systemd`, or nothing for v2.
    pub controllers: String,
    /// The lab's cgroup, which holds one for each node.
    dir: PathBuf,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cgroups {
    /// What nodes see.
    pub layout: Layout,
    pub hierarchies: Vec<Hierarchy>,
}

impl Hierarchy {
    pub fn is_v2(&self) -> bool {
        self.controllers.is_empty()
    }

    fn is_limiting_v1(&self) -> bool {
        !self.is_v2() && !self.controllers.starts_with("name=")
    }

    fn create(&self, dir: &Path) -> Result<()> {
        // Never its parents: a node that starts as its lab goes down must fail, not bring them back.
        fs::create_dir(dir).with_context(|| format!("cannot make the cgroup {}", dir.display()))?;
        if self.controllers.split(',').any(|controller| controller == "cpuset") {
            // A new cpuset takes no process until it is given processors and memory.
            for file in ["cpuset.cpus", "cpuset.mems"] {
                fs::write(dir.join(file), fs::read(dir.join("..").join(file))?)?;
            }
        }
        Ok(())
    }
}

impl Cgroups {
    /// Where a lab of this name would go on this machine. Makes nothing.
    pub fn find(name: &str, layout: Option<Layout>) -> Result<Self> {
        let (mounts, own) =
            (fs::read_to_string("/proc/self/mountinfo")?, fs::read_to_string("/proc/self/cgroup")?);
        Self::plan(&mounts, &own, name, layout)
    }

    fn plan(mountinfo: &str, own: &str, name: &str, layout: Option<Layout>) -> Result<Self> {
        let hierarchies: Vec<_> = own
            .lines()
            .filter_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                let parent = mountinfo.lines().find_map(|mount| parent_in(mount, controllers, path))?;
                Some(Hierarchy { controllers: controllers.into(), dir: parent.join(name) })
            })
            .collect();
        let machine = match (
            hierarchies.iter().any(Hierarchy::is_limiting_v1),
            hierarchies.iter().any(Hierarchy::is_v2),
        ) {
            (true, true) => Layout::Hybrid,
            (true, false) => Layout::V1,
            (false, true) => Layout::V2,
            (false, false) => bail!("this machine has no cgroups mounted"),
        };
        let layout = layout.unwrap_or(machine);
        ensure!(
            layout == machine || machine == Layout::Hybrid,
            "this machine has only {machine:?} cgroups, so it cannot offer {layout:?} to a node"
        );
        Ok(Self { layout, hierarchies })
    }

    pub fn create_lab(&self) -> Result<()> {
        let only_v2 = !self.hierarchies.iter().any(Hierarchy::is_limiting_v1);
        for hierarchy in &self.hierarchies {
            hierarchy.create(&hierarchy.dir)?;
            if hierarchy.is_v2() {
                if only_v2 && controllers(&hierarchy.dir)?.is_empty() {
                    delegate(&hierarchy.dir.join(".."))?;
                }
                delegate(&hierarchy.dir)?;
            }
        }
        Ok(())
    }

    /// Makes the node's cgroups and moves this process into them, ready for a cgroup namespace.
    pub fn create_and_join(&self, node: &str) -> Result<()> {
        self.hierarchies.iter().try_for_each(|hierarchy| {
            let dir = hierarchy.dir.join(node);
            hierarchy.create(&dir)?;
            join(&dir)
        })
    }

    /// Moves this process to the node's v2 leaf, which frees the node to hand out controllers.
    pub fn step_aside(&self, node: &str) -> Result<()> {
        self.hierarchies.iter().filter(|hierarchy| hierarchy.is_v2()).try_for_each(|hierarchy| {
            let dir = hierarchy.dir.join(node);
            hierarchy.create(&dir.join(LEAF))?;
            join(&dir.join(LEAF))?;
            delegate(&dir)
        })
    }

    /// The files that a process writes to in order to be one of the node's.
    pub fn entrances(&self, node: &str) -> impl Iterator<Item = PathBuf> {
        self.hierarchies.iter().map(move |hierarchy| {
            hierarchy.dir.join(node).join(if hierarchy.is_v2() { LEAF } else { "" }).join("cgroup.procs")
        })
    }

    /// Kills what is left in the cgroups of one node, or of the whole lab, and removes them.
    pub fn remove(&self, node: Option<&str>) -> Result<()> {
        // A frozen process does not die until it is thawed, and would hold up the other hierarchies.
        self.thaw(node);
        self.dirs(node).try_for_each(|dir| {
            wait::until(&format!("the cgroup {} to empty", dir.display()), Duration::from_secs(60), || {
                tree(&dir).iter().rev().try_for_each(|cgroup| remove_one(cgroup))
            })
        })
    }

    /// Lets paused containers run, so that they can be killed.
    pub fn thaw(&self, node: Option<&str>) {
        for cgroup in
            self.dirs(node).filter(|dir| dir.join("freezer.state").exists()).flat_map(|dir| tree(&dir))
        {
            // It fails only for a cgroup that has just gone.
            let _ = fs::write(cgroup.join("freezer.state"), "THAWED");
        }
    }

    fn dirs(&self, node: Option<&str>) -> impl Iterator<Item = PathBuf> {
        self.hierarchies.iter().map(move |hierarchy| hierarchy.dir.join(node.unwrap_or_default()))
    }
}

/// Where the lab's cgroup goes, if this line of `mountinfo` mounts the hierarchy.
///
/// On v1 it is below our own, so our limits hold for the lab. On v2 our own cgroup holds processes,
/// and so can pass on no controller: there it is at the top.
fn parent_in(mount: &str, controllers: &str, own: &str) -> Option<PathBuf> {
    let (left, right) = mount.split_once(" - ")?;
    let (left, right): (Vec<_>, Vec<_>) = (left.split(' ').collect(), right.split(' ').collect());
    let (root, point, options) = (left.get(3)?, Path::new(left.get(4)?), right.get(2)?);
    let mounted = |wanted| options.split(',').any(|option| option == wanted);
    match right[0] {
        "cgroup2" if controllers.is_empty() => Some(point.into()),
        "cgroup" if controllers.split(',').all(mounted) => {
            Some(point.join(Path::new(own).strip_prefix(root).ok()?))
        }
        _ => None,
    }
}

fn join(dir: &Path) -> Result<()> {
    fs::write(dir.join("cgroup.procs"), "0")
        .with_context(|| format!("cannot join the cgroup {}", dir.display()))
}

fn controllers(dir: &Path) -> Result<Vec<String>> {
    Ok(fs::read_to_string(dir.join("cgroup.controllers"))?.split_whitespace().map(String::from).collect())
}

/// Passes on every controller that the kernel lets us. Nodes run without the others, only with no such limit.
fn delegate(dir: &Path) -> Result<()> {
    for controller in controllers(dir)? {
        let _ = fs::write(dir.join("cgroup.subtree_control"), format!("+{controller}"));
    }
    Ok(())
}

/// A cgroup and all below it, parents first.
fn tree(dir: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(dir) else { return Vec::new() };
    let children = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    [dir.into()].into_iter().chain(children.flat_map(|child| tree(&child.path()))).collect()
}

fn remove_one(cgroup: &Path) -> Result<()> {
    let members = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    for process in members.lines().filter_map(|pid| Process::of(pid.parse().ok()?)) {
        process.end(Signal::SIGKILL)?;
    }
    match fs::remove_dir(cgroup) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const V1: &str = "37 36 0:33 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n\
                      38 36 0:34 /box /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n";
    const V2: &str = "46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw,nsdelegate\n";
    const OWN: &str = "3:cpu,cpuacct:/user\n2:memory:/box/job\n1:net_cls:/\n0::/user/session\n";

    #[test]
    fn the_lab_is_below_our_own_cgroup_on_v1_and_at_the_top_on_v2() {
        let cgroups = Cgroups::plan(&format!("{V1}{V2}"), OWN, "lab", None).unwrap();
        assert_eq!(cgroups.layout, Layout::Hybrid);
        let expected = [
            "/sys/fs/cgroup/cpu,cpuacct/user/lab/host1/cgroup.procs",
            "/sys/fs/cgroup/memory/job/lab/host1/cgroup.procs",
            "/sys/fs/cgroup/unified/lab/host1/system/cgroup.procs",
        ];
        assert_eq!(cgroups.entrances("host1").collect::<Vec<_>>(), expected.map(PathBuf::from));
    }

    #[test]
    fn only_a_hybrid_machine_offers_another_layout() {
        let layout =
            |mounts: &str, wanted| Cgroups::plan(mounts, OWN, "lab", wanted).map(|found| found.layout);
        assert_eq!(layout(V1, None).unwrap(), Layout::V1);
        assert_eq!(layout(V2, None).unwrap(), Layout::V2);
        assert_eq!(layout(&format!("{V1}{V2}"), Some(Layout::V2)).unwrap(), Layout::V2);
        assert!(layout(V2, Some(Layout::V1)).unwrap_err().to_string().contains("cannot offer"));
        assert!(layout("", None).is_err());
    }
}
