//! Leave for one application to reach another, outside its own environment.

use std::num::NonZeroU16;

use coolmesh_schema::{
    names::{Namespace, ServiceName},
    primitives::RuleProtocol,
};
use serde::Deserialize;

use super::{Application, Tx};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{AppId, ClusterId, ConnectionId, TeamId},
};

/// Of one application. Each costs every host a rule for each of its replicas.
const MAX_CONNECTIONS: usize = 100;

#[derive(Deserialize)]
pub struct Connection {
    pub uuid: ConnectionId,
    pub source_uuid: AppId,
    pub target_uuid: AppId,
    pub target_name: String,
    pub service: ServiceName,
    pub namespace: Namespace,
    pub protocol: RuleProtocol,
    /// With none, the target's own.
    pub port: Option<NonZeroU16>,
    /// On a link to a database.
    pub variable: Option<String>,
    pub created_at: Timestamp,
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT c.*, a.name AS target_name, a.service, e.namespace FROM connections c
             JOIN applications a ON a.uuid = c.target_uuid JOIN environments e ON e.uuid = a.environment_uuid ",
            $rest,
            " ORDER BY c.id"
        )
    };
}

impl Tx {
    pub async fn connections(&mut self, source: &Application) -> Result<Vec<Connection>> {
        self.all(select!("WHERE c.source_uuid = $1"), &[&source.uuid]).await
    }

    pub async fn connections_of_team(&mut self, team: TeamId) -> Result<Vec<Connection>> {
        self.all(select!("WHERE a.team_id = $1"), &[&team]).await
    }

    pub(super) async fn connections_in(&mut self, cluster: &ClusterId) -> Result<Vec<Connection>> {
        self.all(select!("WHERE e.cluster_uuid = $1"), &[cluster]).await
    }

    /// Finds the same connection, if there is one.
    pub async fn connect(
        &mut self,
        source: &Application,
        target: &Application,
        is_udp: bool,
        port: Option<NonZeroU16>,
    ) -> Result<Connection> {
        let (protocol, name) = if is_udp { (RuleProtocol::Udp, "udp") } else { (RuleProtocol::Tcp, "tcp") };
        let is_it =
            |it: &Connection| (&it.target_uuid, it.protocol, it.port) == (&target.uuid, protocol, port);
        let known = self.connections(source).await?;
        if !known.iter().any(is_it) {
            if known.len() >= MAX_CONNECTIONS {
                return Err(Error::Refused(format!(
                    "An application may have {MAX_CONNECTIONS} connections."
                )));
            }
            let (uuid, id) = (ConnectionId::generate(), self.next_id().await?);
            self.run(
                "INSERT INTO connections (uuid, id, source_uuid, target_uuid, protocol, port, created_at)
                 VALUES ($1, $2, $3, $4, $5, $6, $7)",
                &[
                    &uuid,
                    &id,
                    &source.uuid,
                    &target.uuid,
                    &name,
                    &port.map(|port| i64::from(port.get())),
                    &Timestamp::now(),
                ],
            )
            .await?;
            self.revise(&source.cluster_uuid).await?;
        }
        self.connections(source).await?.into_iter().find(is_it).ok_or(Error::NotFound("Connection"))
    }

    /// The links that lead to a database's application.
    pub async fn links_to(&mut self, target: &Application) -> Result<Vec<Connection>> {
        self.all(select!("WHERE c.target_uuid = $1 AND c.variable IS NOT NULL"), &[&target.uuid]).await
    }

    pub async fn source_of(&mut self, connection: &Connection) -> Result<Application> {
        self.any_application(&connection.source_uuid).await
    }

    pub async fn make_link(&mut self, connection: &Connection, variable: &str) -> Result<()> {
        self.run("UPDATE connections SET variable = $1 WHERE uuid = $2", &[&variable, &connection.uuid])
            .await
            .map(drop)
    }

    pub async fn disconnect(&mut self, source: &Application, uuid: &ConnectionId) -> Result<()> {
        let sql = "DELETE FROM connections WHERE source_uuid = $1 AND uuid = $2";
        match self.run(sql, &[&source.uuid, uuid]).await? {
            0 => Err(Error::NotFound("Connection")),
            _ => self.revise(&source.cluster_uuid).await,
        }
    }
}
