//! Identity providers, and which of their subjects is which user.

use coolmesh_schema::secret::Secret;
use serde::{Deserialize, Serialize};

use super::{Tx, User};
use crate::{
    error::{Error, Result},
    ids::UserId,
    types::Provider,
};

#[derive(Clone, Serialize, Deserialize)]
pub struct Registration {
    pub provider: Provider,
    pub client_secret: Secret,
}

impl Tx {
    pub async fn providers(&mut self) -> Result<Vec<Registration>> {
        #[derive(Deserialize)]
        struct Row {
            name: String,
            provider_sealed: String,
        }
        let rows: Vec<Row> = self.all("SELECT * FROM providers ORDER BY name", &[]).await?;
        rows.iter().map(|row| Ok(self.vault().open(&row.name, &row.provider_sealed)?)).collect()
    }

    pub async fn provider(&mut self, name: &str) -> Result<Registration> {
        self.providers()
            .await?
            .into_iter()
            .find(|it| it.provider.name == name)
            .ok_or(Error::NotFound("Provider"))
    }

    pub async fn set_provider(&mut self, registration: &Registration) -> Result<()> {
        let name = &registration.provider.name;
        let sealed = self.vault().seal(name, registration)?;
        let sql = "INSERT INTO providers (name, provider_sealed) VALUES ($1, $2)
                   ON CONFLICT (name) DO UPDATE SET provider_sealed = $2";
        self.run(sql, &[name, &sealed]).await.map(drop)
    }

    /// Its users keep the roles that they have, which from now on are changed by hand.
    pub async fn delete_provider(&mut self, Provider { name, .. }: &Provider) -> Result<()> {
        self.run("UPDATE members SET provider = NULL WHERE provider = $1", &[name]).await?;
        self.run("DELETE FROM providers WHERE name = $1", &[name]).await.map(drop)
    }

    pub async fn linked_user(&mut self, provider: &Provider, subject: &str) -> Result<Option<UserId>> {
        let sql = "SELECT user_id AS n FROM identities WHERE provider = $1 AND subject = $2";
        Ok(self.column(sql, &[&provider.name, &subject]).await?.pop())
    }

    /// False if the user is another of its subjects: an address that is given to a new person must not
    /// bring the last one's account with it.
    pub async fn link(&mut self, provider: &Provider, subject: &str, user: &User) -> Result<bool> {
        let sql =
            "INSERT INTO identities (provider, subject, user_id) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        Ok(self.run(sql, &[&provider.name, &subject, &user.id]).await? == 1)
    }

    pub async fn unlink(&mut self, user: &User) -> Result<()> {
        self.run("DELETE FROM identities WHERE user_id = $1", &[&user.id]).await.map(drop)
    }
}
