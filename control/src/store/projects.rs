//! Projects and their environments.

use coolmesh_schema::names::Namespace;
use serde::Deserialize;

use super::{Cluster, Tx};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{ClusterId, EnvironmentId, ProjectId, TeamId},
    model::{Place, unique_label},
};

#[derive(Clone, Deserialize)]
pub struct Project {
    pub uuid: ProjectId,
    pub id: i64,
    pub team_id: TeamId,
    pub name: String,
    pub description: Option<String>,
}

#[derive(Clone, Deserialize)]
pub struct Environment {
    pub uuid: EnvironmentId,
    pub id: i64,
    pub team_id: TeamId,
    pub project_uuid: ProjectId,
    pub project_id: i64,
    pub cluster_uuid: ClusterId,
    pub name: String,
    pub description: Option<String>,
    pub namespace: Namespace,
    pub is_protected: bool,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Environment {
    pub fn place(&self) -> Place<'_> {
        Place {
            project: Some(&self.project_uuid),
            environment: Some(&self.uuid),
            is_protected: self.is_protected,
        }
    }
}

pub struct NewEnvironment {
    pub name: String,
    pub description: Option<String>,
    /// By default it is made from the names of the project and the environment.
    pub namespace: Option<Namespace>,
    pub is_hidden: bool,
}

impl NewEnvironment {
    pub fn production() -> Self {
        Self { name: "production".into(), description: None, namespace: None, is_hidden: false }
    }
}

impl Tx {
    pub async fn create_project(
        &mut self,
        team: TeamId,
        name: &str,
        description: Option<&str>,
    ) -> Result<Project> {
        let (uuid, id) = (ProjectId::generate(), self.next_id().await?);
        let sql = "INSERT INTO projects (uuid, id, team_id, name, description) VALUES ($1, $2, $3, $4, $5)";
        self.run(sql, &[&uuid, &id, &team, &name, &description]).await?;
        self.project(team, &uuid).await
    }

    pub async fn projects(&mut self, team: TeamId) -> Result<Vec<Project>> {
        self.all("SELECT * FROM projects WHERE team_id = $1 ORDER BY id", &[&team]).await
    }

    pub async fn project(&mut self, team: TeamId, uuid: &ProjectId) -> Result<Project> {
        let sql = "SELECT * FROM projects WHERE team_id = $1 AND uuid = $2";
        self.first(sql, &[&team, uuid]).await?.ok_or(Error::NotFound("Project"))
    }

    pub async fn update_project(&mut self, project: &Project) -> Result<()> {
        let sql = "UPDATE projects SET name = $1, description = $2 WHERE uuid = $3";
        self.run(sql, &[&project.name, &project.description, &project.uuid]).await.map(drop)
    }

    pub async fn delete_project(&mut self, project: &Project) -> Result<()> {
        for environment in self.environments_of(project).await? {
            self.delete_environment(&environment).await?;
        }
        self.drop_grants(project.team_id, |grant| grant.project_uuid == project.uuid).await?;
        self.run("DELETE FROM projects WHERE uuid = $1", &[&project.uuid]).await.map(drop)
    }

    pub async fn create_environment(
        &mut self,
        project: &Project,
        cluster: &Cluster,
        new: NewEnvironment,
    ) -> Result<EnvironmentId> {
        let (uuid, id) = (EnvironmentId::generate(), self.next_id().await?);
        self.require_free_environment_name(&project.uuid, &uuid, &new.name).await?;
        let sql = "SELECT namespace AS n FROM environments WHERE cluster_uuid = $1";
        let taken: Vec<String> = self.column(sql, &[&cluster.uuid]).await?;
        let is_taken = |label: &str| taken.iter().any(|namespace| namespace == label);
        let namespace = match new.namespace {
            // A name that nobody can choose, so that a team never inherits another's rules or callers.
            _ if cluster.team_id != project.team_id => uuid.to_string(),
            Some(namespace) => namespace.to_string(),
            None => unique_label(&format!("{} {}", project.name, new.name), uuid.as_str(), is_taken),
        };
        if is_taken(&namespace) {
            return Err(Error::Conflict(format!("The namespace {namespace} is taken in this cluster.")));
        }
        self.run(
            "INSERT INTO environments
                 (uuid, id, project_uuid, cluster_uuid, name, description, namespace, is_hidden, is_protected,
                  created_at, updated_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 0, $9, $9)",
            &[
                &uuid,
                &id,
                &project.uuid,
                &cluster.uuid,
                &new.name,
                &new.description,
                &namespace,
                &new.is_hidden,
                &Timestamp::now(),
            ],
        )
        .await?;
        Ok(uuid)
    }

