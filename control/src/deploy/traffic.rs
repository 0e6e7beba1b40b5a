//! Giving replicas traffic, and taking it away.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use coolmesh_schema::{
    facts::Position,
    names::HostId,
    primitives::{MeshWait, ServicesRegister, ServicesUnregister},
};
use tokio::time::{Instant, sleep, timeout_at};

use super::step::{Attempt, Step, all};
use crate::{fleet::registrations, model::Placement, store::Deployment, timing::CALL};

const CONFIRMATION: Duration = Duration::from_secs(10);

impl Step<'_> {
    pub(super) async fn register(
        &self,
        owner: &Deployment,
        replicas: &[Placement],
    ) -> Attempt<Vec<Position>> {
        self.publish(owner, replicas, false).await
    }

    /// Opens every firewall to them. DNS follows a new endpoint sooner than a firewall does, and a request
    /// sent in between would wait out a whole dial.
    pub(super) async fn stage(&self, owner: &Deployment, replicas: &[Placement]) -> Attempt {
        self.confirm(self.publish(owner, replicas, true).await?).await
    }

    async fn publish(
        &self,
        owner: &Deployment,
        replicas: &[Placement],
        stage: bool,
    ) -> Attempt<Vec<Position>> {
        let requests = by_host(replicas, |replica| registrations(owner, replica));
        all(requests.into_iter().map(|(host, endpoints)| async move {
            let written = self.send(&host, &ServicesRegister { endpoints, stage }, CALL).await;
            Ok(written.map_err(|error| self.halt("register endpoints", &host, &error))?.position)
        }))
        .await
    }

    /// Returns once no reachable host's DNS gives them out.
    pub(super) async fn withdraw(&self, owner: &Deployment, replicas: &[Placement]) -> Attempt {
        self.confirm(self.unregister(owner, replicas).await?).await?;
        if may_have_traffic(owner, replicas) {
            let names: Vec<_> = replicas.iter().map(|replica| replica.container.as_str()).collect();
            self.say(format!("No more traffic goes to {}", names.join(", "))).await;
        }
        Ok(())
    }

    /// For replicas that have to go whatever a host says: each is given one chance to confirm.
    pub(super) async fn withdraw_unconfirmed(&self, owner: &Deployment, replicas: &[Placement]) -> Attempt {
        let _ = self.confirm(self.unregister(owner, replicas).await?).await;
        Ok(())
    }

    async fn unregister(&self, owner: &Deployment, replicas: &[Placement]) -> Attempt<Vec<Position>> {
        if !may_have_traffic(owner, replicas) {
            return Ok(Vec::new());
        }
        let requests = by_host(&self.within_reach(replicas).await?, |replica| {
            registrations(owner, replica).into_iter().map(|it| it.id).collect()
        });
        all(requests.into_iter().map(|(host, ids)| async move {
            let written = self.send(&host, &ServicesUnregister { ids, drain: true }, CALL).await;
            Ok(written.map_err(|error| self.halt("withdraw endpoints", &host, &error))?.position)
        }))
        .await
    }

    /// Waits until every reachable host has applied these writes to its DNS and firewall.
    pub(super) async fn confirm(&self, positions: Vec<Position>) -> Attempt {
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

    /// Gives each order a moment, so that HTTPS works from the first request. A domain that does not point
    /// here yet is no reason to fail.
    pub(super) async fn await_certificates(&self) -> Attempt {
        let deadline = Instant::now() + self.context.timing.certificate;
        let routes = self.deployment.spec.routing.actions().into_keys().filter(|route| route.is_https);
        for domain in BTreeSet::from_iter(routes.map(|route| &route.host)) {
            let mut commits = self.context.store.commits();
            let cause = loop {
                let mut tx = self.context.store.read().await?;
                if tx.certificates().await?.of(self.deployment.team_id, domain).is_some() {
                    break None;
                }
                let error = tx.order(domain).await?.and_then(|order| order.error);
                drop(tx);
                if error.is_some() || timeout_at(deadline, commits.changed()).await.is_err() {
                    break error.or(Some("it is still being ordered".into()));
                }
            };
            if let Some(cause) = cause {
                self.warn(format!("{domain} has no certificate yet: {cause}")).await;
            }
        }
        Ok(())
    }

    /// Lets caches forget replicas that have been withdrawn, and requests to them finish.
    pub(super) async fn drain(&self, owner: &Deployment, replicas: &[Placement]) {
        if may_have_traffic(owner, replicas) {
            self.say(format!("Draining release {}", owner.number)).await;
            sleep(self.context.timing.drain).await;
        }
    }
}

fn may_have_traffic(owner: &Deployment, replicas: &[Placement]) -> bool {
    owner.is_exposed && owner.spec.endpoint_port().is_some() && !replicas.is_empty()
}

fn by_host<T>(replicas: &[Placement], items: impl Fn(&Placement) -> Vec<T>) -> BTreeMap<HostId, Vec<T>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for replica in replicas {
        for item in items(replica) {
            groups.entry(replica.host.clone()).or_default().push(item);
        }
    }
    groups
}
