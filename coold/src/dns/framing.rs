//! DNS over a stream: each message follows its length.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub async fn read(stream: &mut (impl AsyncRead + Unpin), limit: u16) -> io::Result<Vec<u8>> {
    let len = stream.read_u16().await?;
    if len > limit {
        return Err(io::Error::other(format!("a message of {len} bytes is over the limit of {limit}")));
    }
    let mut message = vec![0; len.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub async fn write(stream: &mut (impl AsyncWrite + Unpin), message: &[u8]) -> io::Result<()> {
    let len = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&len.to_be_bytes(), message].concat()).await
}
