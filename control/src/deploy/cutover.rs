//! Moves traffic from one release to another, and removes the one that lost it.
//!
//! Endpoints are added everywhere before any is withdrawn, and withdrawn everywhere before any container
//! stops. A failure runs the same sequence the other way.

use std::{collections::BTreeMap, time::Duration};

use coolmesh_schema::{
    facts::Position,
    names::HostId,
    primitives::{ContainersDelete, ContainersStop, MeshWait, ServicesRegister, ServicesUnregister},
};
use tokio::time::{sleep, timeout};

use super::step::{Attempt, Halt, Step, all};
use crate::{
    api::types::State,
    fleet::{Part, registration},
    flux::or_gone,
    ids::DeploymentId,
    model::{Domain, Placement},
    store::{Deployment, Transition},
    timing::CALL,
};

const CONFIRMATION: Duration = Duration::from_secs(10);

impl Step<'_> {
    pub(super) async fn cut_over(&self) -> Attempt<Transition> {
        let new = &self.deployment;
        let urls = Domain::urls(&new.spec.domains);
        self.await_configuration(if urls.is_some() { &Part::ALL } else { &[Part::Firewall] }).await?;
        self.require_health().await?;
        self.publish(new, new.plan.iter().collect()).await?;
        if new.spec.port().is_some() {
            let routed = urls.map(|urls| format!(" and at {}", urls.replace(',', ", "))).unwrap_or_default();
            self.say(format!("Release {} answers as {}.{}{routed}", new.number, new.service, new.namespace))
                .await;
        }
        if let Some(old) = self.other(new.serving_uuid.as_ref()).await? {
            self.require_health().await?;
            self.withdraw(&old).await?;
        }
        Ok(Transition::to(State::Cleanup))
    }

    pub(super) async fn clean_up(&self) -> Attempt<Transition> {
        let own = &self.deployment;
        let counterpart = if own.error.is_none() { &own.replaced_uuid } else { &own.serving_uuid };
        let counterpart = self.other(counterpart.as_ref()).await?;
        match (&own.error, &counterpart) {
            (None, None) => {}
            (None, Some(old)) => self.remove(old).await?,
            (Some(_), old) => {
                if own.is_exposed {
                    self.take_back(old.as_ref()).await?;
                }
                self.remove(own).await?;
                if let Some(old) = old {
                    self.say(format!("Release {} keeps serving", old.number)).await;
                }
            }
        }
        let other_domains = counterpart.map(|other| other.spec.domains).unwrap_or_default();
        if own.is_exposed && own.spec.domains != other_domains {
            // Domains that were dropped should be gone at the end, but a broken ingress must not hold it up.
            let _ = timeout(self.context.timing.reconnect, self.await_configuration(&[Part::Ingress])).await;
        }
        Ok(self.end())
    }

    /// Undoes a cutover. A host that will not confirm may be why it failed, so none is waited on for long.
    async fn take_back(&self, old: Option<&Deployment>) -> Attempt {
        if let Some(old) = old {
            let mut replicas = self.within_reach(old).await?;
            self.view.read(|view| replicas.retain(|replica| view.container(replica).is_some()));
            let positions = self.register(old, replicas).await?;
            let _ = self.confirm(positions).await;
        }
        let positions = self.unregister(&self.deployment).await?;
        let _ = self.confirm(positions).await;
        Ok(())
    }

    async fn other(&self, id: Option<&DeploymentId>) -> Attempt<Option<Deployment>> {
        Ok(self.context.store.read().await?.load_deployment(id).await?)
    }

    /// The rest are on hosts that are away, and are the sweep's when those return.
    async fn within_reach<'d>(&self, deployment: &'d Deployment) -> Attempt<Vec<&'d Placement>> {
        let hosts = self.reachable().await?;
        Ok(deployment.plan.iter().filter(|replica| hosts.contains(&replica.host)).collect())
    }

    async fn publish(&self, deployment: &Deployment, replicas: Vec<&Placement>) -> Attempt {
        self.confirm(self.register(deployment, replicas).await?).await
    }

    async fn withdraw(&self, deployment: &Deployment) -> Attempt {
        self.confirm(self.unregister(deployment).await?).await?;
        self.say(format!("Release {} takes no more traffic", deployment.number)).await;
        Ok(())
    }

    async fn register(&self, deployment: &Deployment, replicas: Vec<&Placement>) -> Attempt<Vec<Position>> {
        let requests = by_host(replicas, |replica| registration(deployment, replica));
        all(requests.into_iter().map(|(host, endpoints)| async move {
            let written = self.send(&host, &ServicesRegister { endpoints }, CALL).await;
            Ok(written.map_err(|error| self.halt("register endpoints", &host, &error))?.position)
        }))
        .await
    }

    async fn unregister(&self, deployment: &Deployment) -> Attempt<Vec<Position>> {
        let replicas = self.within_reach(deployment).await?;
        let requests = by_host(replicas, |replica| deployment.spec.port().map(|_| replica.endpoint()));
        all(requests.into_iter().map(|(host, ids)| async move {
            let written = self.send(&host, &ServicesUnregister { ids, drain: true }, CALL).await;
            Ok(written.map_err(|error| self.halt("withdraw endpoints", &host, &error))?.position)
        }))
        .await
    }

    /// Waits until every reachable host has applied these writes to its DNS and firewall.
    async fn confirm(&self, positions: Vec<Position>) -> Attempt {
        if positions.is_empty() {
            return Ok(());
        }
        let request = &MeshWait { positions, wait_ms: CONFIRMATION.as_millis() as u64 };
        let confirmations = self.reachable().await?.into_iter().map(|host| async move {
            let confirmed = self.send(&host, request, CONFIRMATION * 2).await;
            confirmed.map_err(|error| self.halt("confirm the change of endpoints", &host, &error))
        });
        all(confirmations).await.map(drop)
    }

    async fn remove(&self, deployment: &Deployment) -> Attempt {
        if deployment.is_exposed && deployment.spec.port().is_some() {
            self.say(format!("Draining release {}", deployment.number)).await;
            sleep(self.context.timing.drain).await;
        }
        let replicas = self.within_reach(deployment).await?;
        for away in deployment.plan.iter().filter(|replica| !replicas.contains(replica)) {
            self.warn(format!("{} is away; {} goes when it returns", self.name(&away.host), away.container))
                .await;
        }
        all(replicas.into_iter().map(|replica| self.remove_one(deployment, replica))).await.map(drop)
    }

    async fn remove_one(
        &self,
        deployment: &Deployment,
        Placement { host, container }: &Placement,
    ) -> Attempt {
        let grace = deployment.spec.stop_grace_secs;
        // One that never took traffic has nothing to finish.
        if deployment.is_exposed {
            let stop = ContainersStop { id: container.clone(), timeout_seconds: grace };
            let stopped = or_gone(self.send(host, &stop, CALL + Duration::from_secs(grace.into())).await);
            match stopped.map_err(|error| self.halt(&format!("stop {container}"), host, &error)) {
                Err(Halt::Fail(cause)) => self.warn(cause).await,
                other => other?,
            }
        }
        let deleted =
            or_gone(self.send(host, &ContainersDelete { id: container.clone(), force: true }, CALL).await);
        deleted.map_err(|error| self.halt(&format!("delete {container}"), host, &error))?;
        self.say(format!("Removed {container} from {}", self.name(host))).await;
        Ok(())
    }
}

fn by_host<T>(replicas: Vec<&Placement>, item: impl Fn(&Placement) -> Option<T>) -> BTreeMap<HostId, Vec<T>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for replica in replicas {
        if let Some(item) = item(replica) {
            groups.entry(replica.host.clone()).or_default().push(item);
        }
    }
    groups
}