    pub async fn environments(&mut self, team: TeamId) -> Result<Vec<Environment>> {
        let sql = "SELECT e.*, p.id AS project_id, p.team_id FROM environments e
                   JOIN projects p ON p.uuid = e.project_uuid WHERE p.team_id = $1 AND e.is_hidden = 0 ORDER BY e.id";
        self.all(sql, &[&team]).await
    }

    pub async fn environments_of(&mut self, project: &Project) -> Result<Vec<Environment>> {
        let mut environments = self.environments(project.team_id).await?;
        environments.retain(|environment| environment.project_uuid == project.uuid);
        Ok(environments)
    }

    /// Whether any of its environments is.
    pub async fn is_protected(&mut self, project: &Project) -> Result<bool> {
        let sql = "SELECT COUNT(*) AS n FROM environments WHERE project_uuid = $1 AND is_protected = 1";
        Ok(self.number(sql, &[&project.uuid]).await? > 0)
    }

    pub async fn environment_of(&mut self, project: &Project, name_or_uuid: &str) -> Result<Environment> {
        let all = self.environments_of(project).await?;
        let by_uuid = all.iter().find(|environment| environment.uuid.as_str() == name_or_uuid);
        let found = by_uuid.or_else(|| all.iter().find(|environment| environment.name == name_or_uuid));
        found.cloned().ok_or(Error::NotFound("Environment"))
    }

    pub async fn update_environment(&mut self, environment: &mut Environment) -> Result<()> {
        environment.updated_at = Timestamp::now();
        let Environment { uuid, project_uuid, name, description, is_protected, updated_at, .. } =
            &*environment;
        self.require_free_environment_name(project_uuid, uuid, name).await?;
        let sql = "UPDATE environments SET name = $1, description = $2, is_protected = $3, updated_at = $4 WHERE uuid = $5";
        self.run(sql, &[name, description, is_protected, updated_at, uuid]).await.map(drop)
    }

    pub async fn delete_environment(&mut self, environment: &Environment) -> Result<()> {
        let sql = "SELECT (SELECT COUNT(*) FROM applications WHERE environment_uuid = $1)
                        + (SELECT COUNT(*) FROM stacks WHERE environment_uuid = $1) AS n";
        if self.number(sql, &[&environment.uuid]).await? > 0 {
            let name = &environment.name;
            return Err(Error::Refused(format!(
                "The environment {name:?} has applications, services or databases; delete them first."
            )));
        }
        self.drop_grants(environment.team_id, |grant| {
            grant.environment_uuid.as_ref() == Some(&environment.uuid)
        })
        .await?;
        self.run("DELETE FROM environments WHERE uuid = $1", &[&environment.uuid]).await.map(drop)
    }

    async fn require_free_environment_name(
        &mut self,
        project: &ProjectId,
        own: &EnvironmentId,
        name: &str,
    ) -> Result<()> {
        let sql =
            "SELECT COUNT(*) AS n FROM environments WHERE project_uuid = $1 AND name = $2 AND uuid <> $3";
        match self.number(sql, &[project, &name, own]).await? {
            0 => Ok(()),
            _ => Err(Error::Conflict(format!("This project already has an environment named {name:?}."))),
        }
    }
}
