//! Applications: saving and reading them.

use std::collections::HashMap;

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use coolmesh_schema::names::Namespace;

use super::{
    app_input,
    caller::{Reader, Writer},
    fields::{Fields, required},
    id, message, projects, replicas, servers,
    types::{Application, ApplicationSaved, Message, Resource, TeamId},
};
use crate::{
    error::{Error, Result},
    model::{Ability, Domain},
    serve::Context,
    store::{self, Deployment, Environment, Tx},
};

type Saved = (StatusCode, Json<ApplicationSaved>);

/// Where a request says that an application is.
struct Location {
    project: Option<String>,
    uuid: Option<String>,
    name: Option<String>,
}

enum Target {
    New(Environment),
    Existing(Box<store::Application>),
}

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

pub async fn create(State(context): State<Context>, caller: Writer, mut fields: Fields) -> Result<Saved> {
    let mut tx = context.store.write().await?;
    let environment = Location::read(&mut fields).environment(&mut tx, caller.team).await?;
    let name = fields.name();
    save(tx, &caller, Target::New(environment), name, fields).await
}

pub async fn apply(State(context): State<Context>, caller: Writer, mut fields: Fields) -> Result<Saved> {
    let mut tx = context.store.write().await?;
    let environment = Location::read(&mut fields).environment(&mut tx, caller.team).await?;
    let Some(name) = fields.name() else { return Err(fields.lacking("name")) };
    let existing = tx.application_named(&environment, &name).await?;
    let target = existing.map_or(Target::New(environment), |app| Target::Existing(app.into()));
    save(tx, &caller, target, Some(name), fields).await
}

pub async fn update(
    State(context): State<Context>,
    caller: Writer,
    Path(uuid): Path<String>,
    mut fields: Fields,
) -> Result<Saved> {
    let mut tx = context.store.write().await?;
    let app = find(&mut tx, caller.team, &uuid).await?;
    if let Some(matches) = Location::read(&mut fields).matches(&mut tx, caller.team).await?
        && !matches.iter().any(|environment| environment.uuid == app.environment_uuid)
    {
        fields.refuse("environment_uuid", "an application cannot move to another environment");
    }
    let name = fields.name();
    save(tx, &caller, Target::Existing(app.into()), name, fields).await
}

pub async fn delete(
    State(context): State<Context>,
    caller: Writer,
    Path(uuid): Path<String>,
) -> Result<Json<Message>> {
    let mut tx = context.store.write().await?;
    let app = find(&mut tx, caller.team, &uuid).await?;
    tx.delete_application(&app).await?;
    tx.commit().await?;
    Ok(message("Application deletion request queued."))
}

async fn save(
    mut tx: Tx,
    caller: &Writer,
    target: Target,
    name: Option<String>,
    mut fields: Fields,
) -> Result<Saved> {
    let (cluster, current) = match &target {
        Target::New(environment) => (&environment.cluster_uuid, None),
        Target::Existing(app) => (&app.cluster_uuid, Some(app.spec.clone())),
    };
    let Some(mut spec) = app_input::spec(&mut fields, current) else {
        return Err(fields.lacking(app_input::IMAGE));
    };
    match fields.clearable::<String>("server_uuid") {
        Some(Some(uuid)) => {
            let server = servers::find(&mut tx, caller.team, &uuid).await?;
            if server.cluster_uuid != *cluster {
                fields.refuse("server_uuid", "the server is not in the environment's cluster");
            }
            spec.server = Some(server.uuid);
        }
        Some(None) => spec.server = None,
        None => {}
    }
    let (description, env) = (fields.description(), app_input::env(&mut fields));
    let deploy = fields.flag("instant_deploy").unwrap_or(false);
    if deploy {
        caller.require(Ability::Deploy)?;
    }
    fields.finish()?;

    let created = matches!(target, Target::New(_));
    let app = match target {
        Target::New(environment) => {
            let name = name.unwrap_or_else(|| format!("docker-image-{}", crate::ids::random_text(8)));
            tx.create_application(&environment, &name, description.flatten().as_deref(), &spec).await?
        }
        Target::Existing(app) => {
            let (name, description) = (name.unwrap_or(app.name), description.unwrap_or(app.description));
            let app = store::Application { name, description, spec, ..*app };
            tx.update_application(&app).await?;
            app
        }
    };
    tx.set_variables(&app, "env", &env).await?;
    let deployment_uuid = if deploy { Some(tx.queue_deployment(&app, false).await?) } else { None };
    tx.commit().await?;
    let saved = ApplicationSaved {
        uuid: app.uuid,
        created,
        domains: Domain::urls(&app.spec.domains),
        deployment_uuid,
    };
    Ok((if created { StatusCode::CREATED } else { StatusCode::OK }, Json(saved)))
}

