//! Projects and environments.

use axum::{
    Json,
    extract::{Path, State},
};

use super::{
    Created,
    caller::{Reader, Writer},
    clusters, created,
    fields::{Fields, required},
    id, message,
    types::{Environment, Message, Project, TeamId},
};
use crate::{
    error::Result,
    serve::Context,
    store::{self, NewEnvironment, Tx},
};

pub async fn find(tx: &mut Tx, team: TeamId, uuid: &str) -> Result<store::Project> {
    tx.project(team, &id(uuid, "Project")?).await
}

pub async fn list(State(context): State<Context>, caller: Reader) -> Result<Json<Vec<Project>>> {
    let mut tx = context.store.read().await?;
    let environments = tx.environments(caller.team).await?;
    Ok(Json(
        tx.projects(caller.team).await?.into_iter().map(|project| render(project, &environments)).collect(),
    ))
}

pub async fn show(
    State(context): State<Context>,
    caller: Reader,
    Path(uuid): Path<String>,
) -> Result<Json<Project>> {
    let mut tx = context.store.read().await?;
    let project = find(&mut tx, caller.team, &uuid).await?;
    Ok(Json(render(project, &tx.environments(caller.team).await?)))
}

pub async fn create(
    State(context): State<Context>,
    caller: Writer,
    mut fields: Fields,
) -> Result<Created<Project>> {
    let (name, description) = (fields.name(), fields.description().flatten());
    fields.finish()?;
    let name = required("name", name)?;
    let mut tx = context.store.write().await?;
    let project = tx.create_project(caller.team, &name, description.as_deref()).await?;
    let cluster = tx.cluster(caller.team, None).await?;
    tx.create_environment(&project, &cluster, NewEnvironment::production()).await?;
    let environments = tx.environments_of(&project).await?;
    tx.commit().await?;
    created(render(project, &environments))
}

pub async fn update(
    State(context): State<Context>,
    caller: Writer,
    Path(uuid): Path<String>,
    mut fields: Fields,
) -> Result<Created<Project>> {
    let mut tx = context.store.write().await?;
    let mut project = find(&mut tx, caller.team, &uuid).await?;
    project.name = fields.name().unwrap_or(project.name);
    project.description = fields.description().unwrap_or(project.description);
    fields.finish()?;
    tx.update_project(&project).await?;
    let environments = tx.environments_of(&project).await?;
    tx.commit().await?;
    created(render(project, &environments))
}

pub async fn delete(
    State(context): State<Context>,
    caller: Writer,
    Path(uuid): Path<String>,
) -> Result<Json<Message>> {
    let mut tx = context.store.write().await?;
    let project = find(&mut tx, caller.team, &uuid).await?;
    tx.delete_project(&project).await?;
    tx.commit().await?;
    Ok(message("Project deleted."))
}

pub async fn environments(
    context: State<Context>,
    caller: Reader,
    uuid: Path<String>,
) -> Result<Json<Vec<Environment>>> {
    Ok(Json(show(context, caller, uuid).await?.0.environments))
}

pub async fn environment(
    State(context): State<Context>,
    caller: Reader,
    Path((project, name)): Path<(String, String)>,
) -> Result<Json<Environment>> {
    let mut tx = context.store.read().await?;
    let project = find(&mut tx, caller.team, &project).await?;
    Ok(Json(tx.environment(&project, &name).await?.into()))
}

pub async fn create_environment(
    State(context): State<Context>,
    caller: Writer,
    Path(project): Path<String>,
    mut fields: Fields,
) -> Result<Created<Environment>> {
    let mut tx = context.store.write().await?;
    let project = find(&mut tx, caller.team, &project).await?;
    let cluster = clusters::find(&mut tx, caller.team, fields.parsed("cluster_uuid")).await?;
    let (name, description, namespace) =
        (fields.name(), fields.description().flatten(), fields.parsed("namespace"));
    fields.finish()?;
    let new = NewEnvironment { name: required("name", name)?, description, namespace, is_preview: false };
    let uuid = tx.create_environment(&project, &cluster, new).await?;
    let environment = tx.environment(&project, uuid.as_str()).await?;
    tx.commit().await?;
    created(environment.into())
}

pub async fn update_environment(
    State(context): State<Context>,
    caller: Writer,
    Path((project, name)): Path<(String, String)>,
    mut fields: Fields,
) -> Result<Json<Environment>> {
    let mut tx = context.store.write().await?;
    let project = find(&mut tx, caller.team, &project).await?;
    let mut environment = tx.environment(&project, &name).await?;
    environment.name = fields.name().unwrap_or(environment.name);
    environment.description = fields.description().unwrap_or(environment.description);
    fields.finish()?;
    tx.update_environment(&mut environment).await?;
    tx.commit().await?;
    Ok(Json(environment.into()))
}

pub async fn delete_environment(
    State(context): State<Context>,
    caller: Writer,
    Path((project, name)): Path<(String, String)>,
) -> Result<Json<Message>> {
    let mut tx = context.store.write().await?;
    let project = find(&mut tx, caller.team, &project).await?;
    let environment = tx.environment(&project, &name).await?;
    tx.delete_environment(&environment).await?;
    tx.commit().await?;
    Ok(message("Environment deleted."))
}

fn render(project: store::Project, environments: &[store::Environment]) -> Project {
    let own = environments.iter().filter(|environment| environment.project_uuid == project.uuid);
    let environments = own.cloned().map(Into::into).collect();
    Project {
        id: project.id,
        uuid: project.uuid,
        name: project.name,
        description: project.description,
        environments,
    }
}

impl From<store::Environment> for Environment {
    fn from(environment: store::Environment) -> Self {
        Self {
            id: environment.id,
            uuid: environment.uuid,
            name: environment.name,
            description: environment.description,
            project_id: environment.project_id,
            project_uuid: environment.project_uuid,
            cluster_uuid: environment.cluster_uuid,
            namespace: environment.namespace,
            created_at: environment.created_at.rfc3339(),
            updated_at: environment.updated_at.rfc3339(),
        }
    }
}
