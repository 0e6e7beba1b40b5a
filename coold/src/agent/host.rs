//! Brings up all that keeps serving with no control plane: the mesh, DNS, the network and containers.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result};
use coolmesh_mesh::{Credentials, Mesh};
use coolmesh_schema::{VERSION, enrolment::Enrolment, facts::HostFact, secret::Secret};
use tokio::task::JoinSet;

use super::names;
use crate::{
    data_dir::{self, DataDir, Entry},
    discovery::{Registry, withhold_superseded},
    dns::{Dns, HostResolvers},
    runtime::Runtime,
    settings::Settings,
};

pub struct Host {
    pub mesh: Mesh,
    pub dns: Dns,
    pub registry: Arc<Registry>,
    pub runtime: Option<Arc<Runtime>>,
}

impl Host {
    pub async fn start(
        dir: &DataDir,
        settings: &Settings,
        enrolment: &Enrolment,
        key: Secret,
        tasks: &mut JoinSet<()>,
    ) -> Result<Self> {
        let mesh_address = settings.mesh_address()?;
        // Containers wait on DNS, so it comes up before anything slow.
        let mesh = start_mesh(dir, enrolment, key, mesh_address).await?;
        let (dns, rules) = names::start(dir, settings, enrolment, &mesh, tasks).await?;

        let registry = Registry::open(dir.path(Entry::Registrations), mesh.clone())?;
        let runtime = if settings.has_runtime() {
            Some(
                Runtime::start(dir, settings, enrolment, &registry, HostResolvers::read().search, tasks)
                    .await?,
            )
        } else {
            None
        };
        let host = HostFact {
            name: enrolment.name.clone(),
            region: enrolment.region.clone(),
            subnet: enrolment.subnet,
            mesh_address,
            wireguard: runtime.as_ref().map(|runtime| runtime.network.wireguard_fact()),
            version: VERSION.into(),
            resources: None,
        };
        registry.announce(host).await;
        tasks.spawn(registry.clone().keep_up());
        if let Some(runtime) = &runtime {
            runtime.network.firewall.share(rules);
            tasks.spawn(withhold_superseded(registry.clone()));
            tasks.spawn(runtime.network.clone().publish(registry.clone()));
        }

        Ok(Self { mesh, dns, registry, runtime })
    }
}

async fn start_mesh(
    dir: &DataDir,
    enrolment: &Enrolment,
    key: Secret,
    advertise: SocketAddr,
) -> Result<Mesh> {
    // Behind one-to-one NAT, as on many clouds, the advertised address is on no link.
    let listen = match advertise.ip() {
        ip if ip.is_loopback() => ip,
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let data_dir = dir.path(Entry::Mesh);
    data_dir::make_dir(&data_dir)?;
    let config = coolmesh_mesh::Config {
        data_dir,
        bind: SocketAddr::new(listen, advertise.port()),
        advertise,
        credentials: Credentials {
            ca: enrolment.ca.clone(),
            certificate: enrolment.certificate.clone(),
            key,
        },
        seeds: enrolment.seeds.clone(),
    };
    Mesh::start(config).await.context("cannot start the mesh")
}
