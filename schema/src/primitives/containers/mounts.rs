//! What a container has mounted: volumes, the host's paths, and files that came with the request.

use std::{fmt, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::{
    checked_string,
    names::{InvalidName, VolumeName},
    stream::Data,
};

const MOUNT_OPTIONS: [&str; 4] = ["ro", "rw", "z", "Z"];

checked_string!(
    /// A place inside a container.
    ContainerPath,
    "path",
    "give an absolute path with no '..' and no control character",
    |text| is_plain_path(text) && !text.split('/').any(|part| part == "..")
);
checked_string!(
    /// A file's permissions, in octal.
    FileMode,
    "mode",
    "give three octal digits in a string, such as \"0644\"",
    |text| (text.len() == 3 || (text.len() == 4 && text.starts_with('0')))
        && text.bytes().all(|b| matches!(b, b'0'..=b'7'))
);

pub(in crate::primitives) fn is_plain_path(text: &str) -> bool {
    text.starts_with('/') && text.len() < 4096 && !text.contains(char::is_control)
}

impl FileMode {
    pub fn bits(&self) -> u32 {
        u32::from_str_radix(self.as_str(), 8).expect("checked when it was made")
    }
}

impl Default for FileMode {
    fn default() -> Self {
        Self("0644".into())
    }
}

/// `source:target[:options]`, as in Docker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct VolumeMount {
    pub source: MountSource,
    pub target: ContainerPath,
    options: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MountSource {
    Volume(VolumeName),
    /// As it was written: only the host knows where it leads.
    Host(PathBuf),
}

impl VolumeMount {
    pub fn options(&self) -> &[String] {
        &self.options
    }

    pub fn read_only(mut self) -> Self {
        self.options.retain(|option| option != "ro" && option != "rw");
        self.options.insert(0, "ro".into());
        self
    }

    pub fn is_writable(&self) -> bool {
        !self.options.iter().any(|option| option == "ro")
    }
}

impl TryFrom<String> for VolumeMount {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        let invalid = |rule| InvalidName::new("mount", &text, rule);
        let (source, rest) = text.split_once(':').ok_or_else(|| invalid("write source:target[:options]"))?;
        let (target, given) = rest.split_once(':').unwrap_or((rest, ""));
        let source = match source.parse() {
            Ok(name) => MountSource::Volume(name),
            Err(_) if is_plain_path(source) => MountSource::Host(source.into()),
            Err(_) => return Err(invalid("the source is a volume's name or an absolute path")),
        };
        let given: Vec<_> = given.split_terminator(',').collect();
        let options: Vec<_> = MOUNT_OPTIONS.into_iter().filter(|known| given.contains(known)).collect();
        let contradict = options.starts_with(&["ro", "rw"]) || options.ends_with(&["z", "Z"]);
        if options.len() != given.len() || contradict {
            return Err(invalid("the options are ro or rw, and z or Z"));
        }
        Ok(Self { source, target: target.parse()?, options: options.into_iter().map(String::from).collect() })
    }
}

impl fmt::Display for VolumeMount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            MountSource::Volume(name) => write!(f, "{name}:{}", self.target)?,
            MountSource::Host(path) => write!(f, "{}:{}", path.display(), self.target)?,
        }
        if self.options.is_empty() { Ok(()) } else { write!(f, ":{}", self.options.join(",")) }
    }
}

impl From<VolumeMount> for String {
    fn from(mount: VolumeMount) -> Self {
        mount.to_string()
    }
}

/// A file that comes with the request. It may be a secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InlineFile {
    pub path: ContainerPath,
    pub content: Data,
    #[serde(default)]
    pub mode: FileMode,
    #[serde(default)]
    pub uid: u32,
    #[serde(default)]
    pub gid: u32,
    /// What the container writes to it goes with the container, unless a volume keeps it.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub writable: bool,
    /// The next container with the same `content` and volume finds it as this one left it.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub kept_in: Option<VolumeName>,
}
