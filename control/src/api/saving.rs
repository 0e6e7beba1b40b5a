//! Creating and changing applications, for real or as a dry run.

use coolmesh_schema::names::Namespace;
use serde_json::{Map, Value};

use super::{
    applications::about,
    configuration::{self, Configuration, IMAGE},
    fields::{Fields, required, set},
    gate::{Call, Change, Rows, Saved},
    types::{ApplicationSaved, ClusterId, Plan, PlannedServer},
    variables,
};
use crate::{
    deploy::Survey,
    error::{Error, Result},
    ids::{DeploymentId, random_text},
    model::{Need, Origin, Source, Spec},
    store::{Application, Cause, Environment, Scope},
};

pub const FIELDS: &str = "project_uuid environment_uuid environment_name server_uuid name description
    instant_deploy:boolean force:boolean dry_run:boolean env:map build_env:map
    docker_registry_image_name docker_registry_image_tag upload_uuid git_repository git_branch git_commit_sha
    git_token git_username git_known_hosts private_key_uuid build_pack is_static:boolean base_directory dockerfile
    dockerfile_location dockerfile_target_build build_args:map base_image install_command build_command
    start_command publish_directory static_image static_root build_limits_memory build_limits_cpus
    build_timeout:integer replicas:integer replicas_by_region:map command:string[] ports_exposes ports_mappings
    volumes:string[] limits_memory limits_cpus strategy server_labels:map architecture health_deadline:integer
    stop_grace_period:integer pre_deployment_command post_deployment_command deployment_command_timeout:integer
    domains redirects:map redirect is_force_https_enabled:boolean is_stripprefix_enabled:boolean
    health_check_enabled:boolean health_check_type health_check_path health_check_command health_check_port
    health_check_interval:integer health_check_timeout:integer health_check_retries:integer
    is_auto_deploy_enabled:boolean is_preview_deployments_enabled:boolean is_pr_deployments_public_enabled:boolean
    docker_images_to_keep:integer watch_paths preview_url_template manual_webhook_secret_github
    manual_webhook_secret_gitlab manual_webhook_secret_gitea manual_webhook_secret_bitbucket";

/// Where a request says that an application is.
pub struct Location {
    project: Option<String>,
    uuid: Option<String>,
    name: Option<String>,
}

enum Target {
    New(Environment),
    Existing(Box<Application>),
}

/// Coolify has a route for each kind of source. The fields say which it is, so here they are one.
pub async fn create(call: Call, mut fields: Fields) -> Result<Saved<ApplicationSaved>> {
    let mut change = call.write().await?;
    let environment = Location::read(&mut fields).environment(&mut change).await?;
    save(change, Target::New(environment), fields.name(), fields).await
}

pub async fn apply(call: Call, mut fields: Fields) -> Result<Saved<ApplicationSaved>> {
    let mut change = call.write().await?;
    let environment = Location::read(&mut fields).environment(&mut change).await?;
    let Some(name) = fields.name() else { return Err(fields.lacking("name", "it is required")) };
    let existing = change.application_named(&environment, &name).await?;
    let target = existing.map_or(Target::New(environment), |app| Target::Existing(app.into()));
    save(change, target, Some(name), fields).await
}

pub async fn update(call: Call, mut fields: Fields) -> Result<Saved<ApplicationSaved>> {
    let mut change = call.write().await?;
    let app = change.app().await?;
    if app.parent_uuid.is_some() {
        return Err(Error::Refused("A preview follows its application's settings; change those.".into()));
    }
    app.require_own_settings()?;
    Location::read(&mut fields).require_same(&mut change, &app.environment_uuid, &mut fields).await?;
    save(change, Target::Existing(app.into()), fields.name(), fields).await
}

