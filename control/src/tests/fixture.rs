//! One of everything in a team, and a valid request for every route.

use std::collections::BTreeMap;

use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::{
    callers::Caller,
    forge::{Hook, pull_request},
    harness::{CANARY, Plane, from_git, read, text},
    shortcuts::{order, reaches, self_signed},
};
use crate::{
    api::Route,
    types::{Access, Role},
};

/// An empty file, gzipped.
const GZIP: &[u8] = b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x03\0\0\0\0\0\0\0\0\0";

const STACK: &str = "services:\n  web:\n    image: web\n    environment: [PASSWORD]";

/// By the names that paths give them.
#[derive(Clone)]
pub struct Ids(pub BTreeMap<&'static str, String>);

impl Ids {
    /// In the team of the plane's token. `name` keeps its domain and its people from another team's.
    pub async fn make(plane: &Plane, name: &str) -> Self {
        let server = plane.add_host("one", "eu").await;
        let fields = json!({
            "replicas": 1, "volumes": "data:/data", "is_preview_deployments_enabled": true, "domains": format!("{name}.test"),
            "git_token": "canary-git", "build_env": {"BUILD": CANARY},
        });
        let deployment = plane.deploy(from_git(fields)).await;
        let opened =
            Hook::of(plane, &deployment).await.github("pull_request", &pull_request("opened", 1)).await.1;
        plane.ended(&text(&opened["deployment_uuid"])).await;
        let (app, project) = (deployment.application_uuid, plane.get("/projects").await[0].clone());
        let (user, member) = plane.person(&format!("{name}-member"), Some(Access::of(Role::Viewer))).await;
        let first = async |path: &str, field: &str| text(&plane.get(path).await[0][field]);
        let upload = read(plane.request("POST /uploads", "").bearer_auth(&plane.token).body(GZIP)).await.1;
        let token = plane.does(&member, "POST /tokens", json!({"name": "x", "abilities": ["read"]})).await;
        let mut ids = Self(BTreeMap::from([
            ("name", name.into()),
            ("team", plane.get("/team").await["id"].to_string()),
            ("user", user.to_string()),
            ("session", text(&plane.does(&member, "GET /account/sessions", "").await[0]["uuid"])),
            ("token", token["id"].to_string()),
            ("project", text(&project["uuid"])),
            ("environment", text(&project["environments"][0]["uuid"])),
            ("cluster", text(&project["environments"][0]["cluster_uuid"])),
            ("server", server.to_string()),
            ("app", app.to_string()),
            ("deployment", deployment.deployment_uuid.to_string()),
            ("release", first(&format!("/applications/{app}/releases"), "uuid").await),
            ("variable", first(&format!("/applications/{app}/envs"), "uuid").await),
            ("volume", first("/volumes", "uuid").await),
            ("upload", text(&upload["uuid"])),
            ("pull_request", "1".into()),
            ("node", "192.0.2.9:6444".into()),
            ("provider", "own".into()),
        ]));
        ids.add_the_rest(plane).await;
        ids.add_stacks(plane).await;
        // It fails, so that nothing about it changes any more.
        let (account, machine) = order(plane, "hetzner", "failed", "retired").await;
        reaches(plane, &machine, "failed").await;
        ids.0.extend([("account", account), ("machine", machine), ("plan", "basic".into())]);
        ids
    }

    async fn add_the_rest(&mut self, plane: &Plane) {
        let shared = json!({"key": "SHARED", "value": CANARY});
        for (name, path, body) in [
            ("team_variable", "/team/envs", shared.clone()),
            ("project_variable", "/projects/{project}/envs", shared.clone()),
            ("environment_variable", "/projects/{project}/environments/production/envs", shared),
            (
                "registry",
                "/registries",
                json!({"host": "registry.test", "username": "u", "password": CANARY}),
            ),
            ("key", "/security/keys", json!({"name": "{name}"})),
            ("certificate", "/certificates", self_signed("own.test")),
            ("connection", "/applications/{app}/connections", json!({"target_uuid": "{app}"})),
            (
                "task",
                "/applications/{app}/scheduled-tasks",
                json!({"name": "x", "command": "exit 0", "frequency": "yearly"}),
            ),
            ("invitation", "/team/invitations", json!({"email": "invited@example.test", "role": "viewer"})),
            (
                "channel",
                "/channels",
                json!({"name": "x", "kind": "slack", "url": "http://localhost:9/canary"}),
            ),
        ] {
            let made = plane.ok(&format!("POST {}", self.fill(path)), self.fill(body)).await;
            self.0.insert(name, text(&made["uuid"]));
        }
    }

    async fn add_stacks(&mut self, plane: &Plane) {
        let (service, _) = plane.up(STACK, json!({"env": {"PASSWORD": CANARY}})).await;
        let variable = text(&plane.get(&format!("{service}/envs")).await[0]["uuid"]);
        let database = plane.ok("POST /databases/postgresql", json!({"instant_deploy": true})).await;
        plane.settle(&database).await;
        // Only an administrator may make one through the API.
        let (storage, place) =
            (crate::ids::StorageId::generate(), crate::data::Place::Folder(plane.dir.path().into()));
        let mut tx = plane.context().store.write().await.unwrap();
        tx.save_storage(self.0["team"].parse().unwrap(), &storage, "disk", &crate::data::Access::new(place))
            .await
            .unwrap();
        tx.commit().await.unwrap();
        self.0.extend([
            ("service", service["/services/".len()..].into()),
            ("service_variable", variable),
            ("database", text(&database["uuid"])),
            ("storage", storage.to_string()),
        ]);
        plane.ok(&self.fill("POST /databases/{database}/links"), json!({"target_uuid": self.0["app"]})).await;
        let schedule =
            plane.ok(&self.fill("POST /databases/{database}/backups"), json!({"backup_now": true})).await;
        self.0.extend([("schedule", text(&schedule["uuid"])), ("backup", text(&schedule["backup_uuid"]))]);
        plane.ends(&self.fill("/backups/{backup}")).await;
        let transfer = plane.transfer(&self.fill("POST /backups/{backup}/restore"), &json!({})).await;
        let of_app =
            plane.ok(&self.fill("POST /applications/{app}/backups"), json!({"volume": "data"})).await;
        let template =
            plane.ok("POST /templates", json!({"name": self.0["name"], "docker_compose_raw": STACK})).await;
        let spare = plane.add_host("spare", "eu").await.to_string();
        self.0.extend([("transfer", text(&transfer["uuid"])), ("app_schedule", text(&of_app["uuid"]))]);
        self.0.extend([("template", text(&template["uuid"])), ("spare", spare)]);
    }

    /// What only the first team's token can make.
    pub async fn add_the_installations(plane: &Plane) {
        let settings = json!({"public_url": "https://coolmesh.test"});
        plane.ok("PATCH /installation/settings", settings).await;
        let provider =
            json!({"name": "own", "issuer": "http://127.0.0.1:9", "client_id": "x", "client_secret": CANARY});
        plane.ok("POST /installation/providers", provider).await;
        plane.ok("POST /installation/plans", json!({"name": "basic", "price": "price_1"})).await;
        plane
            .sql("INSERT INTO control_nodes VALUES ('192.0.2.9:6444', '192.0.2.9:6443', '0', 'dead', 1)")
            .await;
    }

    pub fn fill(&self, template: impl ToString) -> String {
        self.0.iter().fold(template.to_string(), |text, (name, id)| text.replace(&format!("{{{name}}}"), id))
    }

    /// `more` goes over the usual fields.
    pub fn request(&self, plane: &Plane, caller: &Caller, route: &Route, more: &Value) -> RequestBuilder {
        let body = super::harness::merged(fields(route), more);
        let request = plane.request(&self.fill(template(route)), self.fill(body)).headers(caller.0.clone());
        if route.id == "upload.create" { request.body(GZIP) } else { request }
    }

    /// A stream's body is not waited for.
    pub async fn call(&self, plane: &Plane, caller: &Caller, route: &Route, more: &Value) -> (u16, Value) {
        let request = self.request(plane, caller, route, more);
        if route.path.ends_with("/follow") {
            return (request.send().await.unwrap().status().as_u16(), Value::Null);
        }
        read(request).await
    }
}

pub fn line(route: &Route) -> String {
    format!("{} {}", route.method, route.path)
}

/// Its line, with a name for each kind of variable and of schedule.
pub fn template(route: &Route) -> String {
    if route.path.starts_with("/applications") && route.path.contains("{schedule}") {
        return line(route).replace("{schedule}", "{app_schedule}");
    }
    let owner = ["environment", "project", "team", "service"]
        .into_iter()
        .find(|kind| route.path.contains(&format!("/{kind}")));
    owner.map_or(line(route), |kind| line(route).replace("{variable}", &format!("{{{kind}_variable}}")))
}

fn fields(route: &Route) -> Value {
    match route.id {
        "account.update" | "team.create" | "team.update" | "cluster.create" | "project.create"
        | "environment.create" => {
            json!({"name": "new", "owner": (route.id == "team.create").then_some("new@example.test")})
        }
        "account.set_password" => json!({"new_password": "a new pass phrase"}),
        "totp.confirm" => json!({"code": "0"}),
        "invitation.accept" => json!({"secret": "unknown"}),
        "invitation.create" => json!({"email": "new@example.test", "role": "viewer"}),
        "provider.save" => json!({"name": "own"}),
        "token.create" => json!({"name": "new", "abilities": ["read"]}),
        "channel.create" => json!({"name": "new", "kind": "slack", "url": "http://localhost:9/canary"}),
        "registry.save" => json!({"host": "new.test", "username": "u", "password": CANARY}),
        "key.update" => json!({"name": "{name}"}),
        "certificate.create" => self_signed("new.test"),
        "cluster.share" => json!({"shared_with": []}),
        "variable.create" => json!({"key": "NEW", "value": CANARY}),
        "variable.update" => {
            json!({"key": (!route.path.contains("{variable}")).then_some("PASSWORD"), "value": CANARY})
        }
        "variable.save_many" => json!({"data": [{"key": "MANY", "value": CANARY}]}),
        "application.create" => {
            json!({"docker_registry_image_name": "web", "environment_uuid": "{environment}"})
        }
        "application.apply" => json!({"name": "web", "environment_uuid": "{environment}"}),
        "connection.create" => json!({"target_uuid": "{app}", "port": 81}),
        "schedule.create" => json!({"name": "new", "command": "exit 0", "frequency": "yearly"}),
        "service.create" | "service.apply" | "template.save" => {
            let home = (route.id != "template.save").then_some("{environment}");
            json!({"name": "new", "docker_compose_raw": STACK, "environment_uuid": home})
        }
        "database.create" => json!({"environment_uuid": "{environment}"}),
        "cluster.lookup" => json!({"name": "web"}),
        "link.create" | "application.reach" => json!({"target_uuid": "{app}"}),
        "backup_schedule.create" => {
            json!({"frequency": "daily", "s3_storage_uuid": "{storage}", "volume": "data"})
        }
        "volume.move" => json!({"server_uuid": "{spare}"}),
        "storage.create" | "storage.update" => {
            json!({"name": "new", "endpoint": "http://127.0.0.1:9", "bucket": "b", "access_key": "a", "secret_key": CANARY})
        }
        "cloud_account.save" => {
            json!({"name": "new", "provider": "hetzner", "token": coolmesh_lab::CLOUD_TOKEN})
        }
        "cloud_server.create" => {
            json!({"account_uuid": "{account}", "name": "new", "location": "north", "size": "small"})
        }
        "plan.save" => json!({"name": "new", "price": "price_2"}),
        "billing.checkout" => json!({"plan": "basic"}),
        "application.deploy" => json!({"uuid": "{app}"}),
        "application.rollback" => json!({"release": "{release}"}),
        "application.scale" => json!({"replicas": 1}),
        _ => json!({}),
    }
}
