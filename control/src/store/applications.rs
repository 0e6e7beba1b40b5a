//! Applications, and the domains that they hold.

use std::collections::BTreeMap;

use coolmesh_schema::names::{Namespace, ServiceName};
use serde::Deserialize;

use super::{Environment, Tx, sql::json};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{AppId, ClusterId, DeploymentId, EnvironmentId, ProjectId, ReleaseId, TeamId},
    model::{AppSecrets, Domain, Place, Settings, Spec, unique_label},
};

#[derive(Clone, Deserialize)]
pub struct Application {
    pub uuid: AppId,
    pub id: i64,
    pub team_id: TeamId,
    pub project_uuid: ProjectId,
    pub environment_uuid: EnvironmentId,
    pub environment_id: i64,
    /// The environment that decides who may touch it: its own, or else that of its parent or its stack.
    pub home_uuid: EnvironmentId,
    pub is_protected: bool,
    pub cluster_uuid: ClusterId,
    pub namespace: Namespace,
    pub name: String,
    pub description: Option<String>,
    /// Fixed when the application is made, so that renaming it breaks no client.
    pub service: ServiceName,
    pub spec: Spec,
    pub settings: Settings,
    pub(super) secrets_sealed: String,
    /// These two are set on a preview.
    pub parent_uuid: Option<AppId>,
    pub pull_request: Option<i64>,
    pub stack_uuid: Option<crate::ids::StackId>,
    pub serving_uuid: Option<DeploymentId>,
    /// The release that serves, or that did until it was stopped.
    pub release_uuid: Option<ReleaseId>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Application {
    pub fn place(&self) -> Place<'_> {
        Place {
            project: Some(&self.project_uuid),
            environment: Some(&self.home_uuid),
            is_protected: self.is_protected,
        }
    }

    /// The uuid of whatever its volumes belong to.
    pub fn data_owner(&self) -> &str {
        self.stack_uuid.as_ref().map_or(self.uuid.as_str(), |stack| stack.as_str())
    }

    /// For what a stack's file decides.
    pub fn require_own_settings(&self) -> Result<()> {
        match self.stack_uuid {
            Some(_) => {
                Err(Error::Refused(format!("{} is part of a service or a database; change that.", self.name)))
            }
            None => Ok(()),
        }
    }
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT a.*, e.id AS environment_id, e.project_uuid, e.cluster_uuid, e.namespace,
                    h.uuid AS home_uuid, h.is_protected
             FROM applications a JOIN environments e ON e.uuid = a.environment_uuid
             LEFT JOIN applications parent ON parent.uuid = a.parent_uuid
             LEFT JOIN stacks k ON k.uuid = a.stack_uuid
             JOIN environments h ON h.uuid = COALESCE(k.environment_uuid, parent.environment_uuid, a.environment_uuid) ",
            $rest
        )
    };
}
pub(super) use select;

