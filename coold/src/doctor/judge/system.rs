//! What containers need of the machine: root, programs, cgroups and the kernel.

use super::or_ok;
use crate::doctor::report::Finding;

const OLDEST_PODMAN: (u32, u32) = (4, 3);

pub fn not_root() -> Finding {
    let advice = "Run both as root, or give --no-runtime for a host that serves only discovery and DNS.";
    Finding::broken("root", "coold needs root to run containers, and the doctor to check them", advice)
}

pub struct Programs {
    /// The packages whose programs were not found.
    pub missing: Vec<&'static str>,
    /// `apt-get` or `dnf`, if the host has either.
    pub installer: Option<&'static str>,
    /// What `podman --version` said, or why it failed. None if there is no Podman.
    pub podman_version: Option<Result<String, String>>,
}

impl Programs {
    fn install(&self, finding: Finding, packages: &str) -> Finding {
        self.installer
            .into_iter()
            .fold(finding, |it, installer| it.run(format!("{installer} install -y {packages}")))
    }
}

pub fn programs(programs: &Programs) -> Vec<Finding> {
    let missing = programs.missing.join(" ");
    let found = if missing.is_empty() {
        Finding::ok("programs", "Podman, its helpers, nft and iptables are installed")
    } else {
        programs
            .install(Finding::broken("programs", format!("not found: {missing}"), "Install them."), &missing)
    };
    [found].into_iter().chain(programs.podman_version.as_ref().map(podman)).collect()
}

fn podman(said: &Result<String, String>) -> Finding {
    let said = match said {
        Ok(said) => said.trim(),
        Err(cause) => {
            return Finding::broken("podman", cause, "Mend its configuration, or install it again.");
        }
    };
    let mut numbers =
        said.rsplit(' ').next().unwrap_or_default().split('.').map_while(|part| part.parse().ok());
    let (major, minor) = OLDEST_PODMAN;
    match numbers.next().zip(numbers.next()) {
        Some(version) if version >= OLDEST_PODMAN => Finding::ok("podman", said),
        Some(_) => Finding::broken(
            "podman",
            format!("{said} is older than {major}.{minor}"),
            "Install a newer one, such as Debian 12's.",
        ),
        None => Finding::skipped("podman", format!("there is no version in {said:?}")),
    }
}

pub struct Cgroups {
    pub is_v2: bool,
    pub controllers: Vec<String>,
    /// Whether crun cannot work here, and there is no runc to use in its place.
    pub lacks_runc: bool,
}

pub fn cgroups(cgroups: &Cgroups, programs: &Programs) -> Vec<Finding> {
    let mut faults = Vec::new();
    if !cgroups.is_v2 && cgroups.controllers.is_empty() {
        let unmounted = Finding::broken("cgroups", "nothing is mounted at /sys/fs/cgroup", "Mount them.");
        return vec![unmounted.run("mount -t cgroup2 none /sys/fs/cgroup")];
    }
    if cgroups.lacks_runc {
        let finding =
            Finding::broken("cgroups", "crun cannot work with this host's cgroups", "Install runc.");
        faults.push(programs.install(finding, "runc"));
    }
    let is_absent = |name: &&str| !cgroups.controllers.iter().any(|present| present == name);
    let absent: Vec<_> = ["cpu", "memory", "pids"].into_iter().filter(is_absent).collect();
    if !absent.is_empty() {
        faults.push(Finding::warning(
            "cgroups",
            format!("containers cannot be limited in: {}", absent.join(", ")),
            "Boot with `cgroup_enable=memory` and no `cgroup_disable=`; in a container, have them delegated.",
        ));
    }
    or_ok(faults, "cgroups", format!("version {}, with cpu, memory and pids", 1 + u8::from(cgroups.is_v2)))
}

/// A part of the kernel, by its module's name.
pub struct Feature {
    pub module: &'static str,
    pub purpose: &'static str,
    /// Whether it is there or can be loaded; None if that cannot be told without loading it.
    pub is_available: Option<bool>,
}

pub fn kernel(features: &[Feature]) -> Vec<Finding> {
    let fault = |Feature { module, purpose, is_available }: &Feature| match is_available {
        Some(true) => None,
        Some(false) => Some(Finding::broken(
            "kernel",
            format!("it lacks {module}, for {purpose}"),
            "Install the running kernel's modules; if they went in an upgrade, reboot into the new kernel.",
        )),
        None => Some(Finding::skipped("kernel", format!("{module}: this kernel has no list of its modules"))),
    };
    let present: Vec<_> =
        features.iter().filter(|it| it.is_available == Some(true)).map(|it| it.module).collect();
    let passed =
        (!present.is_empty()).then(|| Finding::ok("kernel", format!("it has {}", present.join(", "))));
    passed.into_iter().chain(features.iter().filter_map(fault)).collect()
}

