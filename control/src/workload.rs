//! A release's containers: its replicas, and those that run one command and end.

use std::time::Duration;

use anyhow::Context as _;
use coolmesh_schema::{
    facts::ContainerState,
    primitives::{ContainersCreate, ContainersList, ContainersLogs, ContainersStart, EnvVar, Primitive},
};
use tokio::time::{Instant, sleep_until, timeout};

use crate::{
    error::Result,
    fleet::{APP_LABEL, DEPLOYMENT_LABEL, GRACE_LABEL, SharedView, View},
    flux::{CallError, Next, Streamed},
    model::{Placement, ReleaseEnv, Script, Transcript},
    serve::Context,
    store::{Deployment, Volume},
    timing::CALL,
};

/// How long output is gathered before it is stored.
const GATHERING: Duration = Duration::from_millis(250);

pub struct Workload<'a> {
    pub deployment: &'a Deployment,
    pub env: &'a ReleaseEnv,
    /// The application's, on every host.
    pub volumes: Vec<Volume>,
}

impl Workload<'_> {
    pub fn replica(&self, placement: &Placement) -> Result<ContainersCreate> {
        let Deployment { application_uuid, spec, .. } = self.deployment;
        let mut request = self.container(placement)?;
        spec.equip(self.env, &mut request);
        request.labels.insert(APP_LABEL.into(), application_uuid.to_string());
        Ok(request)
    }

    /// It has a replica's image, variables, network and volumes, and takes no traffic.
    pub fn job(&self, placement: &Placement, script: &Script) -> Result<ContainersCreate> {
        Ok(ContainersCreate { entrypoint: Some(script.arguments()), ..self.container(placement)? })
    }

    fn container(&self, Placement { host, container }: &Placement) -> Result<ContainersCreate> {
        let Deployment { uuid, namespace, spec, artifact, .. } = self.deployment;
        let mut request =
            ContainersCreate::new(container.clone(), artifact.pinned().context("the release has no image")?);
        request.env = self.variables();
        request.networks = vec![namespace.network_name()];
        request.limits = spec.limits.into();
        let on_host = |name: &str| {
            let volume = self.volumes.iter().find(|it| (&it.server_uuid, it.name.as_str()) == (host, name));
            volume.map(|it| &it.name_on_host).with_context(|| format!("the volume {name} is being deleted"))
        };
        for mount in &spec.volumes {
            request
                .volumes
                .push(mount.of(on_host(mount.name.as_str())?.as_str()).map_err(anyhow::Error::new)?);
        }
        self.env.container.iter().for_each(|container| container.apply(&mut request));
        for keeper in request.files.iter_mut().filter_map(|file| file.kept_in.as_mut()) {
            *keeper = on_host(keeper.as_str())?.clone();
        }
        let labels = [(DEPLOYMENT_LABEL, uuid.to_string()), (GRACE_LABEL, spec.stop_grace_secs.to_string())];
        request.labels = labels.map(|(key, value)| (key.into(), value)).into();
        Ok(request)
    }

    /// What was built is also told its port and its commit, unless the user says otherwise.
    fn variables(&self) -> Vec<EnvVar> {
        let (Deployment { spec, artifact, .. }, own) = (self.deployment, &self.env.variables);
        let port = spec
            .source
            .build()
            .filter(|_| spec.stacked.is_none())
            .and(spec.port())
            .map(|port| ("PORT", port.to_string()));
        let added = port
            .into_iter()
            .chain(artifact.commit_id.as_ref().map(|commit| ("SOURCE_COMMIT", commit.to_string())));
        let added = added.filter(|(key, _)| own.iter().all(|variable| variable.key() != *key));
        own.iter().cloned().chain(added.filter_map(|(key, value)| EnvVar::new(key, &value).ok())).collect()
    }
}

/// Runs a job's container to its end, and gives its exit code. A repeat finds the first run and follows
/// that, for as long as the container is kept.
pub async fn run_job<F: Future>(
    context: &Context,
    view: &SharedView,
    (placement, request): (&Placement, &ContainersCreate),
    transcript: &mut Transcript<'_>,
    store: impl Fn(Vec<String>) -> F,
) -> Result<i32, CallError> {
    let (flux, Placement { host, container }) = (&context.flux, placement);
    flux.call(host, request, context.timing.step).await?;
    // Not from the facts, which may still show as new a container that has run.
    let listed = flux.call(host, &ContainersList {}, CALL).await?;
    if listed.iter().any(|it| it.name == *container && it.state == ContainerState::Created) {
        flux.call(host, &ContainersStart { id: container.clone() }, context.timing.step).await?;
    }
    let logs = ContainersLogs { follow: true, ..ContainersLogs::new(container.clone(), 0) };
    relay(&mut flux.stream(host, &logs).await?, transcript, store).await?;
    let exit_code =
        |view: &View| view.container(placement).filter(|it| it.state == ContainerState::Exited)?.exit_code;
    let _ = timeout(CALL, view.reaches(|view| exit_code(view).is_some())).await;
    view.read(exit_code).ok_or_else(|| CallError::Unreachable("the facts do not show its end".into()))
}

/// Reads a call to its end, and has its output stored as it comes.
pub async fn relay<P: Primitive, F: Future>(
    stream: &mut Streamed<P>,
    transcript: &mut Transcript<'_>,
    store: impl Fn(Vec<String>) -> F,
) -> Result<P::Reply, CallError> {
    let mut due = Instant::now();
    let ended = loop {
        tokio::select! {
            biased;
            () = sleep_until(due), if transcript.has_news() => {
                store(transcript.take()).await;
                due = Instant::now() + GATHERING;
            }
            next = stream.next() => match next {
                Ok(Next::Item(item)) => transcript.push(item),
                Ok(Next::End(reply)) => break Ok(reply),
                Err(error) => break Err(error),
            },
        }
    };
    transcript.finish();
    store(transcript.take()).await;
    ended
}
