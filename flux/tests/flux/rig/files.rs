//! What a Flux reads from disk, and the tokens that go with it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use clap::Parser;
use coolmesh_flux::Settings;
use coolmesh_schema::pki::{Authority, FLUX_NAME};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};
use tempfile::TempDir;

pub fn now() -> u64 {
    jsonwebtoken::get_current_timestamp()
}

/// Keys and certificates in a folder.
pub struct Files {
    pub dir: TempDir,
    pub ca: String,
    pub signer: EncodingKey,
}

impl Files {
    pub fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let now = time::OffsetDateTime::now_utc();
        let authority = Authority::generate("test", now).unwrap();
        let identity = authority.issue_server(FLUX_NAME, now, time::Duration::DAY).unwrap();
        fs::write(dir.path().join("tls.crt"), identity.certificate).unwrap();
        fs::write(dir.path().join("tls.key"), identity.key.expose()).unwrap();
        fs::create_dir(dir.path().join("keys")).unwrap();
        let signer = new_key(&rcgen::PKCS_ECDSA_P256_SHA256, &dir.path().join("jwt.pub"));
        Self { dir, ca: authority.certificate().into(), signer }
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.path().join("flux.sock")
    }

    pub fn settings(&self, flags: &[&str]) -> Settings {
        let path = |flag, name| format!("--{flag}={}", self.dir.path().join(name).display());
        let common = [
            "flux".into(),
            "--grpc-bind=127.0.0.1:0".into(),
            path("jwt-public-key-path", "jwt.pub"),
            path("jwt-keys-dir", "keys"),
            path("unix-socket-path", "flux.sock"),
            path("revocation-path", "state/revocations.json"),
            path("tls-cert-path", "tls.crt"),
            path("tls-key-path", "tls.key"),
        ];
        Settings::try_parse_from(common.iter().map(String::as_str).chain(flags.iter().copied())).unwrap()
    }
}

pub fn new_key(algorithm: &'static rcgen::SignatureAlgorithm, public: &Path) -> EncodingKey {
    let key = rcgen::KeyPair::generate_for(algorithm).unwrap();
    fs::write(public, key.public_key_pem()).unwrap();
    EncodingKey::from_ec_pem(key.serialize_pem().as_bytes()).unwrap()
}

/// A good token for `host`, but for `changes`.
pub fn sign(key: &EncodingKey, alg: Algorithm, kid: Option<&str>, host: &str, changes: Value) -> String {
    let mut claims = json!({
        "sub": host, "aud": "coold", "iat": now(), "exp": now() + 3600, "team_id": "0", "cluster_id": "1",
        "caps": ["images.list", "containers.list", "containers.create", "dns.stats", "host.unknown"],
    });
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    jsonwebtoken::encode(&Header { kid: kid.map(Into::into), ..Header::new(alg) }, &claims, key).unwrap()
}
