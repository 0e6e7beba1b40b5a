//! From facts about a host to findings. No I/O.

pub mod filters;
pub mod flows;
mod manager;
pub mod ports;
pub mod routes;
pub mod system;

use super::report::Finding;

/// The faults, or if there is none, word that the check passed.
fn or_ok(faults: Vec<Finding>, check: &'static str, detail: impl Into<String>) -> Vec<Finding> {
    if faults.is_empty() { vec![Finding::ok(check, detail)] } else { faults }
}
