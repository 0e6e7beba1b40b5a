//! What the mesh refuses. The manual states each of these.

/// Rows that one host may own.
pub const MAX_ROWS_PER_HOST: usize = 200_000;
/// The size of those rows together.
pub const MAX_BYTES_PER_HOST: usize = 28 << 20;
/// The body of one row.
pub const MAX_ROW_BYTES: usize = 256 << 10;
/// A host's changesets since its last checkpoint, with that checkpoint. An honest host stays below it,
/// for it checkpoints once its log is twice the size of its rows.
pub const MAX_LOG_BYTES: usize = 60 << 20;
/// One frame, which may hold a host's whole log.
pub const MAX_FRAME_BYTES: usize = 64 << 20;
/// Hosts in one cluster, evicted ones included.
pub const MAX_HOSTS: usize = 16_384;
/// Connections of one host.
pub const MAX_LINKS: usize = 512;
