use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    FieldError, Validate,
    containers::{is_default, is_plain_path, validate_labels},
    require,
};
use crate::names::VolumeName;

/// Makes a volume. Repeating it finds the first; the same name with other fields is a conflict.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumesCreate {
    pub name: VolumeName,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: VolumeOptions,
}

/// The local driver's options, which end up as the arguments of `mount`. With none, a volume is a folder.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VolumeOptions {
    #[serde(skip_serializing_if = "is_default")]
    pub r#type: String,
    #[serde(skip_serializing_if = "is_default")]
    pub device: String,
    /// Separated by commas.
    #[serde(skip_serializing_if = "is_default")]
    pub o: String,
}

impl VolumeOptions {
    /// Whether `device` is a path of the host, which the volume stands for.
    pub fn is_bind(&self) -> bool {
        self.r#type == "bind" || self.o.split(',').any(|word| matches!(word, "bind" | "rbind"))
    }
}

impl Validate for VolumesCreate {
    fn validate(&self) -> Result<(), FieldError> {
        let VolumeOptions { r#type, device, o } = &self.options;
        let is_text = |text: &&String| text.len() < 4096 && !text.contains(char::is_control);
        let are_text = [r#type, device, o].iter().all(is_text);
        require(are_text, "options", "each is under 4,096 bytes, with no control character")?;
        let has_path = !self.options.is_bind() || is_plain_path(device);
        require(has_path, "options.device", "a bind needs an absolute path")?;
        require(r#type.is_empty() || !device.is_empty(), "options.device", "a type needs a device")?;
        validate_labels(&self.labels)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumesInspect {
    pub name: VolumeName,
}

/// Lists the volumes that coold made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumesList {}

/// Removes a volume with its data, unless a container has it, even a stopped one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumesDelete {
    pub name: VolumeName,
}

/// Streams a volume's files as a tar, on `stdout`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumesExport {
    pub name: VolumeName,
    /// Fails if a running container has the volume, or if a file changes meanwhile.
    #[serde(default)]
    pub at_rest: bool,
}

/// Replaces a volume's files, all at once, with those of the tar on `stdin`. A missing volume is made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumesImport {
    pub name: VolumeName,
}

/// Of the tar that was sent or taken.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Archived {
    pub bytes: u64,
    pub sha256: String,
    /// A file changed while it was read.
    pub changed: bool,
}

impl Validate for VolumesExport {}
impl Validate for VolumesImport {}
impl Validate for VolumesInspect {}
impl Validate for VolumesList {}
impl Validate for VolumesDelete {}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub name: VolumeName,
    /// Where the host keeps it.
    pub mountpoint: String,
    /// RFC 3339.
    pub created: String,
    pub labels: BTreeMap<String, String>,
    pub options: VolumeOptions,
}
