//! The commands that are not about this machine's own processes.

pub mod account;
pub mod apps;
pub mod attachments;
pub mod audit;
mod browser;
pub mod channels;
pub mod control;
pub mod credentials;
pub mod deploy;
pub mod exec;
mod find;
pub mod history;
pub mod installation;
pub mod lifecycle;
pub mod logs;
pub mod nodes;
pub mod projects;
pub mod schedules;
pub mod servers;
pub mod session;
pub mod status;
pub mod team;
pub mod variables;
pub mod webhooks;
