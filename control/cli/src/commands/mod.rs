//! One module for each command that is not about this machine's own processes.

pub mod apps;
pub mod control;
pub mod deploy;
mod find;
pub mod logs;
pub mod servers;
pub mod session;
pub mod status;
