//! Accounts at cloud providers, and the machines that were ordered there.

use coolmesh_schema::{names::HostId, secret::Secret};
use serde::{Deserialize, Serialize};

use super::{
    Server, Tx,
    sql::{json, printable},
};
use crate::{
    clock::Timestamp,
    cloud::Wish,
    error::{Error, Result},
    ids::{CloudAccountId, TeamId},
    types::{CloudPhase, CloudProvider},
};

#[derive(Deserialize)]
pub struct CloudAccount {
    pub uuid: CloudAccountId,
    pub name: String,
    pub provider: CloudProvider,
    token_sealed: String,
}

#[derive(Clone, PartialEq, Deserialize)]
pub struct Machine {
    pub uuid: HostId,
    pub team_id: TeamId,
    pub account_uuid: CloudAccountId,
    pub name: String,
    pub wish: Wish,
    pub phase: CloudPhase,
    pub phase_at: Timestamp,
    pub fate: Fate,
    pub remote_id: Option<i64>,
    pub action_id: Option<i64>,
    pub address: Option<String>,
    pub problem: Option<String>,
}

/// What its team wants done with it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Keep,
    DestroyWhenDrained,
    Destroy,
}

impl Tx {
    pub async fn cloud_accounts(&mut self, team: TeamId) -> Result<Vec<CloudAccount>> {
        self.all("SELECT * FROM cloud_accounts WHERE team_id = $1 ORDER BY id", &[&team]).await
    }

    pub async fn cloud_account(&mut self, team: TeamId, uuid: &CloudAccountId) -> Result<CloudAccount> {
        let sql = "SELECT * FROM cloud_accounts WHERE team_id = $1 AND uuid = $2";
        self.first(sql, &[&team, uuid]).await?.ok_or(Error::NotFound("Cloud account"))
    }

    pub fn cloud_token(&self, account: &CloudAccount) -> Result<Secret> {
        Ok(self.vault().open(account.uuid.as_str(), &account.token_sealed)?)
    }

    /// One of that name gets the new token.
    pub async fn save_cloud_account(
        &mut self,
        team: TeamId,
        name: &str,
        provider: CloudProvider,
        token: &Secret,
    ) -> Result<CloudAccount> {
        let uuid = match self.cloud_accounts(team).await?.into_iter().find(|it| it.name == name) {
            Some(known) if known.provider != provider => {
                return Err(Error::Conflict(format!("The account {name:?} is at another provider.")));
            }
            known => known.map_or_else(CloudAccountId::generate, |it| it.uuid),
        };
        let (id, sealed) = (self.next_id().await?, self.vault().seal(uuid.as_str(), token)?);
        let sql = "INSERT INTO cloud_accounts (uuid, id, team_id, name, provider, token_sealed) VALUES ($1, $2, $3, $4, $5, $6)
                   ON CONFLICT (uuid) DO UPDATE SET token_sealed = $6";
        self.run(sql, &[&uuid, &id, &team, &name, &provider, &sealed]).await?;
        self.cloud_account(team, &uuid).await
    }

    /// Its machines are forgotten, and their servers stay.
    pub async fn delete_cloud_account(&mut self, account: &CloudAccount) -> Result<()> {
        self.run("DELETE FROM cloud_accounts WHERE uuid = $1", &[&account.uuid]).await.map(drop)
    }

    pub async fn machines(&mut self, team: TeamId) -> Result<Vec<Machine>> {
        self.all("SELECT * FROM cloud_machines WHERE team_id = $1 ORDER BY id", &[&team]).await
    }

    /// Of any team.
    pub async fn any_machine(&mut self, uuid: &HostId) -> Result<Option<Machine>> {
        self.first("SELECT * FROM cloud_machines WHERE uuid = $1", &[uuid]).await
    }

    /// Of every team. In no order, so that those which are stuck cannot keep the rest from their turn.
    pub async fn unsettled_machines(&mut self) -> Result<Vec<HostId>> {
        let sql = "SELECT uuid AS n FROM cloud_machines WHERE phase NOT IN ($1, $2) OR fate_json <> $3 ORDER BY RANDOM()";
        self.column(sql, &[&CloudPhase::Ready, &CloudPhase::Failed, &json(&Fate::Keep)]).await
    }

    /// Its name is the team's only one, so a request that is repeated orders nothing more.
    pub async fn add_machine(&mut self, server: &Server, account: &CloudAccount, wish: &Wish) -> Result<()> {
        let name = server.name();
        if self.machines(server.team_id).await?.iter().any(|it| it.name == name) {
            return Err(Error::Conflict(format!("The team already has a cloud server named {name}.")));
        }
        let (id, now) = (self.next_id().await?, Timestamp::now());
        let sql = "INSERT INTO cloud_machines (uuid, id, team_id, account_uuid, name, wish_json, phase, phase_at, fate_json)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)";
        let (wish, fate) = (json(wish), json(&Fate::Keep));
        self.run(
            sql,
            &[
                &server.uuid,
                &id,
                &server.team_id,
                &account.uuid,
                &name,
                &wish,
                &CloudPhase::Queued,
                &now,
                &fate,
            ],
        )
        .await
        .map(drop)
    }

    /// All but its fate, which a request may have changed meanwhile.
    pub async fn update_machine(&mut self, machine: &Machine) -> Result<()> {
        let Machine { uuid, phase, phase_at, remote_id, action_id, address, problem, .. } = machine;
        let sql = "UPDATE cloud_machines SET phase = $2, phase_at = $3, remote_id = $4, action_id = $5, address = $6, problem = $7
                   WHERE uuid = $1";
        self.run(
            sql,
            &[uuid, phase, phase_at, remote_id, action_id, address, &problem.as_deref().map(printable)],
        )
        .await
        .map(drop)
    }

    pub async fn set_fate(&mut self, machine: &Machine, fate: Fate) -> Result<()> {
        self.run("UPDATE cloud_machines SET fate_json = $2 WHERE uuid = $1", &[&machine.uuid, &json(&fate)])
            .await
            .map(drop)
    }

    pub async fn forget_machine(&mut self, machine: &Machine) -> Result<()> {
        self.run("DELETE FROM cloud_machines WHERE uuid = $1", &[&machine.uuid]).await.map(drop)
    }

    /// `None` once it has been removed.
    pub async fn server_of(&mut self, machine: &Machine) -> Result<Option<Server>> {
        self.first("SELECT * FROM servers WHERE uuid = $1 AND removed_at IS NULL", &[&machine.uuid]).await
    }
}
