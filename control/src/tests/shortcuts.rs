//! Steps that the tests of several subjects take.

use std::collections::BTreeMap;

use coolmesh_lab::CLOUD_TOKEN;
use serde_json::{Value, json};

use super::harness::{Plane, column, eventually, merged, text};

impl Plane {
    /// Begins a restore or a move, and gives it as it ended.
    pub async fn transfer(&self, route: &str, body: &Value) -> Value {
        let uuid = text(&self.ok(route, body).await["uuid"]);
        self.ends(&format!("/transfers/{uuid}")).await
    }

    pub async fn ends(&self, path: &str) -> Value {
        eventually(&format!("{path} ended"), async || self.get(path).await["status"] != "running").await;
        self.get(path).await
    }

    /// Waits for each deployment that an answer names, and gives `service:state` for each service.
    pub async fn settle(&self, answer: &Value) -> String {
        let mut states = Vec::new();
        for service in answer["deployments"].as_array().unwrap() {
            let state = match service["deployment_uuid"].as_str() {
                Some(uuid) => self.ended(uuid).await.state.name(),
                None => "same",
            };
            states.push(format!("{}:{state}", text(&service["name"])));
        }
        states.join(" ")
    }

    /// Gives its path, and how each service ended.
    pub async fn up(&self, file: &str, fields: Value) -> (String, String) {
        let body = json!({"name": "shop", "docker_compose_raw": file, "instant_deploy": true});
        let answer = self.ok("POST /services/apply", merged(body, &fields)).await;
        (format!("/services/{}", text(&answer["uuid"])), self.settle(&answer).await)
    }

    /// The servers of each service's replicas.
    pub async fn servers_of(&self, stack: &str) -> BTreeMap<String, Vec<String>> {
        let apps = self.get(stack).await["applications"].take();
        apps.as_array()
            .unwrap()
            .iter()
            .map(|app| (text(&app["service"]), column(&app["replica_status"], "server_name")))
            .collect()
    }

    pub async fn make_administrator(&self, user: impl std::fmt::Display) {
        self.ok(&format!("PATCH /installation/users/{user}"), json!({"is_administrator": true})).await;
    }

    /// From now on a change gets as far as its commit, and fails there with 500.
    pub async fn freeze(&self) {
        self.sql("DELETE FROM audit WHERE id < (SELECT MAX(id) FROM audit WHERE is_denied = 0)").await;
        self.sql("CREATE UNIQUE INDEX full_log ON audit (is_denied) WHERE is_denied = 0").await;
    }
}

pub async fn connect(plane: &Plane, provider: &str) -> String {
    let account =
        json!({"name": provider, "provider": provider, "token": format!("\u{feff}{CLOUD_TOKEN}\r\n")});
    text(&plane.ok("POST /cloud/accounts", account).await["uuid"])
}

/// Gives the account's uuid and the server's.
pub async fn order(plane: &Plane, provider: &str, name: &str, size: &str) -> (String, String) {
    let account = connect(plane, provider).await;
    let wish = json!({"account_uuid": account, "name": name, "location": "north", "size": size});
    (account, text(&plane.ok("POST /cloud/servers", wish).await["uuid"]))
}

pub async fn reaches(plane: &Plane, uuid: &str, phase: &str) -> Value {
    plane.finds("/cloud/servers", |it| it["uuid"] == uuid && it["phase"] == phase).await
}

pub fn self_signed(name: &str) -> Value {
    let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    json!({"certificate": made.cert.pem(), "private_key": made.signing_key.serialize_pem()})
}
