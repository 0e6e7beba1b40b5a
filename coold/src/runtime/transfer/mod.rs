//! Images from host to host, over a channel of the mesh.
//!
//! Each message is a 4-byte length and then JSON. The receiver shows its ticket and is sent the image's
//! configuration, which lists the layers. It names those that it lacks, and gets them as one gzip stream.

mod archive;
mod receive;
mod share;

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub use self::{receive::Receiver, share::Shares};

const MAX_MESSAGE_BYTES: usize = 8 << 20;
/// For one image.
const LIMIT: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
struct Offer {
    /// As it is stored, since its hash is the image's id.
    config: String,
    /// Of each layer.
    sizes: Vec<u64>,
}

async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec(message)?;
    to.write_u32(json.len().try_into()?).await?;
    Ok(to.write_all(&json).await?)
}

async fn receive<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> Result<T> {
    let length = from.read_u32().await? as usize;
    ensure!(length <= MAX_MESSAGE_BYTES, "the other host sent a message of {length} bytes");
    let mut json = vec![0; length];
    from.read_exact(&mut json).await?;
    Ok(serde_json::from_slice(&json)?)
}
