//! Named volumes, as an application asks for them.

use std::{fmt, str::FromStr};

use coolmesh_schema::{checked_string, names::InvalidName, primitives::VolumeMount};
use serde::{Deserialize, Serialize};

checked_string!(
    /// Unique in its application.
    MountName,
    "volume name",
    "use 1 to 40 letters, digits, '.', '_' or '-', starting with a letter or digit; a server's own folders cannot be mounted",
    |text| {
        text.len() <= 40
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && coolmesh_schema::names::is_word(text)
    }
);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub name: MountName,
    pub path: String,
    #[serde(default)]
    pub is_read_only: bool,
}

impl Mount {
    /// As a host takes it, for the volume that has this name there.
    pub fn of(&self, name_on_host: &str) -> Result<VolumeMount, InvalidName> {
        format!("{name_on_host}:{}", self.place()).try_into()
    }

    fn place(&self) -> String {
        format!("{}{}", self.path, if self.is_read_only { ":ro" } else { "" })
    }
}

impl FromStr for Mount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, path) = text.split_once(':').ok_or("write each as NAME:/PATH")?;
        let name = name.parse().map_err(|error| format!("{error}"))?;
        let path = path.trim_end_matches('/');
        let is_plain = |part: &str| {
            !matches!(part, "" | "." | "..") && !part.contains(|c: char| c.is_control() || ":,".contains(c))
        };
        if path.len() > 1024 || !path.strip_prefix('/').is_some_and(|parts| parts.split('/').all(is_plain)) {
            return Err(
                "a volume's path is absolute and below the root, with no '..', ':', ',' or options".into()
            );
        }
        Ok(Self { name, path: path.into(), is_read_only: false })
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.place())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_named_volume_can_be_mounted() {
        assert_eq!("data:/var/lib/my db/".parse::<Mount>().unwrap().to_string(), "data:/var/lib/my db");
        for bad in ["/etc:/x", "./here:/x", "..:/x", "data", "data:x", "data:/", "data:/a/../b", "data:/x:U"]
        {
            assert!(bad.parse::<Mount>().is_err(), "{bad}");
        }
    }
}
