//! Puts the agent together, and runs it until it is told to stop.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow};
use coolmesh_mesh::{Credentials, Departure, Mesh};
use coolmesh_schema::{VERSION, enrolment::Enrolment, facts::HostFact, secret::Secret};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{Notify, watch},
    task::JoinSet,
};

use crate::{
    daemon,
    data_dir::{self, DataDir, Entry},
    discovery::{Registry, Replica},
    dns::{self, Dns, HostResolvers},
    enrol::{self, Membership, Renewal},
    executor::Executor,
    link::Links,
    local,
    runtime::Runtime,
    settings::Settings,
};

pub async fn run(dir: &DataDir, settings: &Settings) -> Result<()> {
    let membership = Membership::load(dir)?;
    let enrolment = membership.enrolment.clone();
    let key = enrol::load_key(dir)?;
    let mesh_address = settings.mesh_address()?;
    let _claim = daemon::claim(dir).await?;
    // The usual soft limit is 1024, and a probe that cannot open a socket fails.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    // Containers wait on DNS, so it comes up before anything slow.
    let mesh = start_mesh(dir, &enrolment, key.clone(), mesh_address).await?;
    let HostResolvers { upstreams, search } = HostResolvers::read();
    let bind = settings.dns_bind(enrolment.subnet);
    let config = dns::Config { bind, host: mesh.id().clone(), pool: enrolment.pool, upstreams };
    let dns = Dns::start(config, mesh.view().clone()).await?;

    let mut tasks = JoinSet::new();
    let registry = Registry::open(dir.path(Entry::Registrations), mesh.clone())?;
    let runtime = if settings.has_runtime() {
        Some(Runtime::start(dir, settings, &enrolment, &registry, search, &mut tasks).await?)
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
    };
    registry.announce(host).await;
    tasks.spawn(registry.clone().keep_up());

    let replica = Replica { mesh: mesh.clone(), folder: dir.path(Entry::Mesh) };
    let executor = Executor::new(replica, registry, dns, runtime);
    let (current, enrolments) = watch::channel(enrolment.clone());
    let refused = Arc::new(Notify::new());
    tasks.spawn(Links { executor: executor.clone(), enrolment: enrolments, refused: refused.clone() }.run());
    tasks.spawn(
        Renewal { dir: dir.clone(), key, mesh: mesh.clone(), mesh_address, current, refused }.run(membership),
    );
    tasks.spawn(local::serve(dir, executor.clone())?);
    tracing::info!("coold {VERSION} is running as {enrolment}");

    let (departure, outcome) = tokio::select! {
        _ = terminate.recv() => (Departure::Restart, Ok(())),
        _ = interrupt.recv() => (Departure::Restart, Ok(())),
        () = executor.leave.cancelled() => (Departure::Leave, Ok(())),
        // An agent with a part missing would look well and be wrong.
        () = mesh.stopped() => (Departure::Restart, Err(anyhow!("the mesh stopped"))),
        ended = tasks.join_next() => (Departure::Restart, Err(anyhow!("a part of the agent stopped: {ended:?}"))),
    };
    tasks.shutdown().await;
    mesh.shutdown(departure).await;
    outcome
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
