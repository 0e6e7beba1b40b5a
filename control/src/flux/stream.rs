//! Calls whose results come as they are made. The host sends only as fast as they are read here.

use std::{marker::PhantomData, time::Duration};

use coolmesh_schema::{
    envelope::{Dispatch, REQUESTS_PATH, STREAM_PATH, StreamLine},
    names::HostId,
    primitives::Primitive,
    stream::{Data, Input, Item, MAX_INPUT_BYTES},
};
use reqwest::{Response, StatusCode};
use tokio::time::{sleep, timeout};

use super::{CallError, Flux, PROMPT, answer, dispatch, links::Link, reply};

/// Far above the largest item, even with every byte escaped.
const MAX_LINE_BYTES: usize = 8 << 20;
/// In base64, it fits one input.
const PIECE_BYTES: usize = MAX_INPUT_BYTES / 4 * 3 - 1024;
/// Longer than Flux waits for a host to take input.
const INPUT_TIMEOUT: Duration = Duration::from_secs(75);

/// Dropping it cancels the call.
pub struct Streamed<P> {
    pub inlet: Inlet,
    response: Response,
    unread: Vec<u8>,
    primitive: PhantomData<P>,
}

/// The way in to a streamed call, through the Flux that carries it.
#[derive(Clone)]
pub struct Inlet {
    link: Link,
    request_id: String,
}

pub enum Next<T> {
    Item(Item),
    End(T),
}

impl Flux {
    pub async fn stream<P: Primitive>(&self, host: &HostId, request: &P) -> Result<Streamed<P>, CallError> {
        let dispatch = Dispatch { fence: self.fence.clone(), ..dispatch(host, request) };
        let link = self.links.to(host);
        let open = async {
            let response = link.post(STREAM_PATH).json(&dispatch).send().await?;
            if response.status().is_success() { Ok(response) } else { Err(refused(response).await) }
        };
        let response = timeout(PROMPT, open).await;
        let response = response.map_err(|_| CallError::Unreachable("Flux does not answer".into()))??;
        let inlet = Inlet { link, request_id: dispatch.request_id };
        Ok(Streamed { inlet, response, unread: Vec::new(), primitive: PhantomData })
    }
}

impl Inlet {
    /// Returns once it is on its way to the host, which may be busy with something else for any time.
    pub async fn input(&self, input: &Input) -> Result<(), CallError> {
        loop {
            let request = self.link.post(&format!("{REQUESTS_PATH}/{}/input", self.request_id)).json(input);
            let response = request.timeout(INPUT_TIMEOUT).send().await?;
            match response.status() {
                status if status.is_success() => return Ok(()),
                StatusCode::SERVICE_UNAVAILABLE => sleep(PROMPT / 20).await,
                _ => return Err(refused(response).await),
            }
        }
    }

    /// Any number of bytes, as standard input.
    pub async fn feed(&self, bytes: &[u8]) -> Result<(), CallError> {
        for piece in bytes.chunks(PIECE_BYTES) {
            // JSON may spell a byte of text in six.
            for part in
                piece.chunks(if str::from_utf8(piece).is_ok() { PIECE_BYTES / 5 } else { PIECE_BYTES })
            {
                self.input(&Input::Stdin(Data(part.into()))).await?;
            }
        }
        Ok(())
    }
}

async fn refused(response: Response) -> CallError {
    let (status, body) = (response.status().as_u16(), response.bytes().await.unwrap_or_default());
    answer::<()>(status, &body)
        .err()
        .unwrap_or_else(|| CallError::Unreachable(format!("Flux answered {status}")))
}

impl<P: Primitive> Streamed<P> {
    /// Nothing is lost if this is dropped before it returns.
    pub async fn next(&mut self) -> Result<Next<P::Reply>, CallError> {
        let broken = |why: &str| CallError::Unreachable(format!("the stream from Flux {why}"));
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line = StreamLine::parse(&self.unread[..end]);
                self.unread.drain(..=end);
                return match line.map_err(|_| broken("is unreadable"))? {
                    StreamLine::Item(item) => Ok(Next::Item(item)),
                    StreamLine::End(outcome) => reply(outcome.code.unwrap_or(500), outcome).map(Next::End),
                };
            }
            if self.unread.len() > MAX_LINE_BYTES {
                return Err(broken("has a line that does not end"));
            }
            self.unread.extend(self.response.chunk().await?.ok_or_else(|| broken("ended early"))?);
        }
    }
}
