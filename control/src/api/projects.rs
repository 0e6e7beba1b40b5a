//! Projects and environments.

use axum::Json;

use super::{
    fields::{Fields, required, set},
    gate::{Call, Created, List},
    message,
    types::{Environment, Message, Project},
};
use crate::{
    error::Result,
    model::{About, Need, Place},
    store::{self, NewEnvironment},
};

pub async fn list(call: Call, fields: Fields) -> Result<List<Project>> {
    let mut rows = call.read().await?;
    let environments = rows.environments().await?;
    fields.slice(rows.projects().await?.into_iter().map(|project| render(project, &environments)))
}

pub async fn show(call: Call, _: Fields) -> Result<Json<Project>> {
    let mut rows = call.read().await?;
    let project = rows.known_project(call.param("project").unwrap_or_default()).await?;
    Ok(Json(render(project, &rows.environments().await?)))
}

pub async fn create(call: Call, mut fields: Fields) -> Result<Created<Project>> {
    let (team, name, description) = (call.team()?, fields.name(), fields.description().flatten());
    fields.finish()?;
    let name = required("name", name)?;
    let mut change = call.write().await?;
    let project = change.create_project(team, &name, description.as_deref()).await?;
    let cluster = change.usable_cluster(None).await?;
    change.create_environment(&project, &cluster, NewEnvironment::production()).await?;
    let project = render(project, &change.environments().await?);
    change.commit(About::new("project", &project.uuid, name).made(&project)).await?;
    Ok(Created(project))
}

pub async fn update(call: Call, mut fields: Fields) -> Result<Created<Project>> {
    let mut change = call.write().await?;
    let (mut project, environments) = (change.project().await?, change.environments().await?);
    let before = render(project.clone(), &environments);
    set(&mut project.name, fields.name());
    set(&mut project.description, fields.description());
    fields.finish()?;
    change.update_project(&project).await?;
    let project = render(project, &environments);
    change.commit(About::new("project", &project.uuid, &project.name).changed(&before, &project)).await?;
    Ok(Created(project))
}

pub async fn delete(call: Call, _: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let project = change.project().await?;
    change.delete_project(&project).await?;
    change.commit(About::new("project", project.uuid, project.name)).await?;
    Ok(message("Project deleted."))
}

pub async fn environments(call: Call, fields: Fields) -> Result<List<Environment>> {
    fields.slice(show(call, Fields::default()).await?.0.environments)
}

pub async fn environment(call: Call, _: Fields) -> Result<Json<Environment>> {
    Ok(Json(call.read().await?.environment().await?.into()))
}

pub async fn create_environment(call: Call, mut fields: Fields) -> Result<Created<Environment>> {
    let mut change = call.write().await?;
    let project = change.project().await?;
    let cluster = change.usable_cluster(fields.parsed::<String>("cluster_uuid").as_deref()).await?;
    let (name, description, namespace) =
        (fields.name(), fields.description().flatten(), fields.parsed("namespace"));
    if namespace.is_some() && !change.owns(&cluster) {
        fields.refuse("namespace", "in another team's cluster, it is made for you");
    }
    let is_protected = fields.flag("is_protected").unwrap_or(false);
    fields.finish()?;
    let new = NewEnvironment { name: required("name", name)?, description, namespace, is_hidden: false };
    let uuid = change.create_environment(&project, &cluster, new).await?;
    let mut environment =
        store::Environment { is_protected, ..change.environment_of(&project, uuid.as_str()).await? };
    change.update_environment(&mut environment).await?;
    let environment = Environment::from(environment);
    change.commit(about(&environment).made(&environment)).await?;
    Ok(Created(environment))
}

pub async fn update_environment(call: Call, mut fields: Fields) -> Result<Json<Environment>> {
    let mut change = call.write().await?;
    let mut environment = change.environment().await?;
    let before = Environment::from(environment.clone());
    set(&mut environment.name, fields.name());
    set(&mut environment.description, fields.description());
    set(&mut environment.is_protected, fields.flag("is_protected"));
    fields.finish()?;
    // It decides what other members may do.
    if environment.is_protected != before.is_protected {
        call.rights().require(Need::Members, Place { is_protected: true, ..environment.place() })?;
    }
    change.update_environment(&mut environment).await?;
    let environment = Environment::from(environment);
    change.commit(about(&environment).changed(&before, &environment)).await?;
    Ok(Json(environment))
}

pub async fn delete_environment(call: Call, _: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let environment = change.environment().await?;
    change.delete_environment(&environment).await?;
    change.commit(about(&environment.into())).await?;
    Ok(message("Environment deleted."))
}

fn about(environment: &Environment) -> About {
    About::new("environment", &environment.uuid, &environment.name)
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
            is_protected: environment.is_protected,
            created_at: environment.created_at.rfc3339(),
            updated_at: environment.updated_at.rfc3339(),
        }
    }
}
