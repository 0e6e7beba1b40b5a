//! Servers and their join tokens.

use std::{collections::BTreeSet, time::Duration};

use axum::{
    Json,
    extract::{Path, State},
};
use coolmesh_schema::{enrolment::JoinToken, primitives::BuildsRun};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    Created, applications,
    caller::{Reader, Writer},
    clusters, created,
    fields::{Fields, set},
    id, message,
    types::{Duty, Message, Resource, Server, ServerAdded, ServerSettings, TeamId},
};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    fleet::{DEPLOYMENT_LABEL, Presence, View},
    serve::Context,
    store::{self, Tx},
};

const DEFAULT_TOKEN_SECS: u32 = 3600;
const MAX_TOKEN_SECS: u32 = 30 * 24 * 3600;
/// How long a removal waits for the containers of stopped applications to go.
const SWEEP_WAIT: Duration = Duration::from_secs(20);

pub async fn find(tx: &mut Tx, team: TeamId, uuid: &str) -> Result<store::Server> {
    tx.server(team, &id(uuid, "Server")?).await
}

pub async fn list(State(context): State<Context>, caller: Reader) -> Result<Json<Vec<Server>>> {
    let servers = context.store.read().await?.servers(caller.team).await?;
    Ok(Json(servers.into_iter().map(|server| render(&context, server)).collect()))
}

pub async fn show(
    State(context): State<Context>,
    caller: Reader,
    Path(uuid): Path<String>,
) -> Result<Json<Server>> {
    Ok(Json(render(&context, find(&mut context.store.read().await?, caller.team, &uuid).await?)))
}

pub async fn add(
    State(context): State<Context>,
    caller: Writer,
    mut fields: Fields,
) -> Result<Created<ServerAdded>> {
    let mut tx = context.store.write().await?;
    let cluster = clusters::find(&mut tx, caller.team, fields.parsed("cluster_uuid")).await?;
    let (name, description) = (fields.name(), fields.description().flatten());
    let region = fields.parsed("region").unwrap_or_default();
    let (labels, is_build_server) = (fields.map("labels"), fields.flag("is_build_server"));
    let lifetime = fields.number("expires_in", 1..=MAX_TOKEN_SECS).unwrap_or(DEFAULT_TOKEN_SECS);
    fields.ignore_defaults(&[("proxy_type", "caddy")]);
    fields.finish()?;

    let expires_at = Timestamp::now() + Duration::from_secs(lifetime.into());
    let (mut server, secret) = tx.add_server(&cluster, &region, expires_at).await?;
    (server.name, server.description) = (name, description);
    set(&mut server.labels, labels);
    set(&mut server.is_build_server, is_build_server);
    tx.update_server(&mut server).await?;
    tx.commit().await?;
    let token =
        JoinToken { address: context.enrolment_address.to_string(), ca: cluster.ca_fingerprint, secret };
    created(ServerAdded { uuid: server.uuid, join_token: token.encode(), expires_at: expires_at.rfc3339() })
}

pub async fn update(
    State(context): State<Context>,
    caller: Writer,
    Path(uuid): Path<String>,
    mut fields: Fields,
) -> Result<Created<Server>> {
    let mut tx = context.store.write().await?;
    let mut server = find(&mut tx, caller.team, &uuid).await?;
    server.name = fields.name().or(server.name);
    set(&mut server.description, fields.description());
    set(&mut server.labels, fields.map("labels"));
    set(&mut server.is_build_server, fields.flag("is_build_server"));
    fields.ignore_defaults(&[("proxy_type", "caddy")]);
    fields.finish()?;
    tx.update_server(&mut server).await?;
    tx.commit().await?;
    created(render(&context, server))
}

pub async fn remove(
    State(context): State<Context>,
    caller: Writer,
    Path(uuid): Path<String>,
) -> Result<Json<Message>> {
    let mut tx = context.store.read().await?;
    let server = find(&mut tx, caller.team, &uuid).await?;
    tx.require_no_replicas(&server).await?;
    drop(tx);

    // Once it is removed, nothing sweeps it.
    let is_swept = |view: &View| {
        let mut containers = view.facts(&server.uuid).into_iter().flat_map(|facts| facts.containers.values());
        view.presence(&server.uuid) != Presence::Reachable
            || !containers.any(|container| container.labels.contains_key(DEPLOYMENT_LABEL))
    };
    if timeout(SWEEP_WAIT, context.fleet.view(&server.cluster_uuid).reaches(is_swept)).await.is_err() {
        return Err(Error::Refused(format!(
            "The server {} still has replicas that are stopping.",
            server.name()
        )));
    }
    let mut tx = context.store.write().await?;
    tx.remove_server(&server).await?;
    tx.commit().await?;
    Ok(message("Server deleted."))
}

pub async fn resources(
    State(context): State<Context>,
    caller: Reader,
    Path(uuid): Path<String>,
) -> Result<Json<Vec<Resource>>> {
    let mut tx = context.store.read().await?;
    let server = find(&mut tx, caller.team, &uuid).await?;
    let mut apps = applications::all(&context, &mut tx, caller.team).await?;
    apps.retain(|app| {
        app.server_uuid
            .iter()
            .chain(app.replica_status.iter().map(|r| &r.server_uuid))
            .any(|host| *host == server.uuid)
    });
    Ok(Json(apps.into_iter().map(Into::into).collect()))
}

/// Every host routes every domain of its cluster.
pub async fn domains(
    State(context): State<Context>,
    caller: Reader,
    Path(uuid): Path<String>,
) -> Result<Json<Value>> {
    let mut tx = context.store.read().await?;
    let server = find(&mut tx, caller.team, &uuid).await?;
    let deployments = tx.current_deployments(caller.team).await?.into_iter();
    let serving = deployments
        .filter(|deployment| deployment.is_serving() && deployment.cluster_uuid == server.cluster_uuid);
    let domains: BTreeSet<_> = serving
        .flat_map(|it| Vec::from_iter(it.spec.routing.actions().keys().map(|route| route.host.clone())))
        .collect();
    Ok(Json(json!([{"ip": ip(&server), "domains": domains}])))
}

fn ip(server: &store::Server) -> String {
    server.mesh_address.map(|address| address.ip().to_string()).unwrap_or_default()
}

fn render(context: &Context, server: store::Server) -> Server {
    context.fleet.view(&server.cluster_uuid).read(|view| {
        let host = &server.uuid;
        let (configured, configuration_error) = view.configuration(&server);
        let connected = view.is_connected(host);
        Server {
            id: server.id,
            uuid: host.clone(),
            name: server.name().into(),
            ip: ip(&server),
            description: server.description.clone(),
            proxy_type: "caddy".into(),
            cluster_uuid: server.cluster_uuid.clone(),
            region: server.region.clone(),
            labels: server.labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
            subnet: server.subnet,
            joined: server.subnet.is_some(),
            connected,
            mesh_state: view.mesh_state(host),
            standing: view.standing(host),
            duty: server.duty,
            configured,
            configuration_error,
            settings: ServerSettings {
                is_reachable: connected,
                is_usable: view.is_usable(host) && server.duty == Duty::Open,
                is_builder: view.offers::<BuildsRun>(host),
                is_build_server: server.is_build_server,
            },
            created_at: server.created_at.rfc3339(),
            updated_at: server.updated_at.rfc3339(),
        }
    })
}
