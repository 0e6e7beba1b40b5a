//! Connections between applications. A change reaches the firewalls at once.

use axum::Json;
use coolmesh_schema::network::ZONE;

use super::{
    applications::about,
    fields::{Fields, required},
    gate::{Call, Created, List},
    message,
    types::{Connection, Message},
};
use crate::{
    error::{Error, Result},
    store,
};

pub async fn list(call: Call, fields: Fields) -> Result<List<Connection>> {
    let mut rows = call.read().await?;
    let app = rows.app().await?;
    fields.slice(rows.connections(&app).await?.into_iter().map(Into::into))
}

pub async fn create(call: Call, mut fields: Fields) -> Result<Created<Connection>> {
    let mut change = call.write().await?;
    let app = change.app().await?;
    let (target, port) = (fields.parsed::<String>("target_uuid"), fields.parsed("port"));
    let is_udp = fields
        .take("protocol", "tcp or udp", |value| (value == "udp" || value == "tcp").then(|| value == "udp"));
    fields.finish()?;
    // It opens the target, so it takes the same rights there.
    let target = change.application(&required("target_uuid", target)?).await?;
    if target.cluster_uuid != app.cluster_uuid {
        return Err(Error::invalid("target_uuid", "it is in another cluster, and clusters share no network"));
    }
    if target.spec.port().is_none() {
        return Err(Error::invalid("target_uuid", "it exposes no port, so it has no name to be reached by"));
    }
    let connection = change.connect(&app, &target, is_udp.unwrap_or(false), port).await?;
    change.record(&app.uuid, None, "connection.added", &format!("May reach {}", target.name)).await?;
    let connection = Connection::from(connection);
    change.commit(about(&app).noting("connection", &connection)).await?;
    Ok(Created(connection))
}

pub async fn delete(call: Call, _: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let app = change.app().await?;
    let uuid = call.id("connection", "Connection")?;
    change.disconnect(&app, &uuid).await?;
    change.record(&app.uuid, None, "connection.deleted", &format!("Deleted the connection {uuid}")).await?;
    change.commit(about(&app).noting("connection", uuid)).await?;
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
