//! The one writer of this host's container and endpoint rows.
//!
//! A plain address is published as given, and lives in the replica alone. Any other endpoint is
//! *tracked*: its row is derived, again at every change, from a container's state or from a probe.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use coolmesh_mesh::Mesh;
use coolmesh_schema::{
    facts::{Change, ContainerFact, ContainerState, EndpointFact, Fact, Health, HostFact, Position, Table},
    failure::{Failure, FailureKind},
    names::{ContainerName, EndpointId},
    primitives::{HealthCheck, Registration, ServicesRegister, ServicesUnregister, Written},
};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify};

use super::probe::{Check, Probe};
use crate::{data_dir::Stored, wait::Backoff};

/// A container as the runtime last saw it.
pub struct Observed {
    /// Its health is filled in here.
    pub fact: ContainerFact,
    pub check: Option<Check>,
    /// Differs for each run, so that a restarted container has to pass its probe again.
    pub started_at: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Tracked {
    registration: Registration,
    draining: bool,
}

pub struct Registry {
    mesh: Mesh,
    verdict_changed: Arc<Notify>,
    state: Mutex<State>,
}

struct State {
    host: Option<HostFact>,
    tracked: Stored<BTreeMap<EndpointId, Tracked>>,
    containers: BTreeMap<ContainerName, (Observed, Option<Probe>)>,
    address_probes: BTreeMap<EndpointId, (Ipv4Addr, HealthCheck, Probe)>,
    /// Published as unhealthy, whatever their containers are.
    withheld: BTreeSet<EndpointId>,
}

impl Registry {
    pub fn open(file: PathBuf, mesh: Mesh) -> Result<Arc<Self>> {
        let mut state = State {
            host: None,
            tracked: Stored::open(file)?,
            containers: BTreeMap::new(),
            address_probes: BTreeMap::new(),
            withheld: BTreeSet::new(),
        };
        let verdict_changed = Arc::new(Notify::new());
        let view = mesh.view().read();
        let healthy: BTreeSet<_> = view
            .endpoints_of(mesh.id())
            .filter(|endpoint| endpoint.healthy)
            .map(|endpoint| &endpoint.id)
            .collect();
        state.match_address_probes(|id| healthy.contains(id), &verdict_changed);
        drop(healthy);
        drop(view);
        Ok(Arc::new(Self { mesh, verdict_changed, state: Mutex::new(state) }))
    }

    pub fn mesh(&self) -> &Mesh {
        &self.mesh
    }

    /// Publishes this host's own row. If that fails, `keep_up` tries again.
    pub async fn announce(&self, host: HostFact) {
        self.state.lock().await.host = Some(host);
        if self.republish().await.is_err() {
            self.verdict_changed.notify_one();
        }
    }

    /// Changes a part of the row that was announced.
    pub async fn amend_host(&self, change: impl FnOnce(&mut HostFact)) {
        if let Some(host) = &mut self.state.lock().await.host {
            change(host);
        }
        self.verdict_changed.notify_one();
    }

    pub(super) async fn withhold(&self, endpoints: BTreeSet<EndpointId>) {
        self.state.lock().await.withheld = endpoints;
        self.verdict_changed.notify_one();
    }

    /// Publishes each verdict as it changes, and keeps trying if the replica cannot be written.
    pub async fn keep_up(self: Arc<Self>) {
        let mut recoveries = self.mesh.recoveries();
        loop {
            let mut backoff = Backoff::up_to(Duration::from_secs(10));
            while let Err(error) = self.republish().await {
                tracing::warn!("cannot publish this host's facts: {error:#}");
                backoff.pause().await;
            }
            tokio::select! {
                () = self.verdict_changed.notified() => {}
                Ok(()) = recoveries.changed() => {}
            }
        }
    }

    /// Also deletes containers' endpoints that peers gave back after the disk lost them with their containers.
    async fn republish(&self) -> Result<()> {
        let state = self.state.lock().await;
        let is_stray =
            |row: &&EndpointFact| row.container.is_some() && !state.tracked.get().contains_key(&row.id);
        let strays = {
            let view = self.mesh.view().read();
            view.endpoints_of(self.mesh.id())
                .filter(is_stray)
                .map(|row| delete(Table::Endpoints, &row.id))
                .collect()
        };
        self.publish(&state, strays).await.map(drop)
    }

