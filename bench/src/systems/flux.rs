//! A Flux on its default settings, whose hosts' tokens we can sign.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::Result;
use coolmesh_lab::Flux;
use coolmesh_schema::{
    names::HostId,
    primitives::VERBS,
    token::{AUDIENCE, LIFETIME_SECS},
};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use nix::{sys::signal::Signal, unistd::Pid};
use serde_json::json;
use tempfile::TempDir;

use super::tls::{self, Trust};
use crate::{daemon::Daemon, sandbox::Sandbox};

/// Below the ports that the kernel gives to callers, one of which could take it during a restart.
const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 6443);
const SOCKET: &str = "flux.sock";
const PUBLIC_KEY: &str = "jwt.pub";

pub struct LoneFlux {
    pub trust: Trust,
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
            trust: Trust::issue(folder.path(), ADDRESS)?,
            client: Flux::new(folder.path().join(SOCKET)),
            daemon: launch(folder.path())?,
            signer: EncodingKey::from_ec_pem(key.serialize_pem().as_bytes())?,
            folder,
        };
        flux.daemon.await_ready("Flux to answer", || flux.client.streams())?;
        Ok(flux)
    }

    pub fn pid(&self) -> Pid {
        self.daemon.pid()
    }

    /// As an init system would: a new process once the old one has ended.
    /// Gives the time that the old one took to end.
    pub fn restart(&mut self, signal: Signal) -> Result<Duration> {
        let start = Instant::now();
        self.daemon.stop(signal)?;
        let shutdown = start.elapsed();
        self.daemon = launch(self.folder.path())?;
        Ok(shutdown)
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
    flux.env("COOLIFY_FLUX_GRPC_BIND", ADDRESS.to_string());
    for (setting, file) in [
        ("UNIX_SOCKET_PATH", SOCKET),
        ("TLS_CERT_PATH", tls::CERTIFICATE),
        ("TLS_KEY_PATH", tls::KEY),
        ("JWT_PUBLIC_KEY_PATH", PUBLIC_KEY),
        ("REVOCATION_PATH", "revocations.json"),
    ] {
        flux.env(format!("COOLIFY_FLUX_{setting}"), folder.join(file));
    }
    Daemon::start(&mut flux, folder)
}
