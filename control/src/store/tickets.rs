//! One-time secrets: to reset a user's password or, with no user, to make the first administrator.

use coolmesh_schema::secret::Secret;
use serde::Deserialize;

use super::{Tx, User, teams::hash};
use crate::{
    clock::{HOUR, Timestamp},
    error::Result,
    ids::{UserId, random_text},
};

#[derive(Deserialize)]
pub struct Ticket {
    pub user_id: Option<UserId>,
    pub is_mailed: bool,
}

impl Tx {
    /// It lasts an hour, and replaces the last of its kind.
    pub async fn issue_ticket(&mut self, user: Option<&User>, is_mailed: bool) -> Result<Secret> {
        let (user, secret) = (user.map(|user| user.id), random_text(40));
        let sql = "DELETE FROM tickets WHERE COALESCE(user_id, 0) = $1 AND is_mailed = $2";
        self.run(sql, &[&user.map_or(0, |id| id.0), &is_mailed]).await?;
        let sql = "INSERT INTO tickets (hash, user_id, is_mailed, expires_at) VALUES ($1, $2, $3, $4)";
        self.run(sql, &[&hash(&secret), &user, &is_mailed, &(Timestamp::now() + HOUR)]).await?;
        Ok(secret.into())
    }

    pub async fn spend_ticket(&mut self, secret: &str) -> Result<Option<Ticket>> {
        let sql = "DELETE FROM tickets WHERE hash = $1 AND expires_at > $2 RETURNING user_id, is_mailed";
        self.first(sql, &[&hash(secret), &Timestamp::now()]).await
    }
}
