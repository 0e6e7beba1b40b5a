//! Browsers' sessions.

use std::time::Duration;

use coolmesh_schema::secret::Secret;
use serde::Deserialize;

use super::{Tx, User, sql::printable, teams::hash};
use crate::{
    clock::{DAY, Timestamp},
    error::Result,
    ids::{SessionId, UserId, random_text},
};

const IDLE: Duration = DAY.saturating_mul(7);
const PENDING: Duration = Duration::from_secs(600);
/// Of one user. The least recently used make room.
const MAX_SESSIONS: usize = 50;

#[derive(Clone, Deserialize)]
pub struct Session {
    pub uuid: SessionId,
    pub user_id: UserId,
    pub address: String,
    pub user_agent: String,
    pub is_pending: bool,
    pub created_at: Timestamp,
    pub last_used_at: Timestamp,
    pub expires_at: Timestamp,
}

impl Session {
    /// However much it is used.
    pub const LIFETIME: Duration = DAY.saturating_mul(30);
}

impl Tx {
    /// Returns the cookie's value.
    pub async fn begin_session(
        &mut self,
        user: &User,
        address: &str,
        user_agent: &str,
        is_pending: bool,
    ) -> Result<Secret> {
        for old in self.sessions(user).await?.iter().skip(MAX_SESSIONS - 1) {
            self.end_session(old).await?;
        }
        let (secret, now) = (random_text(48), Timestamp::now());
        let user_agent: String = printable(user_agent).chars().take(255).collect();
        let expires_at = now + if is_pending { PENDING } else { IDLE };
        self.run(
            "INSERT INTO sessions (uuid, user_id, hash, address, user_agent, is_pending, created_at, last_used_at, expires_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $7, $8)",
            &[&SessionId::generate(), &user.id, &hash(&secret), &address, &user_agent, &is_pending, &now, &expires_at],
        )
        .await?;
        Ok(secret.into())
    }

    pub async fn session(&mut self, secret: &Secret) -> Result<Option<Session>> {
        let sql = "SELECT * FROM sessions WHERE hash = $1 AND expires_at > $2";
        self.first(sql, &[&hash(secret.expose()), &Timestamp::now()]).await
    }

    /// The last used first.
    pub async fn sessions(&mut self, user: &User) -> Result<Vec<Session>> {
        let sql = "SELECT * FROM sessions WHERE user_id = $1 AND expires_at > $2 ORDER BY last_used_at DESC";
        self.all(sql, &[&user.id, &Timestamp::now()]).await
    }

    pub async fn touch_session(&mut self, session: &Session) -> Result<()> {
        let now = Timestamp::now();
        let expires_at = (now + IDLE).min(session.created_at + Session::LIFETIME);
        let sql = "UPDATE sessions SET last_used_at = $1, expires_at = $2 WHERE uuid = $3";
        self.run(sql, &[&now, &expires_at, &session.uuid]).await.map(drop)
    }

    pub async fn end_session(&mut self, session: &Session) -> Result<()> {
        self.run("DELETE FROM sessions WHERE uuid = $1", &[&session.uuid]).await.map(drop)
    }

    /// With them goes any secret that would reset the password.
    pub async fn end_sessions(&mut self, user: &User, except: Option<&Session>) -> Result<()> {
        let kept = except.map_or("", |session| session.uuid.as_str());
        self.run("DELETE FROM sessions WHERE user_id = $1 AND uuid <> $2", &[&user.id, &kept]).await?;
        self.run("DELETE FROM tickets WHERE user_id = $1", &[&user.id]).await.map(drop)
    }
}
