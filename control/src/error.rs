//! Why a request or a transaction did nothing.

use std::{collections::BTreeMap, fmt::Display};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What is wrong with each field of a request.
pub type Problems = BTreeMap<String, Vec<String>>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Unauthenticated.")]
    Unauthenticated,
    /// It does not say which part was wrong.
    #[error("The address, password or code is wrong.")]
    NotSignedIn,
    #[error("{0}")]
    Forbidden(String),
    /// The team's plan, or its lack of one, does not allow it.
    #[error("{0}")]
    Unpaid(String),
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
    #[error("Too many requests. Try again in {0} seconds.")]
    Limited(u64),
    #[error(
        "The database cannot be reached. Applications are not affected, and the API returns when it does."
    )]
    DatabaseAway,
    #[error("{0:#}")]
    Internal(#[from] anyhow::Error),
}

impl Error {
    pub fn invalid(field: &str, problem: impl Display) -> Self {
        Self::Invalid([(field.to_owned(), vec![problem.to_string()])].into())
    }
}

/// Whether the same may work later, with nothing changed on our side.
pub fn means_away(error: &sqlx::Error) -> bool {
    match error {
        // A certificate that is refused comes as invalid data.
        sqlx::Error::Io(error) => error.kind() != std::io::ErrorKind::InvalidData,
        sqlx::Error::PoolTimedOut => true,
        // PostgreSQL's classes: a broken connection, a read-only or abandoned transaction, and a shutdown.
        sqlx::Error::Database(error) => error
            .code()
            .is_some_and(|code| ["08", "25006", "25P03", "57P"].iter().any(|class| code.starts_with(class))),
        _ => false,
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        if means_away(&error) {
            tracing::debug!(%error, "the database is away");
            return Self::DatabaseAway;
        }
        Self::Internal(anyhow::anyhow!("the database failed: {error}"))
    }
}

impl From<coolmesh_schema::pki::PkiError> for Error {
    fn from(error: coolmesh_schema::pki::PkiError) -> Self {
        Self::Internal(error.into())
    }
}
