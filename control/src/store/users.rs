//! Users, and their second factors.

use coolmesh_schema::secret::Secret;
use serde::Deserialize;

use super::Tx;
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    identity::Factor,
    ids::{UserId, random_text},
    model::Email,
};

#[derive(Clone, Deserialize)]
pub struct User {
    pub id: UserId,
    pub email: Email,
    pub name: String,
    pub password_hash: Option<Secret>,
    pub is_administrator: bool,
    pub is_disabled: bool,
    pub verified_at: Option<Timestamp>,
    /// Of the second factor.
    pub confirmed_at: Option<Timestamp>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT u.*, f.confirmed_at FROM users u LEFT JOIN second_factors f ON f.user_id = u.id ",
            $rest
        )
    };
}

impl Tx {
    pub async fn create_user(&mut self, email: &Email, name: Option<String>) -> Result<User> {
        if self.user_at(email).await?.is_some() {
            return Err(Error::Conflict("This address has an account already. Sign in to it.".into()));
        }
        let (id, name) = (UserId(self.next_id().await?), name.unwrap_or_else(|| email.to_string()));
        let sql = "INSERT INTO users (id, email, name, is_administrator, is_disabled, created_at, updated_at)
                   VALUES ($1, $2, $3, 0, 0, $4, $4)";
        self.run(sql, &[&id, email, &name, &Timestamp::now()]).await?;
        self.user(id).await
    }

    pub async fn users(&mut self, skip: i64, take: i64) -> Result<Vec<User>> {
        self.all(select!("ORDER BY u.id LIMIT $1 OFFSET $2"), &[&take, &skip]).await
    }

    pub async fn user(&mut self, id: UserId) -> Result<User> {
        self.first(select!("WHERE u.id = $1"), &[&id]).await?.ok_or(Error::NotFound("User"))
    }

    pub async fn user_at(&mut self, email: &Email) -> Result<Option<User>> {
        self.first(select!("WHERE u.email = $1"), &[email]).await
    }

    pub async fn has_administrator(&mut self) -> Result<bool> {
        let sql = "SELECT COUNT(*) AS n FROM users WHERE is_administrator = 1 AND is_disabled = 0";
        Ok(self.number(sql, &[]).await? > 0)
    }

    pub async fn update_user(&mut self, user: &mut User) -> Result<()> {
        user.updated_at = Timestamp::now();
        let User { id, name, password_hash, is_administrator, is_disabled, verified_at, updated_at, .. } =
            &*user;
        self.run(
            "UPDATE users SET name = $1, password_hash = $2, is_administrator = $3, is_disabled = $4, verified_at = $5,
                              updated_at = $6 WHERE id = $7",
            &[name, &password_hash.as_ref().map(Secret::expose), is_administrator, is_disabled, verified_at, updated_at, id],
        )
        .await
        .map(drop)
    }

    /// Somebody has shown that the address is theirs. If it had not been shown before, another may have made
    /// the account in their name, so every earlier way into it is closed.
    pub async fn claim(&mut self, user: &mut User) -> Result<()> {
        if user.verified_at.is_none() {
            (user.verified_at, user.password_hash) = (Some(Timestamp::now()), None);
            self.update_user(user).await?;
            self.end_sessions(user, None).await?;
            self.run("DELETE FROM api_tokens WHERE user_id = $1", &[&user.id]).await?;
        }
        Ok(())
    }

    /// Confirmed or not.
    pub async fn factor(&mut self, user: &User) -> Result<Option<Factor>> {
        #[derive(Deserialize)]
        struct Row {
            uuid: String,
            factor_sealed: String,
        }
        let row: Option<Row> =
            self.first("SELECT * FROM second_factors WHERE user_id = $1", &[&user.id]).await?;
        Ok(row.map(|row| self.vault().open(&row.uuid, &row.factor_sealed)).transpose()?)
    }

    /// It counts as confirmed if the user says so.
    pub async fn set_factor(&mut self, user: &User, factor: Option<&Factor>) -> Result<()> {
        self.run("DELETE FROM second_factors WHERE user_id = $1", &[&user.id]).await?;
        let (Some(factor), uuid) = (factor, random_text(24)) else { return Ok(()) };
        let sealed = self.vault().seal(&uuid, factor)?;
        let sql =
            "INSERT INTO second_factors (uuid, user_id, factor_sealed, confirmed_at) VALUES ($1, $2, $3, $4)";
        self.run(sql, &[&uuid, &user.id, &sealed, &user.confirmed_at]).await.map(drop)
    }

    /// Whether the code is right. If so, it never is again.
    pub async fn spend_code(&mut self, user: &User, code: &str) -> Result<bool> {
        let Some(mut factor) = self.factor(user).await? else { return Ok(false) };
        let is_right = factor.spend(code, Timestamp::now());
        if is_right {
            self.set_factor(user, Some(&factor)).await?;
        }
        Ok(is_right)
    }
}
