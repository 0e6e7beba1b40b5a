//! Which part of the agent carries out each primitive.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use bytes::Bytes;
use coolmesh_schema::{
    agent::MAX_MESSAGE_BYTES,
    failure::{Failure, FailureKind},
    primitives::{Command, MeshWait, Output, Primitive, VERBS},
};
use tokio::time::Instant;

use super::Fences;
use crate::{
    call::{Call, MAX_JSON_BYTES},
    discovery::{Registry, Replica},
    dns::Dns,
    enrol::Token,
    logging::Journal,
    machine::Machine,
    runtime::Runtime,
};

const RUNTIME_VERBS: [&str; 8] = [
    "images.",
    "builds.",
    "containers.",
    "volumes.",
    "networks.",
    "firewall.",
    "ingress.",
    "host.containers",
];

pub struct Verbs {
    pub replica: Replica,
    pub registry: Arc<Registry>,
    pub dns: Arc<Dns>,
    pub runtime: Option<Arc<Runtime>>,
    pub machine: Machine,
    pub token: Arc<Token>,
    pub journal: Journal,
    pub fences: Fences,
}

impl Verbs {
    pub fn offered(&self) -> impl Iterator<Item = &'static str> {
        let needs_runtime = |verb: &str| RUNTIME_VERBS.iter().any(|family| verb.starts_with(family));
        VERBS.iter().copied().filter(move |verb| match &self.runtime {
            Some(runtime) => runtime.builder.is_some() || !verb.starts_with("builds."),
            None => !needs_runtime(verb),
        })
    }

    pub async fn perform(&self, command: &Command, call: &Call) -> Result<Bytes> {
        let verb = command.verb();
        let runtime = || {
            let message = || format!("primitive {verb} is not supported by host: it runs with --no-runtime");
            self.runtime.as_deref().ok_or_else(|| Failure::new(FailureKind::Invalid, message()))
        };
        let builder = || {
            let message = || format!("primitive {verb} is not supported by host: `builder` is not set");
            runtime()?.builder.as_ref().ok_or_else(|| Failure::new(FailureKind::Invalid, message()))
        };
        match command {
            Command::ImagesPull(it) => reply(it, runtime()?.images.pull(it, call).await?),
            Command::ImagesList(it) => reply(it, runtime()?.images.list().await?),
            Command::ImagesDelete(it) => reply(it, runtime()?.images.delete(it).await?),
            Command::ImagesPrune(it) => reply(it, runtime()?.images.prune(it).await?),
            Command::ImagesShare(it) => reply(it, runtime()?.shares.share(it, call).await?),
            Command::ImagesFetch(it) => reply(it, runtime()?.receiver.fetch(it, call).await?),
            Command::BuildsRun(it) => reply(it, builder()?.run(it, call).await?),
            Command::BuildsPrune(it) => reply(it, builder()?.prune(it).await?),
            Command::ContainersCreate(it) => reply(it, runtime()?.containers.create(it).await?),
            Command::ContainersStart(it) => reply(it, runtime()?.containers.start(&it.id).await?),
            Command::ContainersStop(it) => reply(it, runtime()?.containers.stop(it).await?),
            Command::ContainersRestart(it) => reply(it, runtime()?.containers.restart(it).await?),
            Command::ContainersDelete(it) => reply(it, runtime()?.containers.delete(it).await?),
            Command::ContainersInspect(it) => reply(it, runtime()?.containers.inspect(&it.id).await?),
            Command::ContainersList(it) => reply(it, runtime()?.containers.list().await?),
            Command::ContainersLogs(it) => reply(it, runtime()?.containers.logs(it, call).await?),
            Command::ContainersExec(it) => reply(it, runtime()?.containers.exec(it, call).await?),
            Command::ContainersHealthcheckRun(it) => {
                reply(it, runtime()?.containers.check_health(it, call).await?)
            }
            Command::VolumesCreate(it) => reply(it, runtime()?.volumes.create(it).await?),
            Command::VolumesInspect(it) => reply(it, runtime()?.volumes.inspect(it).await?),
            Command::VolumesList(it) => reply(it, runtime()?.volumes.list(it).await?),
            Command::VolumesDelete(it) => reply(it, runtime()?.volumes.delete(it).await?),
            Command::VolumesExport(it) => reply(it, runtime()?.volumes.export(it, call).await?),
            Command::VolumesImport(it) => reply(it, runtime()?.volumes.import(it, call).await?),
            Command::NetworksCreate(it) => reply(it, runtime()?.network.create(it).await?),
            Command::NetworksList(it) => reply(it, runtime()?.network.list(it).await?),
            Command::NetworksDelete(it) => reply(it, runtime()?.network.delete(it).await?),
            Command::FirewallAllow(it) => reply(it, runtime()?.network.firewall.allow(it).await?),
            Command::FirewallRevoke(it) => reply(it, runtime()?.network.firewall.revoke(it).await?),
            Command::FirewallList(it) => reply(it, runtime()?.network.firewall.list(it).await),
            Command::FirewallReconcile(it) => reply(it, runtime()?.network.reconcile().await?),
            Command::IngressApply(it) => reply(it, runtime()?.ingress.apply(it).await?),
            Command::IngressStop(it) => reply(it, runtime()?.ingress.stop().await?),
            Command::IngressFiles(it) => reply(it, runtime()?.ingress.files(it).await?),
            Command::HostInfo(it) => reply(it, self.machine.describe(self.fences.all()).await?),
            Command::HostStats(it) => reply(it, self.machine.usage().await?),
            Command::HostHistory(it) => reply(it, self.machine.history.lock().read(it)),
            Command::HostContainers(it) => reply(it, runtime()?.containers.usage(it).await?),
            Command::HostJwtSet(it) => reply(it, self.token.set(&it.jwt)?),
            Command::HostRenew(it) => {
                self.machine.require_control_plane()?;
                self.token.stale.notify_one();
                reply(it, Output::default())
            }
            Command::CooldLogs(it) => reply(it, self.journal.read(it, call).await?),
            Command::ServicesRegister(it) => reply(it, self.registry.register(it).await?),
            Command::ServicesUnregister(it) => reply(it, self.registry.unregister(it).await?),
            Command::ServicesEndpoints(it) => reply(it, self.replica.endpoints(it)),
            Command::DnsLookup(it) => reply(it, self.dns.lookup(it)?),
            Command::DnsStats(it) => reply(it, self.dns.stats()),
            Command::CorrosionTables(it) => reply(it, self.replica.tables(it).await?),
            Command::MeshMembers(it) => reply(it, self.replica.mesh.members()),
            Command::MeshWatch(it) => reply(it, self.replica.watch(it, call).await?),
            Command::MeshWait(it) => reply(it, self.wait(it).await?),
            Command::MeshEvict(it) => {
                reply(it, self.replica.mesh.evict(it.eviction.clone()).await.map(|()| Output::default())?)
            }
        }
    }

    async fn wait(&self, request: &MeshWait) -> Result<Output> {
        let deadline = Instant::now() + Duration::from_millis(request.wait_ms);
        for position in &request.positions {
            let arrived =
                self.replica.mesh.wait(position, deadline.saturating_duration_since(Instant::now()));
            arrived.await.with_context(|| format!("write {} of host {}", position.seq, position.origin))?;
        }
        // DNS reads the view itself; the kernel has to be told.
        if let Some(runtime) = &self.runtime {
            runtime.network.follow_facts().await?;
        }
        Ok(Output::default())
    }
}

/// Takes the request so that the compiler checks the reply's type against it.
fn reply<P: Primitive>(_: &P, reply: P::Reply) -> Result<Bytes> {
    let json = serde_json::to_vec(&reply)?;
    anyhow::ensure!(json.len() <= MAX_JSON_BYTES, "the reply is over {} MiB", MAX_MESSAGE_BYTES >> 20);
    Ok(json.into())
}
