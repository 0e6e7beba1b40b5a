//! Encryption of stored secrets under the master key.

use anyhow::{Context, anyhow, ensure};
use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use coolmesh_schema::{pki::Fingerprint, secret::Secret};
use parking_lot::RwLock;
use serde::{Serialize, de::DeserializeOwned};

const FORMAT: &str = "v1:";

/// The first key seals, and any of them opens. There are several only while one is being rotated out.
pub struct Vault(RwLock<Vec<(LessSafeKey, String)>>);

impl Vault {
    /// The text of a new master key.
    pub fn generate_key() -> Secret {
        hex::encode(rand::random::<[u8; 32]>()).into()
    }

    /// `keys` holds one a line.
    pub fn new(keys: &Secret) -> anyhow::Result<Self> {
        let keys: Vec<_> = keys.expose().split_whitespace().map(parse).collect::<anyhow::Result<_>>()?;
        ensure!(!keys.is_empty(), "it holds no master key");
        Ok(Self(keys.into()))
    }

    /// Seals with this key from now on. The others are kept for readers that began earlier.
    pub fn adopt(&self, key: &Secret) -> anyhow::Result<()> {
        let key = parse(key.expose())?;
        self.0.write().insert(0, key);
        Ok(())
    }

    /// They name the keys, and tell nothing of them.
    pub fn fingerprints(&self) -> Vec<String> {
        self.0.read().iter().map(|(_, fingerprint)| fingerprint.clone()).collect()
    }

    /// `owner` names the row, so that a value copied into another row does not open there.
    pub fn seal(&self, owner: &str, value: &impl Serialize) -> anyhow::Result<String> {
        self.seal_bytes(owner, serde_json::to_vec(value)?)
    }

    pub fn open<T: DeserializeOwned>(&self, owner: &str, sealed: &str) -> anyhow::Result<T> {
        // The cause is dropped, since a parser's error may quote the secret.
        let value = serde_json::from_slice(&self.open_bytes(owner, sealed)?).ok();
        value.with_context(|| format!("the secret of {owner} cannot be read"))
    }

    pub fn seal_bytes(&self, owner: &str, mut body: Vec<u8>) -> anyhow::Result<String> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        self.0.read()[0]
            .0
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(owner), &mut body)
            .map_err(|_| anyhow!("cannot encrypt the secret of {owner}"))?;
        Ok(format!("{FORMAT}{}", STANDARD_NO_PAD.encode([&nonce[..], &body].concat())))
    }

    pub fn open_bytes(&self, owner: &str, sealed: &str) -> anyhow::Result<Vec<u8>> {
        let open = |(key, _): &(LessSafeKey, String)| {
            let mut bytes = STANDARD_NO_PAD.decode(sealed.strip_prefix(FORMAT)?).ok()?;
            let (nonce, body) = bytes.split_first_chunk_mut()?;
            let nonce = Nonce::assume_unique_for_key(*nonce);
            Some(key.open_in_place(nonce, Aad::from(owner), body).ok()?.to_vec())
        };
        self.0
            .read()
            .iter()
            .find_map(open)
            .with_context(|| format!("the master key does not open the secret of {owner}"))
    }
}

fn parse(text: &str) -> anyhow::Result<(LessSafeKey, String)> {
    let key = hex::decode(text).ok().and_then(|bytes| UnboundKey::new(&CHACHA20_POLY1305, &bytes).ok());
    let fingerprint =
        Fingerprint::of(format!("coolmesh master key {}", text.to_ascii_lowercase()).as_bytes());
    let key = key.context("a master key is 64 hexadecimal digits")?;
    Ok((LessSafeKey::new(key), hex::encode(&fingerprint.0[..8])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_opens_only_with_its_key_and_in_its_row() {
        let [vault, other] = [(); 2].map(|()| Vault::new(&Vault::generate_key()).unwrap());
        let sealed = vault.seal("row", &"pw$rest\n日本").unwrap();
        assert_eq!(vault.open::<String>("row", &sealed).unwrap(), "pw$rest\n日本");
        assert!(vault.open::<String>("another row", &sealed).is_err());
        assert!(other.open::<String>("row", &sealed).is_err());
        assert_ne!(vault.seal("row", &"pw$rest\n日本").unwrap(), sealed);
    }
}
