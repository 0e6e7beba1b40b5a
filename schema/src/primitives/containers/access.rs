//! What a container may ask to have of its host. Whether it gets it is for that host's settings to say.

use std::{fmt, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::mounts::is_plain_path;
use crate::{checked_string, names::InvalidName};

checked_string!(
    /// A Linux capability, in any case, with or without `CAP_`.
    Capability,
    "capability",
    "give a name such as NET_ADMIN",
    |text| (1..=64).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphabetic() || b == b'_')
);

/// Whose namespace of some kind a container is in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub enum NamespaceMode {
    #[default]
    #[serde(rename = "private")]
    Own,
    #[serde(rename = "host")]
    Host,
    /// `container:<name>` or `ns:<path>`, which no host allows.
    #[serde(rename = "ns:")]
    Foreign,
}

impl NamespaceMode {
    pub fn is_own(&self) -> bool {
        *self == Self::Own
    }
}

impl TryFrom<String> for NamespaceMode {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        match text.split_once(':').map_or(&*text, |(kind, _)| kind) {
            "" | "private" | "bridge" if !text.contains(':') => Ok(Self::Own),
            "host" if !text.contains(':') => Ok(Self::Host),
            "container" | "ns" => Ok(Self::Foreign),
            _ => Err(InvalidName::new("mode", &text, "give private, bridge or host")),
        }
    }
}

/// `source[:target[:permissions]]`, as in Docker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Device {
    pub source: PathBuf,
    pub target: String,
    /// Some of `r`, `w` and `m`.
    pub permissions: String,
}

impl TryFrom<String> for Device {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        let mut parts = text.splitn(3, ':');
        let source = parts.next().unwrap_or_default();
        let (target, permissions) = (parts.next().unwrap_or(source), parts.next().unwrap_or("rwm"));
        let are_permissions = ["r", "w", "m", "rw", "rm", "wm", "rwm"].contains(&permissions);
        if !(is_plain_path(source) && is_plain_path(target) && are_permissions) {
            return Err(InvalidName::new("device", &text, "write /dev/source[:/dev/target[:rwm]]"));
        }
        Ok(Self { source: source.into(), target: target.into(), permissions: permissions.into() })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.source.display(), self.target, self.permissions)
    }
}

impl From<Device> for String {
    fn from(device: Device) -> Self {
        device.to_string()
    }
}
