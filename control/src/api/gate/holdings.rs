//! How a handler finds stacks, backups and what goes with them, each with the rights that it takes.

use super::Rows;
use crate::{
    error::{Error, Result},
    model::Place,
    store::{Application, Backup, Connection, Stack, Storage, Transfer},
};

impl Rows {
    /// The service or the database that the path names. Neither is found as the other.
    pub async fn stack(&mut self) -> Result<Stack> {
        let is_database = self.call().param("database").is_some();
        let uuid = self
            .call()
            .param(if is_database { "database" } else { "service" })
            .unwrap_or_default()
            .to_owned();
        let missing = Error::NotFound(if is_database { "Database" } else { "Service" });
        self.stack_by_uuid(&uuid).await?.filter(|stack| stack.engine.is_some() == is_database).ok_or(missing)
    }

    pub async fn stack_by_uuid(&mut self, uuid: &str) -> Result<Option<Stack>> {
        let (team, Ok(uuid)) = (self.call().own_team()?, uuid.parse()) else { return Ok(None) };
        let stack = self.stack_of(team, &uuid).await?.filter(|it| self.call().rights().sees(it.place()));
        stack.map(|it| self.admit(it.place(), "Service").map(|()| it)).transpose()
    }

    /// Those that the caller may view.
    pub async fn stacks(&mut self, are_databases: bool) -> Result<Vec<Stack>> {
        let team = self.call().own_team()?;
        let mut stacks = self.stacks_of(team).await?;
        stacks.retain(|it| it.engine.is_some() == are_databases && self.call().rights().sees(it.place()));
        Ok(stacks)
    }

    /// The application that the path names, or the one of the database that it names.
    pub async fn holder(&mut self) -> Result<Application> {
        if self.call().param("database").is_none() {
            return self.app().await;
        }
        let stack = self.stack().await?;
        self.services_of(&stack).await?.pop().ok_or(Error::NotFound("Database"))
    }

    /// The same, by the uuid of either.
    pub async fn named_holder(&mut self, uuid: &str) -> Result<Application> {
        match self.stack_by_uuid(uuid).await?.filter(|stack| stack.engine.is_some()) {
            Some(stack) => self.services_of(&stack).await?.pop().ok_or(Error::NotFound("Database")),
            None => self.application(uuid).await,
        }
    }

    /// Each is to be shown only with its source.
    pub async fn all_connections(&mut self) -> Result<Vec<Connection>> {
        let team = self.call().own_team()?;
        self.connections_of_team(team).await
    }

    /// Those that the caller may view, newest first.
    pub async fn backups(&mut self) -> Result<Vec<Backup>> {
        let team = self.call().own_team()?;
        let mut backups = self.backups_of_team(team).await?;
        backups.retain(|it| self.call().rights().sees(it.home.place()));
        Ok(backups)
    }

    /// The one that the path names.
    pub async fn backup(&mut self) -> Result<Backup> {
        let (team, uuid) = (self.call().own_team()?, self.call().id("backup", "Backup")?);
        let backup = self.backup_of_team(team, &uuid).await?;
        self.admit(backup.home.place(), "Backup").map(|()| backup)
    }

    /// The one that the path names.
    pub async fn transfer(&mut self) -> Result<Transfer> {
        let (team, uuid) = (self.call().own_team()?, self.call().id("transfer", "Transfer")?);
        let transfer = self.transfer_of_team(team, &uuid).await?;
        self.admit(transfer.home.place(), "Transfer").map(|()| transfer)
    }

    /// For backups to go to. They are the whole team's, so a guest has none.
    pub async fn usable_storages(&mut self) -> Result<Vec<Storage>> {
        let team = self.call().own_team()?;
        if self.call().rights().sees(Place::TEAM) { self.storages(team).await } else { Ok(Vec::new()) }
    }

    /// The text of one of the team's templates, which any member may make a stack from.
    pub async fn template(&mut self, name: &str) -> Result<Option<String>> {
        let team = self.call().own_team()?;
        self.template_text(team, name).await
    }

    /// What has, or gives, something of a server is only for the team that owns the server.
    pub async fn require_own_cluster(&mut self, cluster: &crate::ids::ClusterId) -> Result<()> {
        let cluster = self.usable_cluster(Some(cluster.as_str())).await?;
        let refusal = || {
            Error::Forbidden(
                "Only a cluster's owner may use its servers' own ports, paths and images.".into(),
            )
        };
        self.owns(&cluster).then_some(()).ok_or_else(refusal)
    }
}
