//! Stacks. Each has an environment to itself, and so a namespace that no other's names are in.

use coolmesh_schema::names::{HostId, Namespace};
use serde::Deserialize;

use super::{Application, Environment, NewEnvironment, Scope, SharedVariables, Tx, applications};
use crate::{
    clock::Timestamp,
    compose::Values,
    error::{Error, Result},
    ids::{ClusterId, EnvironmentId, ProjectId, StackId, TeamId},
    model::{Engine, Place, StackSource, unique_label},
};

#[derive(Clone, Deserialize)]
pub struct Stack {
    pub uuid: StackId,
    pub id: i64,
    pub team_id: TeamId,
    pub project_uuid: ProjectId,
    pub environment_uuid: EnvironmentId,
    pub environment_id: i64,
    pub is_protected: bool,
    pub cluster_uuid: ClusterId,
    pub(super) own_environment_uuid: EnvironmentId,
    pub namespace: Namespace,
    pub name: String,
    pub description: Option<String>,
    /// Set on a database.
    pub engine: Option<Engine>,
    /// The one server that may run it.
    pub server_uuid: Option<HostId>,
    source_sealed: String,
    pub revision: Option<i64>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Stack {
    pub fn place(&self) -> Place<'_> {
        Place {
            project: Some(&self.project_uuid),
            environment: Some(&self.environment_uuid),
            is_protected: self.is_protected,
        }
    }

    pub fn scope(&self) -> Scope {
        Scope::Stack(self.uuid.clone())
    }

    pub(super) fn name_of_service(&self, label: impl std::fmt::Display) -> String {
        if self.engine.is_some() { self.name.clone() } else { format!("{}-{label}", self.name) }
    }
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT k.*, h.id AS environment_id, h.project_uuid, h.cluster_uuid, h.is_protected, e.namespace
             FROM stacks k JOIN environments h ON h.uuid = k.environment_uuid
             JOIN environments e ON e.uuid = k.own_environment_uuid ",
            $rest
        )
    };
}

