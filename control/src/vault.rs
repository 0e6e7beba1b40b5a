//! Encryption of stored secrets under the master key.

use anyhow::{Context, anyhow};
use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use coolmesh_schema::secret::Secret;
use serde::{Serialize, de::DeserializeOwned};

const FORMAT: &str = "v1:";

pub struct Vault(LessSafeKey);

impl Vault {
    /// The text of a new master key.
    pub fn generate_key() -> Secret {
        hex::encode(rand::random::<[u8; 32]>()).into()
    }

    pub fn new(key: &Secret) -> anyhow::Result<Self> {
        let bytes = hex::decode(key.expose()).ok();
        let key = bytes.and_then(|bytes| UnboundKey::new(&CHACHA20_POLY1305, &bytes).ok());
        Ok(Self(LessSafeKey::new(key.context("a master key is 64 hexadecimal digits")?)))
    }

    /// `owner` names the row, so that a value copied into another row does not open there.
    pub fn seal(&self, owner: &str, value: &impl Serialize) -> anyhow::Result<String> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let mut body = serde_json::to_vec(value)?;
        self.0
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(owner), &mut body)
            .map_err(|_| anyhow!("cannot encrypt the secret of {owner}"))?;
        Ok(format!("{FORMAT}{}", STANDARD_NO_PAD.encode([&nonce[..], &body].concat())))
    }

    pub fn open<T: DeserializeOwned>(&self, owner: &str, sealed: &str) -> anyhow::Result<T> {
        // The causes are dropped, since a parser's error may quote the secret.
        let open = || {
            let mut bytes = STANDARD_NO_PAD.decode(sealed.strip_prefix(FORMAT)?).ok()?;
            let (nonce, body) = bytes.split_first_chunk_mut()?;
            let nonce = Nonce::assume_unique_for_key(*nonce);
            serde_json::from_slice(self.0.open_in_place(nonce, Aad::from(owner), body).ok()?).ok()
        };
        open().with_context(|| format!("the master key does not open the secret of {owner}"))
    }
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
