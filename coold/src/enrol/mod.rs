//! Joining a cluster, and staying in it as credentials age.

mod pin;
mod renewal;

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use coolmesh_schema::{
    enrolment::{self, Enrolment, JOIN_PATH, JoinRequest, JoinToken, RENEW_PATH, RenewRequest},
    pki::{self, Fingerprint},
    secret::Secret,
};
pub use renewal::Renewal;
use serde::{Deserialize, Serialize};

use crate::{
    data_dir::{self, DataDir, Entry},
    settings::Settings,
};

const REQUEST_LIMIT: Duration = Duration::from_secs(20);

/// This host's place in a cluster, as kept on disk.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Membership {
    /// The enrolment listener, as `host:port`.
    listener: String,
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

    fn save(&self, dir: &DataDir) -> Result<()> {
        data_dir::write(&dir.path(Entry::Jwt), self.enrolment.jwt.expose().as_bytes())?;
        data_dir::write_json(&dir.path(Entry::Enrolment), self)
    }

    async fn renewed(&self, key: &Secret, mesh_address: SocketAddr) -> Result<Self> {
        let host_id = self.enrolment.host_id.clone();
        let request = RenewRequest { host_id, csr: pki::signing_request(key)?, mesh_address };
        let ca = Fingerprint::of(&pki::der(&self.enrolment.ca)?);
        let enrolment = post(&resolve(&self.listener).await?, ca, RENEW_PATH, &request).await?;
        Ok(Self { listener: self.listener.clone(), enrolment })
    }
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
    let membership = Membership { listener: token.address.clone(), enrolment };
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
        .use_preconfigured_tls(pin::client_config(ca)?)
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
