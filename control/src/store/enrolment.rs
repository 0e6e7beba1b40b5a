//! Hosts joining a cluster and renewing their credentials.

use std::{collections::HashSet, net::SocketAddr};

use coolmesh_schema::{
    names::HostId,
    pki::{Fingerprint, HOST_LIFETIME},
    secret::Secret,
};
use ipnet::Ipv4Net;

use super::{Cluster, Server, Tx, teams::hash};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
};

/// A host that has shown that it holds a key.
pub struct Applicant {
    pub key: Fingerprint,
    pub mesh_address: SocketAddr,
}

impl Tx {
    pub async fn cluster_by_tls_name(&mut self, name: &str) -> Result<Option<Cluster>> {
        self.first("SELECT * FROM clusters WHERE tls_name = $1", &[&name]).await
    }

    /// Spends a join secret. The key that spent it may do so again, in case the answer was lost.
    pub async fn join(
        &mut self,
        cluster: &Cluster,
        secret: &Secret,
        hostname: Option<&str>,
        applicant: &Applicant,
    ) -> Result<Server> {
        let refuse = |why| {
            Error::Forbidden(format!("this join token {why}; make another with `coolmesh servers add`"))
        };
        let sql = "SELECT * FROM servers WHERE cluster_uuid = $1 AND join_hash = $2 AND removed_at IS NULL";
        let server: Option<Server> = self.first(sql, &[&cluster.uuid, &hash(secret.expose())]).await?;
        let server = server.ok_or_else(|| refuse("is unknown, or its server was removed"))?;
        match server.key_fingerprint {
            Some(key) if key == applicant.key => {}
            Some(_) => return Err(refuse("has already been used")),
            None if server.join_expires_at.has_passed() => return Err(refuse("has expired")),
            None => {
                let subnet = self.free_subnet(cluster).await?;
                self.run(
                    "UPDATE servers SET key_fingerprint = $1, subnet = $2, name = COALESCE(name, $3) WHERE uuid = $4",
                    &[&applicant.key.to_string(), &subnet.to_string(), &hostname, &server.uuid],
                )
                .await?;
            }
        }
        self.renew(cluster, &server.uuid, applicant).await
    }

    /// Finds a server by the key that it joined with, and notes where it now listens.
    pub async fn renew(&mut self, cluster: &Cluster, host: &HostId, applicant: &Applicant) -> Result<Server> {
        let sql = "UPDATE servers SET mesh_address = $1
                   WHERE cluster_uuid = $2 AND uuid = $3 AND key_fingerprint = $4 AND removed_at IS NULL";
        let (address, key) = (applicant.mesh_address.to_string(), applicant.key.to_string());
        if self.run(sql, &[&address, &cluster.uuid, host, &key]).await? == 0 {
            let why = "this cluster has no server with this id and key; if it was removed, run `coold leave`";
            return Err(Error::Forbidden(why.into()));
        }
        self.server(cluster.team_id, host).await
    }

    async fn free_subnet(&mut self, cluster: &Cluster) -> Result<Ipv4Net> {
        let expired = Timestamp(Timestamp::now().0 - HOST_LIFETIME.whole_seconds() * 1000);
        self.run("DELETE FROM servers WHERE removed_at < $1", &[&expired]).await?;
        let sql = "SELECT subnet AS n FROM servers WHERE cluster_uuid = $1 AND subnet IS NOT NULL";
        let taken: HashSet<Ipv4Net> = self.column(sql, &[&cluster.uuid]).await?.into_iter().collect();
        let mut subnets = cluster.pool.subnets(cluster.subnet_prefix).into_iter().flatten();
        subnets.find(|subnet| !taken.contains(subnet)).ok_or_else(|| {
            Error::Conflict(format!("the pool {} has no /{} left", cluster.pool, cluster.subnet_prefix))
        })
    }
}