    pub async fn register(&self, request: &ServicesRegister) -> Result<Written> {
        let mut state = self.state.lock().await;
        for registration in &request.endpoints {
            state.check_container(registration)?;
        }
        let serving: BTreeSet<_> = if request.stage {
            let view = self.mesh.view().read();
            view.endpoints_of(self.mesh.id()).filter(|row| !row.draining).map(|row| row.id.clone()).collect()
        } else {
            BTreeSet::new()
        };
        let is_draining = |it: &Registration| request.stage && !serving.contains(&it.id);
        let (tracked, plain): (Vec<_>, Vec<_>) =
            request.endpoints.iter().partition(|it| it.container.is_some() || it.probe.is_some());
        let store =
            |all: &mut BTreeMap<_, _>| {
                plain.iter().for_each(|it| drop(all.remove(&it.id)));
                all.extend(tracked.iter().map(|&it| {
                    (it.id.clone(), Tracked { registration: it.clone(), draining: is_draining(it) })
                }));
            };
        state.tracked.update(store).await?;
        state.match_address_probes(|_| false, &self.verdict_changed);
        let rows = plain.iter().filter_map(|it| Some(endpoint(it, it.address?, true, is_draining(it))));
        self.written(&state, rows.map(|row| Change::Put(Fact::Endpoint(row))).collect()).await
    }

    pub async fn unregister(&self, request: &ServicesUnregister) -> Result<Written> {
        let mut state = self.state.lock().await;
        let ids: BTreeSet<_> = request.ids.iter().collect();
        let changes = if request.drain {
            let mark = |all: &mut BTreeMap<_, Tracked>| {
                all.iter_mut().for_each(|(id, tracked)| tracked.draining |= ids.contains(id));
            };
            state.tracked.update(mark).await?;
            let view = self.mesh.view().read();
            view.endpoints_of(self.mesh.id())
                .filter(|row| ids.contains(&row.id) && !state.tracked.get().contains_key(&row.id))
                .map(|row| Change::Put(Fact::Endpoint(EndpointFact { draining: true, ..row.clone() })))
                .collect()
        } else {
            state.tracked.update(|all| all.retain(|id, _| !ids.contains(id))).await?;
            state.match_address_probes(|_| false, &self.verdict_changed);
            ids.iter().map(|id| delete(Table::Endpoints, id)).collect()
        };
        self.written(&state, changes).await
    }

    /// The containers that this host has published or has endpoints for, in this run or an earlier one.
    pub async fn known_containers(&self) -> BTreeSet<ContainerName> {
        let state = self.state.lock().await;
        let registered =
            state.tracked.get().values().filter_map(|tracked| tracked.registration.container.clone());
        self.mesh
            .view()
            .read()
            .containers_of(self.mesh.id())
            .map(|row| row.name.clone())
            .chain(registered)
            .collect()
    }

    /// Says that none of the containers that an earlier run published is running.
    pub async fn withdraw_containers(&self) {
        let changes = {
            let (view, own) = (self.mesh.view().read(), self.mesh.id());
            let stopped =
                |row: &ContainerFact| ContainerFact { state: ContainerState::Unknown, ..row.clone() };
            let unhealthy = |row: &EndpointFact| EndpointFact { healthy: false, ..row.clone() };
            let endpoints = view.endpoints_of(own).filter(|row| row.container.is_some()).map(unhealthy);
            let containers = view.containers_of(own).map(stopped).map(Fact::Container);
            containers.chain(endpoints.map(Fact::Endpoint)).map(Change::Put).collect()
        };
        if let Err(error) = self.mesh.write(changes).await {
            tracing::warn!(%error, "cannot withdraw this host's containers");
        }
    }

    /// Records what the runtime sees of a container. When it is gone, so are its endpoints.
    pub async fn observe(&self, name: &ContainerName, seen: Option<Observed>) -> Result<Position> {
        let mut state = self.state.lock().await;
        let mut changes = Vec::new();
        if seen.is_none()
            || state
                .containers
                .get(name)
                .zip(seen.as_ref())
                .is_some_and(|((old, _), new)| old.fact.id != new.fact.id)
        {
            let forget = |all: &mut BTreeMap<EndpointId, Tracked>| {
                let gone =
                    all.extract_if(.., |_, tracked| tracked.registration.container.as_ref() == Some(name));
                gone.map(|(id, _)| delete(Table::Endpoints, &id)).collect()
            };
            changes = state.tracked.update(forget).await?;
        }
        // Only now, so that after a failed write the next look still finds it replaced.
        let before = state.containers.remove(name);
        match seen {
            Some(seen) => {
                let probe = self.probe_for(&seen, before);
                state.containers.insert(name.clone(), (seen, probe));
            }
            None => changes.push(delete(Table::Containers, name)),
        }
        self.publish(&state, changes).await
    }

