//! Command lines, run in this process. `up` and `down` need a machine, and are tested in the lab.
#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic too")]

mod control_plane;
mod following;
mod output;
mod people;
mod shell;
