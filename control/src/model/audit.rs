//! What an audit row says: who acted, on what, and the difference that it made.

use std::{collections::BTreeSet, fmt::Display};

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::ids::TokenId;

/// A longer value is cut, so that a Dockerfile does not make each row large.
const MAX_VALUE_CHARS: usize = 2000;

#[derive(Clone)]
pub struct Actor {
    /// A user's address, or a word for what is not a person.
    pub name: String,
    pub token: Option<TokenId>,
    pub address: String,
}

impl Actor {
    pub fn new(name: impl Display, address: impl Display) -> Self {
        Self { name: name.to_string(), token: None, address: address.to_string() }
    }

    pub fn console() -> Self {
        Self::new("console", "")
    }
}

#[derive(Clone)]
pub struct About {
    pub kind: &'static str,
    pub id: String,
    pub name: String,
    pub changes: Map<String, Value>,
    pub is_denied: bool,
}

impl About {
    pub fn new(kind: &'static str, id: impl Display, name: impl Display) -> Self {
        Self { kind, id: id.to_string(), name: name.to_string(), changes: Map::new(), is_denied: false }
    }

    pub fn installation() -> Self {
        Self::new("installation", "", "")
    }

    /// Notes each field that differs between two objects. Neither may hold a secret.
    pub fn changed(mut self, before: &impl Serialize, after: &impl Serialize) -> Self {
        let (before, after) = (json!(before), json!(after));
        let fields: BTreeSet<_> =
            [&before, &after].into_iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
        for field in fields.into_iter().filter(|it| !matches!(it.as_str(), "created_at" | "updated_at")) {
            if before[field] != after[field] {
                self.changes
                    .insert(field.clone(), json!({"from": cut(&before[field]), "to": cut(&after[field])}));
            }
        }
        self
    }

    pub fn made(self, after: &impl Serialize) -> Self {
        self.changed(&(), after)
    }

    /// For a secret: what was done to it, and never its value.
    pub fn noting(mut self, field: impl Display, what: impl Serialize) -> Self {
        self.changes.insert(field.to_string(), cut(&json!(what)));
        self
    }

    pub fn noting_if(self, applies: bool, field: &str, what: &str) -> Self {
        if applies { self.noting(field, what) } else { self }
    }

    pub fn denied(self, reason: impl Display) -> Self {
        Self { is_denied: true, ..self.noting("reason", reason.to_string()) }
    }
}

fn cut(value: &Value) -> Value {
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    match text.char_indices().nth(MAX_VALUE_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => value.clone(),
    }
}
