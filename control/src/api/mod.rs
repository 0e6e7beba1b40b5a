//! The REST API. `docs/api.md` is its reference.

mod actions;
mod applications;
mod caller;
mod certificates;
mod clusters;
mod configuration;
mod connections;
mod credentials;
mod deployments;
mod drain;
mod exec;
mod fields;
mod follow;
mod nodes;
mod projects;
mod replicas;
mod saving;
mod schedules;
mod servers;
mod teams;
pub mod types;
mod uploads;
mod variables;
mod volumes;
mod webhooks;

use std::str::FromStr;

use axum::{
    Json, Router,
    extract::State,
    http::StatusCode,
    routing::{MethodFilter, MethodRouter, delete, get, on, patch, post},
};

use tokio::sync::OwnedSemaphorePermit;

use self::types::Message;
use crate::{
    error::{Error, Result},
    hooks,
    serve::Context,
};

pub(crate) fn router(context: Context) -> Router {
    let add =
        |router: Router<_>, (path, handlers): (&str, _)| router.route(&format!("/api/v1{path}"), handlers);
    let outside = Router::new().route("/api/health", get(health));
    let outside = outside.route(&format!("{}/{{app}}", hooks::PATH), post(hooks::receive));
    routes()
        .into_iter()
        .fold(outside, add)
        .fallback(async || (StatusCode::NOT_FOUND, message("Not found.")))
        .method_not_allowed_fallback(async || {
            (StatusCode::METHOD_NOT_ALLOWED, message("Method not allowed."))
        })
        .with_state(context)
}

