//! A forge's side of a webhook.

use aws_lc_rs::hmac;
use serde_json::{Value, json};

use super::harness::{Plane, client, read, text};
use crate::types::Deployment;

pub struct Hook {
    pub url: String,
    pub secret: String,
}

impl Hook {
    pub async fn of(plane: &Plane, deployment: &Deployment) -> Self {
        let hook = plane.get(&format!("/applications/{}/webhook", deployment.application_uuid)).await;
        Self { url: plane.origin() + &text(&hook["path"]), secret: text(&hook["secret"]) }
    }

    pub fn sign(&self, algorithm: hmac::Algorithm, body: &str) -> String {
        hex::encode(hmac::sign(&hmac::Key::new(algorithm, self.secret.as_bytes()), body.as_bytes()))
    }

    pub async fn post(&self, headers: [(&str, &str); 2], body: &str) -> (u16, Value) {
        let request = client().build().unwrap().post(&self.url).body(body.to_owned());
        read(headers.into_iter().fold(request, |request, (name, value)| request.header(name, value))).await
    }

    /// Signed as that forge signs.
    pub async fn deliver(&self, forge: &str, event: &str, body: &str) -> (u16, Value) {
        let bare = self.sign(hmac::HMAC_SHA256, body);
        let named = format!("sha256={bare}");
        let headers = match forge {
            "github" => [("X-GitHub-Event", event), ("X-Hub-Signature-256", &named)],
            "gitea" => [("X-Gitea-Event", event), ("X-Gitea-Signature", &bare)],
            "gitlab" => [("X-Gitlab-Event", event), ("X-Gitlab-Token", &self.secret)],
            _ => [("X-Event-Key", event), ("X-Hub-Signature", &named)],
        };
        self.post(headers, body).await
    }

    pub async fn github(&self, event: &str, body: &Value) -> (u16, Value) {
        self.deliver("github", event, &body.to_string()).await
    }
}

/// From the repository with this id, to the one whose id is 1.
pub fn pull_request(action: &str, from: u32) -> Value {
    let end = |branch, id| json!({"ref": branch, "repo": {"id": id}});
    json!({"action": action, "number": from, "pull_request": {"head": end("feature", from), "base": end("main", 1)}})
}

pub fn push(branch: &str, file: &str) -> Value {
    json!({"ref": format!("refs/heads/{branch}"), "after": "abc", "commits": [{"added": [], "modified": [file], "removed": []}]})
}
