//! Servers that are rented from a provider: one small interface, and the loop that drives it.

mod digitalocean;
mod driver;
mod hetzner;
mod rest;

use std::time::Duration;

use async_trait::async_trait;
use coolmesh_schema::{names::HostId, secret::Secret};
use serde::{Deserialize, Serialize};

pub use self::driver::run;
use self::{digitalocean::DigitalOcean, hetzner::Hetzner, rest::Rest};
use crate::{
    error::Error,
    serve::Endpoints,
    types::{CloudLocation, CloudProvider, CloudSize},
};

/// The label, or the start of the tag, by which a machine is found again.
const MARK: &str = "coolmesh-server";

/// What a user asks for, in the provider's own names.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Wish {
    pub location: String,
    pub size: String,
    /// With none, Debian 12.
    pub image: Option<String>,
    pub ssh_keys: Vec<String>,
    pub is_builder: bool,
}

pub struct Order<'a> {
    pub server: &'a HostId,
    pub name: &'a str,
    pub wish: &'a Wish,
    pub user_data: &'a Secret,
}

/// A machine, as its provider describes it.
pub struct Remote {
    pub id: i64,
    pub is_running: bool,
    pub address: Option<String>,
}

pub enum Action {
    Running,
    Done,
    Failed(String),
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// It was not carried out, and may be repeated after this long.
    #[error("the provider limits our requests, for {} s more", .0.as_secs())]
    Limited(Duration),
    /// It was never sent.
    #[error("the provider cannot be reached: {0}")]
    Unsent(String),
    /// It was not carried out.
    #[error("the provider refused: {0}")]
    Refused(String),
    #[error("the provider refused: {0}")]
    NotFound(String),
    /// It may have been carried out.
    #[error("the provider gave no clear answer: {0}")]
    Unknown(String),
}

type Answer<T> = Result<T, Fault>;

#[async_trait]
pub trait Provider: Send + Sync {
    async fn locations(&self) -> Answer<Vec<CloudLocation>>;
    async fn sizes(&self) -> Answer<Vec<CloudSize>>;
    /// Sent once, as neither provider has an idempotency key. Gives the machine's id, and its action's.
    async fn create(&self, order: Order<'_>) -> Answer<(i64, Option<i64>)>;
    async fn action(&self, id: i64) -> Answer<Action>;
    /// The machine that carries this server's mark.
    async fn find(&self, server: &HostId) -> Answer<Option<Remote>>;
    async fn get(&self, id: i64) -> Answer<Remote>;
    /// It is gone only when `get` says so.
    async fn delete(&self, id: i64) -> Answer<()>;
}

pub fn connect(
    endpoints: &Endpoints,
    provider: CloudProvider,
    token: Secret,
) -> anyhow::Result<Box<dyn Provider>> {
    Ok(match provider {
        CloudProvider::Hetzner => Box::new(Hetzner(Rest::new(format!("{}/v1", endpoints.hetzner), token)?)),
        CloudProvider::DigitalOcean => {
            Box::new(DigitalOcean(Rest::new(format!("{}/v2", endpoints.digitalocean), token)?))
        }
    })
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Limited(pause) => Self::Limited(pause.as_secs()),
            other => Self::Refused(format!("That did not work: {other}.")),
        }
    }
}
