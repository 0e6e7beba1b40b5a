//! SSH keys with which builders read private repositories.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD},
};
use coolmesh_schema::{pki::Fingerprint, secret::Secret};
use ssh_key::{
    LineEnding, PrivateKey,
    private::{Ed25519Keypair, Ed25519PrivateKey},
    public::Ed25519PublicKey,
};

const MAX_BYTES: usize = 16 << 10;
const PASSPHRASE: &str = "it has a passphrase, which nobody would be there to type";

pub struct DeployKey {
    pub private: Secret,
    /// Absent for a key in PEM's older forms, which do not carry it as OpenSSH writes it.
    pub public: Option<String>,
}

impl DeployKey {
    pub fn generate() -> anyhow::Result<Self> {
        let seed: [u8; 32] = rand::random();
        let public =
            Ed25519PublicKey(Ed25519KeyPair::from_seed_unchecked(&seed)?.public_key().as_ref().try_into()?);
        let pair = Ed25519Keypair { public, private: Ed25519PrivateKey::from_bytes(&seed) };
        let key = PrivateKey::new(pair.into(), "coolmesh")?;
        Ok(Self {
            private: key.to_openssh(LineEnding::LF)?.to_string().into(),
            public: Some(key.public_key().to_openssh()?),
        })
    }

    /// Of a public half, as `ssh-keygen -l` shows it.
    pub fn fingerprint(public: &str) -> Option<String> {
        let blob = STANDARD.decode(public.split(' ').nth(1)?).ok()?;
        Some(format!("SHA256:{}", STANDARD_NO_PAD.encode(Fingerprint::of(&blob).0)))
    }

    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let lines =
            text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty());
        let text: String = lines.flat_map(|line| [line, "\n"]).collect();
        let first = text.lines().next().unwrap_or_default();
        if text.len() > MAX_BYTES || !first.starts_with("-----BEGIN") || !first.ends_with("PRIVATE KEY-----")
        {
            return Err("give a private key, from its BEGIN line to its END line");
        }
        if !first.contains("OPENSSH") {
            return if text.contains("ENCRYPTED") {
                Err(PASSPHRASE)
            } else {
                Ok(Self { private: text.into(), public: None })
            };
        }
        let key = PrivateKey::from_openssh(&text).or(Err("the key is damaged"))?;
        if key.is_encrypted() {
            return Err(PASSPHRASE);
        }
        Ok(Self { private: text.into(), public: key.public_key().to_openssh().ok() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_reads_back_with_any_line_ends_and_its_public_half_is_refused() {
        let key = DeployKey::generate().unwrap();
        let read =
            DeployKey::parse(&format!("\u{feff}{}", key.private.expose().trim().replace('\n', "\r\n")))
                .unwrap();
        assert_eq!((read.private, &read.public), (key.private, &key.public));
        assert!(DeployKey::parse(&key.public.unwrap()).is_err());
    }
}
