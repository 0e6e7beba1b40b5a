//! Puts the agent together, and runs it until it is told to stop.

mod host;

use std::sync::Arc;

use anyhow::{Result, anyhow};
use coolmesh_mesh::Departure;
use coolmesh_schema::VERSION;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{Notify, watch},
    task::JoinSet,
};

use self::host::Host;
use crate::{
    daemon,
    data_dir::{DataDir, Entry},
    discovery::Replica,
    enrol::{self, Membership, Renewal},
    executor::Executor,
    link::Links,
    local,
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

    let mut tasks = JoinSet::new();
    let Host { mesh, dns, registry, runtime } =
        Host::start(dir, settings, &enrolment, key.clone(), &mut tasks).await?;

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
