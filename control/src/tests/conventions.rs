//! What holds for the whole API: pages, idempotency keys, the limit on rate, and its own description.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{
    callers::Caller,
    fixture::{Ids, line},
    harness::{Plane, column, text},
};
use crate::{
    api::routes,
    types::{Access, Role},
};

#[tokio::test]
async fn every_list_gives_pages_and_applications_go_on_after_an_id() {
    let plane = Plane::new().await;
    let ids = Ids::make(&plane, "own").await;
    let root = Caller::token(&plane.token);
    for route in
        routes().iter().filter(|route| route.method == "GET" && route.need != crate::model::Need::Account)
    {
        let page = async |fields: Value| ids.call(&plane, &root, route, &fields).await;
        if !route.acts() && !route.is_open() && page(json!({})).await.1.is_array() {
            assert!(page(json!({"take": 1})).await.1.as_array().unwrap().len() <= 1, "{}", line(route));
            assert_eq!(page(json!({"skip": 1000})).await.1, json!([]), "{}", line(route));
            assert!(page(json!({"take": 101})).await.1["errors"]["take"].is_array(), "{}", line(route));
        }
    }
    let earlier = column(&plane.get("/applications").await, "name").len();
    for name in ["a", "b", "c"] {
        plane
            .ok("POST /applications/apply", json!({"name": name, "docker_registry_image_name": "web"}))
            .await;
    }
    let page = plane.get(&format!("/applications?skip={earlier}&take=2")).await;
    assert_eq!(column(&page, "name"), ["a", "b"]);
    assert_eq!(column(&plane.get(&format!("/applications?after={}", page[1]["id"])).await, "name"), ["c"]);
}

#[tokio::test]
async fn a_request_with_a_key_is_carried_out_once_however_it_is_repeated() {
    let mut plane = Plane::new().await;
    let keyed = |token: &str, key: &str| Caller::token(token).with("idempotency-key", key);
    let (caller, make) = (keyed(&plane.token, "one"), "POST /projects?name=shop");
    let answers = join_all([(); 8].map(|()| plane.call(&caller, make, ""))).await;
    let first = answers.iter().find(|(status, _)| *status == 201).unwrap().clone();
    assert!(answers.iter().all(|it| *it == first || it.0 == 409), "{answers:?}");
    plane.restart().await;
    assert_eq!(plane.call(&caller, "POST /projects", json!({"name": "shop"})).await, first);
    assert_eq!(column(&plane.get("/projects").await, "name"), ["default", "shop"]);
    assert!(
        plane.call(&caller, "POST /projects?name=other", "").await.1["errors"]["Idempotency-Key"].is_array()
    );

    let stranger = plane.call(&keyed(&plane.other_team().await, "one"), make, "").await;
    assert!(stranger.0 == 201 && stranger.1["uuid"] != first.1["uuid"]);
    let second = keyed(&plane.token, "two");
    assert_eq!(
        [plane.status(&second, "POST /projects", "").await, plane.status(&second, make, "").await],
        [422, 201]
    );
}

#[tokio::test]
async fn a_user_has_so_many_requests_a_minute_with_all_their_tokens() {
    let plane = Plane::new().await;
    let [one, other] = [
        plane.person("one", Some(Access::of(Role::Viewer))).await.1,
        plane.person("other", Some(Access::of(Role::Viewer))).await.1,
    ];
    let token = plane.token_of(&one, &["read"]).await;
    plane.ok("PATCH /installation/settings", json!({"requests_per_minute": 10})).await;
    let statuses = join_all(
        [&one, &token].repeat(11).into_iter().map(|caller| plane.status(caller, "GET /version", "")),
    )
    .await;
    assert!(statuses.contains(&200) && statuses.contains(&429), "{statuses:?}");
    assert_eq!(plane.status(&other, "GET /version", "").await, 200);
}

#[tokio::test]
async fn no_change_passes_over_a_field_that_it_does_not_know() {
    let plane = Plane::new().await;
    let (ids, owner) =
        (Ids::make(&plane, "own").await, plane.person("owner", Some(Access::of(Role::Owner))).await);
    Ids::add_the_installations(&plane).await;
    plane.make_administrator(owner.0).await;
    // These have no fields, or refuse this caller sooner.
    let others = ["upload.create", "application.exec", "account.set_password"];
    for route in
        routes().iter().filter(|route| route.acts() && !route.is_open() && !others.contains(&route.id))
    {
        let answer = ids.call(&plane, &owner.1, route, &json!({"only_pretend": true})).await.1;
        assert_eq!(
            answer["errors"],
            json!({"only_pretend": ["this field is not supported"]}),
            "{}",
            line(route)
        );
    }
}

#[tokio::test]
async fn the_document_has_every_route_and_every_schema_that_it_names() {
    let (status, document) = Plane::new().await.visit("GET /openapi.json", "").await;
    let operation =
        |route: &crate::api::Route| &document["paths"][route.path][route.method.as_str().to_lowercase()];
    let ids: BTreeSet<_> = routes().iter().map(|route| text(&operation(route)["operationId"])).collect();
    assert_eq!((status, ids.len()), (200, routes().len()));
    for reference in document.to_string().split(r##""$ref":"#"##).skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
}
