//! A Flux on its default settings, whose hosts' tokens we can sign.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result};
use coolmesh_lab::{Flux, wait};
use coolmesh_schema::{
    names::HostId,
    primitives::VERBS,
    token::{AUDIENCE, LIFETIME_SECS},
};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use nix::unistd::Pid;
use serde_json::json;
use tempfile::TempDir;
use tonic::transport::Endpoint;

use super::{START_LIMIT, tls};
use crate::{process::Daemon, sandbox::Sandbox};

/// Below the ports that the kernel gives to callers, one of which could take it during a restart.
const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 6443);
const SOCKET: &str = "flux.sock";
const PUBLIC_KEY: &str = "jwt.pub";

pub struct LoneFlux {
    pub endpoint: Endpoint,
    pub client: Flux,
    pub daemon: Daemon,
    signer: EncodingKey,
    folder: TempDir,
}

impl LoneFlux {
    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        let folder = sandbox.folder()?;
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        fs::write(folder.path().join(PUBLIC_KEY), key.public_key_pem())?;
        let flux = Self {
            endpoint: tls::issue(folder.path(), ADDRESS)?,
            client: Flux::new(folder.path().join(SOCKET)),
            daemon: launch(folder.path())?,
            signer: EncodingKey::from_ec_pem(key.serialize_pem().as_bytes())?,
            folder,
        };
        wait::until("Flux to answer", START_LIMIT, || flux.client.streams())
            .with_context(|| flux.daemon.log_tail())?;
        Ok(flux)
    }

    pub fn pid(&self) -> Pid {
        self.daemon.pid()
    }

    /// As an init system would: SIGTERM, and a new process once the old one has ended.
    pub fn restart(&mut self) -> Result<()> {
        self.daemon.stop()?;
        self.daemon = launch(self.folder.path())?;
        Ok(())
    }

    /// One that grants every verb.
    pub fn token(&self, host: &HostId) -> Result<String> {
        let now = jsonwebtoken::get_current_timestamp();
        let claims = json!({
            "sub": host, "aud": AUDIENCE, "caps": VERBS, "team_id": "0", "iat": now, "exp": now + LIFETIME_SECS,
            "jti": format!("{:036x}", rand::random::<u128>()),
        });
        Ok(jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &self.signer)?)
    }
}

fn launch(folder: &Path) -> Result<Daemon> {
    let mut flux = Command::new(coolmesh_lab::binaries()?.join("flux"));
    flux.arg(format!("--grpc-bind={ADDRESS}"));
    for (flag, file) in [
        ("--unix-socket-path", SOCKET),
        ("--tls-cert-path", tls::CERTIFICATE),
        ("--tls-key-path", tls::KEY),
        ("--jwt-public-key-path", PUBLIC_KEY),
        ("--revocation-path", "revocations.json"),
    ] {
        flux.arg(flag).arg(folder.join(file));
    }
    Daemon::start(&mut flux, folder)
}
