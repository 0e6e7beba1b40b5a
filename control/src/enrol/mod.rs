//! The server side of [`coolmesh_schema::enrolment`].

mod installer;
mod issuer;
mod listener;

pub use installer::Installer;
pub use issuer::Issuer;
pub use listener::listen;
