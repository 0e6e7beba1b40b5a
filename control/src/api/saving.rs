//! Creating and changing applications, for real or as a dry run.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use coolmesh_schema::names::Namespace;

use super::{
    applications::find,
    caller::Writer,
    configuration::{Configuration, IMAGE},
    fields::{Fields, required, set},
    id, projects, servers,
    types::{ApplicationSaved, ClusterId, Plan, PlannedServer, TeamId},
    variables,
};
use crate::{
    deploy::Survey,
    error::{Error, Result},
    ids::{DeploymentId, random_text},
    model::{Ability, Origin},
    serve::Context,
    store::{Application, Cause, Environment, Scope, Tx},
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
    Existing(Box<Application>),
}

/// Coolify has a route for each kind of source. The fields say which it is, so here they are one.
pub async fn create(State(context): State<Context>, caller: Writer, mut fields: Fields) -> Result<Saved> {
    let mut tx = context.store.write().await?;
    let environment = Location::read(&mut fields).environment(&mut tx, caller.team).await?;
    let name = fields.name();
    save(&context, tx, &caller, Target::New(environment), name, fields).await
}

pub async fn apply(State(context): State<Context>, caller: Writer, mut fields: Fields) -> Result<Saved> {
    let mut tx = context.store.write().await?;
    let environment = Location::read(&mut fields).environment(&mut tx, caller.team).await?;
    let Some(name) = fields.name() else { return Err(fields.lacking("name", "it is required")) };
    let existing = tx.application_named(&environment, &name).await?;
    let target = existing.map_or(Target::New(environment), |app| Target::Existing(app.into()));
    save(&context, tx, &caller, target, Some(name), fields).await
}

pub async fn update(
    State(context): State<Context>,
    caller: Writer,
    Path(uuid): Path<String>,
    mut fields: Fields,
) -> Result<Saved> {
    let mut tx = context.store.write().await?;
    let app = find(&mut tx, caller.team, &uuid).await?;
    if app.parent_uuid.is_some() {
        return Err(Error::Refused("A preview follows its application's settings; change those.".into()));
    }
    if let Some(matches) = Location::read(&mut fields).matches(&mut tx, caller.team).await?
        && !matches.iter().any(|environment| environment.uuid == app.environment_uuid)
    {
        fields.refuse("environment_uuid", "an application cannot move to another environment");
    }
    let name = fields.name();
    save(&context, tx, &caller, Target::Existing(app.into()), name, fields).await
}

async fn save(
    context: &Context,
    mut tx: Tx,
    caller: &Writer,
    target: Target,
    name: Option<String>,
    mut fields: Fields,
) -> Result<Saved> {
    let (cluster, before) = match &target {
        Target::New(environment) => (&environment.cluster_uuid, None),
        Target::Existing(app) => {
            let (spec, settings, secrets) = (app.spec.clone(), app.settings.clone(), tx.secrets(app)?);
            (&app.cluster_uuid, Some(Configuration { spec, settings, secrets }))
        }
    };
    let sets_secret = fields.has_any("manual_webhook_secret_");
    let Some(mut after) = Configuration::read(&mut fields, before.clone()) else {
        return Err(fields.lacking(IMAGE, "give an image, a repository, an upload or a Dockerfile"));
    };
    read_references(&mut tx, caller.team, cluster, &mut fields, &mut after).await?;
    let (description, env) = (fields.description(), variables::of_application(&mut fields));
    let [deploy, is_forced, is_dry] =
        ["instant_deploy", "force", "dry_run"].map(|name| fields.flag(name).unwrap_or(false));
    let sets_command = match &before {
        Some(before) => before.spec.commands() != after.spec.commands(),
        None => after.spec.commands().iter().any(Option::is_some),
    };
    if (deploy || sets_command || sets_secret) && !is_dry {
        caller.require(Ability::Deploy)?;
    }
    fields.finish()?;

    let (created, Configuration { spec, settings, secrets }) = (before.is_none(), after);
    let mut app = match target {
        Target::New(environment) => {
            let name = name.clone().unwrap_or_else(|| format!("app-{}", random_text(8)));
            tx.create_application(caller.team, &environment.uuid, &name, &spec).await?
        }
        Target::Existing(app) => *app,
    };
    set(&mut app.name, name);
    set(&mut app.description, description);
    (app.spec, app.settings) = (spec, settings);
    tx.update_application(&app).await?;
    tx.set_secrets(&app, &secrets).await?;
    tx.record(&app.uuid, None, "application.saved", if created { "Created" } else { "Saved its settings" })
        .await?;
    tx.set_variables(&Scope::Application(app.uuid.clone()), "env", &env).await?;

    let (uuid, domains) = (app.uuid.clone(), app.spec.routing.urls());
    let mut saved = ApplicationSaved { uuid, created, domains, deployment_uuid: None, plan: None };
    if deploy || is_dry {
        saved.deployment_uuid = Some(tx.queue_deploy(&app, Cause { is_forced, ..Cause::default() }).await?);
    }
    if let Some(deployment) = saved.deployment_uuid.take_if(|_| is_dry) {
        saved.plan = Some(plan(context, &mut tx, caller.team, &deployment).await?);
        return Ok((StatusCode::OK, Json(saved)));
    }
    let upload = app
        .spec
        .source
        .build()
        .and_then(|it| if let Origin::Upload(id) = &it.origin { Some(id) } else { None });
    tx.use_upload(&app, upload).await?;
    tx.commit().await?;
    Ok((if created { StatusCode::CREATED } else { StatusCode::OK }, Json(saved)))
}

/// The fields that name other rows, each of which must be the team's.
async fn read_references(
    tx: &mut Tx,
    team: TeamId,
    cluster: &ClusterId,
    fields: &mut Fields,
    configuration: &mut Configuration,
) -> Result<()> {
    match fields.clearable::<String>("server_uuid") {
        Some(Some(uuid)) => {
            let server = servers::find(tx, team, &uuid).await?;
            if server.cluster_uuid != *cluster {
                fields.refuse("server_uuid", "the server is not in the environment's cluster");
            }
            configuration.spec.server = Some(server.uuid);
        }
        Some(None) => configuration.spec.server = None,
        None => {}
    }
    let key = &mut configuration.settings.private_key;
    match fields.clearable::<String>("private_key_uuid") {
        Some(Some(uuid)) => *key = Some(tx.private_key(team, &id(&uuid, "Private key")?).await?.uuid),
        Some(None) => *key = None,
        None => {}
    }
    Ok(())
}

async fn plan(context: &Context, tx: &mut Tx, team: TeamId, deployment: &DeploymentId) -> Result<Plan> {
    let deployment = tx.deployment(team, deployment).await?;
    let Survey { hosts, plan, .. } =
        Survey::make(tx, &context.fleet.view(&deployment.cluster_uuid), &deployment).await?;
    let servers = hosts.into_iter().zip(plan.verdicts).map(|(host, verdict)| PlannedServer {
        name: host.name,
        region: host.region.to_string(),
        replicas: verdict.replicas,
        obstacle: verdict.obstacle,
    });
    let spec = &deployment.spec;
    Ok(Plan {
        source: spec.source.to_string(),
        builds: deployment.needs_build(),
        strategy: spec.strategy.name().into(),
        servers: servers.collect(),
        problem: plan.misfit.map(|misfit| misfit.to_string()),
    })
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
