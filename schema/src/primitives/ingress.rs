use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{FieldError, Validate, require};
use crate::{
    checked_string,
    names::{Namespace, RelativePath},
    pki::Fingerprint,
    stream::Data,
};

pub const MAX_INGRESS_CONFIG_BYTES: usize = 1 << 20;
/// For the main Caddyfile, and for each app's.
pub const MAX_CADDYFILE_BYTES: usize = 256 << 10;
pub const MAX_INGRESS_APPS: usize = 10_000;
/// Where the ingress has the files of [`IngressFiles`].
pub const INGRESS_FILES: &str = "/srv/ingress";
pub const MAX_INGRESS_FILE_BYTES: usize = 64 << 10;
/// For each list of one [`IngressFiles`].
pub const MAX_INGRESS_FILE_CHANGES: usize = 1000;

/// Runs Caddy with this configuration, its port 80 published on the host. An unchanged
/// configuration reloads nothing, and one that Caddy rejects leaves the old one serving.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct IngressApply {
    #[serde(default)]
    pub kind: IngressKind,
    #[serde(default)]
    pub format: IngressFormat,
    /// The admin endpoint is coold's own, whatever this says of it.
    #[serde(alias = "caddyfile")]
    pub config: String,
    /// All that a Caddyfile finds with `import apps/*.caddy`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub apps: Vec<IngressApp>,
    /// The network that a Caddyfile's ingress is on.
    #[serde(default = "default_network")]
    pub mesh_network: String,
    /// Publishes its port 443 too.
    #[serde(default)]
    pub tls: bool,
}

impl IngressApply {
    /// With Caddy's native configuration.
    pub fn json(config: String) -> Self {
        let (kind, format) = (IngressKind::Caddy, IngressFormat::Json);
        Self { kind, format, config, apps: Vec::new(), mesh_network: default_network(), tls: false }
    }

    fn validate_json(&self) -> Result<(), FieldError> {
        require_within(&self.config, MAX_INGRESS_CONFIG_BYTES, "config")?;
        require(self.apps.is_empty(), "apps", "only a Caddyfile can import apps")?;
        let object = serde_json::from_str::<serde_json::Map<_, _>>(&self.config);
        require(object.is_ok(), "config", "it must hold a JSON object")
    }

    fn validate_caddyfile(&self) -> Result<(), FieldError> {
        require_within(&self.config, MAX_CADDYFILE_BYTES, "config")?;
        let is_blank = self.config.trim_start_matches('\u{feff}').trim().is_empty();
        require(!is_blank, "config", "it cannot be blank")?;
        let is_mesh = Namespace::from_network_name(&self.mesh_network).is_some();
        require(is_mesh, "mesh_network", "it must be named coolify-<namespace>-mesh")?;
        require(
            self.apps.len() <= MAX_INGRESS_APPS,
            "apps",
            &format!("it may hold {MAX_INGRESS_APPS} apps"),
        )?;
        let mut names = BTreeSet::new();
        self.apps.iter().enumerate().try_for_each(|(index, IngressApp { name, config })| {
            require(names.insert(name), &format!("apps[{index}].name"), &format!("{name} is given twice"))?;
            require_within(config, MAX_CADDYFILE_BYTES, &format!("apps[{index}].config"))
        })
    }
}

impl Validate for IngressApply {
    fn validate(&self) -> Result<(), FieldError> {
        match self.format {
            IngressFormat::Caddyfile => self.validate_caddyfile(),
            IngressFormat::Json => self.validate_json(),
        }
    }
}

fn require_within(text: &str, bytes: usize, field: &str) -> Result<(), FieldError> {
    require(text.len() <= bytes, field, &format!("it may take {bytes} bytes"))
}

