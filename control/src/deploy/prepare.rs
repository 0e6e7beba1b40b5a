//! The steps that bring a release's containers up, beside those that serve.

use std::collections::{BTreeSet, HashMap};

use coolmesh_schema::{
    image::ImageRef,
    names::HostId,
    network::container_addresses,
    primitives::{ContainersCreate, ContainersStart, ImagesPull, RestartPolicy},
};

use super::{
    plan::{Candidate, spread},
    step::{Attempt, Halt, Step, all},
};
use crate::{
    api::types::State,
    fleet::{APP_LABEL, DEPLOYMENT_LABEL, GRACE_LABEL, Part, Presence, View},
    model::{Placement, container_name},
    store::{Deployment, Intent, Transition},
};

impl Step<'_> {
    pub(super) async fn place(&self) -> Attempt<Transition> {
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
        Ok(Transition::to(State::Pulling))
    }

    /// Plans and stores in one transaction, so that deployments which start together see each other.
    async fn plan(&self) -> Attempt<Vec<Placement>> {
        let Deployment { uuid, service, spec, cluster_uuid, .. } = &self.deployment;
        let usable = self.until(|view| self.usable_hosts(view)).await?;
        let mut tx = self.context.store.write().await?;
        let intent = tx.intent(cluster_uuid).await?;
        let candidates = self.view.read(|view| self.candidates(view, &usable, &intent));
        let hosts = spread(&candidates, spec.replicas as usize).map_err(|room| {
            Halt::Fail(format!(
                "the servers have addresses for {room} more containers, not {}",
                spec.replicas
            ))
        })?;
        let place = |(index, host)| Placement { host, container: container_name(service, uuid, index) };
        let plan: Vec<_> = hosts.into_iter().enumerate().map(place).collect();
        if !tx.set_plan(&self.deployment, &plan).await? {
            return Err(Halt::Retry("the deployment has moved on".into()));
        }
        let names: BTreeSet<_> = plan.iter().map(|replica| self.name(&replica.host)).collect();
        let (count, names) = (plan.len(), Vec::from_iter(names).join(", "));
        tx.log(
            uuid,
            false,
            &format!("Placed {count} replica{} on {names}", if count == 1 { "" } else { "s" }),
        )
        .await?;
        tx.commit().await?;
        Ok(plan)
    }

    fn usable_hosts(&self, view: &View) -> Attempt<BTreeSet<HostId>> {
        let mut hosts = view.reachable().map_err(Halt::Retry)?;
        let pinned = self.deployment.spec.server.as_ref();
        hosts.retain(|host| view.runs_containers(host) && pinned.is_none_or(|pinned| pinned == host));
        if hosts.is_empty() {
            let which = pinned.map_or("no server is".into(), |host| format!("{} is not", view.name(host)));
            return Err(Halt::Retry(format!(
                "{which} connected, alive in the mesh and able to run containers"
            )));
        }
        Ok(hosts)
    }

    /// The application's own replicas take addresses, but are no load: they are about to go.
    fn candidates(&self, view: &View, usable: &BTreeSet<HostId>, intent: &Intent) -> Vec<Candidate> {
        let mut counts: HashMap<&HostId, (usize, usize)> = HashMap::new();
        for other in intent.deployments.iter().filter(|other| other.uuid != self.deployment.uuid) {
            for replica in &other.plan {
                let (taken, load) = counts.entry(&replica.host).or_default();
                *taken += 1;
                *load += usize::from(other.application_uuid != self.deployment.application_uuid);
            }
        }
        let candidate = |id: &HostId| {
            let server = view.servers.get(id)?;
            let (taken, load) = counts.get(id).copied().unwrap_or_default();
            let room =
                container_addresses(server.subnet?).skip(taken).take(self.deployment.spec.replicas as usize);
            Some(Candidate { id: id.clone(), region: server.region.clone(), load, room: room.count() })
        };
        usable.iter().filter_map(candidate).collect()
    }

    pub(super) async fn pull(&self) -> Attempt<Transition> {
        let Deployment { spec, digest, release_uuid, .. } = &self.deployment;
        let mut plan = self.deployment.plan.clone();
        // No container exists yet, so a host that has gone since planning can simply be left out.
        if self.view.read(|view| plan.iter().any(|replica| view.presence(&replica.host) == Presence::Away)) {
            plan = self.plan().await?;
        }
        let mut hosts: BTreeSet<_> = plan.into_iter().map(|replica| replica.host).collect();
        self.say(format!("Pulling {}", spec.image)).await;
        let digest = match digest {
            Some(digest) => digest.clone(),
            None => {
                let first =
                    hosts.first().ok_or_else(|| Halt::Fail("the plan has no replica".into()))?.clone();
                let found = self.pull_on(&first, &spec.image).await?;
                self.image_at(&found)?;
                let mut tx = self.context.store.write().await?;
                let pinned = tx.pin_release(release_uuid, &found).await?;
                tx.commit().await?;
                hosts.retain(|host| *host != first || pinned != found);
                pinned
            }
        };
        let image = self.image_at(&digest)?;
        all(hosts.iter().map(|host| self.pull_on(host, &image))).await?;
        Ok(Transition::to(State::Creating))
    }

    async fn pull_on(&self, host: &HostId, image: &ImageRef) -> Attempt<String> {
        let asked = &self.deployment.spec.image;
        match self.send(host, &ImagesPull::new(image.clone()), self.context.timing.pulling).await {
            Ok(pulled) => {
                self.say(format!("{} has {}", self.name(host), image.digest().unwrap_or(&pulled.digest)))
                    .await;
                Ok(pulled.digest)
            }
            Err(error) if image.is_local() && error.is_not_found() => Err(Halt::Fail(format!(
                "{} does not have the image {asked}{}. A localhost/ image is never pulled: load the same one on \
                 every server, or push it to a registry",
                self.name(host),
                image.digest().map(|digest| format!(" at {digest}")).unwrap_or_default(),
            ))),
            Err(error) => Err(self.halt(&format!("pull {asked}"), host, &error)),
        }
    }

    fn image_at(&self, digest: &str) -> Attempt<ImageRef> {
        let image = self.deployment.spec.image.at_digest(digest);
        image.map_err(|error| Halt::Fail(format!("the image has no usable digest: {error}")))
    }

    pub(super) async fn create(&self) -> Attempt<Transition> {
        let image = self.image_at(self.deployment.digest.as_deref().unwrap_or_default())?;
        all(self.deployment.plan.iter().map(|replica| self.create_one(replica, &image))).await?;
        Ok(Transition::to(State::Starting))
    }

    async fn create_one(&self, Placement { host, container }: &Placement, image: &ImageRef) -> Attempt {
        let Deployment { uuid, application_uuid, namespace, spec, .. } = &self.deployment;
        let mut request = ContainersCreate::new(container.clone(), image.clone());
        request.command = spec.command.clone();
        request.env = self.env.clone();
        request.networks = vec![namespace.network_name()];
        request.restart_policy = RestartPolicy::UnlessStopped;
        request.health_check = spec.health_check();
        request.labels = [
            (APP_LABEL.into(), application_uuid.to_string()),
            (DEPLOYMENT_LABEL.into(), uuid.to_string()),
            (GRACE_LABEL.into(), spec.stop_grace_secs.to_string()),
        ]
        .into();
        let created = self.send(host, &request, self.context.timing.step).await;
        created.map_err(|error| self.halt(&format!("create {container}"), host, &error))?;
        self.say(format!("Created {container} on {}", self.name(host))).await;
        Ok(())
    }

    pub(super) async fn start(&self) -> Attempt<Transition> {
        // An application may need its neighbours from its first moment.
        self.await_configuration(&[Part::Firewall]).await?;
        all(self.deployment.plan.iter().map(|replica| self.start_one(replica))).await?;
        Ok(Transition::to(State::HealthWaiting))
    }

    async fn start_one(&self, Placement { host, container }: &Placement) -> Attempt {
        let started =
            self.send(host, &ContainersStart { id: container.clone() }, self.context.timing.step).await;
        started.map_err(|error| self.halt(&format!("start {container}"), host, &error))?;
        self.say(format!("Started {container} on {}", self.name(host))).await;
        Ok(())
    }
}
