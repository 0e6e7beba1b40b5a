//! The state of ACME: its accounts, and the orders under way.

use coolmesh_schema::secret::Secret;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Tx, sql::printable};
use crate::{
    clock::Timestamp,
    error::Result,
    ids::{AppId, TeamId},
    model::Domain,
};

#[derive(Deserialize)]
pub struct Order {
    pub domain: Domain,
    pub team_id: TeamId,
    pub url: Option<String>,
    request_key_sealed: String,
    /// The challenge that ingresses answer.
    pub token: Option<String>,
    pub answer: Option<String>,
    /// Why the last attempt failed.
    pub error: Option<String>,
    pub failures: i64,
    pub attempt_at: Timestamp,
}

impl Tx {
    /// Of every team.
    pub async fn orders(&mut self) -> Result<Vec<Order>> {
        self.all("SELECT * FROM acme_orders ORDER BY attempt_at", &[]).await
    }

    pub async fn orders_of(&mut self, team: TeamId) -> Result<Vec<Order>> {
        self.all("SELECT * FROM acme_orders WHERE team_id = $1 ORDER BY attempt_at", &[&team]).await
    }

    pub async fn order(&mut self, domain: &Domain) -> Result<Option<Order>> {
        self.first("SELECT * FROM acme_orders WHERE domain = $1", &[domain]).await
    }

    /// `key` is the certificate's.
    pub async fn open_order(&mut self, team: TeamId, domain: &Domain, key: &Secret) -> Result<()> {
        let sealed = self.vault().seal(domain.as_str(), key)?;
        let sql = "INSERT INTO acme_orders (domain, team_id, request_key_sealed, failures, attempt_at) VALUES ($1, $2, $3, 0, $4)";
        self.run(sql, &[domain, &team, &sealed, &Timestamp::now()]).await.map(drop)
    }

    pub fn order_key(&self, order: &Order) -> Result<Secret> {
        Ok(self.vault().open(order.domain.as_str(), &order.request_key_sealed)?)
    }

    pub async fn update_order(&mut self, order: &Order) -> Result<()> {
        let Order { domain, url, token, answer, error, failures, attempt_at, .. } = order;
        let sql = "UPDATE acme_orders SET url = $1, token = $2, answer = $3, error = $4, failures = $5, attempt_at = $6
                   WHERE domain = $7";
        self.run(sql, &[url, token, answer, &error.as_deref().map(printable), failures, attempt_at, domain])
            .await?;
        self.revise_team(order.team_id).await
    }

    /// Has the team's orders that failed tried again now.
    pub async fn hasten_orders(&mut self, team: TeamId) -> Result<u64> {
        let sql =
            "UPDATE acme_orders SET attempt_at = $1, error = NULL WHERE team_id = $2 AND attempt_at > $1";
        self.run(sql, &[&Timestamp::now(), &team]).await
    }

    pub async fn close_order(&mut self, order: &Order) -> Result<()> {
        self.run("DELETE FROM acme_orders WHERE domain = $1", &[&order.domain]).await?;
        self.revise_team(order.team_id).await
    }

    /// Puts an event in the history of each application that has the domain.
    pub async fn record_for_domain(&mut self, domain: &Domain, kind: &str, message: &str) -> Result<()> {
        let sql = "SELECT DISTINCT application_uuid AS n FROM domains WHERE name = $1";
        for app in self.column::<AppId>(sql, &[domain]).await? {
            self.record(&app, None, kind, message).await?;
        }
        Ok(())
    }

    pub async fn acme_account<T: DeserializeOwned>(&mut self, directory: &str) -> Result<Option<T>> {
        let sql = "SELECT credentials_sealed AS n FROM acme_accounts WHERE directory = $1";
        let sealed: Option<String> = self.column(sql, &[&directory]).await?.pop();
        Ok(sealed.map(|sealed| self.vault().open(directory, &sealed)).transpose()?)
    }

    /// With none, the next order makes a new account.
    pub async fn set_acme_account(
        &mut self,
        directory: &str,
        credentials: Option<&impl Serialize>,
    ) -> Result<()> {
        self.run("DELETE FROM acme_accounts WHERE directory = $1", &[&directory]).await?;
        let Some(credentials) = credentials else { return Ok(()) };
        let sealed = self.vault().seal(directory, credentials)?;
        let sql = "INSERT INTO acme_accounts (directory, credentials_sealed) VALUES ($1, $2)";
        self.run(sql, &[&directory, &sealed]).await.map(drop)
    }
}
