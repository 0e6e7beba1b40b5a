//! The I/O around the protocol: one thread for QUIC and the overlay, one for SQLite and the replica.

pub mod channel;
pub mod keys;
mod link;
pub mod network;
pub mod peers;
pub mod storage;

use std::{collections::HashMap, sync::atomic::AtomicBool, time::Instant};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::watch;

use crate::{
    feed::Feed,
    protocol::{Key, Time, history::History},
};

/// What both threads tell the handle.
pub struct Shared {
    pub feed: Feed,
    /// What the view holds of each origin.
    pub histories: watch::Sender<HashMap<Key, History>>,
    pub lags: Mutex<HashMap<Key, u64>>,
    pub stats: Mutex<Stats>,
    pub recoveries: watch::Sender<u64>,
    pub duplicate: AtomicBool,
    pub channels: channel::Channels,
    started: Instant,
}

/// Counts since the mesh started, but for `neighbours`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Hosts that this one has a link to now.
    pub neighbours: usize,
    /// Rows that were unreadable, or claimed an address that is not their owner's.
    pub skipped_rows: u64,
    /// Changesets that were malformed, falsely signed or past a limit.
    pub refused_entries: u64,
    /// Messages that were damaged, or from a later version.
    pub unreadable_messages: u64,
    /// Messages that met a full queue. Anti-entropy makes up for them.
    pub dropped_messages: u64,
    pub failed_commits: u64,
    /// Times that this host took back writes of its own that its disk had lost.
    pub recoveries: u64,
    /// Times that a corrupt replica was set aside.
    pub rebuilds: u64,
}

impl Shared {
    pub fn new() -> Self {
        Self {
            feed: Feed::new(rand::random()),
            histories: watch::Sender::default(),
            lags: Mutex::default(),
            stats: Mutex::default(),
            recoveries: watch::Sender::default(),
            duplicate: AtomicBool::new(false),
            channels: channel::Channels::new(),
            started: Instant::now(),
        }
    }

    pub fn now(&self) -> Time {
        self.started.elapsed()
    }
}
