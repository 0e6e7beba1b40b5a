//! Servers and their join tokens.

use std::{collections::BTreeSet, time::Duration};

use axum::Json;
use coolmesh_schema::{enrolment::JoinToken, primitives::BuildsRun};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    applications, clusters,
    fields::{Fields, set},
    gate::{Call, Created, List, Rows},
    message,
    types::{Duty, Message, Resource, Server, ServerAdded, ServerDomains, ServerSettings},
};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    fleet::{DEPLOYMENT_LABEL, Presence, View},
    model::About,
    store,
};

pub const FIELDS: &str = "name description labels:map is_build_server:boolean";
const DEFAULT_TOKEN_SECS: u32 = 3600;
const MAX_TOKEN_SECS: u32 = 30 * 24 * 3600;
/// How long a removal waits for the containers of stopped applications to go.
const SWEEP_WAIT: Duration = Duration::from_secs(20);

/// The one that the path names.
pub async fn find(rows: &mut Rows) -> Result<store::Server> {
    let (team, uuid) = (rows.call().team()?, rows.call().id("server", "Server")?);
    rows.server(team, &uuid).await
}

pub fn about(server: &store::Server) -> About {
    About::new("server", &server.uuid, server.name())
}

/// What the audit log compares.
pub fn audited(server: &store::Server) -> Value {
    let store::Server { name, description, region, labels, is_build_server, duty, .. } = server;
    json!({"name": name, "description": description, "region": region, "labels": labels, "is_build_server": is_build_server, "duty": duty})
}

pub async fn list(call: Call, fields: Fields) -> Result<List<Server>> {
    let servers = call.read().await?.servers(call.team()?).await?;
    fields.slice(servers.into_iter().map(|server| render(&call, server)))
}

pub async fn show(call: Call, _: Fields) -> Result<Json<Server>> {
    Ok(Json(render(&call, find(&mut call.read().await?).await?)))
}

pub async fn add(call: Call, mut fields: Fields) -> Result<Created<ServerAdded>> {
    let mut change = call.write().await?;
    let cluster = clusters::own(&mut change, fields.parsed::<String>("cluster_uuid").as_deref()).await?;
    let (name, description) = (fields.name(), fields.description().flatten());
    let region = fields.parsed("region").unwrap_or_default();
    let (labels, is_build_server) = (fields.map("labels"), fields.flag("is_build_server"));
    let lifetime = fields.number("expires_in", 1..=MAX_TOKEN_SECS).unwrap_or(DEFAULT_TOKEN_SECS);
    fields.ignore_defaults(&[("proxy_type", "caddy")]);
    fields.finish()?;

    let expires_at = Timestamp::now() + Duration::from_secs(lifetime.into());
    let (mut server, secret) = change.add_server(&cluster, &region, expires_at).await?;
    (server.name, server.description) = (name, description);
    set(&mut server.labels, labels);
    set(&mut server.is_build_server, is_build_server);
    change.update_server(&mut server).await?;
    change.commit(about(&server).made(&audited(&server))).await?;
    let token = JoinToken { address: call.enrolment_address().into(), ca: cluster.ca_fingerprint, secret };
    Ok(Created(ServerAdded {
        uuid: server.uuid,
        install_command: call.installer().line(&token.encode()).ok(),
        join_token: token.encode(),
        expires_at: expires_at.rfc3339(),
    }))
}

pub async fn update(call: Call, mut fields: Fields) -> Result<Created<Server>> {
    let mut change = call.write().await?;
    let mut server = find(&mut change).await?;
    let before = audited(&server);
    server.name = fields.name().or(server.name);
    set(&mut server.description, fields.description());
    set(&mut server.labels, fields.map("labels"));
    set(&mut server.is_build_server, fields.flag("is_build_server"));
    fields.ignore_defaults(&[("proxy_type", "caddy")]);
    fields.finish()?;
    change.update_server(&mut server).await?;
    change.commit(about(&server).changed(&before, &audited(&server))).await?;
    Ok(Created(render(&call, server)))
}

/// With `force` it waits for nothing, since a stolen server could hold up a drain for ever.
pub async fn remove(call: Call, mut fields: Fields) -> Result<Json<Message>> {
    let is_forced = fields.flag("force").unwrap_or(false);
    fields.finish()?;
    if !is_forced {
        await_empty(&call).await?;
    }
    let mut change = call.write().await?;
    let server = find(&mut change).await?;
    if !is_forced {
        change.require_no_replicas(&server).await?;
    }
    change.remove_server(&server).await?;
    change.commit(about(&server).noting("force", is_forced)).await?;
    Ok(message("Server deleted."))
}

async fn await_empty(call: &Call) -> Result<()> {
    let mut rows = call.read().await?;
    let server = find(&mut rows).await?;
    rows.require_no_replicas(&server).await?;
    if rows.any_machine(&server.uuid).await?.is_some() {
        let why =
            "Its provider would go on charging for it. Destroy it as a cloud server, or force its removal.";
        return Err(Error::Refused(why.into()));
    }
    drop(rows);

    // Once it is removed, nothing sweeps it.
    let is_swept = |view: &View| {
        let mut containers = view.facts(&server.uuid).into_iter().flat_map(|facts| facts.containers.values());
        view.presence(&server.uuid) != Presence::Reachable
            || !containers.any(|container| container.labels.contains_key(DEPLOYMENT_LABEL))
    };
    if timeout(SWEEP_WAIT, call.fleet().view(&server.cluster_uuid).reaches(is_swept)).await.is_err() {
        return Err(Error::Refused(format!(
            "The server {} still has replicas that are stopping.",
            server.name()
        )));
    }
    Ok(())
}

pub async fn resources(call: Call, fields: Fields) -> Result<List<Resource>> {
    let mut rows = call.read().await?;
    let (server, apps) = (find(&mut rows).await?, rows.applications(None, 0, i64::MAX).await?);
    let mut apps = applications::render_all(&mut rows, apps).await?;
    apps.retain(|app| {
        app.server_uuid
            .iter()
            .chain(app.replica_status.iter().map(|r| &r.server_uuid))
            .any(|host| *host == server.uuid)
    });
    fields.slice(apps.into_iter().map(Into::into))
}

/// Every host routes every domain of its cluster.
pub async fn domains(call: Call, fields: Fields) -> Result<List<ServerDomains>> {
    let mut rows = call.read().await?;
    let (server, apps) = (find(&mut rows).await?, rows.applications(None, 0, i64::MAX).await?);
    let deployments = rows.current_deployments(&apps).await?.into_iter();
    let serving = deployments
        .filter(|deployment| deployment.is_serving() && deployment.cluster_uuid == server.cluster_uuid);
    let domains: BTreeSet<_> = serving
        .flat_map(|it| Vec::from_iter(it.spec.routing.actions().keys().map(|route| route.host.to_string())))
        .collect();
    fields.slice([ServerDomains { ip: ip(&server), domains: domains.into_iter().collect() }])
}

fn ip(server: &store::Server) -> String {
    server.mesh_address.map(|address| address.ip().to_string()).unwrap_or_default()
}

fn render(call: &Call, server: store::Server) -> Server {
    call.fleet().view(&server.cluster_uuid).read(|view| {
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
            version: view.facts(host).and_then(|facts| Some(facts.host.as_ref()?.version.clone())),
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