type Routes = Vec<(&'static str, MethodRouter<Context>)>;

pub(crate) fn routes() -> Routes {
    [team_routes(), application_routes()].concat()
}

fn team_routes() -> Routes {
    let shared = || get(variables::list).post(variables::create);
    let one_shared = || patch(variables::update).delete(variables::delete);
    vec![
        ("/health", get(health)),
        ("/version", get(teams::version)),
        ("/team", get(teams::current)),
        ("/teams", get(teams::list)),
        ("/teams/current", get(teams::current)),
        ("/teams/{team}", get(teams::show)),
        ("/tokens", get(teams::tokens).post(teams::create_token)),
        ("/tokens/{token}", delete(teams::delete_token)),
        ("/projects", get(projects::list).post(projects::create)),
        ("/projects/{project}", get(projects::show).patch(projects::update).delete(projects::delete)),
        ("/projects/{project}/{environment}", get(projects::environment)),
        ("/projects/{project}/environments", get(projects::environments).post(projects::create_environment)),
        (
            "/projects/{project}/environments/{environment}",
            patch(projects::update_environment).delete(projects::delete_environment),
        ),
        ("/clusters", get(clusters::list).post(clusters::create)),
        ("/clusters/{cluster}", get(clusters::show)),
        ("/clusters/{cluster}/facts", get(clusters::facts)),
        ("/servers", get(servers::list).post(servers::add)),
        ("/servers/{server}", get(servers::show).patch(servers::update).delete(servers::remove)),
        ("/servers/{server}/resources", get(servers::resources)),
        ("/servers/{server}/domains", get(servers::domains)),
        ("/servers/{server}/cordon", post(drain::cordon)),
        ("/servers/{server}/uncordon", post(drain::uncordon)),
        ("/servers/{server}/drain", get(drain::progress).post(drain::begin)),
        ("/control-nodes", get(nodes::list)),
        ("/control-nodes/{node}", delete(nodes::remove)),
        ("/team/envs", shared()),
        ("/team/envs/bulk", patch(variables::bulk)),
        ("/team/envs/{variable}", one_shared()),
        ("/projects/{project}/envs", shared()),
        ("/projects/{project}/envs/bulk", patch(variables::bulk)),
        ("/projects/{project}/envs/{variable}", one_shared()),
        ("/projects/{project}/environments/{environment}/envs", shared()),
        ("/projects/{project}/environments/{environment}/envs/bulk", patch(variables::bulk)),
        ("/projects/{project}/environments/{environment}/envs/{variable}", one_shared()),
        ("/registries", get(credentials::registries).post(credentials::set_registry)),
        ("/registries/{registry}", delete(credentials::delete_registry)),
        ("/security/keys", get(credentials::keys).post(credentials::add_key)),
        ("/security/keys/{key}", get(credentials::key).delete(credentials::delete_key)),
        ("/master-key/rotate", post(credentials::rotate_master_key)),
        ("/certificates", get(certificates::list).post(certificates::upload)),
        ("/certificates/retry", post(certificates::retry)),
        ("/certificates/{certificate}", delete(certificates::delete)),
        ("/volumes", get(volumes::list)),
        ("/volumes/{volume}", delete(volumes::delete)),
        ("/uploads", post(uploads::create)),
    ]
}

fn application_routes() -> Routes {
    // Scripts written before Coolify 4.2 use GET.
    let act = MethodFilter::GET.or(MethodFilter::POST);
    vec![
        ("/resources", get(applications::resources)),
        ("/applications", get(applications::list)),
        ("/applications/dockerimage", post(saving::create)),
        ("/applications/dockerfile", post(saving::create)),
        ("/applications/public", post(saving::create)),
        ("/applications/private-deploy-key", post(saving::create)),
        ("/applications/apply", post(saving::apply)),
        ("/applications/{app}", get(applications::show).patch(saving::update).delete(applications::delete)),
        ("/applications/{app}/events", get(applications::events)),
        ("/applications/{app}/logs", get(replicas::logs)),
        ("/applications/{app}/logs/follow", get(follow::logs)),
        ("/applications/{app}/exec", get(exec::open)),
        ("/applications/{app}/releases", get(deployments::releases)),
        ("/applications/{app}/envs", get(variables::list).post(variables::create).patch(variables::update)),
        ("/applications/{app}/envs/bulk", patch(variables::bulk)),
        ("/applications/{app}/envs/{variable}", delete(variables::delete)),
        ("/applications/{app}/connections", get(connections::list).post(connections::create)),
        ("/applications/{app}/connections/{connection}", delete(connections::delete)),
        ("/applications/{app}/webhook", get(webhooks::show)),
        ("/applications/{app}/webhook/rotate", post(webhooks::rotate)),
        ("/applications/{app}/webhook/deliveries", get(webhooks::deliveries)),
        ("/applications/{app}/previews", get(applications::previews)),
        ("/applications/{app}/previews/{pull_request}", delete(applications::delete_preview)),
        ("/applications/{app}/scheduled-tasks", get(schedules::list).post(schedules::create)),
        ("/applications/{app}/scheduled-tasks/{task}", patch(schedules::update).delete(schedules::delete)),
        ("/applications/{app}/scheduled-tasks/{task}/execute", post(schedules::execute)),
        ("/applications/{app}/scheduled-tasks/{task}/executions", get(schedules::executions)),
        ("/applications/{app}/start", on(act, actions::start)),
        ("/applications/{app}/restart", on(act, actions::restart)),
        ("/applications/{app}/stop", on(act, actions::stop)),
        ("/applications/{app}/rollback", post(actions::rollback)),
        ("/applications/{app}/scale", post(actions::scale)),
        ("/deploy", on(act, actions::deploy)),
        ("/deployments", get(deployments::list)),
        ("/deployments/{deployment}", get(deployments::show)),
        ("/deployments/{deployment}/cancel", post(deployments::cancel)),
        ("/deployments/applications/{app}", get(deployments::history)),
    ]
}

/// A load balancer should pass over a node that has no database.
async fn health(State(context): State<Context>) -> Result<&'static str> {
    context.store.require_present().map(|()| "OK")
}

type Created<T> = (StatusCode, Json<T>);

fn created<T>(body: T) -> Result<Created<T>> {
    Ok((StatusCode::CREATED, Json(body)))
}

fn message(text: &str) -> Json<Message> {
    Json(Message { message: text.into(), ..Message::default() })
}

/// Text that cannot be an id is the id of nothing.
fn id<T: FromStr>(text: &str, what: &'static str) -> Result<T> {
    text.parse().map_err(|_| Error::NotFound(what))
}

/// Leave to hold a connection for long. There are fewer than connections, so other requests always have room.
fn session(context: &Context) -> Result<OwnedSemaphorePermit> {
    let full = |_| Error::Busy("Too many terminals, followed logs and uploads are open.".into());
    context.sessions.clone().try_acquire_owned().map_err(full)
}
