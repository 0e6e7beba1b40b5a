//! The audit log and events.

use std::{fmt::Write, time::Duration};

use serde_json::{Value, json};

use super::{
    callers::Caller,
    fixture::{Ids, line},
    harness::{CANARY, Plane, column, eventually, text},
};
use crate::{
    api::routes,
    types::{Access, Role},
};

#[tokio::test]
async fn every_change_has_its_row_and_no_row_event_or_table_holds_a_secret() {
    let plane = Plane::new().await;
    let mut ids = Ids::make(&plane, "own").await;
    Ids::add_the_installations(&plane).await;
    let (id, owner) = plane.person("owner", Some(Access::of(Role::Owner))).await;
    plane.person("second", Some(Access::of(Role::Owner))).await;
    plane.make_administrator(id).await;
    ids.0.insert("session", text(&plane.does(&owner, "GET /account/sessions", "").await[0]["uuid"]));
    let token = plane.token_of(&owner, &["root"]).await;

    // What removes something goes last, and what is inside it before it.
    let mut routes = Vec::from_iter(routes().into_iter().filter(|route| route.acts() && !route.is_open()));
    let turn = |id: &str| {
        [
            "application.delete",
            "volume.delete",
            "environment.delete",
            "project.delete",
            "server.delete",
            "member.leave",
        ]
        .iter()
        .position(|it| *it == id)
    };
    routes.sort_by_key(|route| (turn(route.id), route.method == "DELETE"));
    let mut refused = Vec::new();
    for route in routes.iter().filter(|route| route.id != "webhook.show") {
        let (status, answer) = ids.call(&plane, &token, route, &json!({})).await;
        assert!(status < 500, "{}: {answer}", line(route));
        if status >= 300 {
            refused.push(route.id);
            continue;
        }
        let log = if route.need.is_of_a_team() { "/audit" } else { "/installation/audit" };
        let rows = plane.get(&format!("{log}?take=2")).await;
        let row = rows.as_array().unwrap().iter().find(|row| row["action"] != "secret.read").unwrap();
        assert_eq!(
            json!([row["action"], row["actor"], row["address"], row["token_id"].is_number()]),
            json!([route.id, "owner@example.test", "127.0.0.1", true])
        );
        if route.id.ends_with(".stop") {
            eventually("it has stopped", async || plane.get("/deployments").await == json!([])).await;
        }
    }
    assert!(refused.len() * 5 < routes.len(), "{refused:?}");

    let mut dump = String::new();
    let keep = |record| Ok(write!(dump, "{}", json!(record))?);
    plane.context().store.read().await.unwrap().dump(keep).await.unwrap();
    assert!(dump.contains("variable.create") && !dump.contains("canary") && !dump.contains("PRIVATE KEY"));
}

#[tokio::test]
async fn a_row_has_the_difference_and_denials_and_reads_have_rows_too() {
    let plane = Plane::new().await;
    let ids = Ids::make(&plane, "own").await;
    let (viewer, app) =
        (plane.person("viewer", Some(Access::of(Role::Viewer))).await.1, ids.fill("/applications/{app}"));
    let last = async || plane.get("/audit?take=1").await[0].take();
    plane
        .ok(
            &format!("PATCH {app}"),
            json!({"limits_memory": "1g", "env": {"A": CANARY}, "git_token": "canary-2"}),
        )
        .await;
    let row = last().await;
    assert_eq!(
        row["changes"],
        json!({"limits_memory": {"from": "0", "to": "1g"}, "env.A": "set", "git_token": "changed"})
    );
    assert_eq!(
        json!([row["actor"], row["resource"], row["resource_name"]]),
        json!(["console", ids.0["app"], "web"])
    );

    assert_eq!(plane.status(&viewer, &format!("POST {app}/stop"), "").await, 403);
    let denial = last().await;
    assert_eq!(
        json!([denial["actor"], denial["action"], denial["is_denied"], denial["changes"]]),
        json!(["viewer@example.test", "application.stop", true, {"reason": "This takes the role deployer."}])
    );
    plane.does(&viewer, &format!("GET {app}/envs"), "").await;
    plane.ok(&format!("PATCH {app}"), json!({"dry_run": true, "replicas": 2})).await;
    assert_eq!(plane.send(&format!("PATCH {app}"), json!({"replicas": "x"})).await.0, 422);
    assert_eq!(last().await, denial);

    for (path, shown) in
        [("{app}/envs", "env.A"), ("{app}/webhook", "webhook_secret"), ("{app}/logs", "logs")]
    {
        plane.get(&ids.fill(format!("/applications/{path}"))).await;
        let row = last().await;
        assert!(row["action"] == "secret.read" && text(&row["changes"][shown]).starts_with("shown"), "{row}");
    }
    assert_eq!(column(&plane.get("/audit?actor=webhook").await, "resource_name"), ["web"]);
    let token = plane.join_token(json!({})).await;
    plane.sql("UPDATE servers SET join_expires_at = 1").await;
    plane.join(&token, &coolmesh_schema::pki::generate_host_key().unwrap(), 1).await.unwrap_err();
    let joins = plane.get("/audit?actor=server").await;
    assert_eq!(
        (column(&joins, "resource_name"), &joins[0]["is_denied"]),
        (["default", "spare", "one"].map(String::from).into(), &json!(true))
    );
    assert_eq!(column(&joins, "address"), ["127.0.0.1"; 3]);
}

