//! Connections between applications. A change reaches the firewalls at once.

use axum::{
    Json,
    extract::{Path, State},
};
use coolmesh_schema::network::ZONE;

use super::{
    Created, applications,
    caller::{Reader, Writer},
    created,
    fields::{Fields, required},
    id, message,
    types::{Connection, Message},
};
use crate::{
    error::{Error, Result},
    serve::Context,
    store,
};

pub async fn list(
    State(context): State<Context>,
    caller: Reader,
    Path(app): Path<String>,
) -> Result<Json<Vec<Connection>>> {
    let mut tx = context.store.read().await?;
    let app = applications::find(&mut tx, caller.team, &app).await?;
    Ok(Json(tx.connections(&app).await?.into_iter().map(Into::into).collect()))
}

pub async fn create(
    State(context): State<Context>,
    caller: Writer,
    Path(app): Path<String>,
    mut fields: Fields,
) -> Result<Created<Connection>> {
    let mut tx = context.store.write().await?;
    let app = applications::find(&mut tx, caller.team, &app).await?;
    let (target, port) = (fields.parsed::<String>("target_uuid"), fields.parsed("port"));
    let is_udp = fields
        .take("protocol", "tcp or udp", |value| (value == "udp" || value == "tcp").then(|| value == "udp"));
    fields.finish()?;
    let target = applications::find(&mut tx, caller.team, &required("target_uuid", target)?).await?;
    if target.cluster_uuid != app.cluster_uuid {
        return Err(Error::invalid("target_uuid", "it is in another cluster, and clusters share no network"));
    }
    if target.spec.port().is_none() {
        return Err(Error::invalid("target_uuid", "it exposes no port, so it has no name to be reached by"));
    }
    let connection = tx.connect(&app, &target, is_udp.unwrap_or(false), port).await?;
    tx.record(&app.uuid, None, "connection.added", &format!("May reach {}", target.name)).await?;
    tx.commit().await?;
    created(connection.into())
}

pub async fn delete(
    State(context): State<Context>,
    caller: Writer,
    Path((app, uuid)): Path<(String, String)>,
) -> Result<Json<Message>> {
    let mut tx = context.store.write().await?;
    let app = applications::find(&mut tx, caller.team, &app).await?;
    tx.disconnect(&app, &id(&uuid, "Connection")?).await?;
    tx.record(&app.uuid, None, "connection.deleted", &format!("Deleted the connection {uuid}")).await?;
    tx.commit().await?;
    Ok(message("Connection deleted."))
}

impl From<store::Connection> for Connection {
    fn from(connection: store::Connection) -> Self {
        Self {
            address: format!("{}.{}.{ZONE}", connection.service, connection.namespace),
            uuid: connection.uuid,
            target_uuid: connection.target_uuid,
            target_name: connection.target_name,
            protocol: connection.protocol,
            port: connection.port,
            created_at: connection.created_at.rfc3339(),
        }
    }
}
