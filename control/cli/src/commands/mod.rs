//! The commands that are not about this machine's own processes.

pub mod apps;
pub mod attachments;
pub mod control;
pub mod credentials;
pub mod deploy;
pub mod exec;
mod find;
pub mod history;
pub mod lifecycle;
pub mod logs;
pub mod nodes;
pub mod schedules;
pub mod servers;
pub mod session;
pub mod status;
pub mod variables;
pub mod webhooks;