async fn save(
    mut change: Change,
    target: Target,
    name: Option<String>,
    mut fields: Fields,
) -> Result<Saved<ApplicationSaved>> {
    let (cluster, place, before) = match &target {
        Target::New(environment) => (&environment.cluster_uuid, environment.place(), None),
        Target::Existing(app) => {
            let (spec, settings, secrets) = (app.spec.clone(), app.settings.clone(), change.secrets(app)?);
            (&app.cluster_uuid, app.place(), Some(Configuration { spec, settings, secrets }))
        }
    };
    let sets_secret = fields.has_any("manual_webhook_secret_");
    let Some(mut after) = Configuration::read(&mut fields, before.clone()) else {
        return Err(fields.lacking(IMAGE, "give an image, a repository, an upload or a Dockerfile"));
    };
    read_references(&mut change, cluster, &mut fields, &mut after).await?;
    let (description, env) = (fields.description(), variables::of_application(&mut fields));
    let [deploy, is_forced, is_dry] =
        ["instant_deploy", "force", "dry_run"].map(|name| fields.flag(name).unwrap_or(false));
    let needs = needs(before.as_ref(), &after, deploy || sets_secret);
    for need in needs.iter().filter(|_| !is_dry) {
        change.call().rights().require(*need, place)?;
    }
    if needs.contains(&Need::HOST_OPTIONS) {
        change.require_own_cluster(cluster).await?;
    }
    if before.as_ref().is_none_or(|before| before.spec.routing != after.spec.routing) {
        for route in after.spec.routing.actions().keys() {
            change.require_neighbours(&route.host).await?;
        }
    }
    fields.finish()?;

    let Configuration { spec, settings, secrets } = after;
    let (mut app, was) = match target {
        Target::New(environment) => {
            let name = name.clone().unwrap_or_else(|| format!("app-{}", random_text(8)));
            (change.create_application(environment.team_id, &environment.uuid, &name, &spec).await?, None)
        }
        Target::Existing(app) => ((*app).clone(), Some(audited(&app))),
    };
    let created = was.is_none();
    set(&mut app.name, name);
    set(&mut app.description, description);
    (app.spec, app.settings) = (spec, settings);
    change.update_application(&app).await?;
    change.set_secrets(&app, &secrets).await?;
    change
        .record(&app.uuid, None, "application.saved", if created { "Created" } else { "Saved its settings" })
        .await?;
    change.set_variables(&Scope::Application(app.uuid.clone()), "env", &env).await?;

    let (uuid, domains) = (app.uuid.clone(), app.spec.routing.urls());
    let mut saved = ApplicationSaved { uuid, created, domains, deployment_uuid: None, plan: None };
    if deploy || is_dry {
        saved.deployment_uuid =
            Some(change.queue_deploy(&app, Cause { is_forced, ..Cause::default() }).await?);
    }
    if let Some(deployment) = saved.deployment_uuid.take_if(|_| is_dry) {
        saved.plan = Some(plan(&mut change, &deployment).await?);
        return Ok(Saved(false, saved));
    }
    let upload = app
        .spec
        .source
        .build()
        .and_then(|it| if let Origin::Upload(id) = &it.origin { Some(id) } else { None });
    change.use_upload(&app, upload).await?;
    let about = variables::noting(about(&app).changed(&was, &audited(&app)), &env)
        .noting_if(sets_secret, "webhook_secret", "set")
        .noting_if(before.and_then(|it| it.secrets.git) != secrets.git, "git_token", "changed");
    let about = saved.deployment_uuid.iter().fold(about, |about, uuid| about.noting("deployment_uuid", uuid));
    change.commit(about).await?;
    Ok(Saved(created, saved))
}

/// What a change takes, beside the right to configure.
fn needs(before: Option<&Configuration>, after: &Configuration, deploys: bool) -> Vec<Need> {
    let (old, new) = (before.map(|it| &it.spec), &after.spec);
    let sets_command = match old {
        Some(old) => old.commands() != new.commands(),
        None => new.commands().iter().any(Option::is_some),
    };
    // Its webhook goes on deploying, so whoever says what that builds, deploys.
    let followed = |it: &Configuration| {
        let opens_to = (it.settings.has_previews, it.settings.has_fork_previews);
        it.spec.source.git().map(|git| (git.url.clone(), git.branch.clone(), opens_to))
    };
    let redirects_webhook =
        before.is_some_and(|before| followed(after).is_some() && followed(before) != followed(after));
    let local = |spec: &Spec| {
        matches!(&spec.source, Source::Image(image) if image.is_local()).then(|| spec.source.clone())
    };
    let uses_host = new.published.iter().any(|port| old.is_none_or(|old| !old.published.contains(port)))
        || local(new).is_some_and(|image| old.and_then(local) != Some(image));
    let all = [
        (deploys || redirects_webhook, Need::Deploy),
        (sets_command, Need::COMMANDS),
        (uses_host, Need::HOST_OPTIONS),
    ];
    all.into_iter().filter_map(|(applies, need)| applies.then_some(need)).collect()
}

