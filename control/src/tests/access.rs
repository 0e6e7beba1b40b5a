//! Every route, with every ability and with another team's ids.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    harness::{CANARY, Plane, from_git, text},
    routing::self_signed,
    webhooks::{Hook, pull_request},
};

/// The ability that each route needs. Those that destroy come last.
const TABLE: &[(&str, &str)] = &[
    ("read", "GET /version"),
    ("read", "GET /team"),
    ("read", "GET /teams"),
    ("read", "GET /teams/current"),
    ("read", "GET /teams/{team}"),
    ("root", "GET /tokens"),
    ("root", "POST /tokens"),
    ("read", "GET /projects"),
    ("write", "POST /projects"),
    ("read", "GET /projects/{project}"),
    ("write", "PATCH /projects/{project}"),
    ("read", "GET /projects/{project}/{environment}"),
    ("read", "GET /projects/{project}/environments"),
    ("write", "POST /projects/{project}/environments"),
    ("write", "PATCH /projects/{project}/environments/{environment}"),
    ("read", "GET /clusters"),
    ("write", "POST /clusters"),
    ("read", "GET /clusters/{cluster}"),
    ("read", "GET /clusters/{cluster}/facts"),
    ("read", "GET /servers"),
    ("write", "POST /servers"),
    ("read", "GET /servers/{server}"),
    ("write", "PATCH /servers/{server}"),
    ("read", "GET /servers/{server}/resources"),
    ("read", "GET /servers/{server}/domains"),
    ("read", "GET /servers/{server}/drain"),
    ("write", "POST /servers/{server}/cordon"),
    ("write", "POST /servers/{server}/drain"),
    ("write", "POST /servers/{server}/uncordon"),
    ("read", "GET /control-nodes"),
    ("root", "DELETE /control-nodes/{node}"),
    ("read", "GET /resources"),
    ("read", "GET /applications"),
    ("write", "POST /applications/dockerimage"),
    ("write", "POST /applications/apply"),
    ("read", "GET /applications/{app}"),
    ("write", "PATCH /applications/{app}"),
    ("read", "GET /applications/{app}/logs"),
    ("read", "GET /applications/{app}/releases"),
    ("read", "GET /applications/{app}/envs"),
    ("write", "POST /applications/{app}/envs"),
    ("write", "PATCH /applications/{app}/envs"),
    ("write", "PATCH /applications/{app}/envs/bulk"),
    ("deploy", "GET /applications/{app}/start"),
    ("deploy", "POST /applications/{app}/start"),
    ("deploy", "GET /applications/{app}/restart"),
    ("deploy", "POST /applications/{app}/restart"),
    ("deploy", "GET /applications/{app}/stop"),
    ("deploy", "POST /applications/{app}/stop"),
    ("deploy", "GET /deploy?uuid={app}"),
    ("deploy", "POST /deploy?uuid={app}"),
    ("read", "GET /deployments"),
    ("read", "GET /deployments/{deployment}"),
    ("read", "GET /deployments/applications/{app}"),
    ("read", "GET /team/envs"),
    ("write", "POST /team/envs"),
    ("write", "PATCH /team/envs/bulk"),
    ("read", "GET /projects/{project}/envs"),
    ("write", "POST /projects/{project}/envs"),
    ("write", "PATCH /projects/{project}/envs/bulk"),
    ("read", "GET /projects/{project}/environments/{environment}/envs"),
    ("write", "POST /projects/{project}/environments/{environment}/envs"),
    ("write", "PATCH /projects/{project}/environments/{environment}/envs/bulk"),
    ("write", "PATCH /team/envs/{team_variable}"),
    ("write", "PATCH /projects/{project}/envs/{project_variable}"),
    ("write", "PATCH /projects/{project}/environments/{environment}/envs/{environment_variable}"),
    ("read", "GET /registries"),
    ("write", "POST /registries"),
    ("read", "GET /security/keys"),
    ("write", "POST /security/keys"),
    ("read", "GET /security/keys/{key}"),
    ("root", "POST /master-key/rotate"),
    ("read", "GET /certificates"),
    ("write", "POST /certificates"),
    ("write", "POST /certificates/retry"),
    ("read", "GET /volumes"),
    ("write", "POST /uploads"),
    ("write", "POST /applications/dockerfile"),
    ("write", "POST /applications/public"),
    ("write", "POST /applications/private-deploy-key"),
    ("read", "GET /applications/{app}/events"),
    ("read", "GET /applications/{app}/logs/follow?lines=x"),
    ("deploy", "GET /applications/{app}/exec"),
    ("read", "GET /applications/{app}/connections"),
    ("write", "POST /applications/{app}/connections"),
    ("deploy", "GET /applications/{app}/webhook"),
    ("deploy", "POST /applications/{app}/webhook/rotate"),
    ("read", "GET /applications/{app}/webhook/deliveries"),
    ("read", "GET /applications/{app}/previews"),
    ("read", "GET /applications/{app}/scheduled-tasks"),
    ("deploy", "POST /applications/{app}/scheduled-tasks"),
    ("deploy", "PATCH /applications/{app}/scheduled-tasks/{task}"),
    ("deploy", "POST /applications/{app}/scheduled-tasks/{task}/execute"),
    ("read", "GET /applications/{app}/scheduled-tasks/{task}/executions"),
    ("deploy", "POST /applications/{app}/rollback"),
    ("deploy", "POST /applications/{app}/scale"),
    ("deploy", "POST /deployments/{deployment}/cancel"),
    ("write", "DELETE /team/envs/{team_variable}"),
    ("write", "DELETE /projects/{project}/envs/{project_variable}"),
    ("write", "DELETE /projects/{project}/environments/{environment}/envs/{environment_variable}"),
    ("write", "DELETE /registries/{registry}"),
    ("write", "DELETE /security/keys/{key}"),
    ("write", "DELETE /certificates/{certificate}"),
    ("write", "DELETE /volumes/{volume}"),
    ("write", "DELETE /applications/{app}/connections/{connection}"),
    ("write", "DELETE /applications/{app}/previews/{pull_request}"),
    ("deploy", "DELETE /applications/{app}/scheduled-tasks/{task}"),
    ("write", "DELETE /applications/{app}/envs/{variable}"),
    ("write", "DELETE /applications/{app}"),
    ("write", "DELETE /servers/{server}"),
    ("write", "DELETE /projects/{project}/environments/{environment}"),
    ("write", "DELETE /projects/{project}"),
    ("root", "DELETE /tokens/{token}"),
];

