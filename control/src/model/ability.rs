//! What an API token may do.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ability {
    Read,
    #[serde(rename = "read:sensitive")]
    ReadSensitive,
    Write,
    #[serde(rename = "write:sensitive")]
    WriteSensitive,
    Deploy,
    Root,
}

impl Ability {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::ReadSensitive => "read:sensitive",
            Self::Write => "write",
            Self::WriteSensitive => "write:sensitive",
            Self::Deploy => "deploy",
            Self::Root => "root",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Abilities(pub Vec<Ability>);

impl Abilities {
    /// As in Coolify, neither `deploy` nor `write` includes `read`.
    pub fn allow(&self, needed: Ability) -> bool {
        use Ability::*;
        self.0.iter().any(|&held| {
            held == needed
                || matches!((held, needed), (Root, _) | (ReadSensitive, Read) | (WriteSensitive, Write))
        })
    }
}
