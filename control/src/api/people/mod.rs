//! Signing in, accounts, and who is in which team.

pub mod account;
pub mod invitations;
pub mod members;
pub mod providers;
pub mod sign_in;
pub mod sso;
pub mod teams;
pub mod tokens;
pub mod users;
