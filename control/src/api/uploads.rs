//! Takes in a folder to build, a piece at a time.

use axum::{
    body::{Body, HttpBody},
    extract::Request,
};
use futures_util::StreamExt;
use tokio::time::{Instant, timeout_at};

use super::{
    gate::{Call, Created},
    types::{MAX_UPLOAD_BYTES, Uploaded},
};
use crate::{
    error::{Error, Result},
    http::READ_DEADLINE,
    ids::UploadId,
    model::About,
};

const CHUNK_BYTES: usize = 512 << 10;
const GZIP: &[u8] = b"\x1f\x8b";

pub async fn create(call: Call, request: Request) -> Result<Created<Uploaded>> {
    let body = request.into_body();
    if body.size_hint().lower() > MAX_UPLOAD_BYTES as u64 {
        return Err(Error::TooLarge(MAX_UPLOAD_BYTES));
    }
    let _session = call.hold()?;
    let mut change = call.write().await?;
    let upload = change.begin_upload().await?;
    change.commit(About::new("upload", &upload, "")).await?;
    let received = receive(&call, &upload, body).await;
    if received.is_err() {
        let mut change = call.write().await?;
        change.delete_upload(&upload).await?;
        change.commit_piece(&upload).await?;
    }
    Ok(Created(Uploaded { uuid: upload, bytes: received? }))
}

async fn receive(call: &Call, upload: &UploadId, body: Body) -> Result<usize> {
    let (mut frames, mut total) = (body.into_data_stream().fuse(), 0);
    for seq in 0.. {
        // A deadline for each chunk lets a slow line through, and not a trickle.
        let (deadline, mut chunk) = (Instant::now() + READ_DEADLINE * 6, Vec::new());
        let late = |_| Error::Refused("The body did not arrive in time.".into());
        while chunk.len() < CHUNK_BYTES
            && let Some(frame) = timeout_at(deadline, frames.next()).await.map_err(late)?
        {
            chunk.extend(frame.map_err(|_| Error::Refused("The body was cut short.".into()))?);
        }
        total += chunk.len();
        match total {
            _ if seq == 0 && !chunk.starts_with(GZIP) => {
                return Err(Error::Refused("The body must be a gzipped tar.".into()));
            }
            _ if chunk.is_empty() => break,
            ..=MAX_UPLOAD_BYTES => {}
            _ => return Err(Error::TooLarge(MAX_UPLOAD_BYTES)),
        }
        let mut change = call.write().await?;
        change.add_chunk(upload, seq, chunk).await?;
        change.commit_piece(upload).await?;
    }
    Ok(total)
}
