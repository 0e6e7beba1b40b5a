//! DNS messages as bytes. This module knows nothing of the rest of coold, so it is fuzzed alone.
//!
//! hickory reads and writes everything. The commonest messages (a plain query; addresses or a
//! denial in reply) also have a path that allocates nothing, which `agreement` holds equal to it.

mod question;
mod reply;

pub use question::*;
pub use reply::*;

const HEADER_BYTES: usize = 12;
/// An OPT record with no options.
const OPT_BYTES: usize = 11;
/// The largest UDP message that we send or invite: no common path fragments it.
pub const MAX_UDP_BYTES: u16 = 1232;
