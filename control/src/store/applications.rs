//! Applications, and the domains that they hold.

use std::collections::BTreeSet;

use coolmesh_schema::names::{Namespace, ServiceName};
use serde::Deserialize;

use super::{Environment, Transition, Tx, sql::json};
use crate::{
    api::types::State,
    clock::Timestamp,
    error::{Error, Result},
    ids::{AppId, ClusterId, DeploymentId, EnvironmentId, TeamId},
    model::{Domain, Spec, unique_label},
};

#[derive(Deserialize)]
pub struct Application {
    pub uuid: AppId,
    pub id: i64,
    pub environment_uuid: EnvironmentId,
    pub environment_id: i64,
    pub cluster_uuid: ClusterId,
    pub namespace: Namespace,
    pub name: String,
    pub description: Option<String>,
    /// Fixed when the application is made, so that renaming it breaks no client.
    pub service: ServiceName,
    pub spec: Spec,
    pub serving_uuid: Option<DeploymentId>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT a.*, e.id AS environment_id, e.cluster_uuid, e.namespace
             FROM applications a JOIN environments e ON e.uuid = a.environment_uuid ",
            $rest
        )
    };
}

impl Tx {
    pub async fn create_application(
        &mut self,
        environment: &Environment,
        name: &str,
        description: Option<&str>,
        spec: &Spec,
    ) -> Result<Application> {
        let (uuid, id) = (AppId::generate(), self.next_id().await?);
        self.require_free_name(&environment.uuid, &uuid, name).await?;
        let sql = "SELECT service AS n FROM applications WHERE environment_uuid = $1";
        let taken: Vec<String> = self.column(sql, &[&environment.uuid]).await?;
        let service = unique_label(name, uuid.as_str(), |label| taken.iter().any(|service| service == label));
        let (team, now) = (environment.team_id, Timestamp::now());
        self.run(
            "INSERT INTO applications
                 (uuid, id, team_id, environment_uuid, name, description, service, spec_json, created_at, updated_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $9)",
            &[&uuid, &id, &team, &environment.uuid, &name, &description, &service, &json(spec), &now],
        )
        .await?;
        self.claim_domains(&uuid).await?;
        self.application(team, &uuid).await
    }

    pub async fn applications(&mut self, team: TeamId) -> Result<Vec<Application>> {
        self.all(select!("WHERE a.team_id = $1 ORDER BY a.id"), &[&team]).await
    }

    pub async fn application(&mut self, team: TeamId, uuid: &AppId) -> Result<Application> {
        let found = self.first(select!("WHERE a.team_id = $1 AND a.uuid = $2"), &[&team, uuid]).await?;
        found.ok_or(Error::NotFound("Application"))
    }

    pub async fn application_named(
        &mut self,
        environment: &Environment,
        name: &str,
    ) -> Result<Option<Application>> {
        self.first(select!("WHERE e.uuid = $1 AND a.name = $2"), &[&environment.uuid, &name]).await
    }

    pub async fn update_application(&mut self, app: &Application) -> Result<()> {
        self.require_free_name(&app.environment_uuid, &app.uuid, &app.name).await?;
        self.run(
            "UPDATE applications SET name = $1, description = $2, spec_json = $3, updated_at = $4 WHERE uuid = $5",
            &[&app.name, &app.description, &json(&app.spec), &Timestamp::now(), &app.uuid],
        )
        .await?;
        self.claim_domains(&app.uuid).await
    }

    /// Disowns its containers, which the sweep then removes, and ends the deployments under way.
    pub async fn stop_application(&mut self, app: &Application) -> Result<()> {
        for deployment in self.unfinished_of(app).await? {
            let cause = "the application was stopped";
            let transition = match deployment.state {
                State::Pending => Transition::to(State::Failed).failing(cause),
                State::Cleanup => continue,
                _ => Transition::to(State::Cleanup).failing(cause),
            };
            self.transition(&deployment, transition).await?;
        }
        self.run("UPDATE applications SET serving_uuid = NULL WHERE uuid = $1", &[&app.uuid]).await?;
        self.claim_domains(&app.uuid).await?;
        self.revise(&app.cluster_uuid).await
    }

    /// Its containers are left to the sweep.
    pub async fn delete_application(&mut self, app: &Application) -> Result<()> {
        self.run("DELETE FROM applications WHERE uuid = $1", &[&app.uuid]).await?;
        self.revise(&app.cluster_uuid).await
    }

    /// Makes the application hold exactly the domains that it routes, or is going to.
    pub(super) async fn claim_domains(&mut self, app: &AppId) -> Result<()> {
        let sql = "SELECT spec_json AS n_json FROM applications WHERE uuid = $1
                   UNION ALL
                   SELECT r.spec_json FROM deployments d
                   JOIN releases r ON r.uuid = d.release_uuid JOIN applications a ON a.uuid = d.application_uuid
                   WHERE a.uuid = $1 AND (d.finished_at IS NULL OR d.uuid = a.serving_uuid)";
        let specs: Vec<Spec> = self.column(sql, &[app]).await?;
        let domains: BTreeSet<Domain> = specs.into_iter().flat_map(|spec| spec.domains).collect();
        self.run("DELETE FROM domains WHERE application_uuid = $1", &[app]).await?;
        for domain in &domains {
            let sql = "INSERT INTO domains (name, application_uuid) VALUES ($1, $2) ON CONFLICT DO NOTHING";
            if self.run(sql, &[domain, app]).await? == 0 {
                return Err(Error::Conflict(format!(
                    "The domain {domain} belongs to another application, until that is deployed without it or deleted."
                )));
            }
        }
        Ok(())
    }

    async fn require_free_name(
        &mut self,
        environment: &EnvironmentId,
        own: &AppId,
        name: &str,
    ) -> Result<()> {
        let sql =
            "SELECT COUNT(*) AS n FROM applications WHERE environment_uuid = $1 AND name = $2 AND uuid <> $3";
        match self.number(sql, &[environment, &name, own]).await? {
            0 => Ok(()),
            _ => Err(Error::Conflict(format!("This environment already has an application named {name:?}."))),
        }
    }
}
