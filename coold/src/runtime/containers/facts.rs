//! Keeps the facts, the firewall and the leases in line with what Podman has.

use std::{collections::BTreeMap, net::Ipv4Addr};

use anyhow::Result;
use coolmesh_schema::{
    facts::{ContainerFact, Position},
    names::ContainerName,
};

use super::{Containers, health};
use crate::{
    discovery::Observed,
    podman::Listed,
    runtime::{
        leases::{Leases, unix_now},
        record::Found,
    },
};

/// Enough of a container to tell whether anything has happened to it.
#[derive(PartialEq)]
pub struct Glance {
    id: String,
    state: String,
    started_at: i64,
}

impl Glance {
    fn of(container: Listed) -> Option<(ContainerName, Self)> {
        let name = container.name()?;
        Some((name, Self { id: container.id, state: container.state, started_at: container.started_at }))
    }

    pub fn is_running(&self) -> bool {
        self.state == "running"
    }
}

impl Containers {
    /// Publishes a container's present state, or its absence.
    pub(in crate::runtime) async fn refresh(&self, name: &ContainerName) -> Result<()> {
        match self.changes.try_take(name) {
            Some(_turn) => self.settle(name).await.map(drop),
            // A create under way has a lease and no container yet, so the lease is not ours to judge.
            None => self.look(name).await.map(drop),
        }
    }

    /// Refreshes what has changed since the last sweep. On a quiet host that is one call to Podman.
    pub(in crate::runtime) async fn sweep(&self) -> Result<()> {
        let mut swept = self.swept.lock().await;
        let mut names = self.registry.known_containers().await;
        names.extend(self.leases.lock().await.get().holders().cloned());
        let mut now: BTreeMap<_, _> = self.listed().await?.into_iter().filter_map(Glance::of).collect();
        names.extend(now.keys().cloned());
        names.retain(|name| now.get(name).is_none_or(|glance| swept.get(name) != Some(glance)));
        let mut outcome = Ok(());
        for name in &names {
            if let Err(error) = self.refresh(name).await {
                now.remove(name);
                outcome = Err(error);
            }
        }
        *swept = now;
        outcome
    }

    pub(in crate::runtime) async fn refresh_all(&self) -> Result<()> {
        self.swept.lock().await.clear();
        self.sweep().await
    }

    /// The caller has the container's turn.
    pub(in crate::runtime) async fn settle(&self, name: &ContainerName) -> Result<Position> {
        let (position, address) = self.look(name).await?;
        // Before the lease goes, as it is the lease that brings a sweep back here after a crash.
        if address.is_none() {
            self.files.remove(name).await?;
        }
        let record = |leases: &mut Leases| match address {
            Some(address) => leases.hold(name, address),
            None => leases.release(name, unix_now()),
        };
        self.leases.lock().await.update(record).await?;
        Ok(position)
    }

    async fn look(&self, name: &ContainerName) -> Result<(Position, Option<Ipv4Addr>)> {
        let _look = self.looks.take(name).await;
        let found = self.find_named(name).await?;
        let running = found.as_ref().filter(|it| it.is_running());
        self.network.observe(name, running.map_or(&[], |it| &it.record.ports)).await?;
        let seen = match &found {
            Some(found) => Some(self.observed(found).await),
            None => None,
        };
        Ok((self.registry.observe(name, seen).await?, found.map(|found| found.record.address)))
    }

    async fn observed(&self, found: &Found) -> Observed {
        let mut fact = found.fact();
        fact.backing_off = self.crashes.lock().is_resting(&found.name);
        if fact.restarts > 0 && fact.exit_code.is_none() {
            fact.exit_code = self.last_exit_code(&fact).await;
        }
        let started_at = found.inspected.state.started_at.clone();
        Observed { fact, check: health::scheduled(&self.podman, found), started_at }
    }

    /// Searching Podman's events is slow, so it is done once for each restart.
    async fn last_exit_code(&self, fact: &ContainerFact) -> Option<i32> {
        match self.registry.published(fact).and_then(|row| row.exit_code) {
            Some(known) => Some(known),
            None => self.podman.last_exit_code(&fact.id).await.ok().flatten(),
        }
    }
}
