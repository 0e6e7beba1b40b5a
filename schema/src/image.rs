//! Image references, read as Docker reads them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::names::InvalidName;

/// A fully qualified image reference: `postgres:16` becomes `docker.io/library/postgres:16`, because
/// Podman would otherwise consult the host's own list of registries.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ImageRef {
    repository: String,
    version: Version,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Version {
    Tag(String),
    Digest(String),
}

impl ImageRef {
    /// Registry and path, such as `docker.io/library/postgres`.
    pub fn repository(&self) -> &str {
        &self.repository
    }

    pub fn tag(&self) -> Option<&str> {
        match &self.version {
            Version::Tag(tag) => Some(tag),
            Version::Digest(_) => None,
        }
    }

    pub fn digest(&self) -> Option<&str> {
        match &self.version {
            Version::Digest(digest) => Some(digest),
            Version::Tag(_) => None,
        }
    }

    /// The same repository, at exactly this digest.
    pub fn at_digest(&self, digest: &str) -> Result<Self, InvalidName> {
        format!("{}@{digest}", self.repository).parse()
    }

    /// Whether this names an image that was built or loaded on the host, which no registry has.
    pub fn is_local(&self) -> bool {
        self.repository.starts_with("localhost/")
    }
}

impl FromStr for ImageRef {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let require =
            |holds: bool, rule| holds.then_some(()).ok_or_else(|| InvalidName::new("image", text, rule));
        require(text.len() <= 512, "it is longer than 512 bytes")?;

        let (rest, digest) = text.split_once('@').map_or((text, None), |(rest, digest)| (rest, Some(digest)));
        let (name, tag) = match rest.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, tag),
            _ => (rest, "latest"),
        };
        let (registry, path) = match name.split_once('/') {
            Some((first, path)) if first == "localhost" || first.contains(['.', ':']) => (first, path),
            _ => ("docker.io", name),
        };
        let registry = if registry == "index.docker.io" { "docker.io" } else { registry };
        require(is_registry(registry), "the registry must be a host name with an optional port")?;
        require(
            path.split('/').all(is_path_component),
            "write [registry/]name[:tag][@digest], with a name of lower-case letters, digits, '.', '_' and '-'",
        )?;
        require(is_tag(tag), "a tag is 1 to 128 letters, digits, '.', '_' or '-'")?;
        require(digest.is_none_or(is_digest), "a digest is 'sha256:' and 64 hexadecimal digits")?;

        let library = if registry == "docker.io" && !path.contains('/') { "library/" } else { "" };
        Ok(Self {
            repository: format!("{registry}/{library}{path}"),
            // Beside a digest, a tag is only a comment.
            version: digest.map_or_else(|| Version::Tag(tag.into()), |digest| Version::Digest(digest.into())),
        })
    }
}

fn is_registry(text: &str) -> bool {
    let (host, port) = text.split_once(':').unwrap_or((text, "443"));
    host.starts_with(|c: char| c.is_ascii_alphanumeric())
        && host.bytes().all(|b| b.is_ascii_alphanumeric() || b".-".contains(&b))
        && port.bytes().all(|b| b.is_ascii_digit())
        && port.parse::<u16>().is_ok()
}

fn is_path_component(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(plain) && text.ends_with(plain) && text.chars().all(|c| plain(c) || "._-".contains(c))
}

fn is_tag(text: &str) -> bool {
    (1..=128).contains(&text.len()) && !text.starts_with(['.', '-']) && crate::names::is_word(text)
}

fn is_digest(text: &str) -> bool {
    text.strip_prefix("sha256:")
        .is_some_and(|hex| hex.len() == 64 && hex.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f')))
}

impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.version {
            Version::Tag(tag) => write!(f, "{}:{tag}", self.repository),
            Version::Digest(digest) => write!(f, "{}@{digest}", self.repository),
        }
    }
}

impl TryFrom<String> for ImageRef {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        text.parse()
    }
}

impl From<ImageRef> for String {
    fn from(image: ImageRef) -> Self {
        image.to_string()
    }
}

/// An image that is on a host: a reference, or the whole id that `images.list` gives.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum ImageSelector {
    /// 64 hexadecimal digits.
    Id(String),
    Name(ImageRef),
}

impl TryFrom<String> for ImageSelector {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        let id = text.strip_prefix("sha256:").unwrap_or(&text);
        if is_digest(&format!("sha256:{id}")) {
            Ok(Self::Id(id.into()))
        } else {
            text.parse().map(Self::Name)
        }
    }
}

impl From<ImageSelector> for String {
    fn from(selector: ImageSelector) -> Self {
        match selector {
            ImageSelector::Id(id) => id,
            ImageSelector::Name(image) => image.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_are_qualified_as_docker_does() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (short, full) in [
            ("nginx", "docker.io/library/nginx:latest"),
            ("postgres:16", "docker.io/library/postgres:16"),
            ("docker.io/redis", "docker.io/library/redis:latest"),
            ("index.docker.io/redis", "docker.io/library/redis:latest"),
            ("grafana/loki:3.1", "docker.io/grafana/loki:3.1"),
            ("192.0.2.1:5000/web", "192.0.2.1:5000/web:latest"),
            ("localhost/hello:1", "localhost/hello:1"),
            (&format!("ghcr.io/a/b:v1@{digest}"), &format!("ghcr.io/a/b@{digest}")),
        ] {
            assert_eq!(short.parse::<ImageRef>().unwrap().to_string(), full);
            assert_eq!(full.parse::<ImageRef>().unwrap().to_string(), full);
        }
    }

    #[test]
    fn transports_paths_and_stray_text_are_refused() {
        for bad in [
            "",
            "Nginx",
            "a b",
            "nginx:",
            "-x",
            "a/../b",
            "nginx@sha256:1",
            "oci-archive:/tmp/x",
            "dir:/etc",
            "docker://nginx",
            "nginx\n",
            "a?b=c",
        ] {
            assert!(bad.parse::<ImageRef>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn only_a_whole_id_selects_by_id() {
        let id = "ab".repeat(32);
        for text in [id.clone(), format!("sha256:{id}")] {
            assert_eq!(text.try_into(), Ok(ImageSelector::Id(id.clone())));
        }
        assert_eq!(String::from("abab").try_into(), "abab".parse().map(ImageSelector::Name));
    }

    #[test]
    fn a_registry_on_localhost_is_still_a_registry() {
        assert!("localhost/a".parse::<ImageRef>().unwrap().is_local());
        assert!(!"localhost:5000/a".parse::<ImageRef>().unwrap().is_local());
    }
}
