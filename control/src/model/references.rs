//! References to shared variables, such as `{{team.DB_PASSWORD}}`.
//!
//! A value is read once, left to right. What a reference stands for is copied, and never read again.

use coolmesh_schema::{
    primitives::{EnvVar, MAX_ENV_BYTES},
    secret::Secret,
};
use serde::{Deserialize, Serialize};

use super::Redactor;

/// Who shares a variable.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Level {
    Team,
    Project,
    Environment,
}

impl Level {
    pub const ALL: [Self; 3] = [Self::Team, Self::Project, Self::Environment];

    pub fn name(self) -> &'static str {
        match self {
            Self::Team => "team",
            Self::Project => "project",
            Self::Environment => "environment",
        }
    }
}

/// A release's variables, as its containers get them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseEnv {
    pub variables: Vec<EnvVar>,
    /// Those that its build is given.
    pub for_build: Vec<EnvVar>,
    /// The shared values that went into them, which a log may show by themselves.
    pub shared: Vec<Secret>,
    /// Of a service of a stack.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Box<super::Container>>,
}

impl ReleaseEnv {
    /// Whether containers get the same from both, whichever variables that came from.
    pub fn gives_the_same(&self, other: &Self) -> bool {
        (&self.variables, &self.for_build, &self.container)
            == (&other.variables, &other.for_build, &other.container)
    }

    pub fn redactor(&self) -> Redactor {
        let own = self.variables.iter().chain(&self.for_build).map(EnvVar::value);
        Redactor::new(own.chain(self.shared.iter().map(Secret::expose)))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unresolved {
    #[error("refers to {{{{{level}.{key}}}}}, which this {level} does not have")]
    Missing { level: &'static str, key: String },
    #[error("is longer than {MAX_ENV_BYTES} bytes with its references")]
    TooLong,
}

pub fn expand<'a>(
    mut value: &str,
    mut shared: impl FnMut(Level, &str) -> Option<&'a str>,
) -> Result<String, Unresolved> {
    let mut expanded = String::new();
    while let Some(Reference { before, level, key, after }) = first_reference(value) {
        let missing = || Unresolved::Missing { level: level.name(), key: key.chars().take(100).collect() };
        expanded.extend([before, shared(level, key).ok_or_else(missing)?]);
        if expanded.len() > MAX_ENV_BYTES {
            return Err(Unresolved::TooLong);
        }
        value = after;
    }
    Ok(expanded + value)
}

struct Reference<'a> {
    before: &'a str,
    level: Level,
    key: &'a str,
    after: &'a str,
}

/// Braces around anything else, as in a template or in JSON, are text.
fn first_reference(value: &str) -> Option<Reference<'_>> {
    value.match_indices('{').find_map(|(start, _)| {
        let (before, rest) = value.split_at(start);
        let rest = rest.strip_prefix("{{")?.trim_start_matches(' ');
        let (level, rest) = (Level::ALL.into_iter())
            .find_map(|level| Some((level, rest.strip_prefix(level.name())?.strip_prefix('.')?)))?;
        let (key, rest) = rest.split_at(rest.find(|c: char| c.is_whitespace() || "{}".contains(c))?);
        let after = rest.trim_start_matches(' ').strip_prefix("}}").filter(|_| !key.is_empty())?;
        Some(Reference { before, level, key, after })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(value: &str) -> Result<String, String> {
        let big = "x".repeat(100_000);
        let shared = |level, key: &str| match (level, key) {
            (Level::Team, "PW") => Some("pw$rest$2y$10\\1"),
            (Level::Project, "LOOP") => Some("{{team.PW}}"),
            (Level::Environment, "BIG") => Some(big.as_str()),
            _ => None,
        };
        expand(value, shared).map_err(|error| error.to_string())
    }

    #[test]
    fn a_shared_value_is_copied_as_it_is_and_never_read_again() {
        assert_eq!(expanded("pg://u:{{ team.PW }}@db").unwrap(), "pg://u:pw$rest$2y$10\\1@db");
        assert_eq!(expanded("{{{project.LOOP}}}").unwrap(), "{{{team.PW}}}");
    }

    #[test]
    fn other_braces_and_dollars_are_text() {
        for text in ["{{.Name}} ${PW} $PW", r#"{"a":{"b":1}}"#, "{{team.}}", "{{team.PW", "{{user.PW}}日本"]
        {
            assert_eq!(expanded(text).unwrap(), text);
        }
    }

    #[test]
    fn a_reference_to_nothing_is_named_and_growth_is_bounded() {
        assert_eq!(
            expanded("{{project.PW}}").unwrap_err(),
            "refers to {{project.PW}}, which this project does not have"
        );
        assert!(expanded(&"{{environment.BIG}}".repeat(5000)).unwrap_err().contains("longer than"));
    }
}
