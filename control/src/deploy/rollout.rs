//! The order in which replicas take each other's places, batch by batch, and back again.
//!
//! Endpoints are added everywhere before any is withdrawn, and withdrawn everywhere before any container
//! stops. Old containers are only stopped until the last batch serves, so taking a rollout back is
//! starting them again: it needs no image, no room and no registry.

use coolmesh_schema::facts::ContainerState;
use tokio::time::timeout;

use super::step::{Attempt, Halt, Step};
use crate::{
    fleet::{APP_LABEL, Part, View},
    model::{Batch, Hook, Placement},
    store::{Deployment, Transition},
    types::{Kind, State},
};

impl Step<'_> {
    pub(super) async fn start(&self) -> Attempt<Transition> {
        let (batch, index) = (self.batch(), self.deployment.batch);
        // An application may need its neighbours from its first moment.
        self.await_configuration(&[Part::Firewall]).await?;
        if let Some(earlier) = &self.earlier {
            if let Some(last) = self.batches[..index].last().filter(|last| !last.stops_first) {
                self.drain(earlier, &last.old).await;
                self.stop_where_possible(earlier, &last.old).await?;
            }
            if batch.stops_first {
                self.withdraw(earlier, &batch.old).await?;
                self.make_way(earlier, &batch.old, &batch.new).await?;
            }
        }
        if self.batches.len() > 1 {
            self.say(format!("Batch {} of {}", index + 1, self.batches.len())).await;
        }
        if self.deployment.spec.is_exclusive() {
            self.until(|view| self.require_no_strays(view, batch)).await?;
        }
        if index == 0 {
            self.run_hook(Hook::Pre).await?;
        }
        if self.deployment.spec.life() == crate::model::Life::Job {
            return self.run_to_end().await.map(|()| Transition::to(State::Cleanup));
        }
        self.start_all(&batch.new).await?;
        Ok(Transition::to(State::HealthWaiting))
    }

    /// What an earlier deployment left on a host that was away may still hold a volume, until it is swept.
    fn require_no_strays(&self, view: &View, batch: &Batch) -> Attempt {
        let known =
            || self.deployment.plan.iter().chain(self.earlier.iter().flat_map(|earlier| &earlier.plan));
        for Placement { host, .. } in &batch.new {
            let mut containers = view.facts(host).into_iter().flat_map(|facts| facts.containers.values());
            if let Some(stray) = containers.find(|it| {
                it.labels.get(APP_LABEL).is_some_and(|app| app == self.deployment.application_uuid.as_str())
                    && !matches!(it.state, ContainerState::Created | ContainerState::Exited)
                    && !known().any(|replica| replica.container == it.name)
            }) {
                return Err(Halt::Retry(format!("{} is still running on {}", stray.name, view.name(host))));
            }
        }
        Ok(())
    }

    pub(super) async fn cut_over(&self) -> Attempt<Transition> {
        let (new, batch) = (&self.deployment, self.batch());
        let urls = new.spec.routing.urls();
        self.await_configuration(if new.spec.routing.actions().is_empty() {
            &[Part::Firewall]
        } else {
            &Part::ALL
        })
        .await?;
        self.require_health().await?;
        if self.earlier.is_some() {
            self.stage(new, &batch.new).await?;
        }
        self.confirm(self.register(new, &batch.new).await?).await?;
        if new.spec.port().is_some() {
            let routed = urls.map(|urls| format!(" and at {}", urls.replace(',', ", "))).unwrap_or_default();
            self.say(format!("Release {} answers as {}.{}{routed}", new.number, new.service, new.namespace))
                .await;
        }
        if let Some(earlier) = self.earlier.as_ref().filter(|_| !batch.stops_first) {
            self.require_health().await?;
            self.withdraw(earlier, &batch.old).await?;
        }
        Ok(match new.batch + 1 {
            next if next < self.batches.len() => Transition::to(State::Starting).at_batch(next),
            _ => Transition::to(State::Cleanup),
        })
    }

    /// Undoes one batch. A host that will not confirm may be why the rollout failed, so none is waited on for long.
    pub(super) async fn take_back(&self) -> Attempt<Transition> {
        let (own, batch) = (&self.deployment, self.batch());
        self.remove_pre_hook().await?;
        let Some(earlier) = self.earlier.as_ref().filter(|_| own.is_exposed || batch.stops_first) else {
            return Ok(self.batch_taken_back());
        };
        if batch.stops_first {
            self.withdraw_unconfirmed(own, &batch.new).await?;
            self.make_way(own, &batch.new, &batch.old).await?;
        }
        self.revive(earlier, &batch.old).await?;
        // The first batch is left to cleanup. Later ones stop now, as the next to come back needs their room.
        if !batch.stops_first && own.batch > 0 {
            self.withdraw_unconfirmed(own, &batch.new).await?;
            self.drain(own, &batch.new).await;
            self.stop_where_possible(own, &batch.new).await?;
        }
        Ok(self.batch_taken_back())
    }

    pub(super) fn batch_taken_back(&self) -> Transition {
        match self.deployment.batch.checked_sub(1) {
            Some(batch) => Transition::to(State::Rollback).at_batch(batch),
            None => Transition::to(State::Cleanup),
        }
    }

    async fn revive(&self, earlier: &Deployment, replicas: &[Placement]) -> Attempt {
        let mut replicas = self.within_reach(replicas).await?;
        self.view.read(|view| replicas.retain(|replica| view.container(replica).is_some()));
        self.start_all(&replicas).await?;
        let health = self.await_return(earlier, &replicas).await;
        let _ = self.confirm(self.register(earlier, &replicas).await?).await;
        health
    }

    pub(super) async fn clean_up(&self) -> Attempt<Transition> {
        let own = &self.deployment;
        match &self.earlier {
            None if own.has_succeeded() => {}
            Some(earlier) if own.has_succeeded() => {
                let old: Vec<_> = self.batches.iter().flat_map(|batch| batch.old.clone()).collect();
                if own.kind == Kind::Stop {
                    self.withdraw_unconfirmed(earlier, &old).await?;
                }
                if !self.batch().stops_first {
                    self.drain(earlier, &old).await;
                }
                self.remove(earlier, &old).await?;
            }
            _ => {
                let new = self.new_replicas();
                self.withdraw_unconfirmed(own, &new).await?;
                self.drain(own, &new).await;
                self.remove(own, &new).await?;
            }
        }
        self.remove_pre_hook().await?;
        let earlier_routes = self.earlier.as_ref().map(|earlier| &earlier.spec.routing);
        if own.is_exposed && Some(&own.spec.routing) != earlier_routes {
            // Domains that were dropped should be gone at the end, but a broken ingress must not hold it up.
            let _ = timeout(self.context.timing.reconnect, self.await_configuration(&[Part::Routes])).await;
        }
        if own.has_succeeded() {
            self.run_post_hook().await?;
        }
        Ok(self.end())
    }
}
