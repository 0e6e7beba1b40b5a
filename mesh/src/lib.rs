//! Membership and replicated facts for a cluster of hosts. `docs/mesh.md` is its manual.
//!
//! [`Mesh`] is one host's part, and [`View`] is what that host knows.

mod driver;
mod error;
mod feed;
mod handle;
pub mod limits;
mod protocol;
/// For `bench` and the fuzzer, and no part of the interface. The programs do not link it.
#[doc(hidden)]
pub mod sim;
mod store;
#[cfg(test)]
mod tests;
mod view;

pub use driver::{Stats, channel::Channel};
pub use error::{Error, StoreError};
pub use handle::{Config, Credentials, Departure, Mesh};
pub use store::{Rows, query, read_view};
pub use view::{SharedView, View};