    /// The row that this host last published for this container, if it has not restarted since.
    pub fn published(&self, container: &ContainerFact) -> Option<ContainerFact> {
        let view = self.mesh.view().read();
        let mut rows = view.containers_of(self.mesh.id());
        rows.find(|row| row.id == container.id && row.restarts == container.restarts).cloned()
    }

    fn probe_for(&self, seen: &Observed, before: Option<(Observed, Option<Probe>)>) -> Option<Probe> {
        let check = seen.check.clone().filter(|_| seen.fact.state == ContainerState::Running)?;
        let was_healthy = match before {
            Some((old, Some(probe))) if old.started_at == seen.started_at => return Some(probe),
            Some(_) => false,
            // coold has just started: a container that was serving stays in DNS until it fails.
            None => self.published(&seen.fact).is_some_and(|row| row.is_serving()),
        };
        Some(Probe::start(check, was_healthy, self.verdict_changed.clone()))
    }

    async fn written(&self, state: &State, changes: Vec<Change>) -> Result<Written> {
        Ok(Written { output: String::new(), position: self.publish(state, changes).await? })
    }

    /// Writes `changes` and every derived row in one transaction. The mesh drops what changes nothing.
    async fn publish(&self, state: &State, mut changes: Vec<Change>) -> Result<Position> {
        changes.extend(state.derived_facts().map(Change::Put));
        Ok(self.mesh.write(changes).await?)
    }
}

impl State {
    fn check_container(&self, registration: &Registration) -> Result<(), Failure> {
        let Some(name) = &registration.container else { return Ok(()) };
        let missing =
            || Failure::new(FailureKind::NotFound, format!("container {name} not found on this host"));
        let (observed, _) = self.containers.get(name).ok_or_else(missing)?;
        if observed.fact.namespace.as_ref() != Some(&registration.namespace) {
            let message = format!("container {name} is not in namespace {}", registration.namespace);
            return Err(Failure::new(FailureKind::Invalid, message));
        }
        Ok(())
    }

    fn match_address_probes(&mut self, was_healthy: impl Fn(&EndpointId) -> bool, changed: &Arc<Notify>) {
        let mut old = std::mem::take(&mut self.address_probes);
        for (id, Tracked { registration, .. }) in self.tracked.get() {
            let Some((address, check)) = registration.address.zip(registration.probe.clone()) else {
                continue;
            };
            let probe = match old.remove(id) {
                Some((was_at, was_by, probe)) if was_at == address && was_by == check => probe,
                _ => Probe::start(Check::Port(address, check.clone()), was_healthy(id), changed.clone()),
            };
            self.address_probes.insert(id.clone(), (address, check, probe));
        }
    }

    fn container_fact(&self, name: &ContainerName) -> Option<ContainerFact> {
        let (observed, probe) = self.containers.get(name)?;
        let (health, health_detail) = match (probe.as_ref().map(Probe::verdict), &observed.check) {
            (Some(verdict), _) => (verdict.health, verdict.detail),
            (None, Some(_)) => (Health::Starting, None),
            (None, None) => (Health::Unchecked, None),
        };
        Some(ContainerFact { health, health_detail, ..observed.fact.clone() })
    }

    fn derived_facts(&self) -> impl Iterator<Item = Fact> {
        let endpoints = self.tracked.get().values().filter_map(|Tracked { registration, draining }| {
            let (address, healthy) = match &registration.container {
                Some(name) => self.container_fact(name).map(|fact| (fact.address, fact.is_serving()))?,
                None => {
                    let (address, _, probe) = self.address_probes.get(&registration.id)?;
                    (*address, probe.verdict().health.is_passing())
                }
            };
            let healthy = healthy && !self.withheld.contains(&registration.id);
            Some(Fact::Endpoint(endpoint(registration, address, healthy, *draining)))
        });
        let containers = self.containers.keys().filter_map(|name| self.container_fact(name));
        self.host.clone().map(Fact::Host).into_iter().chain(containers.map(Fact::Container)).chain(endpoints)
    }
}

fn endpoint(registration: &Registration, address: Ipv4Addr, healthy: bool, draining: bool) -> EndpointFact {
    let Registration { id, service, namespace, port, container, release, .. } = registration.clone();
    EndpointFact { id, service, namespace, address, port: port.get(), container, healthy, draining, release }
}

fn delete(table: Table, key: &impl ToString) -> Change {
    Change::Delete { table, key: key.to_string() }
}
