//! Accounts, and how people come into teams and leave them.

mod members;
mod signing_in;

use serde_json::{Value, json};

use super::callers::PASSWORD;

fn login(name: &str) -> Value {
    json!({"email": format!("{name}@example.test"), "password": PASSWORD})
}
