use serde::{Deserialize, Serialize};

use super::{FieldError, Validate, require};

pub const MAX_INGRESS_CONFIG_BYTES: usize = 1 << 20;

/// Runs Caddy with this configuration, its port 80 published on the host. An unchanged
/// configuration reloads nothing, and one that Caddy rejects leaves the old one serving.
/// The ingress reaches only what firewall rules from its container's name allow.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct IngressApply {
    #[serde(default)]
    pub kind: IngressKind,
    pub format: IngressFormat,
    /// The `admin` section is coold's own, and is replaced.
    pub config: String,
}

impl IngressApply {
    /// With Caddy's native configuration.
    pub fn json(config: String) -> Self {
        Self { kind: IngressKind::Caddy, format: IngressFormat::Json, config }
    }
}

impl Validate for IngressApply {
    fn validate(&self) -> Result<(), FieldError> {
        let limit = format!("it may take {MAX_INGRESS_CONFIG_BYTES} bytes");
        require(self.config.len() <= MAX_INGRESS_CONFIG_BYTES, "config", &limit)?;
        let object = serde_json::from_str::<serde_json::Map<_, _>>(&self.config);
        require(object.is_ok(), "config", "it must hold a JSON object")
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IngressKind {
    #[default]
    Caddy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IngressFormat {
    /// Caddy's native configuration.
    Json,
}

/// Removes the ingress container, if there is one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IngressStop {
    #[serde(default)]
    pub kind: IngressKind,
}

impl Validate for IngressStop {}
