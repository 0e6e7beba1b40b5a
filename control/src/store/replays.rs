//! Requests that came with an idempotency key, and changed something.

use coolmesh_schema::secret::Secret;
use serde::{Deserialize, Serialize};

use super::Tx;
use crate::{clock::Timestamp, error::Result};

/// Sealed, since an answer may hold a secret, and a digest would let one be guessed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Replay {
    /// Of the credential and the key.
    pub hash: String,
    /// Of the request.
    pub digest: String,
    /// A status and a body.
    pub answer: Option<(u16, Secret)>,
}

impl Tx {
    pub async fn replay(&mut self, hash: &str) -> Result<Option<Replay>> {
        let sql = "SELECT replay_sealed AS n FROM replays WHERE hash = $1";
        let sealed: Option<String> = self.column(sql, &[&hash]).await?.pop();
        Ok(sealed.map(|sealed| self.vault().open(hash, &sealed)).transpose()?)
    }

    pub async fn set_replay(&mut self, replay: &Replay) -> Result<()> {
        let sealed = self.vault().seal(&replay.hash, replay)?;
        let sql = "INSERT INTO replays (hash, replay_sealed, created_at) VALUES ($1, $2, $3)
                   ON CONFLICT (hash) DO UPDATE SET replay_sealed = $2";
        self.run(sql, &[&replay.hash, &sealed, &Timestamp::now()]).await.map(drop)
    }
}
