//! Carries out primitives, whoever asked.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use bytes::Bytes;
use coolmesh_schema::{
    agent::MAX_MESSAGE_BYTES,
    failure::{Failure, FailureKind},
    primitives::{Command, MeshWait, Output, Primitive, VERBS},
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::{
    discovery::{self, Registry},
    dns::Dns,
    runtime::Runtime,
};

const MAX_IN_FLIGHT: usize = 1024;
/// Leaves room for the reply's own fields.
const MAX_REPLY_BYTES: usize = MAX_MESSAGE_BYTES - 1024;
const RUNTIME_VERBS: [&str; 7] =
    ["images.", "containers.", "volumes.", "networks.", "firewall.", "ingress.", "host.containers"];

pub struct Executor {
    replica: discovery::Replica,
    registry: Arc<Registry>,
    dns: Dns,
    runtime: Option<Arc<Runtime>>,
    slots: Arc<Semaphore>,
    /// Cancelled when the operator takes this host out of its cluster.
    pub leave: CancellationToken,
}

/// Room for one request.
pub struct Slot {
    executor: Arc<Executor>,
    _permit: OwnedSemaphorePermit,
}

impl Executor {
    pub fn new(
        replica: discovery::Replica,
        registry: Arc<Registry>,
        dns: Dns,
        runtime: Option<Arc<Runtime>>,
    ) -> Arc<Self> {
        let slots = Arc::new(Semaphore::new(MAX_IN_FLIGHT));
        Arc::new(Self { replica, registry, dns, runtime, slots, leave: CancellationToken::new() })
    }

    /// The verbs that this host offers.
    pub fn verbs(&self) -> impl Iterator<Item = &'static str> {
        let needs_runtime = |verb: &str| RUNTIME_VERBS.iter().any(|family| verb.starts_with(family));
        VERBS.iter().copied().filter(move |verb| self.runtime.is_some() || !needs_runtime(verb))
    }

    pub fn admit(self: &Arc<Self>) -> Result<Slot, Failure> {
        let busy = |_| {
            Failure::new(FailureKind::Unavailable, format!("the host has {MAX_IN_FLIGHT} requests under way"))
        };
        Ok(Slot { _permit: self.slots.clone().try_acquire_owned().map_err(busy)?, executor: self.clone() })
    }

    /// Runs a command to its end even if the caller stops waiting, so that nothing is left half done.
    pub async fn submit(self: &Arc<Self>, request_id: String, command: Bytes) -> Result<Bytes, Failure> {
        let slot = self.admit()?;
        let task = tokio::spawn(async move { slot.execute(&request_id, &command).await });
        task.await.map_err(|error| Failure::new(FailureKind::Failed, error.to_string()))?
    }

    async fn perform(&self, command: Command) -> Result<Bytes> {
        let verb = command.verb();
        let runtime = || {
            let message = || format!("primitive {verb} is not supported by host: it runs with --no-runtime");
            self.runtime.as_deref().ok_or_else(|| Failure::new(FailureKind::Invalid, message()))
        };
        let call = &crate::call::Call::plain();
        match &command {
            Command::ImagesPrune(it) => reply(it, runtime()?.images.prune(it).await?),
            Command::ContainersRestart(it) => reply(it, runtime()?.containers.restart(it).await?),
            Command::ContainersExec(it) => reply(it, runtime()?.containers.exec(it, call).await?),
            Command::ContainersHealthcheckRun(it) => {
                reply(it, runtime()?.containers.check_health(it, call).await?)
            }
            Command::HostContainers(it) => reply(it, runtime()?.containers.usage(it).await?),
            Command::VolumesCreate(it) => reply(it, runtime()?.volumes.create(it).await?),
            Command::VolumesInspect(it) => reply(it, runtime()?.volumes.inspect(it).await?),
            Command::VolumesList(it) => reply(it, runtime()?.volumes.list(it).await?),
            Command::VolumesDelete(it) => reply(it, runtime()?.volumes.delete(it).await?),
            Command::NetworksCreate(it) => reply(it, runtime()?.network.create(it).await?),
            Command::NetworksList(it) => reply(it, runtime()?.network.list(it).await?),
            Command::NetworksDelete(it) => reply(it, runtime()?.network.delete(it).await?),
            Command::FirewallReconcile(it) => reply(it, runtime()?.network.reconcile().await?),
            Command::HostInfo(_) | Command::HostStats(_) | Command::HostJwtSet(_) | Command::CooldLogs(_) => {
                anyhow::bail!("unwritten")
            }
            Command::ImagesPull(it) => reply(it, runtime()?.images.pull_for(it, call).await?),
            Command::ImagesList(it) => reply(it, runtime()?.images.list().await?),
            Command::ImagesDelete(it) => reply(it, runtime()?.images.delete(it).await?),
            Command::ContainersCreate(it) => reply(it, runtime()?.containers.create(it).await?),
            Command::ContainersStart(it) => reply(it, runtime()?.containers.start(&it.id).await?),
            Command::ContainersStop(it) => reply(it, runtime()?.containers.stop(it).await?),
            Command::ContainersDelete(it) => reply(it, runtime()?.containers.delete(it).await?),
            Command::ContainersInspect(it) => reply(it, runtime()?.containers.inspect(&it.id).await?),
            Command::ContainersList(it) => reply(it, runtime()?.containers.list().await?),
            Command::ContainersLogs(it) => reply(it, runtime()?.containers.logs(it, call).await?),
            Command::FirewallAllow(it) => reply(it, runtime()?.network.firewall.allow(it).await?),
            Command::FirewallRevoke(it) => reply(it, runtime()?.network.firewall.revoke(it).await?),
            Command::FirewallList(it) => reply(it, runtime()?.network.firewall.list(it).await),
            Command::IngressApply(it) => reply(it, runtime()?.ingress.apply(it).await?),
            Command::IngressStop(it) => reply(it, runtime()?.ingress.stop().await?),
            Command::ServicesRegister(it) => reply(it, self.registry.register(it).await?),
            Command::ServicesUnregister(it) => reply(it, self.registry.unregister(it).await?),
            Command::ServicesEndpoints(it) => reply(it, self.replica.endpoints(it)),
            Command::DnsLookup(it) => reply(it, self.dns.lookup(it)?),
            Command::DnsStats(it) => reply(it, self.dns.stats()),
            Command::CorrosionTables(it) => reply(it, self.replica.tables(it).await?),
            Command::MeshMembers(it) => reply(it, self.replica.mesh.members()),
            Command::MeshWatch(it) => {
                reply(it, self.replica.mesh.watch(it.cursor.clone(), Duration::from_millis(it.wait_ms)).await)
            }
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

impl Slot {
    pub async fn execute(&self, request_id: &str, command: &[u8]) -> Result<Bytes, Failure> {
        let command =
            Command::parse(command).map_err(|error| Failure::new(FailureKind::Invalid, error.to_string()))?;
        let verb = command.verb();
        self.executor.perform(command).await.map_err(|error| {
            let failure = Failure::new(kind_of(&error), format!("{error:#}"));
            tracing::info!(request_id, verb, cause = failure.message, "a request failed");
            failure
        })
    }
}

/// What a caller may make of an error, judged by its cause.
pub fn kind_of(error: &anyhow::Error) -> FailureKind {
    use coolmesh_mesh::Error as Mesh;
    match error.downcast_ref::<Mesh>() {
        Some(Mesh::Timeout) => FailureKind::Timeout,
        Some(Mesh::Refused(_)) => FailureKind::Invalid,
        Some(Mesh::Busy | Mesh::Stopped | Mesh::Unheard) => FailureKind::Unavailable,
        _ => error.downcast_ref::<Failure>().map_or(FailureKind::Failed, |failure| failure.kind),
    }
}

/// Takes the request so that the compiler checks the reply's type against it.
fn reply<P: Primitive>(_: &P, reply: P::Reply) -> Result<Bytes> {
    let json = serde_json::to_vec(&reply)?;
    anyhow::ensure!(json.len() <= MAX_REPLY_BYTES, "the reply is over {} MiB", MAX_MESSAGE_BYTES >> 20);
    Ok(json.into())
}
