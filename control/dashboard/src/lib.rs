//! The dashboard: pages rendered on the server, and kept current by server-sent events.
//!
//! It is a client of the API, in the same process, and calls it with the browser's own session. So it has no
//! store and decides no right, and what it does is audited like any other request.
//!
//! A page is one function. Run for a GET, it gives the document. Run for a POST, it declares the form that
//! was sent. Run again and again for a stream, it gives the parts that have changed.

#[macro_use]
mod ui;

mod api;
mod assets;
mod browser;
mod context;
mod form;
mod live;
mod pages;
mod relay;
mod respond;
mod tail;

use axum::{
    Router,
    routing::{any, get},
};
pub use coolmesh_control::api::Backend;

/// Whatever is not a page goes to the API.
pub fn router(backend: Backend) -> Router {
    let mut router = Router::new()
        .route("/assets/{version}/{name}", get(assets::serve))
        .route("/apps/{app}/terminal/socket", get(relay::terminal))
        .route("/audit/{scope}/export", get(relay::export));
    for route in pages::routes() {
        let path = route.path;
        router = router.route(path, any(move |backend, request| respond::to(backend, route, request)));
    }
    router.fallback(relay::rest).with_state(backend)
}
