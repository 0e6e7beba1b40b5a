//! Every route, with every ability and with another team's ids.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::harness::{CANARY, Plane, text};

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
    ("write", "DELETE /applications/{app}/envs/{variable}"),
    ("write", "DELETE /applications/{app}"),
    ("write", "DELETE /servers/{server}"),
    ("write", "DELETE /projects/{project}/environments/{environment}"),
    ("write", "DELETE /projects/{project}"),
    ("root", "DELETE /tokens/{token}"),
];

/// One of everything, in the first team.
struct Ids(Vec<(&'static str, String)>);

impl Ids {
    async fn make(plane: &Plane) -> Self {
        plane.join_token(json!({})).await;
        let deployment = plane.ended(&plane.queue(json!({})).await).await;
        let (app, project) = (deployment.application_uuid, plane.get("/projects").await[0].clone());
        let token = plane.token_with(&["read"]).await;
        Self(vec![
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
    assert_eq!(served, TABLE.iter().map(|(_, route)| route.split('?').next().unwrap().to_owned()).collect());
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
    let deploying = json!({"docker_registry_image_name": "web", "instant_deploy": true});
    plane.ok("POST /projects", json!({"name": "fresh"})).await;
    let (status, answer) = plane.send_as(&tokens[1].1, "POST /applications/dockerimage", deploying).await;
    assert_eq!((status, answer), (403, json!({"message": "Missing required permissions: deploy"})));
}

#[tokio::test]
async fn another_teams_ids_are_not_found_in_paths_or_bodies_and_are_in_no_list() {
    let plane = Plane::new().await;
    let (ids, other) = (Ids::make(&plane).await, plane.other_team().await);
    for (_, route) in TABLE {
        let (status, answer) = plane.send_as(&other, &ids.fill(route), "").await;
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
