//! The public keys that host tokens are checked against. Each is read at each use, so that keys come,
//! change and go with no restart.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use coolmesh_schema::token::DEFAULT_KEY_ID;
use jsonwebtoken::DecodingKey;

pub struct Keys {
    default: PathBuf,
    folder: Option<PathBuf>,
}

impl Keys {
    pub async fn open(default: PathBuf, folder: Option<PathBuf>) -> anyhow::Result<Self> {
        if let Some(folder) = &folder {
            ensure!(folder.is_dir(), "the keys folder {} is not a folder", folder.display());
        }
        read(&default).await?;
        Ok(Self { default, folder })
    }

    pub async fn get(&self, kid: Option<&str>) -> anyhow::Result<DecodingKey> {
        let Some(kid) = kid.filter(|kid| *kid != DEFAULT_KEY_ID) else { return read(&self.default).await };
        ensure!(
            kid.len() <= 128 && coolmesh_schema::names::is_word(kid),
            "its `kid` is not a plain file name"
        );
        let folder =
            self.folder.as_ref().with_context(|| format!("no keys folder is set for `kid` {kid}"))?;
        read(&folder.join(format!("{kid}.pub"))).await
    }
}

async fn read(path: &Path) -> anyhow::Result<DecodingKey> {
    let pem = tokio::fs::read(path)
        .await
        .with_context(|| format!("cannot read the token key {}", path.display()))?;
    DecodingKey::from_ec_pem(&pem)
        .or_else(|_| DecodingKey::from_rsa_pem(&pem))
        .ok()
        .with_context(|| format!("{} is not an EC or RSA public key in PEM", path.display()))
}
