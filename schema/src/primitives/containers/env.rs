use std::fmt;

use serde::{Deserialize, Serialize};

use crate::secret::Secret;

/// The kernel's limit on one `KEY=value` or argument, less its terminator.
pub const MAX_ENV_BYTES: usize = 128 * 1024 - 1;

/// `KEY=value`. The value is opaque, and may be a secret.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Secret", into = "Secret")]
pub struct EnvVar {
    key: String,
    value: Secret,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidEnvVar {
    #[error("a variable is written KEY=value, with a key that has no white space or control character")]
    Key,
    #[error("the value of {0} holds a NUL byte, which no process can be given")]
    Nul(String),
    #[error("a variable may take {MAX_ENV_BYTES} bytes")]
    TooLong,
}

impl EnvVar {
    pub fn new(key: &str, value: &str) -> Result<Self, InvalidEnvVar> {
        if key.len() + 1 + value.len() > MAX_ENV_BYTES {
            Err(InvalidEnvVar::TooLong)
        } else if key.is_empty() || key.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control()) {
            Err(InvalidEnvVar::Key)
        } else if value.contains('\0') {
            Err(InvalidEnvVar::Nul(key.into()))
        } else {
            Ok(Self { key: key.into(), value: value.to_owned().into() })
        }
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn value(&self) -> &str {
        self.value.expose()
    }
}

impl TryFrom<Secret> for EnvVar {
    type Error = InvalidEnvVar;

    fn try_from(text: Secret) -> Result<Self, InvalidEnvVar> {
        let (key, value) = text.expose().split_once('=').ok_or(InvalidEnvVar::Key)?;
        Self::new(key, value)
    }
}

impl From<EnvVar> for Secret {
    fn from(var: EnvVar) -> Self {
        format!("{}={}", var.key, var.value.expose()).into()
    }
}

impl fmt::Debug for EnvVar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={:?}", self.key, self.value)
    }
}
