//! What Flux says to a request, whole.

use anyhow::{Result, ensure};
use coolmesh_schema::failure::FailureKind;
use serde_json::Value;

use crate::http::Reply;

#[derive(Debug, Clone, PartialEq)]
pub struct Answer {
    /// HTTP's.
    pub status: u16,
    /// A string if it is not JSON.
    pub body: Value,
}

impl From<Reply> for Answer {
    fn from(Reply { status, body, .. }: Reply) -> Self {
        Self { status, body: serde_json::from_str(&body).unwrap_or(Value::String(body)) }
    }
}

impl Answer {
    /// The reply of a call that succeeded.
    pub fn data(&self) -> Result<Value> {
        ensure!(self.status == 200 && self.body["status"] == "ok", "{}", self.describe());
        Ok(self.body["data"].clone())
    }

    pub fn kind(&self) -> Option<FailureKind> {
        self.body["kind"].as_str().map(FailureKind::from_name)
    }

    pub fn message(&self) -> &str {
        self.body.as_str().or(self.body["message"].as_str()).unwrap_or_default()
    }

    /// The call must have failed with this kind, and with these words in its message.
    pub fn refused(&self, kind: FailureKind, cause: &str) -> Result<()> {
        ensure!(
            self.kind() == Some(kind) && self.message().contains(cause),
            "expected {} with {cause:?}, and got: {}",
            kind.name(),
            self.describe()
        );
        Ok(())
    }

    fn describe(&self) -> String {
        let said = if self.message().is_empty() { &self.body.to_string() } else { self.message() };
        format!("{said} ({})", self.kind().map_or(format!("HTTP {}", self.status), |kind| kind.name().into()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refusal_counts_only_with_its_kind_and_its_cause() {
        let body = json!({"status": "error", "kind": "not_found", "message": "no such container"});
        let failed = Answer { status: 200, body };
        failed.refused(FailureKind::NotFound, "such").unwrap();
        assert!(failed.refused(FailureKind::Invalid, "such").is_err());
        assert!(failed.refused(FailureKind::NotFound, "image").is_err());
        assert_eq!(failed.data().unwrap_err().to_string(), "no such container (not_found)");

        let done = Answer { status: 200, body: json!({"status": "ok", "data": [1]}) };
        assert_eq!(done.data().unwrap(), json!([1]));
        assert!(done.refused(FailureKind::Failed, "").is_err());
    }
}
