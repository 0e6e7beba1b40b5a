//! Reads facts about the host, and changes nothing.

pub mod kernel;
pub mod network;
pub mod programs;
pub mod sockets;

use std::{fs, path::Path};

/// Empty if it cannot be read: what the kernel lacks has no file, and a process may end at any time.
fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
