//! Host tokens as Laravel mints them, with none of our own code.

use std::time::SystemTime;

use anyhow::{Result, anyhow};
use aws_lc_rs::{
    rand::{self, SystemRandom},
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair},
};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};

pub const CAPS: [&str; 22] = [
    "images.pull",
    "images.list",
    "images.delete",
    "containers.create",
    "containers.start",
    "containers.stop",
    "containers.restart",
    "containers.delete",
    "containers.inspect",
    "containers.list",
    "containers.logs",
    "containers.exec",
    "containers.healthcheck.run",
    "ingress.apply",
    "ingress.stop",
    "firewall.allow",
    "firewall.revoke",
    "firewall.list",
    "firewall.reconcile",
    "coold.logs",
    "corrosion.tables",
    "host.jwt.set",
];

/// The DER of a P-256 public key, up to its point.
const KEY_INFO: &[u8] = b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";

pub struct Issuer(EcdsaKeyPair);

pub struct Token {
    pub jwt: String,
    pub jti: String,
    pub expires_at: u64,
}

impl Issuer {
    pub fn generate() -> Result<Self> {
        let random = SystemRandom::new();
        let der = EcdsaKeyPair::generate_pkcs8(&ES256, &random).map_err(|error| anyhow!("{error}"))?;
        EcdsaKeyPair::from_pkcs8(&ES256, der.as_ref()).map(Self).map_err(|error| anyhow!("{error}"))
    }

    pub fn public_pem(&self) -> String {
        let text = STANDARD.encode([KEY_INFO, self.0.public_key().as_ref()].concat());
        format!("-----BEGIN PUBLIC KEY-----\n{}\n{}\n-----END PUBLIC KEY-----\n", &text[..64], &text[64..])
    }

    pub fn mint(&self, host: &str) -> Result<Token> {
        self.mint_with(host, json!({}))
    }

    /// With some claims replaced.
    pub fn mint_with(&self, host: &str, changes: Value) -> Result<Token> {
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
        let (jti, expires_at) = (uuid(), now + 3600);
        let mut claims = json!({"sub": host, "aud": "coold", "caps": CAPS, "iat": now, "exp": expires_at, "jti": jti,
            "team_id": "1", "cluster_id": "1", "server_id": host, "wireguard_management_ip": "100.64.0.1"});
        for (claim, value) in changes.as_object().into_iter().flatten() {
            claims[claim] = value.clone();
        }
        let header = json!({"typ": "JWT", "alg": "ES256", "kid": "flux-default"});
        let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature =
            self.0.sign(&SystemRandom::new(), signed.as_bytes()).map_err(|error| anyhow!("{error}"))?;
        Ok(Token { jwt: format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)), jti, expires_at })
    }
}

pub fn uuid() -> String {
    let bytes: [u8; 16] = rand::generate(&SystemRandom::new()).expect("the kernel has randomness").expose();
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}