impl Tx {
    /// It has the default settings, and holds no domain, until it is updated.
    pub async fn create_application(
        &mut self,
        team: TeamId,
        environment: &EnvironmentId,
        name: &str,
        spec: &Spec,
    ) -> Result<Application> {
        self.allowance(team).await?;
        let (uuid, id) = (AppId::generate(), self.next_id().await?);
        self.require_free_name(environment, &uuid, name).await?;
        let plain = unique_label(name, uuid.as_str(), |_| false);
        let sql = "SELECT service AS n FROM applications WHERE environment_uuid = $1 AND service = $2";
        let taken: Vec<String> = self.column(sql, &[environment, &plain]).await?;
        let service = unique_label(name, uuid.as_str(), |label| taken.iter().any(|service| service == label));
        let (secrets, now) = (self.vault().seal(uuid.as_str(), &AppSecrets::generate())?, Timestamp::now());
        self.run(
            "INSERT INTO applications (uuid, id, team_id, environment_uuid, name, service, spec_json, settings_json,
                                       secrets_sealed, created_at, updated_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, '{}', $8, $9, $9)",
            &[&uuid, &id, &team, environment, &name, &service, &json(spec), &secrets, &now],
        )
        .await?;
        self.application(team, &uuid).await
    }

    /// For a webhook, which has a signature in place of a team.
    pub async fn any_application(&mut self, uuid: &AppId) -> Result<Application> {
        self.first(select!("WHERE a.uuid = $1"), &[uuid]).await?.ok_or(Error::NotFound("Application"))
    }

    pub fn secrets(&self, app: &Application) -> Result<AppSecrets> {
        Ok(self.vault().open(app.uuid.as_str(), &app.secrets_sealed)?)
    }

    pub async fn set_secrets(&mut self, app: &Application, secrets: &AppSecrets) -> Result<()> {
        let sealed = self.vault().seal(app.uuid.as_str(), secrets)?;
        self.run("UPDATE applications SET secrets_sealed = $1 WHERE uuid = $2", &[&sealed, &app.uuid])
            .await
            .map(drop)
    }

    pub async fn applications(&mut self, team: TeamId) -> Result<Vec<Application>> {
        self.all(select!("WHERE a.team_id = $1 ORDER BY a.id"), &[&team]).await
    }

    /// In the order of their ids, from the first above `after`.
    pub async fn applications_after(
        &mut self,
        team: TeamId,
        name: Option<&str>,
        after: i64,
        take: i64,
    ) -> Result<Vec<Application>> {
        let sql = select!(
            "WHERE a.team_id = $1 AND a.id > $2 AND a.name = COALESCE($3, a.name) ORDER BY a.id LIMIT $4"
        );
        self.all(sql, &[&team, &after, &name, &take]).await
    }

    /// With its stacks' services and its previews.
    pub async fn applications_in(&mut self, home: &Environment) -> Result<Vec<Application>> {
        self.all(select!("WHERE a.team_id = $1 AND h.uuid = $2 ORDER BY a.id"), &[&home.team_id, &home.uuid])
            .await
    }

    pub async fn application_names(&mut self, team: TeamId) -> Result<Vec<(AppId, String)>> {
        #[derive(Deserialize)]
        struct Named {
            uuid: AppId,
            name: String,
        }
        let all: Vec<Named> =
            self.all("SELECT uuid, name FROM applications WHERE team_id = $1", &[&team]).await?;
        Ok(all.into_iter().map(|Named { uuid, name }| (uuid, name)).collect())
    }

    /// Those that hold a path of the domain.
    pub async fn applications_at(&mut self, team: TeamId, domain: &Domain) -> Result<Vec<Application>> {
        let sql = select!(
            "WHERE a.team_id = $1 AND a.uuid IN (SELECT application_uuid FROM domains WHERE name = $2)"
        );
        self.all(sql, &[&team, domain]).await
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
            "UPDATE applications SET name = $1, description = $2, spec_json = $3, settings_json = $4, updated_at = $5
             WHERE uuid = $6",
            &[&app.name, &app.description, &json(&app.spec), &json(&app.settings), &Timestamp::now(), &app.uuid],
        )
        .await?;
        self.claim_domains(&app.uuid).await
    }

    /// Its containers are left to the sweep, and its volumes are kept. Its previews go whole.
    pub async fn delete_application(&mut self, app: &Application) -> Result<()> {
        for preview in self.previews(app).await? {
            self.close_preview(&preview).await?;
        }
        if app.parent_uuid.is_some() {
            return self.close_preview(app).await;
        }
        self.run("DELETE FROM applications WHERE uuid = $1", &[&app.uuid]).await?;
        self.revise(&app.cluster_uuid).await
    }

    /// Makes the application hold exactly the routes that it serves, or is going to.
    pub(super) async fn claim_domains(&mut self, app: &AppId) -> Result<()> {
        let sql = "SELECT spec_json AS n_json FROM applications WHERE uuid = $1
                   UNION ALL
                   SELECT d.spec_json FROM deployments d JOIN applications a ON a.uuid = d.application_uuid
                   WHERE a.uuid = $1 AND (d.finished_at IS NULL OR d.uuid = a.serving_uuid)";
        let (specs, mut routes) = (self.column::<Spec>(sql, &[app]).await?, BTreeMap::new());
        for route in specs.iter().flat_map(|spec| spec.routing.actions().into_keys()) {
            *routes.entry((&route.host, route.prefix())).or_insert(false) |= route.is_https;
        }
        // Where a control node is a server too, its holder could answer any authority's challenge for it.
        if let Some((team, own)) = self.own_domain().await?
            && routes.keys().any(|(domain, _)| **domain == own)
        {
            let sql = "SELECT COUNT(*) AS n FROM domains WHERE name = $1 AND application_uuid = $2";
            if self.any_application(app).await?.team_id != team && self.number(sql, &[&own, app]).await? == 0
            {
                return Err(Error::Conflict(format!("{own} is the installation's own domain.")));
            }
        }
        self.run("DELETE FROM domains WHERE application_uuid = $1", &[app]).await?;
        for ((domain, prefix), is_https) in routes {
            let sql = "SELECT COUNT(*) AS n FROM domains d
                       JOIN applications a ON a.uuid = d.application_uuid JOIN applications own ON own.uuid = $1
                       WHERE d.name = $2 AND (d.prefix = $3 OR a.team_id <> own.team_id)";
            if self.number(sql, &[app, domain, &prefix]).await? > 0 {
                return Err(Error::Conflict(format!(
                    "{domain}{prefix} belongs to another application, until that is deployed without it or deleted."
                )));
            }
            let sql =
                "INSERT INTO domains (name, prefix, application_uuid, is_https) VALUES ($1, $2, $3, $4)";
            self.run(sql, &[domain, &prefix, app, &is_https]).await?;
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
