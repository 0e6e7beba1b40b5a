//! What takes more than a role: commands, secrets, the host's own things, and a neighbour's domain.

use serde_json::{Value, json};

use crate::{
    api::routes,
    tests::{
        callers::Caller,
        fixture::{Ids, line},
        harness::{CANARY, Plane, column, from_git, text},
    },
    types::{Access, Role},
};

const APPLY: &str = "POST /applications/apply";

#[tokio::test]
async fn every_field_that_runs_something_takes_the_right_to_deploy() {
    let plane = Plane::new().await;
    let writer = plane.token_with(&["write"]).await;
    let saved = from_git(json!({"name": "web", "base_image": "node", "start_command": "node ."}));
    plane.ok(APPLY, &saved).await;
    assert_eq!(plane.send_as(&writer, APPLY, &saved).await.0, 200);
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
            let refusal = plane.send_as(&writer, APPLY, from_git(json!({"name": name, field: value}))).await;
            assert_eq!(refusal, (403, json!({"message": "Missing required permissions: deploy"})), "{field}");
        }
    }
}

#[tokio::test]
async fn each_permission_gives_its_own_thing_and_no_other() {
    let plane = Plane::new().await;
    let ids = Ids::make(&plane, "own").await;
    let (id, member) = plane.person("deployer", Some(Access::of(Role::Deployer))).await;
    let (app, mut port) = (ids.fill("/applications/{app}"), 80);
    let all = ["commands", "terminal", "reveal_secrets", "host_options"];
    for held in all {
        plane.ok(&format!("PATCH /team/members/{id}"), json!({"permissions": [held]})).await;
        port += 1;
        let changes = async |body: Value| plane.status(&member, &format!("PATCH {app}"), body).await != 403;
        let allowed = [
            changes(json!({"post_deployment_command": held})).await,
            plane.status(&member, &format!("GET {app}/exec"), "").await != 403,
            plane.does(&member, &format!("GET {app}/envs"), "").await[0]["value"] == CANARY,
            changes(json!({"ports_mappings": format!("{port}:80")})).await,
        ];
        assert_eq!(allowed, all.map(|it| it == held), "{held}");
        let local = json!({"name": held, "docker_registry_image_name": "localhost/left-here"});
        assert_eq!(plane.status(&member, APPLY, local).await == 403, held != "host_options");
    }
}

#[tokio::test]
async fn values_are_shown_only_with_read_sensitive_and_some_never() {
    let plane = Plane::new().await;
    let ids = Ids::make(&plane, "own").await;
    let plain = Caller::token(&plane.token_with(&["read", "write", "deploy"]).await);
    for route in routes().iter().filter(|route| !route.is_open() && route.method != "DELETE") {
        let answer = ids.call(&plane, &plain, route, &json!({})).await.1.to_string();
        assert!(!answer.contains("canary") && !answer.contains("PRIVATE KEY"), "{}: {answer}", line(route));
    }
    let (sensitive, envs) =
        (plane.token_with(&["read:sensitive"]).await, ids.fill("/applications/{app}/envs"));
    assert_eq!(plane.send_as(&sensitive, &format!("GET {envs}"), "").await.1[0]["value"], CANARY);
    plane.ok(&format!("PATCH {envs}"), json!({"key": "BUILD", "value": CANARY, "is_shown_once": true})).await;
    plane.ok(&format!("PATCH {envs}"), json!({"key": "BUILD", "value": CANARY})).await;
    assert_eq!(plane.finds(&envs, |it| it["key"] == "BUILD").await["value"], Value::Null);
}

#[tokio::test]
async fn a_grant_shows_one_environment_and_reaches_nothing_beside_it() {
    let plane = Plane::new().await;
    let ids = Ids::make(&plane, "own").await;
    let staging =
        plane.ok(&ids.fill("POST /projects/{project}/environments"), json!({"name": "staging"})).await;
    let (id, guest) = plane.person("guest", Some(Access::of(Role::Guest))).await;
    let grant = json!({"project_uuid": ids.0["project"], "environment_uuid": "staging", "role": "deployer"});
    plane.ok(&format!("PATCH /team/members/{id}"), json!({"grants": [grant]})).await;

    let app = plane
        .does(
            &guest,
            APPLY,
            json!({"name": "mine", "docker_registry_image_name": "web", "ports_exposes": 80}),
        )
        .await;
    assert_eq!(column(&plane.does(&guest, "GET /applications?take=1", "").await, "name"), ["mine"]);
    assert_eq!(plane.does(&guest, "GET /projects", "").await[0]["environments"], json!([staging]));
    assert_eq!(plane.does(&guest, "GET /volumes", "").await, json!([]));
    let own = format!("/applications/{}", text(&app["uuid"]));
    for (route, body, status) in [
        (format!("POST {own}/connections"), json!({"target_uuid": "{app}"}), 404),
        (format!("PATCH {own}"), json!({"domains": "own.test/login"}), 403),
        (format!("PATCH {own}"), from_git(json!({"private_key_uuid": "{key}"})), 404),
        ("GET /projects/{project}/envs".into(), json!({}), 403),
    ] {
        assert_eq!(plane.status(&guest, &ids.fill(&route), ids.fill(&body)).await, status, "{route} {body}");
    }

    plane.ok(&format!("DELETE {own}"), "").await;
    plane.ok(&ids.fill("DELETE /projects/{project}/environments/staging"), "").await;
    assert_eq!(plane.does(&guest, "GET /account", "").await["teams"][0]["grants"], json!([]));
}