/// One of everything, in the first team.
pub struct Ids(Vec<(&'static str, String)>);

impl Ids {
    pub async fn make(plane: &Plane) -> Self {
        plane.add_host("one", "eu").await;
        let fields = json!({"replicas": 1, "volumes": "data:/data", "is_preview_deployments_enabled": true});
        let deployment = plane.deploy(from_git(fields)).await;
        let preview =
            Hook::of(plane, &deployment).await.github("pull_request", &pull_request("opened", 1)).await.1;
        plane.ended(&text(&preview["deployment_uuid"])).await;
        let (app, project) = (deployment.application_uuid, plane.get("/projects").await[0].clone());
        let token = plane.token_with(&["read"]).await;
        let make =
            async |path: &str, body: Value| text(&plane.ok(&format!("POST {path}"), body).await["uuid"]);
        let (shared, own) =
            (json!({"key": "SHARED", "value": CANARY}), format!("/projects/{}", text(&project["uuid"])));
        let task = json!({"name": "x", "command": "exit 0", "frequency": "yearly"});
        Self(vec![
            ("{team_variable}", make("/team/envs", shared.clone()).await),
            ("{project_variable}", make(&format!("{own}/envs"), shared.clone()).await),
            ("{environment_variable}", make(&format!("{own}/environments/production/envs"), shared).await),
            (
                "{registry}",
                make("/registries", json!({"host": "registry.test", "username": "u", "password": CANARY}))
                    .await,
            ),
            ("{key}", make("/security/keys", json!({})).await),
            ("{certificate}", make("/certificates", self_signed("own.test")).await),
            (
                "{connection}",
                make(&format!("/applications/{app}/connections"), json!({"target_uuid": app})).await,
            ),
            ("{task}", make(&format!("/applications/{app}/scheduled-tasks"), task).await),
            ("{volume}", text(&plane.get("/volumes").await[0]["uuid"])),
            ("{node}", text(&plane.get("/control-nodes").await[0]["address"])),
            ("{pull_request}", "1".into()),
            ("{team}", "1".into()),
            ("{token}", token.split_once('|').unwrap().0.into()),
            ("{project}", text(&project["uuid"])),
            ("{environment}", text(&project["environments"][0]["uuid"])),
            ("{cluster}", text(&project["environments"][0]["cluster_uuid"])),
            ("{server}", text(&plane.get("/servers").await[0]["uuid"])),
            ("{variable}", text(&plane.get(&format!("/applications/{app}/envs")).await[0]["uuid"])),
            ("{app}", app.to_string()),
            ("{deployment}", deployment.deployment_uuid.to_string()),
        ])
    }

    fn fill(&self, template: impl ToString) -> String {
        self.0.iter().fold(template.to_string(), |text, (name, id)| text.replace(name, id))
    }
}

#[tokio::test]
async fn the_table_has_every_route_and_each_needs_a_token() {
    let plane = Plane::new().await;
    let mut served = BTreeSet::new();
    for (path, _) in crate::api::routes().into_iter().filter(|(path, _)| *path != "/health") {
        for method in ["GET", "POST", "PUT", "PATCH", "DELETE"] {
            let route = format!("{method} {path}");
            match plane.send_as("1|wrong", &route, "").await {
                (405, _) => {}
                (401, answer) if answer == json!({"message": "Unauthenticated."}) => served.extend([route]),
                other => panic!("{route}: {other:?}"),
            }
        }
    }
    let path = |route: &str| {
        let path = route.split('?').next().unwrap().to_owned();
        ["{team_", "{project_", "{environment_"].iter().fold(path, |path, kind| path.replace(kind, "{"))
    };
    assert_eq!(served, TABLE.iter().map(|(_, route)| path(route)).collect());
}

#[tokio::test]
async fn a_route_opens_to_its_ability_and_to_no_other() {
    let plane = Plane::new().await;
    let ids = Ids::make(&plane).await;
    let mut tokens = Vec::new();
    for ability in ["read", "write", "deploy", "root"] {
        tokens.push((ability, plane.token_with(&[ability]).await));
    }
    for (needed, route) in TABLE {
        for (held, token) in tokens.iter().filter(|(held, _)| held == needed || *held != "root") {
            let (status, answer) = plane.send_as(token, &ids.fill(route), "").await;
            // With no body, 400 and 422 are the handler's own answers.
            let expected: &[u16] = if held == needed { &[200, 201, 400, 422] } else { &[403] };
            assert!(expected.contains(&status), "{route} with {held}: {status} {answer}");
        }
    }
}

#[tokio::test]
async fn only_who_may_deploy_may_deploy_or_set_a_command() {
    let plane = Plane::new().await;
    let writer = plane.token_with(&["write"]).await;
    let saved = from_git(json!({"name": "web", "base_image": "node", "start_command": "node ."}));
    plane.ok("POST /applications/apply", &saved).await;
    assert_eq!(plane.send_as(&writer, "POST /applications/apply", &saved).await.0, 200);
    let commands = ["install", "build", "start", "pre_deployment", "post_deployment", "health_check"]
        .map(|it| format!("{it}_command"));
    let changes = commands.iter().map(|field| (&**field, json!("id"))).chain([
        ("instant_deploy", json!(true)),
        ("command", json!(["id"])),
        ("dockerfile", json!("FROM x")),
        ("manual_webhook_secret_gitea", json!("0123456789abcdef")),
    ]);
    for (field, value) in changes {
        for name in ["web", "new"] {
            let body = from_git(json!({"name": name, field: value}));
            let refusal = plane.send_as(&writer, "POST /applications/apply", body).await;
            assert_eq!(refusal, (403, json!({"message": "Missing required permissions: deploy"})), "{field}");
        }
    }
}

#[tokio::test]
async fn another_teams_ids_are_not_found_in_paths_or_bodies_and_are_in_no_list() {
    let plane = Plane::new().await;
    let (ids, other) = (Ids::make(&plane).await, plane.other_team().await);
    for (_, route) in TABLE {
        let (status, answer) = plane.send_as(&other, &ids.fill(route), "").await;
        if route.contains("/control-nodes") {
            assert_eq!(status, 403, "{route}: {answer}");
            continue;
        }
        assert_eq!(status == 404, route.contains('{'), "{route}: {status} {answer}");
        assert!(
            !ids.0.iter().any(|(_, id)| id.len() == 24 && answer.to_string().contains(id)),
            "{route}: {answer}"
        );
    }

    let image = json!({"name": "own", "docker_registry_image_name": "web"});
    let app = text(&plane.send_as(&other, "POST /applications/apply", &image).await.1["uuid"]);
    let project = text(&plane.send_as(&other, "GET /projects", "").await.1[0]["uuid"]);
    let with = |field: &str, id: &str| {
        let mut body = image.clone();
        body[field] = id.into();
        body
    };
    let mut attempts = vec![
        ("POST /servers".into(), json!({"cluster_uuid": "{cluster}"})),
        (format!("POST /projects/{project}/environments"), json!({"name": "x", "cluster_uuid": "{cluster}"})),
        (format!("GET /projects/{project}/{{environment}}"), json!({})),
        (format!("DELETE /projects/{project}/environments/{{environment}}"), json!({})),
        (format!("DELETE /applications/{app}/envs/{{variable}}"), json!({})),
        (format!("POST /applications/{app}/connections"), json!({"target_uuid": "{app}"})),
        (format!("DELETE /applications/{app}/connections/{{connection}}"), json!({})),
        (format!("DELETE /applications/{app}/scheduled-tasks/{{task}}"), json!({})),
        (format!("DELETE /projects/{project}/envs/{{project_variable}}"), json!({})),
        (format!("PATCH /applications/{app}"), json!({"private_key_uuid": "{key}"})),
        ("POST /deploy".into(), json!({"uuid": format!("{app},{{app}}")})),
    ];
    for route in
        ["POST /applications/dockerimage", "POST /applications/apply", &format!("PATCH /applications/{app}")]
    {
        for (field, id) in [
            ("project_uuid", "{project}"),
            ("environment_uuid", "{environment}"),
            ("server_uuid", "{server}"),
        ] {
            attempts.push((route.into(), with(field, id)));
        }
    }
    assert_eq!(plane.send_as(&other, "POST /master-key/rotate", "").await.0, 403);
    for (route, body) in attempts {
        assert_eq!(plane.send_as(&other, &ids.fill(&route), ids.fill(&body)).await.0, 404, "{route} {body}");
    }
    assert_eq!(
        plane.send_as(&other, &format!("GET /deployments/applications/{app}"), "").await.1["count"],
        0
    );
}

#[tokio::test]
async fn values_are_shown_only_with_read_sensitive_and_a_deleted_token_is_dead() {
    let plane = Plane::new().await;
    let ids = Ids::make(&plane).await;
    let plain = plane.token_with(&["read", "write", "deploy"]).await;
    for (_, route) in TABLE.iter().filter(|(ability, _)| *ability == "read") {
        assert!(
            !plane.send_as(&plain, &ids.fill(route), "").await.1.to_string().contains("canary"),
            "{route}"
        );
    }
    let (sensitive, envs) =
        (plane.token_with(&["read:sensitive"]).await, ids.fill("/applications/{app}/envs"));
    assert_eq!(plane.send_as(&sensitive, &format!("GET {envs}"), "").await.1[0]["value"], CANARY);
    plane
        .ok(&format!("PATCH {envs}"), json!({"key": "PASSWORD", "value": CANARY, "is_shown_once": true}))
        .await;
    plane.ok(&format!("PATCH {envs}"), json!({"key": "PASSWORD", "value": CANARY})).await;
    assert_eq!(plane.get(&envs).await[0]["value"], Value::Null);

    plane.ok(&format!("DELETE /tokens/{}", plain.split_once('|').unwrap().0), "").await;
    assert_eq!(plane.send_as(&plain, "GET /version", "").await.0, 401);
}
