//! Puts the agent together, and runs it until it is told to stop.

mod host;
mod names;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow, ensure};
use coolmesh_mesh::Departure;
use coolmesh_schema::VERSION;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::JoinSet,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::host::Host;
use crate::{
    daemon,
    data_dir::{DataDir, Entry},
    discovery::Replica,
    enrol::{self, Membership, Renewal, Token},
    executor::{Executor, Fences, Verbs},
    link::Links,
    local, logging,
    machine::{self, Machine},
    metrics::{self, Requests},
    settings::Settings,
};

/// For changes under way. With the rest of a shutdown, it fits the ten seconds that `coold stop` gives.
const DRAIN_LIMIT: Duration = Duration::from_secs(6);
/// For their replies to reach Flux.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

pub async fn run(dir: &DataDir, settings: &Settings) -> Result<()> {
    let journal = logging::start(dir, settings);
    let _spans = coolmesh_ops::trace::start("coold")?;
    let membership = Membership::load(dir)?;
    let enrolment = membership.enrolment.clone();
    if let Some(id) = &settings.host_id {
        ensure!(*id == enrolment.host_id, "`host_id` is {id}, but this host joined as {}", enrolment.host_id);
    }
    let key = enrol::load_key(dir)?;
    let mesh_address = settings.mesh_address()?;
    let _claim = daemon::claim(dir).await?;
    let fences = Fences::open(dir.path(Entry::Fences))?;
    // The usual soft limit is 1024, and a probe that cannot open a socket fails.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let mut tasks = JoinSet::new();
    let Host { mesh, dns, registry, runtime } =
        Host::start(dir, settings, &enrolment, key.clone(), &mut tasks).await?;
    if let Some(runtime) = &runtime {
        tasks.spawn(machine::publish_resources(registry.clone(), runtime.clone())?);
    }

    let (dns, requests, open_streams) = (Arc::new(dns), Requests::default(), Gauge::default());
    let token = Arc::new(Token::new(mesh.id().clone(), membership.token_file(dir, settings)));
    let (current, enrolments) = watch::channel(enrolment.clone());
    let verbs = Verbs {
        replica: Replica { mesh: mesh.clone(), folder: dir.path(Entry::Mesh) },
        registry,
        dns: dns.clone(),
        machine: Machine {
            mesh: mesh.clone(),
            runtime: runtime.clone(),
            data_dir: dir.root().into(),
            enrolment: enrolments.clone(),
            history: Arc::default(),
        },
        runtime,
        token: token.clone(),
        journal,
        fences,
    };
    tasks.spawn(verbs.machine.clone().record()?);
    let executor = Executor::new(verbs, requests.clone());
    let scrapes = metrics::Sources {
        requests,
        executor: executor.clone(),
        open_streams: Gauge::clone(&open_streams),
        mesh: mesh.clone(),
        dns: dns.clone(),
        enrolment: enrolments.clone(),
    }
    .router();
    if let Some(address) = settings.metrics_bind {
        tasks.spawn(metrics::serve(address, scrapes.clone()).await?);
    }

    let (closing, leave) = (CancellationToken::new(), CancellationToken::new());
    let links = Links {
        executor: executor.clone(),
        mesh: mesh.clone(),
        token: token.clone(),
        given: settings.fluxes(),
        enrolment: enrolments,
        open_streams,
        closing: closing.clone(),
    };
    let links = AbortOnDropHandle::new(tokio::spawn(links.run()));
    tasks.spawn(
        Renewal { dir: dir.clone(), key, mesh: mesh.clone(), mesh_address, token, current }.run(membership),
    );
    tasks.spawn(local::serve(dir, executor.clone(), leave.clone(), scrapes)?);
    tracing::info!("coold {VERSION} is running as {enrolment}");

    let (departure, outcome) = tokio::select! {
        _ = terminate.recv() => (Departure::Restart, Ok(())),
        _ = interrupt.recv() => (Departure::Restart, Ok(())),
        () = leave.cancelled() => (Departure::Leave, Ok(())),
        // An agent with a part missing would look well and be wrong.
        () = mesh.stopped() => (Departure::Restart, Err(anyhow!("the mesh stopped"))),
        ended = tasks.join_next() => (Departure::Restart, Err(anyhow!("a part of the agent stopped: {ended:?}"))),
    };
    tracing::info!("stopping");
    executor.drain(DRAIN_LIMIT).await;
    closing.cancel();
    tokio::time::timeout(FLUSH_LIMIT, links).await.ok();
    // This tells the DNS standby to take over.
    tasks.shutdown().await;
    dns.drain().await;
    mesh.shutdown(departure).await;
    outcome
}
