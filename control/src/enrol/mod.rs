//! The server side of [`coolmesh_schema::enrolment`].

mod issuer;
mod listener;

pub use issuer::Issuer;
pub use listener::listen;
