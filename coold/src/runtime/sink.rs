//! Where a container's output goes: to the caller as it comes, or into a bounded reply.

use std::collections::VecDeque;

use anyhow::Result;
use coolmesh_schema::{
    primitives::MAX_LOG_BYTES,
    stream::{Data, Item},
};

use crate::{
    call::Call,
    podman::{Channel, Pieces},
};

/// How much output is read at a time. Other calls' replies wait behind an item of about this size.
pub const CHUNK_BYTES: usize = 32 << 10;

pub struct Sink<'a> {
    call: &'a Call,
    /// The end of a plain call's output.
    kept: VecDeque<u8>,
    is_truncated: bool,
}

impl<'a> Sink<'a> {
    pub fn new(call: &'a Call) -> Self {
        Self { call, kept: VecDeque::new(), is_truncated: false }
    }

    /// Waits for as long as a streamed call's reader has no room.
    pub async fn write(&mut self, pieces: Pieces) -> Result<()> {
        for (channel, bytes) in pieces.0 {
            match channel {
                _ if !self.call.is_streamed() => self.keep(&bytes),
                Channel::Stdout => self.call.emit(Item::Stdout(Data(bytes))).await?,
                Channel::Stderr => self.call.emit(Item::Stderr(Data(bytes))).await?,
            }
        }
        Ok(())
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.kept.extend(bytes);
        let excess = self.kept.len().saturating_sub(MAX_LOG_BYTES);
        self.is_truncated |= excess > 0;
        self.kept.drain(..excess);
    }

    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }

    pub fn into_text(self) -> String {
        String::from_utf8_lossy(&Vec::from(self.kept)).into_owned()
    }
}