/// What the audit log compares.
fn audited(app: &Application) -> Map<String, Value> {
    let mut fields = configuration::comparable(&app.spec, &app.settings);
    fields.extend([
        ("name".into(), app.name.clone().into()),
        ("description".into(), app.description.clone().into()),
    ]);
    fields
}

/// The fields that name other rows, each of which must be the team's.
async fn read_references(
    rows: &mut Rows,
    cluster: &ClusterId,
    fields: &mut Fields,
    configuration: &mut Configuration,
) -> Result<()> {
    set(&mut configuration.spec.server, server(rows, cluster, fields).await?);
    let key = &mut configuration.settings.private_key;
    match fields.clearable::<String>("private_key_uuid") {
        Some(Some(uuid)) if key.as_ref().is_some_and(|own| own.as_str() == uuid) => {}
        Some(Some(uuid)) => *key = Some(rows.usable_key(&uuid).await?.uuid),
        Some(None) => *key = None,
        None => {}
    }
    Ok(())
}

/// The one that it is to be pinned to. The outer option is whether the field was given.
pub async fn server(
    rows: &mut Rows,
    cluster: &ClusterId,
    fields: &mut Fields,
) -> Result<Option<Option<coolmesh_schema::names::HostId>>> {
    let uuid = match fields.clearable::<String>("server_uuid") {
        Some(Some(uuid)) => uuid,
        other => return Ok(other.map(|_| None)),
    };
    let server = rows.named_server(&uuid).await?;
    if server.cluster_uuid != *cluster {
        fields.refuse("server_uuid", "the server is not in the environment's cluster");
    }
    Ok(Some(Some(server.uuid)))
}

async fn plan(rows: &mut Rows, deployment: &DeploymentId) -> Result<Plan> {
    let deployment = rows.deployment(deployment).await?;
    let view = rows.call().fleet().view(&deployment.cluster_uuid);
    let Survey { hosts, plan, .. } = Survey::make(rows, &view, &deployment).await?;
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
    pub fn read(fields: &mut Fields) -> Self {
        let [project, uuid, name] =
            ["project_uuid", "environment_uuid", "environment_name"].map(|f| fields.parsed(f));
        Self { project, uuid, name }
    }

    pub async fn require_same(
        &self,
        rows: &mut Rows,
        own: &crate::ids::EnvironmentId,
        fields: &mut Fields,
    ) -> Result<()> {
        if self.matches(rows).await?.is_some_and(|matches| matches.iter().all(|it| it.uuid != *own)) {
            fields.refuse("environment_uuid", "it cannot move to another environment");
        }
        Ok(())
    }

    /// The caller's environments that fit, of which there is at least one; `None` if nothing was said.
    async fn matches(&self, rows: &mut Rows) -> Result<Option<Vec<Environment>>> {
        if [&self.project, &self.uuid, &self.name].iter().all(|it| it.is_none()) {
            return Ok(None);
        }
        let mut found = rows.environments().await?;
        if let Some(project) = &self.project {
            let project = rows.known_project(project).await?;
            found.retain(|environment| environment.project_uuid == project.uuid);
        }
        found.retain(|environment| match (&self.uuid, &self.name) {
            (Some(uuid), _) => environment.uuid.as_str() == uuid,
            (None, name) => name.as_ref().is_none_or(|name| environment.name == *name),
        });
        if found.is_empty() { Err(Error::NotFound("Environment")) } else { Ok(Some(found)) }
    }

    /// The only one that fits, or among several, the oldest whose namespace is `default`.
    pub async fn environment(&self, rows: &mut Rows) -> Result<Environment> {
        let mut found = match self.matches(rows).await? {
            Some(found) => found,
            None => rows.environments().await?,
        };
        if found.len() > 1 {
            found.retain(|environment| environment.namespace == Namespace::default());
        }
        let environment = required("environment_uuid", found.into_iter().next())?;
        rows.admit(environment.place(), "Environment").map(|()| environment)
    }
}