impl Location {
    fn read(fields: &mut Fields) -> Self {
        let [project, uuid, name] =
            ["project_uuid", "environment_uuid", "environment_name"].map(|f| fields.parsed(f));
        Self { project, uuid, name }
    }

    /// The team's environments that fit, of which there is at least one; `None` if nothing was said.
    async fn matches(&self, tx: &mut Tx, team: TeamId) -> Result<Option<Vec<Environment>>> {
        let mut found = match (&self.project, self.uuid.as_ref().or(self.name.as_ref())) {
            (None, None) => return Ok(None),
            (None, _) => tx.environments(team).await?,
            (Some(project), _) => {
                let project = projects::find(tx, team, project).await?;
                tx.environments_of(&project).await?
            }
        };
        found.retain(|environment| match (&self.uuid, &self.name) {
            (Some(uuid), _) => environment.uuid.as_str() == uuid,
            (None, name) => name.as_ref().is_none_or(|name| environment.name == *name),
        });
        if found.is_empty() { Err(Error::NotFound("Environment")) } else { Ok(Some(found)) }
    }

    /// The only one that fits, or among several, the oldest whose namespace is `default`.
    async fn environment(&self, tx: &mut Tx, team: TeamId) -> Result<Environment> {
        let mut found = match self.matches(tx, team).await? {
            Some(found) => found,
            None => tx.environments(team).await?,
        };
        if found.len() > 1 {
            found.retain(|environment| environment.namespace == Namespace::default());
        }
        required("environment_uuid", found.into_iter().next())
    }
}

/// `current` holds the application's serving and unfinished deployments.
fn render(context: &Context, current: &[Deployment], app: store::Application) -> Application {
    let serving = current.iter().find(|deployment| deployment.is_serving());
    let replica_status = serving.map(|serving| replicas::status(context, serving)).unwrap_or_default();
    let store::Application { spec, .. } = &app;
    Application {
        status: replicas::summary(&replica_status, !current.is_empty()).into(),
        replica_status,
        release: serving.map(|serving| serving.number),
        fqdn: Domain::urls(&spec.domains),
        build_pack: "dockerimage".into(),
        docker_registry_image_name: spec.image.repository().into(),
        docker_registry_image_tag: spec.image_version().into(),
        image: spec.image.to_string(),
        ports_exposes: spec.ports_text(),
        replicas: spec.replicas,
        command: spec.command.clone(),
        health_check_enabled: spec.probe.enabled,
        health_check_path: spec.probe.path.as_ref().map(ToString::to_string),
        health_check_port: spec.probe.port.map(|port| port.to_string()),
        health_check_interval: spec.probe.interval_secs,
        health_check_timeout: spec.probe.timeout_secs,
        health_check_retries: spec.probe.retries,
        health_deadline: spec.health_deadline_secs,
        stop_grace_period: spec.stop_grace_secs,
        server_uuid: spec.server.clone(),
        id: app.id,
        uuid: app.uuid,
        name: app.name,
        description: app.description,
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
