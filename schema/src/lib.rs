//! What the layers of coolmesh say to each other. Nothing here does I/O.
//!
//! Text with a grammar has a type of its own that checks it on the way in, so a value that exists
//! is valid, and no layer checks it again.

pub mod egress;
pub mod enrolment;
pub mod envelope;
pub mod eviction;
pub mod facts;
pub mod failure;
pub mod fence;
pub mod git;
pub mod image;
pub mod names;
pub mod network;
pub mod pki;
pub mod pool;
pub mod primitives;
pub mod secret;
pub mod stream;
pub mod text;
pub mod token;

/// The gRPC stream between a host and Flux.
pub mod agent {
    use std::time::Duration;

    /// The version of this protocol, sent in `Hello` and `Welcome`.
    pub const PROTOCOL: u32 = 1;
    /// The largest message that either side accepts.
    pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

    /// How long a host gives one attempt to open its stream.
    pub const CONNECT_LIMIT: Duration = Duration::from_secs(10);
    /// A host's HTTP/2 pings go this often, and a Flux that leaves one unanswered for twice as long is gone.
    pub const KEEP_ALIVE: Duration = Duration::from_secs(5);
    /// A host's pauses between attempts double from the first to the second, and each is cut at random
    /// to between half and all of itself.
    pub const RETRY_PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(3));
    /// The trailer in which a Flux that shuts down gives a host its turn to return.
    pub const PUSHBACK: &str = "grpc-retry-pushback-ms";
    /// The longest that a Flux may ask a host to stay away.
    pub const MAX_PUSHBACK: Duration = Duration::from_secs(60);

    /// How long the Flux that ended a stream with `status` asked this host to stay away.
    pub fn pushback(status: &tonic::Status) -> Duration {
        let millis = status.metadata().get(PUSHBACK).and_then(|text| text.to_str().ok()?.parse().ok());
        Duration::from_millis(millis.unwrap_or(0)).min(MAX_PUSHBACK)
    }

    #[test]
    fn a_flux_can_keep_a_host_away_for_only_so_long() {
        let asked = |text: &str| {
            let mut status = tonic::Status::unavailable("");
            status.metadata_mut().insert(PUSHBACK, text.parse().unwrap());
            pushback(&status).as_millis()
        };
        assert_eq!(["1500", "999999999", "-1"].map(asked), [1500, 60_000, 0]);
    }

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
