//! The control nodes, and the master key that they share.

use axum::Json;

use super::{
    fields::Fields,
    gate::{Call, List},
    message,
    types::{ControlNode, KeyRotated, Message},
};
use crate::{
    error::{Error, Result},
    model::About,
    store::Roll,
};

pub async fn list(call: Call, fields: Fields) -> Result<List<ControlNode>> {
    let Roll { nodes, epoch } = call.read().await?.roll(call.timing().lease).await?.0;
    let nodes = nodes.into_iter().map(|node| {
        let is_leader = node.is_leader && node.is_alive;
        ControlNode {
            address: node.address,
            version: node.version,
            is_alive: node.is_alive,
            is_leader,
            is_self: node.is_self,
            epoch: is_leader.then_some(epoch),
        }
    });
    fields.slice(nodes)
}

pub async fn remove(call: Call, _: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let nodes = change.roll(call.timing().lease).await?.0.nodes;
    let node = nodes.iter().find(|node| Some(&*node.address) == call.param("node"));
    let node = node.ok_or(Error::NotFound("Control node"))?;
    if node.is_alive {
        return Err(Error::Refused(format!("The node {} is running. Stop it first.", node.address)));
    }
    change.forget_node(node).await?;
    change.commit(About::new("control_node", &node.address, "")).await?;
    Ok(message("Control node removed."))
}

pub async fn rotate_master_key(call: Call, _: Fields) -> Result<Json<KeyRotated>> {
    let nodes = call.read().await?.roll(call.timing().lease).await?.0.nodes;
    if let Some(other) = nodes.iter().find(|node| node.is_alive && !node.is_self) {
        return Err(Error::Refused(format!(
            "The control node {} would be left with the old key. Stop the other nodes, rotate, and then give them \
             this one's master.key.",
            other.address
        )));
    }
    let secrets = call.rotate_master_key().await?;
    Ok(Json(KeyRotated { message: "The master key has been replaced.".into(), secrets }))
}

/// Those that the live nodes run. There are two during an upgrade.
pub async fn versions(call: Call, fields: Fields) -> Result<List<String>> {
    let others = call.roll().nodes.into_iter().filter(|node| node.is_alive).map(|node| node.version);
    fields.slice(std::collections::BTreeSet::from_iter(others.chain([coolmesh_schema::VERSION.into()])))
}
