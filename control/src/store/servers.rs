//! Servers, as a team sees them.

use std::{collections::BTreeSet, net::SocketAddr};

use coolmesh_schema::{
    names::{HostId, Region},
    pki::Fingerprint,
    secret::Secret,
};
use ipnet::Ipv4Net;
use serde::Deserialize;

use super::{
    Cluster, Tx,
    sql::{json, printable},
    teams::hash,
};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{ClusterId, TeamId, generate_host_id, random_text},
    model::Labels,
    types::Duty,
};

#[derive(Clone, PartialEq, Eq, Deserialize)]
pub struct Server {
    pub uuid: HostId,
    pub id: i64,
    pub team_id: TeamId,
    pub cluster_uuid: ClusterId,
    pub name: Option<String>,
    pub description: Option<String>,
    pub region: Region,
    pub labels: Labels,
    pub is_build_server: bool,
    pub duty: Duty,
    pub is_configured: bool,
    pub configuration_error: Option<String>,
    pub join_expires_at: Timestamp,
    pub key_fingerprint: Option<Fingerprint>,
    pub subnet: Option<Ipv4Net>,
    pub mesh_address: Option<SocketAddr>,
    pub removed_at: Option<Timestamp>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Server {
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(self.uuid.as_str())
    }
}

impl Tx {
    /// Returns the server, which has yet to join, and the secret by which it may.
    pub async fn add_server(
        &mut self,
        cluster: &Cluster,
        region: &Region,
        expires_at: Timestamp,
    ) -> Result<(Server, Secret)> {
        self.require_room_for_server(cluster.team_id).await?;
        let (uuid, id, secret) = (generate_host_id(), self.next_id().await?, random_text(32));
        self.run(
            "INSERT INTO servers
                 (uuid, id, team_id, cluster_uuid, region, labels_json, is_build_server, duty, is_configured, join_hash, join_expires_at,
                  created_at, updated_at)
             VALUES ($1, $2, $3, $4, $5, '{}', 0, 'open', 0, $6, $7, $8, $8)",
            &[
                &uuid,
                &id,
                &cluster.team_id,
                &cluster.uuid,
                region,
                &hash(&secret),
                &expires_at,
                &Timestamp::now(),
            ],
        )
        .await?;
        Ok((self.server(cluster.team_id, &uuid).await?, secret.into()))
    }

    /// The earlier secret stops working.
    pub async fn renew_join_secret(&mut self, server: &Server, expires_at: Timestamp) -> Result<Secret> {
        let (secret, sql) =
            (random_text(32), "UPDATE servers SET join_hash = $1, join_expires_at = $2 WHERE uuid = $3");
        self.run(sql, &[&hash(&secret), &expires_at, &server.uuid]).await?;
        Ok(secret.into())
    }

    pub async fn servers(&mut self, team: TeamId) -> Result<Vec<Server>> {
        self.all("SELECT * FROM servers WHERE team_id = $1 AND removed_at IS NULL ORDER BY id", &[&team])
            .await
    }

    pub async fn server(&mut self, team: TeamId, uuid: &HostId) -> Result<Server> {
        let sql = "SELECT * FROM servers WHERE team_id = $1 AND uuid = $2 AND removed_at IS NULL";
        self.first(sql, &[&team, uuid]).await?.ok_or(Error::NotFound("Server"))
    }

    pub async fn update_server(&mut self, server: &mut Server) -> Result<()> {
        server.updated_at = Timestamp::now();
        let Server { uuid, name, description, labels, is_build_server, duty, updated_at, .. } = &*server;
        let sql = "UPDATE servers SET name = $1, description = $2, labels_json = $3, is_build_server = $4, duty = $5,
            updated_at = $6 WHERE uuid = $7";
        self.run(sql, &[name, description, &json(labels), is_build_server, duty, updated_at, uuid])
            .await
            .map(drop)
    }

    pub async fn note_configuration(
        &mut self,
        host: &HostId,
        is_done: bool,
        error: Option<&str>,
    ) -> Result<()> {
        let sql = "UPDATE servers SET is_configured = $1, configuration_error = $2 WHERE uuid = $3";
        self.run(sql, &[&is_done, &error.map(printable), host]).await.map(drop)
    }

    pub async fn require_no_replicas(&mut self, server: &Server) -> Result<()> {
        let live = self.intent(&server.cluster_uuid).await?.deployments;
        let here = live.iter().filter(|deployment| deployment.runs_on(&server.uuid));
        let apps: BTreeSet<_> = here.map(|deployment| deployment.name_for(server.team_id)).collect();
        if apps.is_empty() {
            return match &self.data_on(server).await?[..] {
                [] => Ok(()),
                volumes => Err(Error::Refused(format!(
                    "The server {} holds data: {}. Move or delete those volumes first.",
                    server.name(),
                    volumes.join(", ")
                ))),
            };
        }
        Err(Error::Refused(format!(
            "The server {} runs replicas of {}. Drain it first, and stop those that cannot move.",
            server.name(),
            Vec::from_iter(apps).join(", "),
        )))
    }

    /// Its volumes stay on the machine, but no longer hold their applications to it.
    pub async fn remove_server(&mut self, server: &Server) -> Result<()> {
        self.run("DELETE FROM volumes WHERE server_uuid = $1", &[&server.uuid]).await?;
        let sql = "UPDATE servers SET removed_at = $1 WHERE uuid = $2";
        self.run(sql, &[&Timestamp::now(), &server.uuid]).await.map(drop)
    }
}
