use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{JsonLines, Podman, send};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Event {
    pub action: String,
    pub actor: Actor,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Actor {
    /// The container's labels, and then `name` and `containerExitCode`.
    pub attributes: BTreeMap<String, String>,
}

impl Podman {
    /// How a container's last run ended, if within a minute. Once it has restarted, only its events remember.
    pub async fn last_exit_code(&self, id: &str) -> Result<Option<i32>> {
        let filters = json!({"container": [id], "event": ["died"]}).to_string();
        let query = [("stream", "false"), ("since", "1m"), ("filters", &filters)];
        let request = self.request(Method::GET, "/events").query(&query).timeout(Duration::from_secs(5));
        let (mut events, mut code) = (JsonLines::new(send(request).await?), None);
        while let Some(Event { actor, .. }) = events.next().await? {
            code = actor.attributes.get("containerExitCode").and_then(|text| text.parse().ok());
        }
        Ok(code)
    }

    /// Containers' events from now on. The stream fails with a timeout after a day: Podman 4.3 leaks a
    /// little for each one that ends.
    pub async fn container_events(&self) -> Result<JsonLines> {
        let query = [("stream", "true".into()), ("filters", json!({"type": ["container"]}).to_string())];
        Ok(JsonLines::new(
            send(self.request(Method::GET, "/events").query(&query).timeout(Duration::from_hours(24)))
                .await?,
        ))
    }
}
