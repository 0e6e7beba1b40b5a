//! The step that has a builder make a release's image.

use std::collections::BTreeMap;

use coolmesh_schema::{
    names::HostId,
    pki::Fingerprint,
    primitives::{BuildSource, BuildsRun, Built, GitSource, RegistryCredentials},
    stream::Input,
};

use super::step::{Attempt, Halt, Step};
use crate::{
    fleet::View,
    flux::{CallError, Inlet},
    ids::UploadId,
    model::{Architecture, Build, Instructions, Origin, Redactor, Transcript, instructions},
    store::{Application, Artifact, Deployment, Transition, Tx},
    types::State,
    workload::relay,
};

impl Step<'_> {
    pub(super) async fn build(&self) -> Attempt<Transition> {
        let Deployment { spec, artifact, release_uuid, .. } = &self.deployment;
        let Some(build) = spec.source.build().filter(|_| artifact.digest.is_none()) else {
            return Ok(Transition::to(State::Pulling));
        };
        let (builder, architecture) = self.until(|view| self.choose_builder(view)).await?;
        let (request, redactor) = self.build_request(build).await?;
        self.say(format!("Building on {}", self.name(&builder))).await;

        let mut transcript = Transcript::new(&redactor);
        let built =
            self.guard(&builder, self.run_build(&builder, &request, &build.origin, &mut transcript)).await;
        let Built { digest, commit, known_hosts } = built.map_err(|error| {
            self.halt("build", &builder, &error.redacted(&redactor)).quoting(&transcript.tail(20))
        })?;

        let of = commit.as_ref().map(|commit| format!(" from commit {commit}")).unwrap_or_default();
        self.say(format!("Built {digest}{of}")).await;
        let (digest, architecture, builder_uuid) = (Some(digest), Some(architecture), Some(builder));
        let mut tx = self.context.store.write().await?;
        tx.pin_release(
            release_uuid,
            &Artifact { digest, commit_id: commit, architecture, builder_uuid, ..artifact.clone() },
        )
        .await?;
        let owner = self.applications(&mut tx).await?.1;
        let mut secrets = tx.secrets(&owner)?;
        // The application may have been given another repository meanwhile.
        if secrets.known_hosts.is_empty()
            && owner.spec.source.git().map(|it| it.url.host()) == spec.source.git().map(|it| it.url.host())
        {
            secrets.known_hosts = known_hosts;
            tx.set_secrets(&owner, &secrets).await?;
        }
        tx.commit().await?;
        Ok(Transition::to(State::Pulling))
    }

    /// Build servers come first. Among equals an application keeps to one, which has its cache.
    fn choose_builder(&self, view: &View) -> Attempt<(HostId, Architecture)> {
        let Deployment { application_uuid, plan, .. } = &self.deployment;
        let needed = plan.first().and_then(|replica| view.architecture(&replica.host));
        let builders =
            view.builders().filter(|(_, architecture)| needed.as_ref().is_none_or(|it| it == architecture));
        let rank = |host: &HostId| {
            let is_dedicated = view.servers.get(host).is_some_and(|server| server.is_build_server);
            (is_dedicated, Fingerprint::of(format!("{application_uuid} {host}").as_bytes()).0)
        };
        let chosen = builders.max_by_key(|(host, _)| rank(host));
        chosen
            .map(|(host, architecture)| (host.clone(), architecture))
            .ok_or(Halt::Retry("no builder is connected".into()))
    }

    /// The application, and the one whose repository it is: for a preview, its parent.
    async fn applications(&self, tx: &mut Tx) -> Attempt<(Application, Application)> {
        let app = tx.any_application(&self.deployment.application_uuid).await?;
        let owner = tx.any_application(app.parent_uuid.as_ref().unwrap_or(&app.uuid)).await?;
        Ok((app, owner))
    }

    /// With what hides all the secrets in it.
    async fn build_request(&self, build: &Build) -> Attempt<(BuildsRun, Redactor)> {
        let Deployment { team_id, artifact, is_forced, .. } = &self.deployment;
        let (mut tx, mut redactor) = (self.context.store.read().await?, self.env.redactor());
        let (app, owner) = self.applications(&mut tx).await?;
        let secrets = tx.secrets(&owner)?;
        let mut registries = BTreeMap::new();
        for registry in tx.registries(*team_id).await?.into_iter().filter(|_| !app.settings.is_from_fork) {
            let password = tx.password(&registry)?;
            registries.insert(
                registry.host.to_string(),
                RegistryCredentials { username: registry.username, password },
            );
        }
        let source = match &build.origin {
            Origin::Nothing => BuildSource::Empty,
            Origin::Upload(_) => BuildSource::Input,
            Origin::Git(git) => {
                // The login is for the server that the application has now, which a queued release's may not be.
                let is_its_server =
                    owner.spec.source.git().is_some_and(|now| now.url.host() == git.url.host());
                let mut private_key = None;
                if let Some(uuid) = &owner.settings.private_key {
                    let key = tx.private_key(*team_id, uuid).await?;
                    private_key = Some(tx.private_half(&key)?);
                }
                redactor.merge(Redactor::new(private_key.iter().map(|key| key.expose())));
                let credentials = secrets.git.filter(|_| is_its_server && git.url.scheme() == "https");
                redactor.merge(Redactor::of_logins(&credentials));
                let (url, reference, commit) = (git.url.clone(), git.branch.clone(), git.commit.clone());
                BuildSource::Git(GitSource {
                    url,
                    reference,
                    commit,
                    credentials,
                    private_key,
                    known_hosts: secrets.known_hosts,
                })
            }
        };
        redactor.merge(Redactor::of_logins(registries.values()));
        let Instructions { recipe, args, secrets } = instructions(build, &self.env.for_build, &secrets.salt);
        let request = BuildsRun {
            image: artifact.image.clone(),
            source,
            context: build.base_directory.clone(),
            recipe,
            args,
            secrets,
            target: build.target.clone(),
            registries,
            // An environment's applications reach each other anyway. A preview has one to itself.
            cache: app.environment_uuid.as_str().parse().expect("an id is a name"),
            no_cache: *is_forced,
            limits: build.limits.into(),
            egress: Some(tx.settings().await?.egress),
            timeout_seconds: build.timeout_secs,
        };
        Ok((request, redactor))
    }

    async fn run_build(
        &self,
        builder: &HostId,
        request: &BuildsRun,
        origin: &Origin,
        transcript: &mut Transcript<'_>,
    ) -> Result<Built, CallError> {
        let mut stream = self.context.flux.stream(builder, request).await?;
        let inlet = stream.inlet.clone();
        let mut output = std::pin::pin!(relay(&mut stream, transcript, |pieces| self.output(pieces)));
        if let Origin::Upload(upload) = origin {
            tokio::select! {
                ended = &mut output => return ended,
                sent = self.send_upload(&inlet, upload) => if let Err(error) = sent {
                    // A build that has ended takes no input, and its own answer says why.
                    return tokio::time::timeout(self.context.timing.reconnect, output).await.unwrap_or(Err(error));
                },
            }
        }
        output.await
    }

    async fn send_upload(&self, inlet: &Inlet, upload: &UploadId) -> Result<(), CallError> {
        for seq in 0.. {
            let chunk = async { self.context.store.read().await?.chunk(upload, seq).await }.await;
            let Some(chunk) = chunk.map_err(|error| CallError::Unreachable(error.to_string()))? else {
                break;
            };
            inlet.feed(&chunk).await?;
        }
        inlet.input(&Input::Eof).await
    }
}
