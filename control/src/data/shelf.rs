//! A storage, opened: a folder or a bucket that holds backups in their envelopes.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use coolmesh_schema::{egress::Egress, secret::Secret};
use futures_util::TryStreamExt;
use object_store::{
    MultipartUpload, ObjectStore, ObjectStoreExt, RetryConfig, aws::AmazonS3Builder, local::LocalFileSystem,
    path::Path,
};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream},
    task::spawn_blocking,
    time::timeout,
};
use tokio_util::io::SyncIoBridge;

use super::{envelope, guarded::Guarded, pump::pipe};
use crate::{ids::random_text, model::Stored};

/// S3 takes 10,000 parts, so a backup may be 312 GiB. Some providers want them all of one size.
const PART_BYTES: usize = 32 << 20;
const MAX_PARTS: usize = 10_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Access {
    pub place: Place,
    /// An age identity.
    pub key: Secret,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// On the control node that leads.
    Folder(PathBuf),
    S3(S3),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct S3 {
    pub endpoint: String,
    pub region: String,
    pub bucket: String,
    pub prefix: String,
    pub access_key: String,
    pub secret_key: Secret,
}

impl Access {
    pub fn new(place: Place) -> Self {
        Self { place, key: envelope::generate_key() }
    }
}

pub struct Shelf {
    store: Box<dyn ObjectStore>,
    prefix: String,
    key: Secret,
}

impl Shelf {
    /// A folder is never made, since one that is missing may be a disk that is not mounted.
    pub fn open(access: &Access, egress: Egress) -> Result<Self> {
        let (store, prefix): (Box<dyn ObjectStore>, _) = match &access.place {
            Place::Folder(path) => {
                ensure!(path.is_dir(), "there is no folder {}", path.display());
                (Box::new(LocalFileSystem::new_with_prefix(path)?.with_fsync(true)), String::new())
            }
            Place::S3(s3) => {
                let builder = AmazonS3Builder::new()
                    .with_http_connector(Guarded::new(&s3.endpoint.parse()?, egress)?)
                    .with_endpoint(s3.endpoint.trim_end_matches('/'))
                    .with_allow_http(true)
                    .with_region(&s3.region)
                    .with_bucket_name(&s3.bucket)
                    .with_access_key_id(&s3.access_key)
                    .with_secret_access_key(s3.secret_key.expose())
                    .with_disable_bulk_delete(true)
                    .with_retry(RetryConfig { max_retries: 4, ..RetryConfig::default() });
                (Box::new(builder.build()?), s3.prefix.clone())
            }
        };
        Ok(Self { store, prefix, key: access.key.clone() })
    }

    /// Does all that a backup does, with a small object.
    pub async fn try_out(&self) -> Result<()> {
        let (name, (mut input, plain)) = (format!("coolmesh-test-{}", random_text(12)), pipe());
        let stored = self.put(&name, plain, async move { Ok(input.write_all(b"test").await?) }).await?;
        self.get(&name, &stored, tokio::io::sink()).await?;
        self.delete(&name).await
    }

    /// Stores what comes out of `plain`, but only if `producing`, which feeds it, succeeds.
    pub async fn put(
        &self,
        name: &str,
        plain: DuplexStream,
        producing: impl Future<Output = Result<()>>,
    ) -> Result<Stored> {
        let mut upload = Upload(Some(self.store.put_multipart(&self.path(name)).await.map_err(refused)?));
        let (key, (input, sealed)) = (self.key.clone(), pipe());
        let sealing =
            spawn_blocking(move || envelope::seal(&key, SyncIoBridge::new(plain), SyncIoBridge::new(input)));
        // Sending comes first, as its failure is what makes the producer's pipe break.
        let (size, ()) = tokio::try_join!(biased; upload.send(sealed), producing)?;
        let (bytes, sha256) = sealing.await??;
        upload.complete().await?;
        Ok(Stored { size, bytes, sha256 })
    }

    /// Writes what it holds to `plain`. Only success says that this was what had been stored.
    pub async fn get(
        &self,
        name: &str,
        stored: &Stored,
        plain: impl AsyncWrite + Unpin + Send + 'static,
    ) -> Result<()> {
        let mut pieces = self.store.get(&self.path(name)).await.map_err(refused)?.into_stream();
        let (key, (mut input, sealed)) = (self.key.clone(), pipe());
        let opening =
            spawn_blocking(move || envelope::open(&key, SyncIoBridge::new(sealed), SyncIoBridge::new(plain)));
        // If the reader has left, it says why below.
        while let Some(piece) = pieces.try_next().await.map_err(refused)?
            && input.write_all(&piece).await.is_ok()
        {}
        drop(input);
        let (bytes, sha256) = opening.await?.context("the stored copy is damaged")?;
        ensure!(
            (bytes, &sha256) == (stored.bytes, &stored.sha256),
            "the stored copy is not the one that was made"
        );
        Ok(())
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        match self.store.delete(&self.path(name)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            other => other.map_err(refused),
        }
    }

    fn path(&self, name: &str) -> Path {
        Path::from(format!("{}/{name}", self.prefix))
    }
}

/// Dropping it before its end takes back the parts, which a provider would otherwise charge for.
struct Upload(Option<Box<dyn MultipartUpload>>);

impl Upload {
    async fn send(&mut self, mut sealed: DuplexStream) -> Result<u64> {
        let (upload, mut size) = (self.0.as_mut().context("the upload has ended")?, 0);
        for _ in 0..=MAX_PARTS {
            let mut part = Vec::with_capacity(PART_BYTES);
            match (&mut sealed).take(PART_BYTES as u64).read_to_end(&mut part).await? {
                0 => return Ok(size),
                read => size += read as u64,
            }
            upload.put_part(part.into()).await.map_err(refused)?;
        }
        Err(anyhow!("a backup may take {} GiB, compressed", (PART_BYTES * MAX_PARTS) >> 30))
    }

    async fn complete(mut self) -> Result<()> {
        self.0.as_mut().context("the upload has ended")?.complete().await.map_err(refused)?;
        self.0 = None;
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let (Some(mut upload), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { timeout(Duration::from_secs(60), upload.abort()).await });
        }
    }
}

/// Its message has all of its causes already, and may quote a server at any length.
fn refused(error: object_store::Error) -> anyhow::Error {
    anyhow!("the storage failed: {}", error.to_string().chars().take(600).collect::<String>())
}
