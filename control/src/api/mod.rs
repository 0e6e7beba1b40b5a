//! The REST API. `docs/api.md` is its reference.

mod app_input;
mod applications;
mod caller;
mod clusters;
mod deployments;
mod fields;
mod projects;
mod replicas;
mod servers;
mod teams;
pub mod types;
mod variables;

use std::str::FromStr;

use axum::{
    Json, Router,
    http::StatusCode,
    routing::{MethodFilter, MethodRouter, delete, get, on, patch, post},
};

use self::types::Message;
use crate::{
    error::{Error, Result},
    serve::Context,
};

pub(crate) fn router(context: Context) -> Router {
    let add =
        |router: Router<_>, (path, handlers): (&str, _)| router.route(&format!("/api/v1{path}"), handlers);
    routes()
        .into_iter()
        .fold(Router::new().route("/api/health", get(health)), add)
        .fallback(async || (StatusCode::NOT_FOUND, message("Not found.")))
        .method_not_allowed_fallback(async || {
            (StatusCode::METHOD_NOT_ALLOWED, message("Method not allowed."))
        })
        .with_state(context)
}

pub(crate) fn routes() -> Vec<(&'static str, MethodRouter<Context>)> {
    // Scripts written before Coolify 4.2 use GET.
    let act = MethodFilter::GET.or(MethodFilter::POST);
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
        ("/resources", get(applications::resources)),
        ("/applications", get(applications::list)),
        ("/applications/dockerimage", post(applications::create)),
        ("/applications/apply", post(applications::apply)),
        (
            "/applications/{app}",
            get(applications::show).patch(applications::update).delete(applications::delete),
        ),
        ("/applications/{app}/logs", get(replicas::logs)),
        ("/applications/{app}/releases", get(deployments::releases)),
        ("/applications/{app}/envs", get(variables::list).post(variables::create).patch(variables::update)),
        ("/applications/{app}/envs/bulk", patch(variables::bulk)),
        ("/applications/{app}/envs/{variable}", delete(variables::delete)),
        ("/applications/{app}/start", on(act, deployments::start)),
        ("/applications/{app}/restart", on(act, deployments::restart)),
        ("/applications/{app}/stop", on(act, deployments::stop)),
        ("/deploy", on(act, deployments::deploy)),
        ("/deployments", get(deployments::list)),
        ("/deployments/{deployment}", get(deployments::show)),
        ("/deployments/applications/{app}", get(deployments::history)),
    ]
}

async fn health() -> &'static str {
    "OK"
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