impl Tx {
    pub async fn create_stack(
        &mut self,
        home: &Environment,
        name: &str,
        engine: Option<Engine>,
    ) -> Result<Stack> {
        let (uuid, id, team) = (StackId::generate(), self.next_id().await?, home.team_id);
        self.require_free_stack_name(&home.uuid, &uuid, name).await?;
        let (project, cluster) = (
            self.project(team, &home.project_uuid).await?,
            self.cluster(team, Some(&home.cluster_uuid)).await?,
        );
        self.allowance(team).await?;
        // A name that no earlier stack has had, whose containers may still be there.
        let namespace = unique_label(name, uuid.as_str(), |_| true).parse().ok();
        let new = NewEnvironment { name: uuid.to_string(), description: None, namespace, is_hidden: true };
        let own = self.create_environment(&project, &cluster, new).await?;
        let source = self.vault().seal(uuid.as_str(), &StackSource::default())?;
        self.run(
            "INSERT INTO stacks (uuid, id, team_id, environment_uuid, own_environment_uuid, name, engine, source_sealed,
                                 created_at, updated_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $9)",
            &[&uuid, &id, &team, &home.uuid, &own, &name, &engine.map(Engine::name), &source, &Timestamp::now()],
        )
        .await?;
        self.stack_of(team, &uuid).await?.ok_or(Error::NotFound("Service"))
    }

    pub async fn stacks_of(&mut self, team: TeamId) -> Result<Vec<Stack>> {
        self.all(select!("WHERE k.team_id = $1 ORDER BY k.id"), &[&team]).await
    }

    pub async fn stack_of(&mut self, team: TeamId, uuid: &StackId) -> Result<Option<Stack>> {
        self.first(select!("WHERE k.team_id = $1 AND k.uuid = $2"), &[&team, uuid]).await
    }

    pub async fn stack_named(&mut self, home: &Environment, name: &str) -> Result<Option<Stack>> {
        self.first(
            select!("WHERE k.environment_uuid = $1 AND k.name = $2 AND k.engine IS NULL"),
            &[&home.uuid, &name],
        )
        .await
    }

    pub fn source(&self, stack: &Stack) -> Result<StackSource> {
        Ok(self.vault().open(stack.uuid.as_str(), &stack.source_sealed)?)
    }

    pub async fn update_stack(&mut self, stack: &mut Stack, source: &StackSource) -> Result<()> {
        self.require_free_stack_name(&stack.environment_uuid, &stack.uuid, &stack.name).await?;
        (stack.source_sealed, stack.updated_at) =
            (self.vault().seal(stack.uuid.as_str(), source)?, Timestamp::now());
        self.run(
            "UPDATE stacks SET name = $1, description = $2, server_uuid = $3, source_sealed = $4, updated_at = $5
             WHERE uuid = $6",
            &[&stack.name, &stack.description, &stack.server_uuid, &stack.source_sealed, &stack.updated_at, &stack.uuid],
        )
        .await?;
        for app in self.services_of(stack).await? {
            let name = stack.name_of_service(&app.service);
            self.run("UPDATE applications SET name = $1 WHERE uuid = $2", &[&name, &app.uuid]).await?;
        }
        Ok(())
    }

    /// Its containers are left to the sweep. Its backups are kept.
    pub async fn delete_stack(&mut self, stack: &Stack, with_volumes: bool) -> Result<()> {
        self.require_no_transfer(stack.uuid.as_str()).await?;
        if with_volumes {
            self.run("UPDATE volumes SET is_doomed = 1 WHERE stack_uuid = $1", &[&stack.uuid]).await?;
        }
        self.run("DELETE FROM applications WHERE stack_uuid = $1", &[&stack.uuid]).await?;
        self.run("DELETE FROM stacks WHERE uuid = $1", &[&stack.uuid]).await?;
        self.run("DELETE FROM environments WHERE uuid = $1", &[&stack.own_environment_uuid]).await?;
        self.revise(&stack.cluster_uuid).await
    }

    pub async fn services_of(&mut self, stack: &Stack) -> Result<Vec<Application>> {
        self.all(applications::select!("WHERE a.stack_uuid = $1 ORDER BY a.id"), &[&stack.uuid]).await
    }

    pub async fn shared_with_stack(&mut self, stack: &Stack) -> Result<SharedVariables> {
        self.shared_in(stack.team_id, &stack.project_uuid, &stack.environment_uuid).await
    }

    /// Its variables, with their references to shared ones filled in.
    pub async fn values(&mut self, stack: &Stack) -> Result<Values> {
        let (shared, mut values) = (self.shared_with_stack(stack).await?, Values::new());
        for variable in self.variables(&stack.scope()).await? {
            let key = variable.pair.key();
            let refuse = |problem| Error::Refused(format!("The variable {key} of {} {problem}.", stack.name));
            values.insert(key.into(), shared.resolve(&variable).map_err(refuse)?.0.into());
        }
        Ok(values)
    }

    /// An address at which its cluster's ingress answers.
    pub async fn ingress_address(&mut self, stack: &Stack) -> Result<Option<std::net::IpAddr>> {
        let servers =
            self.joined_servers().await?.into_iter().filter(|it| it.cluster_uuid == stack.cluster_uuid);
        let first = servers.min_by_key(|it| stack.server_uuid.as_ref() != Some(&it.uuid));
        Ok(first.and_then(|server| server.mesh_address).map(|address| address.ip()))
    }

    async fn require_free_stack_name(
        &mut self,
        home: &EnvironmentId,
        own: &StackId,
        name: &str,
    ) -> Result<()> {
        let sql = "SELECT COUNT(*) AS n FROM stacks WHERE environment_uuid = $1 AND name = $2 AND uuid <> $3";
        match self.number(sql, &[home, &name, own]).await? {
            0 => Ok(()),
            _ => Err(Error::Conflict(format!(
                "This environment already has a service or a database named {name:?}."
            ))),
        }
    }
}
