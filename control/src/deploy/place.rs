//! The step that gives each replica its host and its name.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
};

use super::{
    step::{Attempt, Halt, Step},
    survey::Survey,
};
use crate::{
    fleet::View,
    model::{Life, Placement, container_name},
    planner::Host,
    store::{Deployment, Transition},
    types::{Kind, State},
};

impl Step<'_> {
    pub(super) async fn place(&self) -> Attempt<Transition> {
        match self.deployment.kind {
            Kind::Stop => return Ok(Transition::to(State::Cleanup)),
            Kind::Scale | Kind::Heal if self.earlier.is_none() => {
                return Err(Halt::Fail("no release is running".into()));
            }
            _ => {}
        }
        if let Some(name) = self.context.store.read().await?.failed_dependency(&self.deployment).await? {
            return Err(Halt::Fail(format!("it depends on {name}, whose deployment did not succeed")));
        }
        // A rollback must not migrate a database again.
        if (self.deployment.kind, self.deployment.spec.life()) == (Kind::Rollback, Life::Job) {
            return Ok(Transition::to(State::Cleanup));
        }
        let servers = self.context.store.read().await?.joined_servers().await?;
        let mut servers = servers.iter().filter(|server| server.cluster_uuid == self.deployment.cluster_uuid);
        let pinned = self.deployment.spec.server.as_ref();
        if !servers.any(|server| pinned.is_none_or(|pinned| server.uuid == *pinned)) {
            return Err(Halt::Fail(match pinned {
                None => "no server has joined the cluster; add one with `coolmesh servers add`".into(),
                Some(host) => {
                    format!("the application is pinned to server {host}, which has not joined or was removed")
                }
            }));
        }
        self.plan().await?;
        Ok(Transition::to(if self.deployment.needs_build() { State::Building } else { State::Pulling }))
    }

    /// Plans and stores in one transaction, so that deployments which start together see each other.
    pub(super) async fn plan(&self) -> Attempt {
        let Deployment { uuid, spec, .. } = &self.deployment;
        self.until(|view| self.require_a_host(view)).await?;
        let mut tx = self.context.store.write().await?;
        let Survey { hosts, plan, .. } = Survey::make(&mut tx, &self.view, &self.deployment).await?;
        if let Some(misfit) = plan.misfit {
            return Err(Halt::Fail(misfit.to_string()));
        }
        let chosen = || plan.replicas.iter().map(|&index| &hosts[index]);
        let plan = self.view.read(|view| self.name_replicas(view, chosen()));
        let hosts = Vec::from_iter(BTreeSet::from_iter(chosen().map(|host| host.name.as_str())));
        if !tx.set_plan(&self.deployment, &plan).await? {
            return Err(Halt::Retry("the deployment has moved on".into()));
        }
        // Now, so that a service which shares them and is placed next finds them.
        if spec.shares_data() {
            tx.allot_volumes(&Deployment { plan, ..self.deployment.clone() }).await?;
        }
        tx.log(uuid, false, &format!("Placed {} on {}", spec.scale, hosts.join(", "))).await?;
        Ok(tx.commit().await?)
    }

    fn require_a_host(&self, view: &View) -> Attempt {
        let (hosts, pinned) = (view.reachable().map_err(Halt::Retry)?, self.deployment.spec.server.as_ref());
        // A host says what it has a moment after it starts.
        let is_ready = |host| view.runs_containers(host) && view.resources(host).is_some();
        if hosts.iter().any(|host| is_ready(host) && pinned.is_none_or(|pinned| pinned == host)) {
            return Ok(());
        }
        let which = pinned.map_or("no server is".into(), |host| format!("{} is not", view.name(host)));
        Err(Halt::Retry(format!("{which} connected, alive in the mesh and able to run containers")))
    }

    /// Of the containers that a host keeps, those that serve come before those that do not.
    fn name_replicas<'h>(&self, view: &View, hosts: impl Iterator<Item = &'h Host>) -> Vec<Placement> {
        let Deployment { uuid, service, .. } = &self.deployment;
        let mut earlier = Vec::from_iter(self.earlier.iter().flat_map(|earlier| &earlier.plan));
        earlier.sort_by_key(|replica| Reverse(view.container(replica).map(|fact| fact.is_serving())));
        let mut keepable: HashMap<_, (usize, Vec<_>)> = HashMap::new();
        earlier.into_iter().for_each(|replica| keepable.entry(&replica.host).or_default().1.push(replica));
        let place = |(index, host): (usize, &Host)| {
            let kept = keepable.get_mut(&host.id).and_then(|(taken, replicas)| {
                *taken += 1;
                replicas.get(*taken - 1).filter(|_| *taken <= host.kept).copied().cloned()
            });
            kept.unwrap_or_else(|| Placement {
                host: host.id.clone(),
                container: container_name(service, uuid.as_str(), index + 1),
            })
        };
        hosts.enumerate().map(place).collect()
    }
}
