//! Applications: reading and deleting them.

use std::collections::HashMap;

use axum::Json;

use super::{
    configuration,
    fields::Fields,
    gate::{Call, List, Rows},
    message, replicas,
    types::{Application, Message, Replica, Resource},
};
use crate::{
    error::{Error, Result},
    model::{About, Life},
    store::{self, Deployment},
};

pub fn about(app: &store::Application) -> About {
    About::new("application", &app.uuid, &app.name)
}

pub async fn render_all(rows: &mut Rows, apps: Vec<store::Application>) -> Result<Vec<Application>> {
    let mut current: HashMap<_, Vec<_>> = HashMap::new();
    for deployment in rows.current_deployments(&apps).await? {
        current.entry(deployment.application_uuid.clone()).or_default().push(deployment);
    }
    Ok(apps
        .into_iter()
        .map(|app| render(rows.call(), &current.remove(&app.uuid).unwrap_or_default(), app))
        .collect())
}

pub async fn list(call: Call, mut fields: Fields) -> Result<List<Application>> {
    page(&call, fields.name(), fields).await.map(List)
}

pub async fn resources(call: Call, fields: Fields) -> Result<List<Resource>> {
    Ok(page(&call, None, fields).await?.into_iter().map(Into::into).collect())
}

async fn page(call: &Call, name: Option<String>, mut fields: Fields) -> Result<Vec<Application>> {
    let after = fields.serial("after").unwrap_or(0);
    let ((skip, take), mut rows) = (fields.page(u32::MAX)?, call.read().await?);
    let apps = rows.applications(name.as_deref(), after, skip + take).await?;
    render_all(&mut rows, apps.into_iter().skip(skip as usize).collect()).await
}

pub async fn show(call: Call, _: Fields) -> Result<Json<Application>> {
    let mut rows = call.read().await?;
    let app = rows.app().await?;
    let mut current = rows.unfinished_of(&app).await?;
    current.extend(rows.serving(&app).await?);
    Ok(Json(render(&call, &current, app)))
}

pub async fn delete(call: Call, mut fields: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let app = change.app().await?;
    app.require_own_settings()?;
    change.require_no_transfer(app.data_owner()).await?;
    let deletes_volumes = fields.flag("delete_volumes").unwrap_or(false);
    fields.ignore(&["delete_configurations", "delete_connected_networks", "docker_cleanup"]);
    fields.finish()?;
    if deletes_volumes {
        change.doom_volumes_of(&app).await?;
    }
    change.delete_application(&app).await?;
    change.commit(about(&app).noting_if(deletes_volumes, "volumes", "deleted")).await?;
    Ok(message("Application deletion request queued."))
}

pub async fn previews(call: Call, fields: Fields) -> Result<List<Application>> {
    let mut rows = call.read().await?;
    let parent = rows.app().await?;
    let previews = rows.previews(&parent).await?;
    fields.slice(render_all(&mut rows, previews).await?)
}

pub async fn delete_preview(call: Call, _: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let app = change.app().await?;
    let preview =
        change.preview(&app, call.id("pull_request", "Preview")?).await?.ok_or(Error::NotFound("Preview"))?;
    change.delete_application(&preview).await?;
    change.commit(about(&preview)).await?;
    Ok(message("Preview deletion request queued."))
}

/// `current` holds the application's serving and unfinished deployments.
pub fn status(call: &Call, current: &[Deployment]) -> (&'static str, Vec<Replica>) {
    let serving = current.iter().find(|deployment| deployment.is_serving());
    let replicas = serving.map(|serving| replicas::status(call, serving)).unwrap_or_default();
    let is_deploying = current.iter().any(|it| it.kind.replaces_containers() && !it.state.is_final());
    let is_done = !is_deploying && serving.is_some_and(|serving| serving.spec.life() == Life::Job);
    (if is_done { "exited:completed" } else { replicas::summary(&replicas, is_deploying) }, replicas)
}

fn render(call: &Call, current: &[Deployment], app: store::Application) -> Application {
    let serving = current.iter().find(|deployment| deployment.is_serving());
    let ((status, replica_status), store::Application { spec, .. }) = (status(call, current), &app);
    let configuration = configuration::write(spec, &app.settings);
    Application {
        status: status.into(),
        replica_status,
        release: serving.map(|serving| serving.number),
        fqdn: spec.routing.urls(),
        image: spec.source.to_string(),
        ports_exposes: spec.ports_text(),
        replicas: spec.scale.replicas(),
        command: spec.command.clone(),
        settings: configuration::nested(&configuration),
        configuration,
        server_uuid: spec.server.clone(),
        id: app.id,
        uuid: app.uuid,
        name: app.name,
        description: app.description,
        parent_uuid: app.parent_uuid,
        pull_request_id: app.pull_request,
        environment_id: app.environment_id,
        environment_uuid: if app.stack_uuid.is_some() { app.home_uuid } else { app.environment_uuid },
        service_uuid: app.stack_uuid,
        cluster_uuid: app.cluster_uuid,
        namespace: app.namespace,
        service: app.service,
        created_at: app.created_at.rfc3339(),
        updated_at: app.updated_at.rfc3339(),
    }
}

impl From<Application> for Resource {
    fn from(Application { id, uuid, name, status, created_at, updated_at, .. }: Application) -> Self {
        Self { id, uuid, name, r#type: "application".into(), status, created_at, updated_at }
    }
}
