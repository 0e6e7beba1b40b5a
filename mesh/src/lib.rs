//! Membership and replicated facts.

mod view;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use coolmesh_schema::{
    facts::{Change, Member, Position},
    names::HostId,
    primitives::{Cursor, WatchPage},
    secret::Secret,
};
pub use view::{SharedView, View};

#[derive(Debug, Clone)]
pub struct Config {
    pub data_dir: PathBuf,
    pub bind: SocketAddr,
    pub advertise: SocketAddr,
    pub credentials: Credentials,
    pub seeds: Vec<SocketAddr>,
}

#[derive(Debug, Clone)]
pub struct Credentials {
    pub ca: String,
    pub certificate: String,
    pub key: Secret,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    Restart,
    Leave,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("the write has not reached this replica in time")]
    Timeout,
    /// The write is past a limit or breaks a rule. Nothing changed.
    #[error("the write is refused: {0}")]
    Refused(String),
    #[error("the mesh is not running")]
    Stopped,
}

#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Rows {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<serde_json::Value>>,
}

pub fn query(_data_dir: &Path, _sql: &str, _max_rows: usize) -> Result<Rows, Error> {
    Err(Error::Stopped)
}

#[derive(Clone)]
pub struct Mesh {
    id: HostId,
    view: SharedView,
}

impl Mesh {
    pub async fn start(_config: Config) -> Result<Mesh, Error> {
        Err(Error::Stopped)
    }
    pub fn id(&self) -> &HostId {
        &self.id
    }
    pub async fn write(&self, _changes: Vec<Change>) -> Result<Position, Error> {
        Err(Error::Stopped)
    }
    pub async fn wait(&self, _position: &Position, _within: Duration) -> Result<(), Error> {
        Err(Error::Stopped)
    }
    pub fn view(&self) -> &SharedView {
        &self.view
    }
    pub fn members(&self) -> Vec<Member> {
        self.view.read().members().cloned().collect()
    }
    pub async fn watch(&self, _cursor: Option<Cursor>, _wait: Duration) -> WatchPage {
        std::future::pending().await
    }
    pub fn add_seeds(&self, _seeds: Vec<SocketAddr>) {}
    pub fn set_certificate(&self, _pem: String) -> Result<(), Error> {
        Err(Error::Stopped)
    }
    pub async fn shutdown(&self, _departure: Departure) {}
}
