use serde::{Deserialize, Serialize};

use super::{FieldError, Validate, require};
use crate::{
    egress::Egress,
    image::{ImageRef, ImageSelector},
    names::HostId,
    secret::Secret,
};

const MAX_KEPT_IMAGES: usize = 1000;

/// Fetches an image. A tag is always looked up afresh; a digest that the host has is not fetched
/// again; a `localhost/` image is never fetched, and must be on the host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImagesPull {
    pub reference: ImageRef,
    /// For this pull alone. Without them, Podman uses those of the host's own `podman login`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials: Option<RegistryCredentials>,
    /// Where the registry, and whatever it redirects to, may be. Without it, anywhere.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub egress: Option<Egress>,
    /// Asks the registry even for a digest that the host has, and so proves that the caller may have it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub always: bool,
}

impl ImagesPull {
    pub fn new(reference: ImageRef) -> Self {
        Self { reference, credentials: None, egress: None, always: false }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct RegistryCredentials {
    pub username: String,
    pub password: Secret,
}

/// By hand, because serde's errors repeat a value of the wrong type, such as `"user:password"`.
impl TryFrom<serde_json::Value> for RegistryCredentials {
    type Error = &'static str;

    fn try_from(given: serde_json::Value) -> Result<Self, &'static str> {
        let text = |key| {
            let text = given.get(key).and_then(|value| value.as_str()).filter(|text| !text.is_empty());
            text.map(str::to_owned).ok_or("give a username and a password, each as a string")
        };
        Ok(Self { username: text("username")?, password: text("password")?.into() })
    }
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

/// Removes a name of an image, and the image with its last name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImagesDelete {
    pub reference: ImageSelector,
    /// Removes the containers that use it too, if they are all coold's.
    #[serde(default)]
    pub force: bool,
}

/// Removes images that have no name and no container.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ImagesPrune {
    /// Takes those that have a name too.
    pub all: bool,
    /// These stay whatever else holds, such as the images of releases to roll back to.
    pub keep: Vec<ImageSelector>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pruned {
    /// The images' ids, or the caches' names.
    pub deleted: Vec<String>,
    pub output: String,
}

/// Readies an image for other hosts to fetch, until none has asked for ten minutes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImagesShare {
    pub reference: ImageRef,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shared {
    /// Being in the cluster is not enough to read another host's images: it takes this too.
    pub ticket: Secret,
}

/// Copies an image that another host shares, but for the layers that this one has.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImagesFetch {
    pub host: HostId,
    pub ticket: Secret,
    /// The image's id. Whatever else the other host sends is refused.
    pub digest: String,
    /// The `localhost/` tag that it gets here.
    pub image: ImageRef,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fetched {
    pub layers: usize,
    pub copied_layers: usize,
    /// Before compression.
    pub copied_bytes: u64,
}

impl Validate for ImagesFetch {
    fn validate(&self) -> Result<(), FieldError> {
        require(self.image.is_local() && self.image.tag().is_some(), "image", "give localhost/<name>:<tag>")?;
        require(
            self.image.at_digest(&self.digest).is_ok(),
            "digest",
            "give 'sha256:' and 64 hexadecimal digits",
        )
    }
}

impl Validate for ImagesShare {}
impl Validate for ImagesPull {}
impl Validate for ImagesList {}
impl Validate for ImagesDelete {}

impl Validate for ImagesPrune {
    fn validate(&self) -> Result<(), FieldError> {
        require(self.keep.len() <= MAX_KEPT_IMAGES, "keep", &format!("give at most {MAX_KEPT_IMAGES}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::primitives::tests::parse;

    #[test]
    fn a_password_shows_neither_in_a_request_nor_in_its_refusal() {
        let pull = |given| parse(json!({"type": "images.pull", "reference": "a", "credentials": given}));
        let read = pull(json!({"username": "u", "password": "7734"})).unwrap();
        assert!(!format!("{read:?}").contains("7734"));
        for bad in [json!("u:7734"), json!({"username": "u", "password": 7734}), json!({"password": "7734"})]
        {
            let error = pull(bad).unwrap_err();
            assert!(error.contains("credentials: give a username") && !error.contains("7734"), "{error}");
        }
    }
}
