//! Why a request or a transaction did nothing.

use std::{collections::BTreeMap, fmt::Display};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What is wrong with each field of a request.
pub type Problems = BTreeMap<String, Vec<String>>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Unauthenticated.")]
    Unauthenticated,
    #[error("{0}")]
    Forbidden(String),
    /// It does not exist, or is another team's: a caller cannot tell which.
    #[error("{0} not found.")]
    NotFound(&'static str),
    #[error("Validation failed.")]
    Invalid(Problems),
    /// Something else has that name.
    #[error("{0}")]
    Conflict(String),
    /// The request is malformed, or cannot be met as things stand.
    #[error("{0}")]
    Refused(String),
    #[error("The body is larger than {0} bytes.")]
    TooLarge(usize),
    /// A queue is full; the request may be repeated.
    #[error("{0}")]
    Busy(String),
    #[error("{0:#}")]
    Internal(#[from] anyhow::Error),
}

impl Error {
    pub fn invalid(field: &str, problem: impl Display) -> Self {
        Self::Invalid([(field.to_owned(), vec![problem.to_string()])].into())
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Internal(anyhow::anyhow!("the database failed: {error}"))
    }
}

impl From<coolmesh_schema::pki::PkiError> for Error {
    fn from(error: coolmesh_schema::pki::PkiError) -> Self {
        Self::Internal(error.into())
    }
}