fn default_network() -> String {
    Namespace::default().network_name()
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct IngressApp {
    pub name: IngressAppName,
    #[serde(alias = "caddyfile")]
    pub config: String,
}

checked_string!(
    /// The stem of the file `apps/<name>.caddy`.
    IngressAppName,
    "app name",
    "use 1 to 128 letters, digits, '_' or '-'",
    |text| (1..=128).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IngressKind {
    #[default]
    Caddy,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IngressFormat {
    /// Coolify's form. The ingress reaches every container on its host, with no firewall rule.
    #[default]
    Caddyfile,
    /// Caddy's native configuration. The ingress reaches only what rules from its name allow.
    Json,
}

/// Removes the ingress container, if there is one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IngressStop {
    #[serde(default)]
    pub kind: IngressKind,
}

impl Validate for IngressStop {}

/// Changes the files that the ingress can read while it runs, which takes no reload.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct IngressFiles {
    /// Each appears whole, and before any is deleted.
    pub put: BTreeMap<RelativePath, Data>,
    pub delete: Vec<RelativePath>,
    /// Has the reply list all that there are then.
    pub list: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListedFiles {
    /// The SHA-256 of each.
    pub files: BTreeMap<RelativePath, Fingerprint>,
}

impl Validate for IngressFiles {
    fn validate(&self) -> Result<(), FieldError> {
        for (field, count) in [("put", self.put.len()), ("delete", self.delete.len())] {
            require(
                count <= MAX_INGRESS_FILE_CHANGES,
                field,
                &format!("give at most {MAX_INGRESS_FILE_CHANGES}"),
            )?;
        }
        let fit = self.put.values().all(|content| content.0.len() <= MAX_INGRESS_FILE_BYTES);
        require(fit, "put", &format!("a file may take {MAX_INGRESS_FILE_BYTES} bytes"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::primitives::read;

    fn apply(fields: Value) -> Result<IngressApply, String> {
        read(fields.to_string().as_bytes()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_bare_config_is_a_caddyfile_under_either_spelling() {
        let new = apply(json!({"config": ":80", "apps": [{"name": "app_1", "config": "x"}]})).unwrap();
        assert_eq!((new.format, &*new.mesh_network), (IngressFormat::Caddyfile, "coolify-default-mesh"));
        assert_eq!(
            apply(json!({"caddyfile": ":80", "apps": [{"name": "app_1", "caddyfile": "x"}]})),
            Ok(new)
        );
    }

    #[test]
    fn a_text_and_a_name_may_reach_their_limits() {
        let text = "#".repeat(MAX_CADDYFILE_BYTES);
        assert!(apply(json!({"config": text, "apps": [{"name": "a".repeat(128), "config": text}]})).is_ok());
    }

    #[test]
    fn a_bad_field_is_named() {
        let app = |name: &str, config: &str| json!({"name": name, "config": config});
        let long = "#".repeat(MAX_CADDYFILE_BYTES + 1);
        let crowd: Vec<_> = (0..=MAX_INGRESS_APPS).map(|n| app(&n.to_string(), "")).collect();
        for (field, fields) in [
            ("kind", json!({"kind": "nginx", "config": ":80"})),
            ("config", json!({"config": "\u{feff} \r\n"})),
            ("config", json!({"config": long})),
            ("config", json!({"format": "json", "config": ":80"})),
            ("mesh_network", json!({"config": ":80", "mesh_network": "host"})),
            ("apps", json!({"format": "json", "config": "{}", "apps": [app("a", "")]})),
            ("apps", json!({"config": ":80", "apps": crowd})),
            ("apps[0].name", json!({"config": ":80", "apps": [app("../Caddyfile", "")]})),
            ("apps[0].name", json!({"config": ":80", "apps": [app("", "")]})),
            ("apps[0].name", json!({"config": ":80", "apps": [app(&"a".repeat(129), "")]})),
            ("apps[1].name", json!({"config": ":80", "apps": [app("a", ""), app("a", "")]})),
            ("apps[0].config", json!({"config": ":80", "apps": [app("a", &long)]})),
        ] {
            let error = apply(fields).map(drop).unwrap_err();
            assert!(error.starts_with(&format!("ingress.apply: {field}: ")), "{error}");
        }
    }
}
