//! What may be served beside the API, on its port. It is a client like any other, and has no store.

use std::sync::Arc;

use axum::Router;
use tokio::sync::{Semaphore, watch};

/// Gives what the listener serves, which should pass on to the API whatever it does not answer itself.
pub type Front = fn(Backend) -> Router;

#[derive(Clone)]
pub struct Backend {
    pub api: Router,
    /// Changes whenever anything has been saved.
    pub commits: watch::Receiver<()>,
    /// One is held for each connection that stays open.
    pub holds: Arc<Semaphore>,
}

/// Among a request's extensions: it is part of one that has already counted against the user's rate.
#[derive(Clone, Copy)]
pub struct Counted;
