//! Making, starting, stopping and removing replicas' containers.

use coolmesh_schema::primitives::{ContainersDelete, ContainersStart, ContainersStop};

use super::step::{Attempt, Halt, Step, all};
use crate::{
    flux::or_gone,
    model::Placement,
    store::{Deployment, Transition},
    timing::CALL,
    types::State,
    workload::Workload,
};

impl Step<'_> {
    /// Makes every batch's containers now, so that one which cannot be made fails before anything has stopped.
    pub(super) async fn create(&self) -> Attempt<Transition> {
        let workload = self.workload().await?;
        all(self.new_replicas().iter().map(|replica| self.create_one(&workload, replica))).await?;
        Ok(Transition::to(State::Starting))
    }

    async fn create_one(
        &self,
        workload: &Workload<'_>,
        replica @ Placement { host, container }: &Placement,
    ) -> Attempt {
        let created = self.send(host, &workload.replica(replica)?, self.context.timing.step).await;
        created.map_err(|error| self.halt(&format!("create {container}"), host, &error))?;
        self.say(format!("Created {container} on {}", self.name(host))).await;
        Ok(())
    }

    pub(super) async fn start_all(&self, replicas: &[Placement]) -> Attempt {
        all(replicas.iter().map(|replica| self.start_one(replica))).await.map(drop)
    }

    async fn start_one(&self, Placement { host, container }: &Placement) -> Attempt {
        let started =
            self.send(host, &ContainersStart { id: container.clone() }, self.context.timing.step).await;
        started.map_err(|error| self.halt(&format!("start {container}"), host, &error))?;
        self.say(format!("Started {container} on {}", self.name(host))).await;
        Ok(())
    }

    /// Stops `leaving` so that `coming` may start. Where they share a host, only that host's word will do.
    pub(super) async fn make_way(
        &self,
        owner: &Deployment,
        leaving: &[Placement],
        coming: &[Placement],
    ) -> Attempt {
        self.drain(owner, leaving).await;
        let (in_the_way, elsewhere): (Vec<_>, Vec<_>) = leaving
            .iter()
            .cloned()
            .partition(|replica| coming.iter().any(|other| other.host == replica.host));
        let replicas = [in_the_way, self.within_reach(&elsewhere).await?].concat();
        all(replicas.iter().map(|replica| self.stop_one(owner, replica))).await.map(drop)
    }

    /// For replicas that only take up room. One that will not stop is deleted by force in the end.
    pub(super) async fn stop_where_possible(&self, owner: &Deployment, replicas: &[Placement]) -> Attempt {
        match all(self.within_reach(replicas).await?.iter().map(|replica| self.stop_one(owner, replica)))
            .await
        {
            Err(Halt::Fail(cause)) => self.warn(cause).await,
            other => drop(other?),
        }
        Ok(())
    }

    async fn stop_one(&self, owner: &Deployment, Placement { host, container }: &Placement) -> Attempt {
        let stop = ContainersStop { id: container.clone(), timeout_seconds: owner.spec.stop_grace_secs };
        let stopped = or_gone(self.send(host, &stop, CALL + owner.spec.stop_grace()).await);
        stopped.map_err(|error| self.halt(&format!("stop {container}"), host, &error))?;
        self.say(format!("Stopped {container} on {}", self.name(host))).await;
        Ok(())
    }

    pub(super) async fn remove(&self, owner: &Deployment, replicas: &[Placement]) -> Attempt {
        let reached = self.within_reach(replicas).await?;
        for away in replicas.iter().filter(|replica| !reached.contains(replica)) {
            self.warn(format!("{} is away; {} goes when it returns", self.name(&away.host), away.container))
                .await;
        }
        // One that never took traffic, and has no data, has nothing to finish.
        if owner.is_exposed || owner.spec.has_data() {
            self.stop_where_possible(owner, &reached).await?;
        }
        all(reached.iter().map(|replica| self.delete_one(replica))).await.map(drop)
    }

    async fn delete_one(&self, Placement { host, container }: &Placement) -> Attempt {
        let deleted =
            or_gone(self.send(host, &ContainersDelete { id: container.clone(), force: true }, CALL).await);
        deleted.map_err(|error| self.halt(&format!("delete {container}"), host, &error))?;
        self.say(format!("Removed {container} from {}", self.name(host))).await;
        Ok(())
    }
}
