use serde::{Deserialize, Serialize};

use super::Validate;
use crate::names::VolumeName;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumesCreate {
    pub name: VolumeName,
}

impl Validate for VolumesCreate {}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumesInspect {
    pub name: VolumeName,
}

impl Validate for VolumesInspect {}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumesList {}

impl Validate for VolumesList {}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumesDelete {
    pub name: VolumeName,
}

impl Validate for VolumesDelete {}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub name: VolumeName,
}
