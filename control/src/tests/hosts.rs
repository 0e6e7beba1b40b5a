//! A Flux socket with scripted hosts behind it, which fail on cue.

use std::{convert::Infallible, path::Path, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::Body,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use coolmesh_schema::{
    envelope::{DISPATCH_PATH, Dispatch, REQUESTS_PATH, REVOKE_PATH, STREAM_PATH, STREAMS_PATH, Stream},
    facts::ContainerState,
    failure::FailureKind,
    names::HostId,
    primitives::*,
};
use futures_util::{FutureExt, stream};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::{net::UnixListener, sync::watch, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::world::{Host, World};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// The host does nothing, and says so.
    Refuse(FailureKind),
    /// The host does it, and Flux times out.
    LoseAnswer,
    /// The host does it, and no answer ever comes.
    Hang,
}

pub type Script = Box<dyn FnMut(&HostId, &Command) -> Option<Fault> + Send>;

#[derive(Clone)]
pub struct Hosts {
    world: Arc<Mutex<World>>,
    version: watch::Sender<u64>,
    /// The calls whose input has ended.
    inputs_ended: watch::Sender<Vec<String>>,
}

impl Hosts {
    pub fn new() -> Self {
        Self { world: Arc::default(), version: watch::Sender::new(0), inputs_ended: watch::Sender::default() }
    }

    /// Flux is up for as long as the handle is kept.
    pub fn listen(&self, socket: &Path) -> AbortOnDropHandle<()> {
        let _ = std::fs::remove_file(socket);
        let listener = UnixListener::bind(socket).unwrap();
        let router = Router::new().route(STREAMS_PATH, get(streams)).route(DISPATCH_PATH, post(dispatch));
        let router = router.route(REVOKE_PATH, post(revoke)).route(STREAM_PATH, post(streamed));
        let router = router.route(&format!("{REQUESTS_PATH}/{{id}}/input"), post(input));
        let router = router
            .layer(axum::middleware::from_fn_with_state(self.clone(), note_panic))
            .with_state(self.clone());
        AbortOnDropHandle::new(tokio::spawn(async { axum::serve(listener, router).await.unwrap() }))
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    pub fn edit(&self, host: &HostId, edit: impl FnOnce(&mut Host)) {
        edit(self.lock().hosts.entry(host.clone()).or_default());
        self.version.send_modify(|version| *version += 1);
    }

    pub fn power(&self, host: &HostId, is_on: bool) {
        self.edit(host, |host| (host.is_connected, host.is_alive) = (is_on, is_on));
    }

    pub fn script(&self, script: impl FnMut(&HostId, &Command) -> Option<Fault> + Send + 'static) {
        self.lock().script = Some(Box::new(script));
    }

    /// The deployment of each container that exists.
    pub fn owners(&self) -> Vec<String> {
        let world = self.lock();
        let containers = world.hosts.values().flat_map(|host| host.containers.values());
        containers.filter_map(|container| container.labels.get("io.coolmesh.deployment").cloned()).collect()
    }

    /// The deployment of each endpoint that is in DNS.
    pub fn in_dns(&self) -> Vec<String> {
        let world = self.lock();
        let owner = |name| {
            world
                .hosts
                .values()
                .find_map(|host| host.containers.get(name)?.labels.get("io.coolmesh.deployment"))
        };
        world.in_dns().filter_map(|endpoint| owner(endpoint.container.as_ref()?).cloned()).collect()
    }

    pub fn open_streams(&self) -> usize {
        Arc::strong_count(&self.lock().streaming) - 1
    }
}

async fn streams(State(hosts): State<Hosts>) -> Json<Vec<Stream>> {
    let world = hosts.lock();
    let connected = world.hosts.iter().filter(|(_, host)| host.is_connected);
    let caps: Vec<_> = VERBS.iter().map(ToString::to_string).collect();
    Json(connected.map(|(id, _)| Stream { host_id: id.clone(), caps: caps.clone() }).collect())
}

async fn input(
    State(hosts): State<Hosts>,
    axum::extract::Path(id): axum::extract::Path<String>,
    Json(input): Json<Value>,
) {
    if input == "eof" {
        hosts.inputs_ended.send_modify(|ids| ids.push(id));
    }
}

/// A host asserts things of what it is sent. Left alone, its panic would only drop a connection.
async fn note_panic(
    State(hosts): State<Hosts>,
    request: axum::extract::Request,
    next: axum::middleware::Next,
) -> Response {
    std::panic::AssertUnwindSafe(next.run(request)).catch_unwind().await.unwrap_or_else(|panic| {
        hosts.lock().has_panicked = true;
        std::panic::resume_unwind(panic)
    })
}

async fn revoke(State(hosts): State<Hosts>, Json(request): Json<Value>) {
    hosts.edit(&request["host_id"].as_str().unwrap().parse().unwrap(), |host| host.is_connected = false);
}

/// A reply's `output` comes first, as an item. A followed log lasts until its container stops.
async fn streamed(State(hosts): State<Hosts>, Json(request): Json<Dispatch>) -> Response {
    let (held, host) = (hosts.lock().streaming.clone(), request.host_id.clone());
    let command = Command::parse(request.command.get().as_bytes()).unwrap();
    let (lines, body) = tokio::sync::mpsc::channel(2);
    let call = async move {
        let (status, Json(mut end)) = dispatch(State(hosts.clone()), Json(request)).await;
        let mut output = end["data"]["output"].as_str().unwrap_or_default().to_owned();
        if let Command::ContainersLogs(ContainersLogs { timestamps: true, .. }) = command {
            output = output.lines().map(|line| format!("2030-01-01T00:00:00Z {line}\n")).collect();
        }
        let _ = lines.send(json!({"item": {"stdout": output}})).await;
        if matches!(command, Command::VolumesImport(_)) && end["status"] == "ok" {
            drop(
                hosts
                    .inputs_ended
                    .subscribe()
                    .wait_for(|ids| ids.iter().any(|id| end["request_id"] == *id))
                    .await,
            );
        }
        if let Command::ContainersLogs(ContainersLogs { id, .. }) = &command {
            let runs = || {
                hosts.lock().hosts[&host]
                    .containers
                    .get(id)
                    .is_some_and(|it| it.state == ContainerState::Running)
            };
            drop(hosts.version.subscribe().wait_for(|_| !runs()).await);
        }
        end["code"] = status.as_u16().into();
        let _ = lines.send(end).await;
    };
    let state = (body, held, AbortOnDropHandle::new(tokio::spawn(call)));
    let next = async |mut state: (tokio::sync::mpsc::Receiver<Value>, _, _)| {
        Some((Ok::<_, Infallible>(format!("{}\n", state.0.recv().await?)), state))
    };
    Body::from_stream(stream::unfold(state, next)).into_response()
}

async fn dispatch(State(hosts): State<Hosts>, Json(request): Json<Dispatch>) -> (StatusCode, Json<Value>) {
    let Dispatch { host_id: host, request_id, command, .. } = request;
    let error = |status, message: &str, kind: Option<FailureKind>| {
        (status, Json(json!({"request_id": request_id, "status": "error", "message": message, "kind": kind})))
    };
    let command = Command::parse(command.get().as_bytes()).expect("the control plane sends valid commands");
    let distance = hosts.lock().hosts.get(&host).map(|host| host.distance);
    if let Some(distance) = distance.filter(|distance| !distance.is_zero()) {
        tokio::time::sleep(distance).await;
    }
    if let Command::MeshWatch(MeshWatch { cursor: Some(cursor), wait_ms }) = &command {
        let mut version = hosts.version.subscribe();
        let changed = version.wait_for(|version| version.to_string() != cursor.0);
        drop(timeout(Duration::from_millis(*wait_ms), changed).await);
    }
    let (fault, result) = {
        let mut world = hosts.lock();
        if !world.hosts.get(&host).is_some_and(|host| host.is_connected) {
            return error(StatusCode::NOT_FOUND, "host not connected", None);
        }
        let fault = world.script.as_mut().and_then(|script| script(&host, &command));
        world.received.push((host.clone(), command.clone()));
        if let Some(Fault::Refuse(kind)) = fault {
            return error(StatusCode::OK, &format!("scripted fault in {}", quoted(&command)), Some(kind));
        }
        if !matches!(command, Command::MeshWatch(_)) {
            hosts.version.send_modify(|version| *version += 1);
        }
        let version = *hosts.version.borrow();
        let result = world.run(&host, command, version);
        world.fewest_endpoints = world.fewest_endpoints.min(world.in_dns().count());
        world.most_running = world.most_running.max(world.running().count());
        (fault, result)
    };
    match (fault, result) {
        (Some(Fault::Hang), _) => std::future::pending().await,
        (Some(_), _) => error(StatusCode::GATEWAY_TIMEOUT, "dispatch timeout", None),
        (_, Some(data)) => {
            (StatusCode::OK, Json(json!({"request_id": request_id, "status": "ok", "data": data})))
        }
        (_, None) => error(StatusCode::OK, "no such thing", Some(FailureKind::NotFound)),
    }
}

/// As a careless host would quote it, variables and all.
fn quoted(command: &Command) -> String {
    match command {
        Command::ContainersCreate(create) => create.to_command().to_string(),
        Command::BuildsRun(build) => build.to_command().to_string(),
        other => other.verb().into(),
    }
}
