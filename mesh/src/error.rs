use std::{io, net::SocketAddr, path::PathBuf};

use coolmesh_schema::names::HostId;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("the write has not reached this replica in time")]
    Timeout,
    /// The request is past a limit or breaks a rule. Nothing changed.
    #[error("the mesh refuses it: {0}")]
    Refused(String),
    /// The write may still take effect.
    #[error("the replica is too busy to answer")]
    Busy,
    #[error("no peer has answered")]
    Unheard,
    #[error("the mesh is not running")]
    Stopped,
    #[error("this host has been evicted from its cluster")]
    Evicted,
    #[error("another running host has this host's identity; if this is a clone, join it as a new host")]
    Duplicate,
    #[error("the mesh's credentials are unusable: {0}")]
    Credentials(String),
    #[error("cannot listen on UDP {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("no channel to {host}: {cause}")]
    Channel { host: HostId, cause: String },
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    /// Nothing changed.
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the query failed: {0}")]
    Query(String),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the replica's disk is full")]
    Full,
    #[error("the replica is corrupt: {0}")]
    Corrupt(String),
    #[error("the replica cannot be read or written: {0}")]
    Failed(String),
}
