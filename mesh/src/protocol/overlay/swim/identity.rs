use serde::{Deserialize, Serialize};

use crate::protocol::Key;

/// A host in one generation, as foca knows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub key: Key,
    pub generation: u64,
}

impl foca::Identity for Identity {
    type Addr = Key;

    fn renew(&self) -> Option<Self> {
        Some(Self { generation: self.generation.checked_add(1)?, ..*self })
    }

    fn addr(&self) -> Key {
        self.key
    }

    fn win_addr_conflict(&self, adversary: &Self) -> bool {
        self.generation > adversary.generation
    }
}
