//! The REST API. `docs/api.md` is its reference, and [`routes`] its table.

mod actions;
mod applications;
mod audit;
mod backups;
mod billing;
mod certificates;
mod channels;
mod cloud;
mod clusters;
mod configuration;
mod connections;
mod credentials;
mod deployments;
mod drain;
mod events;
mod exec;
mod fields;
mod follow;
mod front;
mod gate;
mod insight;
mod nodes;
mod openapi;
mod people;
mod projects;
mod replicas;
mod routes;
mod saving;
mod schedules;
mod servers;
mod settings;
mod stacks;
mod uploads;
mod variables;
mod volumes;
mod webhooks;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::Request,
    http::StatusCode,
    routing::{MethodFilter, get, on, post},
};

pub use self::front::{Backend, Counted, Front};
use self::gate::Gate;
#[cfg(test)]
pub(crate) use self::gate::Route;
pub(crate) use self::routes::routes;
#[cfg(test)]
pub(crate) use self::stacks::templates::CATALOGUE;
use crate::{
    billing::webhook,
    error::Result,
    hooks,
    serve::Context,
    types::{self, Message},
};
pub use crate::{
    http::Peer,
    model::{Need, Place, Rights},
};

pub const BASE: &str = "/api/v1";

pub(crate) fn router(context: Context) -> Router {
    let (gate, node) = (Gate::new(context.clone()), context.clone());
    let mut router = Router::new()
        .route("/api/health", get(async move || health(&node)))
        .route(&format!("{}/{{app}}", hooks::PATH), post(hooks::receive))
        .route(webhook::PATH, post(webhook::receive))
        .with_state(context);
    for route in routes().into_iter().map(Arc::new) {
        let method = MethodFilter::try_from(route.method.clone()).expect("every route has a usual method");
        let (path, gate) = (format!("{BASE}{}", route.path), gate.clone());
        router = router.route(&path, on(method, move |request: Request| gate.pass(route, request)));
    }
    router.fallback(async || (StatusCode::NOT_FOUND, message("Not found."))).method_not_allowed_fallback(
        async || (StatusCode::METHOD_NOT_ALLOWED, message("Method not allowed.")),
    )
}

/// A load balancer should pass over a node that has no database.
pub(crate) fn health(context: &Context) -> Result<&'static str> {
    context.store.require_present().map(|()| "OK")
}

fn message(text: &str) -> Json<Message> {
    Json(Message { message: text.into(), ..Message::default() })
}
