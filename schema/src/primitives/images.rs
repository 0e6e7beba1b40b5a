use serde::{Deserialize, Serialize};

use super::Validate;
use crate::image::ImageRef;

/// Fetches an image. A tag is always looked up afresh; a digest that the host has is not fetched
/// again; a `localhost/` image is never fetched, and must be on the host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImagesPull {
    pub reference: ImageRef,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pulled {
    /// With [`ImageRef::at_digest`], it names this very image on any host.
    pub digest: String,
    pub output: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImagesList {}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageSummary {
    pub id: String,
    pub repo_tags: Vec<String>,
    pub repo_digests: Vec<String>,
    pub size: u64,
    /// RFC 3339.
    pub created: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImagesDelete {
    pub reference: ImageRef,
    #[serde(default)]
    pub force: bool,
}

impl Validate for ImagesPull {}
impl Validate for ImagesList {}
impl Validate for ImagesDelete {}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImagesPrune {}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pruned {
    pub output: String,
}

impl Validate for ImagesPrune {}
