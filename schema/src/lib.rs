//! What the layers of coolmesh say to each other. Nothing here does I/O.
//!
//! Text with a grammar has a type of its own that checks it on the way in, so a value that exists
//! is valid, and no layer checks it again.

pub mod enrolment;
pub mod envelope;
pub mod eviction;
pub mod facts;
pub mod failure;
pub mod image;
pub mod names;
pub mod network;
pub mod pki;
pub mod primitives;
pub mod secret;
pub mod token;

/// The gRPC stream between a host and Flux.
pub mod agent {
    /// The version of this protocol, sent in `Hello` and `Welcome`.
    pub const PROTOCOL: u32 = 1;
    /// The largest message that either side accepts.
    pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

    pub use generated::*;

    #[allow(
        clippy::allow_attributes_without_reason,
        clippy::too_many_lines,
        clippy::unwrap_used,
        reason = "generated"
    )]
    mod generated {
        tonic::include_proto!("coolify.agent.v1");
    }
}

/// The version of every program in this workspace.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
