//! Applications: reading and deleting them.

use std::collections::HashMap;

use axum::{
    Json,
    extract::{Path, State},
};

use super::{
    caller::{Reader, Writer},
    configuration,
    fields::Fields,
    id, message, replicas,
    types::{Application, Event, Message, Resource, TeamId},
};
use crate::{
    error::{Error, Result},
    serve::Context,
    store::{self, Deployment, Tx},
};

pub async fn find(tx: &mut Tx, team: TeamId, uuid: &str) -> Result<store::Application> {
    tx.application(team, &id(uuid, "Application")?).await
}

pub async fn all(context: &Context, tx: &mut Tx, team: TeamId) -> Result<Vec<Application>> {
    let mut current: HashMap<_, Vec<_>> = HashMap::new();
    for deployment in tx.current_deployments(team).await? {
        current.entry(deployment.application_uuid.clone()).or_default().push(deployment);
    }
    let apps = tx.applications(team).await?.into_iter();
    Ok(apps.map(|app| render(context, &current.remove(&app.uuid).unwrap_or_default(), app)).collect())
}

pub async fn list(
    State(context): State<Context>,
    caller: Reader,
    mut fields: Fields,
) -> Result<Json<Vec<Application>>> {
    let name = fields.name();
    fields.finish()?;
    let mut apps = all(&context, &mut context.store.read().await?, caller.team).await?;
    apps.retain(|app| name.as_ref().is_none_or(|name| app.name == *name));
    Ok(Json(apps))
}

pub async fn resources(State(context): State<Context>, caller: Reader) -> Result<Json<Vec<Resource>>> {
    let apps = all(&context, &mut context.store.read().await?, caller.team).await?;
    Ok(Json(apps.into_iter().map(Into::into).collect()))
}

pub async fn show(
    State(context): State<Context>,
    caller: Reader,
    Path(uuid): Path<String>,
) -> Result<Json<Application>> {
    let mut tx = context.store.read().await?;
    let app = find(&mut tx, caller.team, &uuid).await?;
    let mut current = tx.unfinished_of(&app).await?;
    current.extend(tx.serving(&app).await?);
    Ok(Json(render(&context, &current, app)))
}

pub async fn events(
    State(context): State<Context>,
    caller: Reader,
    Path(uuid): Path<String>,
    fields: Fields,
) -> Result<Json<Vec<Event>>> {
    let mut tx = context.store.read().await?;
    let app = find(&mut tx, caller.team, &uuid).await?;
    let (skip, take) = fields.page(50)?;
    let events = tx.events(&app, skip, take).await?.into_iter().map(|event| Event {
        id: event.id,
        kind: event.kind,
        message: event.message,
        deployment_uuid: event.deployment_uuid,
        created_at: event.created_at.rfc3339(),
    });
    Ok(Json(events.collect()))
}

pub async fn delete(
    State(context): State<Context>,
    caller: Writer,
    Path(uuid): Path<String>,
    mut fields: Fields,
) -> Result<Json<Message>> {
    let mut tx = context.store.write().await?;
    let app = find(&mut tx, caller.team, &uuid).await?;
    let deletes_volumes = fields.flag("delete_volumes").unwrap_or(false);
    fields.ignore(&["delete_configurations", "delete_connected_networks", "docker_cleanup"]);
    fields.finish()?;
    if deletes_volumes {
        tx.doom_volumes_of(&app).await?;
    }
    tx.delete_application(&app).await?;
    tx.commit().await?;
    Ok(message("Application deletion request queued."))
}

pub async fn previews(
    State(context): State<Context>,
    caller: Reader,
    Path(uuid): Path<String>,
) -> Result<Json<Vec<Application>>> {
    let mut tx = context.store.read().await?;
    let parent = find(&mut tx, caller.team, &uuid).await?;
    let mut apps = all(&context, &mut tx, caller.team).await?;
    apps.retain(|app| app.parent_uuid.as_ref() == Some(&parent.uuid));
    Ok(Json(apps))
}

pub async fn delete_preview(
    State(context): State<Context>,
    caller: Writer,
    Path((uuid, pull_request)): Path<(String, String)>,
) -> Result<Json<Message>> {
    let mut tx = context.store.write().await?;
    let app = find(&mut tx, caller.team, &uuid).await?;
    let preview = tx.preview(&app, id(&pull_request, "Preview")?).await?;
    tx.delete_application(&preview.ok_or(Error::NotFound("Preview"))?).await?;
    tx.commit().await?;
    Ok(message("Preview deletion request queued."))
}

/// `current` holds the application's serving and unfinished deployments.
fn render(context: &Context, current: &[Deployment], app: store::Application) -> Application {
    let serving = current.iter().find(|deployment| deployment.is_serving());
    let replica_status = serving.map(|serving| replicas::status(context, serving)).unwrap_or_default();
    let store::Application { spec, .. } = &app;
    let is_deploying = current.iter().any(|deployment| deployment.kind.replaces_containers());
    Application {
        status: replicas::summary(&replica_status, is_deploying).into(),
        replica_status,
        release: serving.map(|serving| serving.number),
        fqdn: spec.routing.urls(),
        image: spec.source.to_string(),
        ports_exposes: spec.ports_text(),
        replicas: spec.scale.replicas(),
        command: spec.command.clone(),
        configuration: configuration::write(spec, &app.settings),
        server_uuid: spec.server.clone(),
        id: app.id,
        uuid: app.uuid,
        name: app.name,
        description: app.description,
        parent_uuid: app.parent_uuid,
        pull_request_id: app.pull_request,
        environment_id: app.environment_id,
        environment_uuid: app.environment_uuid,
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
