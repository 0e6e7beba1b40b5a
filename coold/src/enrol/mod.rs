//! Joining a cluster, and staying in it as credentials age.

mod renewal;
mod token;

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    num::NonZeroU16,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use coolmesh_schema::{
    enrolment::{self, Enrolment, JOIN_PATH, JoinRequest, JoinToken, RENEW_PATH, RenewRequest},
    pki::{self, Fingerprint, HostCertificate},
    secret::Secret,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

pub use self::{renewal::Renewal, token::Token};
use crate::{
    data_dir::{self, DataDir, Entry},
    pin::Pin,
    settings::Settings,
    standalone::Identity,
};

const REQUEST_LIMIT: Duration = Duration::from_secs(20);
const MAX_IDENTITY_BYTES: u64 = 1 << 20;

/// This host's place in a cluster, as kept on disk.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Membership {
    /// The enrolment listener, as `host:port`. A host that was given its identity as a file has none.
    listener: Option<String>,
    /// Without its token, which has a file of its own.
    #[serde(flatten)]
    pub enrolment: Enrolment,
}

impl Membership {
    pub fn load(dir: &DataDir) -> Result<Self> {
        data_dir::read_json(&dir.path(Entry::Enrolment))?.with_context(|| {
            format!(
                "{} has joined no cluster; run the line that `coolmesh servers add` prints",
                dir.root().display()
            )
        })
    }

    pub fn token_file(&self, dir: &DataDir, settings: &Settings) -> PathBuf {
        let default =
            || if self.listener.is_some() { dir.path(Entry::Jwt) } else { "/etc/coolify/host-jwt".into() };
        settings.host_jwt_path.clone().unwrap_or_else(default)
    }

    fn save(&self, dir: &DataDir) -> Result<()> {
        dir.mark_format()?;
        data_dir::write_json(&dir.path(Entry::Enrolment), self)
    }

    /// Takes a new enrolment from whichever control node answers first, and gives its token.
    async fn renew(&mut self, key: &Secret, mesh_address: SocketAddr) -> Result<Secret> {
        let listener = self.listener.as_deref().context("this host has no control plane to ask")?;
        let host_id = self.enrolment.host_id.clone();
        let request = RenewRequest { host_id, csr: pki::signing_request(key)?, mesh_address };
        let ca = Fingerprint::of(&pki::der(&self.enrolment.ca)?);
        // A name that was given at joining may lead to nodes that no enrolment has named yet.
        let others = self.enrolment.listeners.iter().map(String::as_str).filter(|other| *other != listener);
        let request = &request;
        let ask =
            |address| Box::pin(async move { post(&resolve(address).await?, ca, RENEW_PATH, request).await });
        let first =
            futures_util::future::select_ok(others.chain([listener]).map(ask)).await.map(|(first, _)| first);
        self.enrolment = first?;
        Ok(self.take_token())
    }

    fn take_token(&mut self) -> Secret {
        std::mem::replace(&mut self.enrolment.jwt, String::new().into())
    }
}

pub fn certificate_expiry(enrolment: &Enrolment) -> Result<OffsetDateTime> {
    Ok(HostCertificate::parse(&pki::der(&enrolment.certificate)?)?.not_after)
}

pub fn load_key(dir: &DataDir) -> Result<Secret> {
    let path = dir.path(Entry::Key);
    Ok(data_dir::read(&path)?.with_context(|| format!("{} is missing", path.display()))?.into())
}

pub fn require_unjoined(dir: &DataDir) -> Result<()> {
    if dir.path(Entry::Enrolment).exists() {
        let member = Membership::load(dir)?.enrolment;
        bail!("this host has already joined, as {member}; `coold leave` undoes that");
    }
    Ok(())
}

/// Spends the token, and saves what the agent needs in order to run.
pub async fn join(dir: &DataDir, token: &JoinToken, settings: &mut Settings) -> Result<Enrolment> {
    let listener = resolve(&token.address).await?;
    settings.advertise.get_or_insert_with(|| own_address(listener[0]));

    // The key is saved first: if the answer is lost, the same key may spend the token again.
    data_dir::make_dir(dir.root())?;
    if !dir.path(Entry::Key).exists() {
        data_dir::write(&dir.path(Entry::Key), pki::generate_host_key()?.expose().as_bytes())?;
    }
    let request = JoinRequest {
        secret: token.secret.clone(),
        csr: pki::signing_request(&load_key(dir)?)?,
        hostname: nix::unistd::gethostname()?.to_string_lossy().into_owned(),
        mesh_address: settings.mesh_address()?,
    };
    let enrolment = post(&listener, token.ca, JOIN_PATH, &request).await.context("cannot join")?;

    settings.save(dir)?;
    let mut membership = Membership { listener: Some(token.address.clone()), enrolment };
    data_dir::write(&membership.token_file(dir, settings), membership.take_token().expose().as_bytes())?;
    membership.save(dir)?;
    Ok(membership.enrolment)
}

