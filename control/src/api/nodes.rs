//! The control nodes. They serve every team, so only the first team sees them.

use axum::{
    Json,
    extract::{Path, State},
};

use super::{
    caller::{Reader, Root},
    message,
    types::{ControlNode, Message, TeamId},
};
use crate::{
    error::{Error, Result},
    serve::Context,
    store::{Roll, Tx},
};

pub async fn roll(context: &Context, tx: &mut Tx, team: TeamId) -> Result<Roll> {
    if tx.first_team().await? != team {
        return Err(Error::Forbidden("Only the first team may manage the control plane.".into()));
    }
    Ok(tx.roll(context.timing.lease).await?.0)
}

pub async fn list(State(context): State<Context>, caller: Reader) -> Result<Json<Vec<ControlNode>>> {
    let Roll { nodes, epoch } = roll(&context, &mut context.store.read().await?, caller.team).await?;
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
    Ok(Json(nodes.collect()))
}

pub async fn remove(
    State(context): State<Context>,
    caller: Root,
    Path(address): Path<String>,
) -> Result<Json<Message>> {
    let mut tx = context.store.write().await?;
    let nodes = roll(&context, &mut tx, caller.team).await?.nodes;
    let node = nodes.iter().find(|node| node.address == address).ok_or(Error::NotFound("Control node"))?;
    if node.is_alive {
        return Err(Error::Refused(format!("The node {address} is running. Stop it first.")));
    }
    tx.forget_node(node).await?;
    tx.commit().await?;
    Ok(message("Control node removed."))
}
