//! The control plane: intent, its API and its controllers.

pub mod api;
pub mod ids;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use coolmesh_schema::secret::Secret;

#[derive(Debug)]
pub struct Initialised {
    pub root_token: Secret,
    pub flux_certificate: PathBuf,
    pub flux_key: PathBuf,
    pub flux_jwt_key: PathBuf,
}

#[derive(Debug, Clone)]
pub struct ServeOptions {
    pub data_dir: PathBuf,
    pub listen: SocketAddr,
    pub enrolment_listen: SocketAddr,
    pub advertise: String,
    pub flux_socket: PathBuf,
    pub flux_port: u16,
}

pub async fn init(_data_dir: &Path) -> anyhow::Result<Initialised> {
    anyhow::bail!("the store is not built yet")
}

pub async fn serve(_options: ServeOptions, _shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
    anyhow::bail!("the server is not built yet")
}