#[tokio::test]
async fn the_log_is_searched_paged_exported_whole_and_kept_for_as_long_as_is_set() {
    let plane = Plane::new().await;
    let project = text(&plane.ok("POST /projects", json!({"name": "100%_'Sure"})).await["uuid"]);
    for number in 0..510 {
        plane.ok("PATCH /team", json!({"description": number})).await;
    }
    let found = async |query: &str| plane.get(&format!("/audit?{query}")).await.as_array().unwrap().len();
    for (query, count) in [
        ("search=%25_'sure", 1),
        ("search=1_0", 0),
        ("action=project.", 1),
        (&format!("resource={project}"), 1),
        ("actor=nobody", 0),
        ("since=2020-01-01&take=100", 100),
        ("until=2020-01-01T00:00:00Z", 0),
    ] {
        assert_eq!(found(query).await, count, "{query}");
    }
    let page = plane.get("/audit?take=2").await;
    assert_eq!(plane.get(&format!("/audit?take=1&before={}", page[0]["id"])).await[0], page[1]);
    assert!(plane.send("GET /audit?since=yesterday", "").await.1["errors"]["since"].is_array());

    let export = text(&plane.get("/audit/export?action=team.").await);
    let numbers = export
        .lines()
        .map(|line| text(&serde_json::from_str::<Value>(line).unwrap()["changes"]["description"]["to"]));
    assert!(numbers.eq((0..510).rev().map(|number| number.to_string())));

    plane.sql("UPDATE audit SET created_at = created_at - 172800000 WHERE action <> 'audit.export'").await;
    plane.sql("UPDATE events SET created_at = created_at - 172800000").await;
    plane.ok("PATCH /installation/settings", json!({"retention_days": 1})).await;
    eventually("the old rows have gone", async || found("").await == 1).await;
    assert_eq!(plane.get(&format!("/projects/{project}/events")).await, json!([]));
}

async fn follow(plane: &Plane, caller: &Caller, path: &str) -> reqwest::Response {
    plane
        .request(&format!("GET {path}"), "")
        .headers(caller.0.clone())
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap()
}

/// All up to and with `word`, or with none, up to its end.
async fn read_until(stream: &mut reqwest::Response, word: Option<&str>) -> String {
    let mut text = String::new();
    while word.is_none_or(|word| !text.contains(word))
        && let Some(chunk) =
            tokio::time::timeout(Duration::from_secs(60), stream.chunk()).await.unwrap().unwrap()
    {
        text += std::str::from_utf8(&chunk).unwrap();
    }
    text
}

#[tokio::test]
async fn each_resource_has_a_live_stream_that_resumes_and_ends_with_its_readers_rights() {
    let plane = Plane::new().await;
    let ids = Ids::make(&plane, "own").await;
    let (id, viewer) = plane.person("viewer", Some(Access::of(Role::Viewer))).await;
    let mut streams = Vec::new();
    for (path, body, kind) in [
        ("/applications/{app}", json!({}), "application.saved"),
        ("/projects/{project}", json!({}), "project.update"),
        ("/projects/{project}/environments/{environment}", json!({}), "environment.update"),
        ("/servers/{server}", json!({}), "server.update"),
        ("/clusters/{cluster}", json!({"shared_with": []}), "cluster.share"),
    ] {
        let path = ids.fill(path);
        let mut live = follow(&plane, &viewer, &format!("{path}/events/follow")).await;
        plane.ok(&format!("PATCH {path}"), body).await;
        let event: Value = serde_json::from_str(&read_until(&mut live, Some(kind)).await).unwrap();
        assert_eq!(event, plane.get(&format!("{path}/events?take=1")).await[0]);
        let resumed = format!("{path}/events/follow?after={}", event["id"].as_i64().unwrap() - 1);
        assert!(read_until(&mut follow(&plane, &viewer, &resumed).await, Some(kind)).await.contains(kind));
        streams.push(live);
    }
    streams.push(follow(&plane, &viewer, &ids.fill("/applications/{app}/logs/follow")).await);
    plane.ok(&format!("DELETE /team/members/{id}"), "").await;
    for stream in &mut streams {
        assert!(!read_until(stream, None).await.contains("canary"));
    }
}
