//! Answers join and renewal requests with a host's credentials.

use std::{net::SocketAddr, time::Instant};

use anyhow::Context as _;
use coolmesh_schema::{
    enrolment::{Enrolment, JoinRequest, RenewRequest},
    pki::{Csr, HostBinding},
    primitives::VERBS,
    secret::Secret,
    token::{AUDIENCE, DEFAULT_KEY_ID, HostClaims, LIFETIME_SECS},
};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use time::OffsetDateTime;

use crate::{
    clock::HOUR,
    error::{Error, Result},
    ids::random_text,
    limiter::Limiter,
    model::{About, Actor},
    serve::Context,
    store::{Applicant, Cluster, Keys, Server, Tx},
    types::MeshState,
};

const MAX_SEEDS: usize = 16;
/// In an hour, from one address. A removed server goes on asking.
const MAX_LOGGED_DENIALS: u32 = 10;

pub struct Issuer {
    pub(super) context: Context,
    jwt_key: EncodingKey,
    flux_ca: String,
    denials: Limiter,
}

impl Issuer {
    pub fn new(context: Context, keys: &Keys) -> anyhow::Result<Self> {
        let jwt_key =
            EncodingKey::from_ec_pem(keys.jwt.expose().as_bytes()).context("cannot read the JWT key")?;
        Ok(Self { context, jwt_key, flux_ca: keys.flux_ca.certificate().into(), denials: Limiter::default() })
    }

    pub(super) async fn join(
        &self,
        cluster: &Cluster,
        actor: &Actor,
        request: JoinRequest,
    ) -> Result<Enrolment> {
        let (csr, applicant) = applicant(&request.csr, request.mesh_address)?;
        let hostname: String =
            request.hostname.trim().chars().filter(|c| !c.is_control()).take(255).collect();
        let hostname = Some(hostname.as_str()).filter(|name| !name.is_empty());
        let mut tx = self.context.store.write().await?;
        let server = tx.join(cluster, &request.secret, hostname, &applicant).await?;
        let about =
            About::new("server", &server.uuid, server.name()).noting("mesh_address", request.mesh_address);
        tx.audit(actor, Some(server.team_id), "server.join", about).await?;
        tx.add_event(server.uuid.as_str(), None, "server.join", "Joined the cluster").await?;
        let enrolment = self.issue(tx, cluster, &server, &csr).await?;
        tracing::info!("joined: {enrolment}");
        Ok(enrolment)
    }

    pub(super) async fn renew(&self, cluster: &Cluster, request: RenewRequest) -> Result<Enrolment> {
        let (csr, applicant) = applicant(&request.csr, request.mesh_address)?;
        let mut tx = self.context.store.write().await?;
        let server = tx.renew(cluster, &request.host_id, &applicant).await?;
        self.issue(tx, cluster, &server, &csr).await
    }

    pub(super) async fn note_denial(
        &self,
        cluster: &Cluster,
        actor: &Actor,
        action: &str,
        answer: Result<Enrolment>,
    ) -> Result<Enrolment> {
        if let Err(Error::Forbidden(reason)) = &answer
            && self.denials.admit(&actor.address, MAX_LOGGED_DENIALS, HOUR, Instant::now()).is_ok()
        {
            let (mut tx, about) =
                (self.context.store.write().await?, About::new("cluster", &cluster.uuid, &cluster.name));
            tx.audit(actor, Some(cluster.team_id), action, about.denied(reason)).await?;
            tx.commit().await?;
        }
        answer
    }

    /// Commits last, so that a token is not spent on a request that fails.
    async fn issue(&self, mut tx: Tx, cluster: &Cluster, server: &Server, csr: &Csr) -> Result<Enrolment> {
        let now = OffsetDateTime::now_utc();
        let authority = tx.authority(cluster)?;
        let subnet = server.subnet.context("a server that has joined has no subnet")?;
        let (roll, _) = tx.roll(self.context.timing.lease).await?;
        let enrolment = Enrolment {
            host_id: server.uuid.clone(),
            name: server.name().into(),
            region: server.region.clone(),
            pool: cluster.pool,
            subnet,
            ca: authority.certificate().into(),
            certificate: authority.issue_host(csr, &HostBinding { id: server.uuid.clone(), subnet }, now)?,
            seeds: self.seeds(server, tx.servers(cluster.team_id).await?),
            jwt: self.jwt(server, now)?,
            flux: roll.nodes.iter().map(|node| node.flux_address.clone()).collect(),
            listeners: roll.nodes.into_iter().map(|node| node.address).collect(),
            flux_ca: self.flux_ca.clone(),
        };
        tx.commit().await?;
        Ok(enrolment)
    }

    /// Live hosts first, and the oldest of them, so that hosts which join together share a seed.
    fn seeds(&self, server: &Server, mut others: Vec<Server>) -> Vec<SocketAddr> {
        others.retain(|other| other.cluster_uuid == server.cluster_uuid && other.uuid != server.uuid);
        self.context.fleet.view(&server.cluster_uuid).read(|view| {
            others.sort_by_key(|other| (view.mesh_state(&other.uuid) != MeshState::Alive, other.id));
        });
        others.iter().filter_map(|other| other.mesh_address).take(MAX_SEEDS).collect()
    }

    fn jwt(&self, server: &Server, now: OffsetDateTime) -> anyhow::Result<Secret> {
        let iat = u64::try_from(now.unix_timestamp())?;
        let claims = HostClaims {
            sub: server.uuid.clone(),
            aud: AUDIENCE.into(),
            caps: VERBS.iter().map(ToString::to_string).collect(),
            iat,
            exp: iat + LIFETIME_SECS,
            jti: Some(random_text(24)),
            team_id: server.team_id.0.to_string(),
        };
        let header = Header { kid: Some(DEFAULT_KEY_ID.into()), ..Header::new(Algorithm::ES256) };
        Ok(jsonwebtoken::encode(&header, &claims, &self.jwt_key)?.into())
    }
}

fn applicant(csr: &Secret, mesh_address: SocketAddr) -> Result<(Csr, Applicant)> {
    if mesh_address.ip().is_unspecified() || mesh_address.ip().is_multicast() || mesh_address.port() == 0 {
        return Err(Error::Refused(format!("other hosts cannot dial the mesh address {mesh_address}")));
    }
    let csr = Csr::parse(csr)
        .map_err(|error| Error::Refused(format!("the signing request is refused: {error}")))?;
    let key = csr.key_fingerprint();
    Ok((csr, Applicant { key, mesh_address }))
}
