//! The token that this host shows to Flux. It lives in a file, which others may replace too.

use std::path::PathBuf;

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    names::HostId,
    primitives::Applied,
    secret::Secret,
};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::{Notify, watch};

use crate::data_dir;

const MAX_BYTES: usize = 16 << 10;

pub struct Token {
    host: HostId,
    file: PathBuf,
    /// What the file held when it was last read or written. With a full disk, `current` is newer.
    on_disk: Mutex<Option<Secret>>,
    current: watch::Sender<Option<Secret>>,
    /// Notified when a Flux refuses it, or the control plane asks for a renewal.
    pub stale: Notify,
}

/// Read, not verified: that is for Flux.
#[derive(Deserialize)]
pub struct Claims {
    pub sub: String,
    #[serde(default)]
    pub iat: u64,
    #[serde(default)]
    pub exp: u64,
}

impl Claims {
    pub fn of(jwt: &Secret) -> Option<Self> {
        let parts = jwt.expose().split('.').map(|part| URL_SAFE_NO_PAD.decode(part).ok());
        let [_, claims, signature] = <[_; 3]>::try_from(parts.collect::<Option<Vec<_>>>()?).ok()?;
        serde_json::from_slice(&claims).ok().filter(|_| !signature.is_empty())
    }
}

impl Token {
    pub fn new(host: HostId, file: PathBuf) -> Self {
        Self { host, file, on_disk: None.into(), current: watch::Sender::new(None), stale: Notify::new() }
    }

    /// The newest token, and a way to learn of later ones.
    pub fn load(&self) -> Result<(Secret, watch::Receiver<Option<Secret>>)> {
        let mut on_disk = self.on_disk.lock();
        let found = data_dir::read(&self.file)?.map(|text| bare(&text));
        if found.is_some() && found != *on_disk {
            self.current.send_replace(found.clone());
            *on_disk = found;
        }
        let mut later = self.current.subscribe();
        let current = later.borrow_and_update().clone().filter(|jwt| Claims::of(jwt).is_some());
        Ok((current.with_context(|| format!("{} holds no token", self.file.display()))?, later))
    }

    /// For `host.jwt.set`: the caller learns whether the token will outlast a restart.
    pub fn set(&self, jwt: &Secret) -> Result<Applied> {
        let jwt = bare(jwt.expose());
        let invalid = |problem: String| Failure::new(FailureKind::Invalid, format!("jwt: {problem}"));
        let claims = Some(&jwt).filter(|jwt| jwt.expose().len() <= MAX_BYTES).and_then(Claims::of);
        let claims = claims.ok_or_else(|| {
            invalid(format!("give three base64url parts with a `sub` claim, in {MAX_BYTES} bytes at most"))
        })?;
        if claims.sub != self.host.as_str() {
            return Err(invalid(format!("its `sub` is not this host's id, {}", self.host)).into());
        }
        self.save(&jwt)?;
        self.current.send_replace(Some(jwt));
        Ok(Applied { applied: true })
    }

    /// Used before it is saved: a full disk must not cut the host off.
    pub fn renew(&self, jwt: &Secret) -> Result<()> {
        self.current.send_replace(Some(jwt.clone()));
        self.save(jwt)
    }

    fn save(&self, jwt: &Secret) -> Result<()> {
        let mut on_disk = self.on_disk.lock();
        data_dir::write(&self.file, jwt.expose().as_bytes())?;
        *on_disk = Some(jwt.clone());
        Ok(())
    }
}

/// Without what an editor adds.
fn bare(text: &str) -> Secret {
    text.trim_start_matches('\u{feff}').trim().to_owned().into()
}

#[cfg(test)]
pub mod tests {
    use std::fs;

    use super::*;

    pub fn jwt(sub: &str, iat: u64) -> Secret {
        let claims = serde_json::json!({"sub": sub, "iat": iat, "exp": iat + 3600});
        format!("e30.{}.c2ln", URL_SAFE_NO_PAD.encode(claims.to_string())).into()
    }

    fn token() -> (tempfile::TempDir, Token) {
        let temp = tempfile::tempdir().unwrap();
        let token = Token::new("h".parse().unwrap(), temp.path().join("jwt"));
        (temp, token)
    }

    #[test]
    fn a_file_that_someone_else_saves_is_picked_up() {
        let (_temp, token) = token();
        assert!(token.load().unwrap_err().to_string().contains("holds no token"));
        for iat in [1, 2] {
            fs::write(&token.file, format!("\u{feff}{}\r\n", jwt("h", iat).expose())).unwrap();
            assert_eq!(token.load().unwrap().0, jwt("h", iat));
        }
    }

    #[test]
    fn only_a_whole_token_for_this_host_is_set() {
        let (_temp, token) = token();
        token.set(&jwt("h", 1)).unwrap();
        let unsigned = jwt("h", 2).expose().replace("c2ln", "");
        for bad in [jwt("other", 2), unsigned.into(), "a.b".to_owned().into(), "a b.c.d".to_owned().into()] {
            assert_eq!(crate::executor::kind_of(&token.set(&bad).unwrap_err()), FailureKind::Invalid);
        }
        assert_eq!(token.load().unwrap().0, jwt("h", 1));
    }

    #[test]
    fn a_renewal_is_used_even_if_it_cannot_be_saved() {
        let (temp, token) = token();
        token.set(&jwt("h", 1)).unwrap();
        fs::create_dir(temp.path().join("jwt.new")).unwrap();

        assert!(token.set(&jwt("h", 2)).is_err());
        assert_eq!(token.load().unwrap().0, jwt("h", 1));
        assert!(token.renew(&jwt("h", 3)).is_err());
        assert_eq!(token.load().unwrap().0, jwt("h", 3));
    }
}
