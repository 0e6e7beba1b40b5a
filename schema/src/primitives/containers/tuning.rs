//! The settings of a container that few need.

use std::{collections::BTreeMap, net::IpAddr};

use serde::{Deserialize, Serialize};

use super::{Capability, ContainerPath, FieldError, User, Validate, is_default, require};
use crate::checked_string;
use crate::names::is_word;

const MAX_ENTRIES: usize = 256;
/// Each is at its number on Linux, less one.
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP \
    TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
const RESOURCES: &str =
    "as core cpu data fsize locks memlock msgqueue nice nofile nproc rss rtprio rttime sigpending stack";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tuning {
    #[serde(skip_serializing_if = "is_default")]
    pub hostname: Option<Hostname>,
    #[serde(skip_serializing_if = "is_default")]
    pub extra_hosts: Vec<ExtraHost>,
    /// Beside its user's own.
    #[serde(skip_serializing_if = "is_default")]
    pub groups: Vec<User>,
    /// The image's own files cannot be changed.
    #[serde(skip_serializing_if = "is_default")]
    pub read_only: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub tmpfs: Vec<Tmpfs>,
    #[serde(skip_serializing_if = "is_default")]
    pub shm_bytes: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub ulimits: BTreeMap<LimitedResource, Ulimit>,
    #[serde(skip_serializing_if = "is_default")]
    pub sysctls: BTreeMap<Sysctl, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub stop_signal: Option<Signal>,
    #[serde(skip_serializing_if = "is_default")]
    pub tty: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub stdin_open: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub dropped_capabilities: Vec<Capability>,
    #[serde(skip_serializing_if = "is_default")]
    pub no_new_privileges: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub unconfined: Vec<Confinement>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tmpfs {
    pub path: ContainerPath,
    #[serde(default)]
    pub options: Vec<TmpfsOption>,
}

/// Absent is unlimited.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ulimit {
    pub soft: Option<u64>,
    pub hard: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Confinement {
    Seccomp,
    Apparmor,
    Selinux,
}

checked_string!(Hostname, "host name", "use 1 to 64 letters, digits, '.', '_' or '-'", |text| text.len()
    <= 64
    && is_word(text));
checked_string!(
    /// A line of the container's `/etc/hosts`.
    ExtraHost,
    "extra host",
    "write name:address, name:host-gateway or name:self",
    |text| text.split_once(':').is_some_and(|(name, address)| {
        name.len() <= 253
            && is_word(name)
            && (matches!(address, "host-gateway" | "self") || address.parse::<IpAddr>().is_ok())
    })
);
checked_string!(
    TmpfsOption,
    "tmpfs option",
    "give ro, rw, exec, noexec, nosuid, nodev, size=, mode=, uid= or gid=",
    |text| match text.split_once('=') {
        Some((key, value)) => {
            matches!(key, "size" | "mode" | "uid" | "gid")
                && (1..=20).contains(&value.len())
                && value.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'%')
        }
        None => matches!(text, "ro" | "rw" | "exec" | "noexec" | "nosuid" | "nodev"),
    }
);
checked_string!(LimitedResource, "ulimit", "give a name such as nofile or memlock", |text| RESOURCES
    .split(' ')
    .any(|name| name == text));
checked_string!(
    /// One that the kernel keeps apart for each container.
    Sysctl,
    "sysctl",
    "a container has only net.*, fs.mqueue.*, kernel.shm*, kernel.msg* and kernel.sem to itself",
    |text| text.len() <= 128
        && is_word(text)
        && ["net.", "fs.mqueue.", "kernel.shm", "kernel.msg", "kernel.sem"].iter().any(|it| text.starts_with(it))
);
checked_string!(Signal, "signal", "give a name such as SIGINT, or a number from 1 to 64", |text| {
    signal_number(text).is_some()
});

fn signal_number(text: &str) -> Option<u8> {
    let text = text.to_ascii_uppercase();
    let name = text.trim_start_matches("SIG");
    let number = match name.strip_prefix("RTMIN") {
        Some("") => 34,
        Some(offset) => offset.strip_prefix('+')?.parse::<u8>().ok()?.checked_add(34)?,
        None => {
            SIGNALS.split(' ').zip(1..).find(|(it, _)| *it == name).map(|it| it.1).or(name.parse().ok())?
        }
    };
    (1..=64).contains(&number).then_some(number)
}

impl Signal {
    pub fn number(&self) -> u8 {
        signal_number(self.as_str()).expect("checked when it was made")
    }
}

impl Sysctl {
    pub fn is_of_network(&self) -> bool {
        self.as_str().starts_with("net.")
    }

    /// Whether it can change what the container sends, as `NET_ADMIN` can.
    pub fn administers_network(&self) -> bool {
        const HARMLESS: [&str; 5] = [
            "net.core.somaxconn",
            "net.ipv4.ip_local_port_range",
            "net.ipv4.ip_unprivileged_port_start",
            "net.ipv4.ping_group_range",
            "net.ipv4.tcp_keepalive_",
        ];
        self.is_of_network()
            && !self.as_str().ends_with(".disable_ipv6")
            && !HARMLESS.iter().any(|it| self.as_str().starts_with(it))
    }
}

impl Validate for Tuning {
    fn validate(&self) -> Result<(), FieldError> {
        let lists = [self.extra_hosts.len(), self.groups.len(), self.tmpfs.len(), self.sysctls.len()];
        let fit =
            lists.into_iter().chain([self.dropped_capabilities.len()]).all(|count| count <= MAX_ENTRIES);
        require(fit, "tuning", &format!("give at most {MAX_ENTRIES} of each"))?;
        let is_plain = |value: &String| value.len() <= 256 && !value.contains(char::is_control);
        require(self.sysctls.values().all(is_plain), "tuning.sysctls", "a value is one short line")?;
        let is_ordered = |it: &Ulimit| it.soft.unwrap_or(u64::MAX) <= it.hard.unwrap_or(u64::MAX);
        require(self.ulimits.values().all(is_ordered), "tuning.ulimits", "soft cannot be above hard")?;
        require(
            self.shm_bytes.is_none_or(|it| (1..=1 << 50).contains(&it)),
            "tuning.shm_bytes",
            "it is out of range",
        )
    }
}

#[test]
fn a_signal_is_known_by_name_and_by_number() {
    let numbers = ["SIGTERM", "int", "SIGWINCH", "SIGPWR", "SIGRTMIN+3", "9", "0", "SIGRTMIN+250", "SIG"]
        .map(signal_number);
    assert_eq!(numbers, [Some(15), Some(2), Some(28), Some(30), Some(37), Some(9), None, None, None]);
}