/// Reads a file from `coold mesh issue`, and fills in the settings that it decides.
pub fn read_identity(path: &Path, settings: &mut Settings) -> Result<Identity> {
    let wrong = || format!("{} is not a file that `coold mesh issue` wrote", path.display());
    ensure!(!path.metadata().is_ok_and(|file| file.len() > MAX_IDENTITY_BYTES), wrong());
    let identity: Option<Identity> = data_dir::read_json(path).with_context(wrong)?;
    let identity = identity.with_context(|| format!("there is no file {}", path.display()))?;
    let end = certificate_expiry(&identity.enrolment).with_context(wrong)?;
    ensure!(OffsetDateTime::now_utc() < end, "the identity ended on {}; issue it again", end.date());
    settings.advertise.get_or_insert(identity.address.ip());
    settings.mesh_port = settings.mesh_port.or(NonZeroU16::new(identity.address.port()));
    Ok(identity)
}

/// Whether this host has joined already, by an earlier issue of the same identity.
pub fn holds(dir: &DataDir, identity: &Identity) -> bool {
    Membership::load(dir).is_ok_and(|saved| saved.enrolment.ca == identity.enrolment.ca)
        && load_key(dir).is_ok_and(|key| key == identity.key)
}

/// Saves what the agent needs in order to run.
pub fn adopt(dir: &DataDir, identity: Identity, settings: &Settings) -> Result<Enrolment> {
    data_dir::make_dir(dir.root())?;
    data_dir::write(&dir.path(Entry::Key), identity.key.expose().as_bytes())?;
    settings.save(dir)?;
    let membership = Membership { listener: None, enrolment: identity.enrolment };
    membership.save(dir)?;
    Ok(membership.enrolment)
}

/// At least one address.
async fn resolve(address: &str) -> Result<Vec<SocketAddr>> {
    let lookup =
        async { anyhow::Ok(tokio::time::timeout(REQUEST_LIMIT, tokio::net::lookup_host(address)).await??) };
    let found: Vec<_> = lookup.await.with_context(|| format!("cannot look up {address}"))?.collect();
    ensure!(!found.is_empty(), "{address} has no address");
    Ok(found)
}

async fn post(to: &[SocketAddr], ca: Fingerprint, path: &str, request: &impl Serialize) -> Result<Enrolment> {
    #[derive(Deserialize)]
    struct Refusal {
        message: String,
    }
    let name = enrolment::server_name(&ca);
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(Pin::Digest(ca).client_config()?)
        .resolve_to_addrs(&name, to)
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .timeout(REQUEST_LIMIT)
        .build()?;
    let sent = client.post(format!("https://{name}:{}{path}", to[0].port())).json(request).send().await;
    let response = sent
        .map_err(reqwest::Error::without_url)
        .with_context(|| format!("no control plane with the pinned CA answers at {}", to[0]))?;
    let status = response.status();
    if !status.is_success() {
        let cause =
            response.json::<Refusal>().await.map_or_else(|_| status.to_string(), |refusal| refusal.message);
        bail!("the control plane refused: {cause}");
    }
    response.json().await.context("the control plane's answer cannot be read")
}

/// The address that others most likely reach this host at.
fn own_address(control_plane: SocketAddr) -> IpAddr {
    // Connecting a UDP socket only asks the kernel for a route; nothing is sent.
    let source_for = |target: SocketAddr| {
        let any: IpAddr =
            if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).ok()?;
        socket.connect(target).ok()?;
        Some(socket.local_addr().ok()?.ip()).filter(|ip| !ip.is_loopback())
    };
    let beyond_the_default_route = SocketAddr::from(([203, 0, 113, 1], 9));
    source_for(control_plane)
        .or_else(|| source_for(beyond_the_default_route))
        .unwrap_or(Ipv4Addr::LOCALHOST.into())
}
