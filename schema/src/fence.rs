//! How a host tells its present controller from one that has been replaced.

use serde::{Deserialize, Serialize};

use crate::{
    agent,
    names::{FenceScope, InvalidName},
};

/// A host remembers the highest epoch of each scope, and refuses requests that carry a lower one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence {
    pub scope: FenceScope,
    pub epoch: u64,
}

impl From<Fence> for agent::Fence {
    fn from(fence: Fence) -> Self {
        Self { scope: fence.scope.to_string(), epoch: fence.epoch }
    }
}

impl TryFrom<agent::Fence> for Fence {
    type Error = InvalidName;

    fn try_from(fence: agent::Fence) -> Result<Self, InvalidName> {
        Ok(Self { scope: fence.scope.parse()?, epoch: fence.epoch })
    }
}