#[derive(Clone, Copy)]
pub struct Tunnel {
    pub has_wireguard: bool,
    pub has_tun_device: bool,
}

pub fn tunnel(tunnel: Tunnel) -> Finding {
    match tunnel {
        Tunnel { has_wireguard: true, .. } => Finding::ok("tunnel", "the kernel has WireGuard"),
        Tunnel { has_tun_device: true, .. } => Finding::ok("tunnel", "WireGuard can run on /dev/net/tun"),
        Tunnel { .. } => {
            Finding::broken("tunnel", "there is neither WireGuard nor /dev/net/tun", "Make the device.")
                .run("mkdir -p /dev/net && mknod -m 666 /dev/net/tun c 10 200")
        }
    }
}

#[derive(Clone, Copy)]
pub struct Forwarding {
    pub is_on: bool,
    pub is_writable: bool,
    /// Whether coold has set up the network since the host booted.
    pub is_needed_now: bool,
}

pub fn forwarding(forwarding: Forwarding) -> Finding {
    let off = |cause: &str, advice| {
        Finding::broken("forwarding", format!("IPv4 forwarding is off, {cause}"), advice)
    };
    match forwarding {
        Forwarding { is_on: true, .. } => Finding::ok("forwarding", "IPv4 forwarding is on"),
        Forwarding { is_writable: false, .. } => {
            off("and /proc/sys is read-only", "Have net.ipv4.ip_forward=1 set from outside this container.")
        }
        Forwarding { is_needed_now: true, .. } => {
            off("so containers are cut off", "Turn it on, and take any `ip_forward=0` out of /etc/sysctl.d.")
                .run("echo 1 > /proc/sys/net/ipv4/ip_forward")
        }
        Forwarding { .. } => Finding::ok("forwarding", "IPv4 forwarding is off; coold will turn it on"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::report::Level;

    fn debian(missing: &[&'static str]) -> Programs {
        Programs { missing: missing.into(), installer: Some("apt-get"), podman_version: None }
    }

    #[test]
    fn missing_programs_come_with_the_line_that_installs_them() {
        let found = programs(&debian(&["podman", "nftables"]));
        assert_eq!((found.len(), found[0].level), (1, Level::Broken));
        assert_eq!(found[0].commands, ["apt-get install -y podman nftables"]);
        assert!(programs(&Programs { installer: None, ..debian(&["podman"]) })[0].commands.is_empty());
    }

    #[test]
    fn podmans_version_is_compared_as_numbers() {
        let level = |version: &str| podman(&Ok(format!("podman version {version}\n"))).level;
        assert_eq!(["4.3.1", "4.10.0", "5.0.0-dev"].map(level), [Level::Ok; 3]);
        assert_eq!(["4.2.9", "3.4.4"].map(level), [Level::Broken; 2]);
        assert_eq!(level("unknown"), Level::Skipped);
    }

    #[test]
    fn cgroups_without_a_controller_work_but_without_a_runtime_do_not() {
        let judged = |is_v2, controllers: &str, lacks_runc| {
            let controllers = controllers.split_whitespace().map(String::from).collect();
            cgroups(&Cgroups { is_v2, controllers, lacks_runc }, &debian(&[])).remove(0)
        };
        assert_eq!(judged(true, "cpu io memory pids", false).level, Level::Ok);
        assert_eq!(judged(true, "cpuset pids", false).detail, "containers cannot be limited in: cpu, memory");
        assert_eq!(judged(false, "cpu memory pids", true).commands, ["apt-get install -y runc"]);
        assert_eq!(judged(false, "", false).level, Level::Broken);
    }

    #[test]
    fn a_kernel_feature_that_cannot_be_seen_is_not_called_missing() {
        let features = [Some(true), None, Some(false)].map(|is_available| Feature {
            module: "m",
            purpose: "p",
            is_available,
        });
        let levels: Vec<_> = kernel(&features).iter().map(|finding| finding.level).collect();
        assert_eq!(levels, [Level::Ok, Level::Skipped, Level::Broken]);
        let level = |has_wireguard, has_tun_device| tunnel(Tunnel { has_wireguard, has_tun_device }).level;
        assert_eq!(
            [level(true, false), level(false, true), level(false, false)],
            [Level::Ok, Level::Ok, Level::Broken]
        );
    }

    #[test]
    fn forwarding_may_be_off_only_while_coold_can_still_turn_it_on() {
        let off = |is_writable, is_needed_now| {
            forwarding(Forwarding { is_on: false, is_writable, is_needed_now }).level
        };
        assert_eq!(
            [off(true, false), off(true, true), off(false, false)],
            [Level::Ok, Level::Broken, Level::Broken]
        );
    }
}
