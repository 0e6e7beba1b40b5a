//! Starts DNS so that no query is lost between one agent and the next.

use anyhow::Result;
use coolmesh_mesh::Mesh;
use coolmesh_schema::enrolment::Enrolment;
use tokio::task::JoinSet;

use crate::{
    data_dir::{self, DataDir, Entry},
    dns::{
        Config, Dns, SharedRules, Sockets, Upstreams,
        standby::{self, Orders, Standby},
    },
    settings::Settings,
};

/// Gives the server, and the rules that it goes by, for the firewall to keep up to date.
pub async fn start(
    dir: &DataDir,
    settings: &Settings,
    enrolment: &Enrolment,
    mesh: &Mesh,
    tasks: &mut JoinSet<()>,
) -> Result<(Dns, SharedRules)> {
    let (address, folder) = (settings.dns_bind(enrolment.subnet), dir.path(Entry::Runtime));
    let (rules, view) = (SharedRules::read(&folder)?, mesh.view().clone());
    let config = Config {
        host: mesh.id().clone(),
        pool: enrolment.pool,
        subnet: enrolment.subnet,
        has_overlay: settings.has_runtime(),
        upstreams: settings.dns_upstream.clone().map(Upstreams::Fixed).unwrap_or_default(),
        rules: rules.clone(),
    };
    if !settings.has_runtime() {
        return Ok((Dns::start(&Sockets::bind(address)?, &config, view)?, rules));
    }
    data_dir::make_dir(&folder)?;
    let sockets = standby::inherit(&folder, address).await?;
    let dns = Dns::start(&sockets, &config, view.clone())?;
    let orders = Orders { config, folder, replica: dir.path(Entry::Mesh) };
    tasks.spawn(Standby { orders, sockets, view }.post().await);
    Ok((dns, rules))
}
