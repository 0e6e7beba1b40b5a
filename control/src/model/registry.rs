//! The registries that a team has a login to.

use std::{fmt, str::FromStr};

use coolmesh_schema::image::ImageRef;
use serde::{Deserialize, Serialize};

/// A host with its port, as it stands before the first `/` of an image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegistryHost(String);

impl RegistryHost {
    pub fn of(image: &ImageRef) -> Self {
        let host = image.repository().split('/').next().unwrap_or_default().to_ascii_lowercase();
        Self(if matches!(&*host, "index.docker.io" | "registry-1.docker.io") {
            "docker.io".into()
        } else {
            host
        })
    }
}

impl FromStr for RegistryHost {
    type Err = &'static str;

    /// Takes the URLs that `docker login` takes.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let host = text.trim_start_matches("https://").trim_start_matches("http://").trim_end_matches('/');
        let host = host.trim_end_matches("/v1").trim_end_matches("/v2");
        let is_host = host.contains(['.', ':']) && !host.contains('/');
        let image = format!("{host}/any").parse().ok().filter(|_| is_host);
        image
            .map(|image| Self::of(&image))
            .ok_or("give a registry's host name, with its port if any, and no path")
    }
}

impl fmt::Display for RegistryHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_matches_the_images_of_its_registry() {
        for (login, image) in
            [("https://index.docker.io/v1/", "team/web"), ("Registry.test:5000", "registry.test:5000/web")]
        {
            assert_eq!(login.parse(), Ok(RegistryHost::of(&image.parse().unwrap())));
        }
        for bad in ["team", "registry.test/team", "user:pw@registry.test", ""] {
            assert!(bad.parse::<RegistryHost>().is_err(), "{bad}");
        }
    }
}
