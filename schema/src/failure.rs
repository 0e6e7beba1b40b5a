//! Why a host could not carry out a primitive.

use serde::{Deserialize, Serialize};

/// What a caller may branch on. The message is for people.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// The request is malformed or refused; repeating it cannot help.
    Invalid,
    /// The host's own settings forbid it.
    Denied,
    /// A controller with a higher epoch has taken over.
    Fenced,
    /// It was stopped before it ended.
    Cancelled,
    /// The container, image or rule does not exist.
    NotFound,
    /// Something else already has that name.
    Conflict,
    /// The host is busy or a part of it is down; the request may be repeated.
    Unavailable,
    /// The work did not finish in time, and may still take effect.
    Timeout,
    /// The work was tried and failed. Kinds from a newer host read as this one.
    #[serde(other)]
    Failed,
}

impl FailureKind {
    const ALL: [Self; 9] = [
        Self::Invalid,
        Self::Denied,
        Self::Fenced,
        Self::Cancelled,
        Self::NotFound,
        Self::Conflict,
        Self::Unavailable,
        Self::Timeout,
        Self::Failed,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::Denied => "denied",
            Self::Fenced => "fenced",
            Self::Cancelled => "cancelled",
            Self::NotFound => "not_found",
            Self::Conflict => "conflict",
            Self::Unavailable => "unavailable",
            Self::Timeout => "timeout",
            Self::Failed => "failed",
        }
    }

    pub fn from_name(name: &str) -> Self {
        Self::ALL.into_iter().find(|kind| kind.name() == name).unwrap_or(Self::Failed)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

impl From<Failure> for crate::agent::Failure {
    fn from(failure: Failure) -> Self {
        Self { kind: failure.kind.name().into(), message: failure.message }
    }
}

impl From<crate::agent::Failure> for Failure {
    fn from(failure: crate::agent::Failure) -> Self {
        Self::new(FailureKind::from_name(&failure.kind), failure.message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_has_one_name_in_json_and_on_the_stream() {
        for kind in FailureKind::ALL {
            assert_eq!(serde_json::to_value(kind).unwrap(), kind.name());
            assert_eq!(FailureKind::from_name(kind.name()), kind);
        }
        assert_eq!(FailureKind::from_name("from_a_newer_host"), FailureKind::Failed);
    }
}
