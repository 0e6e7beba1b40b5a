//! The step that puts a release's image on its hosts: from a registry, or from a host that has it.

use std::collections::BTreeSet;

use coolmesh_schema::{
    image::ImageRef,
    names::HostId,
    primitives::{ImagesFetch, ImagesPull, ImagesShare, RegistryCredentials},
    secret::Secret,
};

use super::step::{Attempt, Halt, Step, all};
use crate::{
    fleet::Presence,
    model::{Redactor, RegistryHost},
    store::{Artifact, Deployment, Transition},
    timing::CALL,
    types::State,
};

impl Step<'_> {
    pub(super) async fn pull(&self) -> Attempt<Transition> {
        let hosts: BTreeSet<_> = self.new_replicas().into_iter().map(|replica| replica.host).collect();
        // No container exists yet, so a host that has gone since planning can simply be left out.
        if self.view.read(|view| hosts.iter().any(|host| view.presence(host) == Presence::Away)) {
            self.plan().await?;
            return Err(Halt::Retry("a server went away, so the replicas were placed again".into()));
        }
        if self.deployment.spec.source.build().is_some() {
            self.spread(hosts).await?
        } else {
            self.pull_everywhere(hosts).await?
        }
        Ok(Transition::to(State::Creating))
    }

    /// One host reads the tag, so that all get the same image even if the tag moves.
    async fn pull_everywhere(&self, mut hosts: BTreeSet<HostId>) -> Attempt {
        let Deployment { artifact, release_uuid, cluster_uuid, .. } = &self.deployment;
        let Some(first) = hosts.first().cloned() else { return Ok(()) };
        self.say(format!("Pulling {}", artifact.image)).await;
        let mut pinned = artifact.clone();
        if artifact.digest.is_none() {
            let found = Artifact { digest: Some(self.pull_on(&first, &artifact.image).await?), ..pinned };
            let image = at_digest(&found)?;
            let mut tx = self.context.store.write().await?;
            pinned = tx.pin_release(release_uuid, &found).await?;
            if !image.is_local() {
                tx.note_pulled(cluster_uuid, &image).await?;
            }
            tx.commit().await?;
            hosts.retain(|host| *host != first || pinned != found);
        }
        let image = at_digest(&pinned)?;
        all(hosts.iter().map(|host| self.pull_on(host, &image))).await.map(drop)
    }

    async fn pull_on(&self, host: &HostId, image: &ImageRef) -> Attempt<String> {
        let asked = &self.deployment.artifact.image;
        let request = self.pull_request(image).await?;
        match self.send(host, &request, self.context.timing.pulling).await {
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
            Err(error) => Err(self.halt(
                &format!("pull {asked}"),
                host,
                &error.redacted(&Redactor::of_logins(&request.credentials)),
            )),
        }
    }

    /// With the team's login to that image's own registry.
    async fn pull_request(&self, image: &ImageRef) -> Attempt<ImagesPull> {
        let Deployment { team_id, cluster_uuid, artifact, .. } = &self.deployment;
        let mut tx = self.context.store.read().await?;
        let mut request =
            ImagesPull { egress: Some(tx.settings().await?.egress), ..ImagesPull::new(image.clone()) };
        if let Some(registry) = tx.registry(*team_id, &RegistryHost::of(image)).await? {
            request.credentials =
                Some(RegistryCredentials { password: tx.password(&registry)?, username: registry.username });
        }
        // Another team may have left the image there, so knowing its digest must not be enough.
        request.always = artifact.digest.is_none() && !tx.shares(cluster_uuid).await?.is_empty();
        Ok(request)
    }

    async fn spread(&self, hosts: BTreeSet<HostId>) -> Attempt {
        let artifact = &self.deployment.artifact;
        let image = &at_digest(artifact)?;
        let lacks = |host: HostId| async move {
            match self.send(&host, &ImagesPull::new(image.clone()), CALL).await {
                Ok(_) => Ok(None),
                Err(error) if error.is_not_found() => Ok(Some(host)),
                Err(error) => Err(self.halt("look for the image", &host, &error)),
            }
        };
        let lacking: BTreeSet<_> = all(hosts.into_iter().map(lacks)).await?.into_iter().flatten().collect();
        if lacking.is_empty() {
            return Ok(());
        }
        let (from, ticket) = self.find_holder(image, &lacking).await?;
        let digest = image.digest().unwrap_or_default().to_owned();
        let request = &ImagesFetch { host: from, ticket, digest, image: artifact.image.clone() };
        let fetch = |host: HostId| async move {
            let fetched = match self.send(&host, request, self.context.timing.pulling).await {
                // The holder has restarted, and forgotten its ticket.
                Err(error) if error.is_not_found() => return Err(Halt::Retry(error.to_string())),
                fetched => fetched.map_err(|error| self.halt("copy the image", &host, &error))?,
            };
            let (to, from, mib) = (
                self.name(&host),
                self.name(&request.host),
                fetched.copied_bytes as f64 / f64::from(1 << 20),
            );
            self.say(format!(
                "Copied {} of {} layers ({mib:.1} MiB) from {from} to {to}",
                fetched.copied_layers, fetched.layers
            ))
            .await;
            Ok(())
        };
        all(lacking.into_iter().map(fetch)).await.map(drop)
    }

    /// Asks the likeliest first: its builder, and then the hosts that have run the application.
    async fn find_holder(&self, image: &ImageRef, lacking: &BTreeSet<HostId>) -> Attempt<(HostId, Secret)> {
        let mut hosts = Vec::from_iter(self.reachable().await?);
        self.view
            .read(|view| hosts.retain(|host| view.offers::<ImagesShare>(host) && !lacking.contains(host)));
        let has_run = |host: &HostId| self.earlier.as_ref().is_some_and(|earlier| earlier.runs_on(host));
        hosts.sort_by_key(|host| {
            (self.deployment.artifact.builder_uuid.as_ref() != Some(host), !has_run(host))
        });
        let mut halt = Halt::Fail(format!(
            "no server that is connected has the image of release {} any more; deploy its source to build it anew",
            self.deployment.number
        ));
        for host in hosts {
            match self
                .send(&host, &ImagesShare { reference: image.clone() }, self.context.timing.pulling)
                .await
            {
                Ok(shared) => return Ok((host, shared.ticket)),
                Err(error) if error.is_not_found() => {}
                Err(error) => halt = self.halt("share the image", &host, &error),
            }
        }
        Err(halt)
    }
}

fn at_digest(artifact: &Artifact) -> Attempt<ImageRef> {
    artifact.pinned().ok_or_else(|| Halt::Fail("the image has no usable digest".into()))
}
