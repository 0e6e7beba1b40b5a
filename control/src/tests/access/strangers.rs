//! Every route, with another team's ids.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    api::{Route, routes},
    model::Need,
    tests::{
        callers::Caller,
        fixture::{Ids, line, template},
        harness::Plane,
    },
    types::{Access, Role},
};

/// Two teams with one of everything each, and an owner of the second, by session and by token.
async fn teams() -> (Plane, Ids, Ids, [Caller; 2]) {
    let mut plane = Plane::new().await;
    let theirs = Ids::make(&plane, "theirs").await;
    Ids::add_the_installations(&plane).await;
    plane.token = plane.other_team().await;
    let own = Ids::make(&plane, "own").await;
    let owner = plane.person("owner", Some(Access::of(Role::Owner))).await.1;
    let token = plane.token_of(&owner, &["root"]).await;
    (plane, theirs, own, [owner, token])
}

fn guarded() -> impl Iterator<Item = Route> {
    routes().into_iter().filter(|route| !route.is_open())
}

#[tokio::test]
async fn each_id_in_a_path_is_not_found_alone_or_with_the_others() {
    let (plane, theirs, own, callers) = teams().await;
    let mut count = 0;
    for (route, caller) in guarded().flat_map(|route| {
        let route = std::rc::Rc::new(route);
        callers.iter().map(move |caller| (route.clone(), caller))
    }) {
        // A pull request's number is no id.
        let names = theirs
            .0
            .keys()
            .filter(|name| **name != "pull_request" && template(&route).contains(&format!("{{{name}}}")));
        let mixed = names
            .map(|name| Ids(own.0.clone().into_iter().chain([(*name, theirs.0[name].clone())]).collect()));
        for ids in mixed.chain(route.path.contains('{').then(|| theirs.clone())) {
            let (status, answer) = ids.call(&plane, caller, &route, &json!({})).await;
            assert_eq!(
                status,
                if route.need == Need::Administrator { 403 } else { 404 },
                "{}: {answer}",
                line(&route)
            );
            count += 1;
        }
    }
    assert!(count > 400, "{count}");
}

/// The values to try for a field, if it can name a row.
fn naming(field: &str) -> Vec<Value> {
    let id = |name: &str| vec![json!(format!("{{{name}}}"))];
    match field {
        "uuid" | "target_uuid" => id("app"),
        "private_key_uuid" => id("key"),
        "via" => id("server"),
        "s3_storage_uuid" => id("storage"),
        "release" => id("release"),
        "grants" => vec![
            json!([{"project_uuid": "{project}", "role": "viewer"}]),
            json!([{"project_uuid": "own project", "environment_uuid": "{environment}", "role": "viewer"}]),
        ],
        _ => field.strip_suffix("_uuid").map_or(Vec::new(), id),
    }
}

#[tokio::test]
async fn each_id_in_a_body_is_not_found() {
    let (plane, theirs, own, [owner, _]) = teams().await;
    let mut tried = BTreeSet::new();
    for route in guarded() {
        for (field, value) in
            route.fields.iter().flat_map(|(field, ..)| naming(field).into_iter().map(move |it| (field, it)))
        {
            let value = theirs.fill(value).replace("own project", &own.0["project"]);
            let mut more = json!({field: serde_json::from_str::<Value>(&value).unwrap()});
            if field == "upload_uuid" {
                more["docker_registry_image_name"] = Value::Null;
            }
            let (status, answer) = own.call(&plane, &owner, &route, &more).await;
            assert_eq!(status, 404, "{} with {field}: {answer}", line(&route));
            tried.insert(field);
        }
    }
    assert_eq!(tried.len(), 13, "{tried:?}");
    let both = json!({"uuid": format!("{},{}", own.0["app"], theirs.0["app"])});
    assert_eq!(plane.status(&owner, "POST /deploy", both).await, 404);
    assert_eq!(plane.get("/deployments").await, json!([]));
    assert_eq!(plane.status(&owner.with("x-team", &theirs.0["team"]), "GET /applications", "").await, 404);
}

#[tokio::test]
async fn no_answer_holds_another_teams_id_or_name() {
    let (plane, theirs, own, [owner, _]) = teams().await;
    // Facts are a mesh's, and the scripted hosts of all clusters share one.
    for route in guarded().filter(|it| {
        !it.acts() && it.need != Need::Administrator && !["cluster.facts", "cluster.lookup"].contains(&it.id)
    }) {
        let (status, answer) = own.call(&plane, &owner, &route, &json!({})).await;
        let (answer, mut ids) =
            (answer.to_string(), theirs.0.values().filter(|id| id.len() >= 20 || *id == "theirs"));
        assert_eq!((status, ids.find(|id| answer.contains(*id))), (200, None), "{}: {answer}", line(&route));
    }
}
