//! Every page and every form of the dashboard, on a team that has one of everything.

mod entering;
mod tab;

use std::collections::BTreeMap;

use serde_json::json;

use self::tab::{Fields, Reply, Tab};
use super::{
    fixture::Ids,
    harness::{Plane, column},
    shortcuts::self_signed,
};
use crate::types::{Access, Grant, Role};

const MARKUP: &str = "<script>\"'{{x}}";
/// Those of every member's own account, tokens and membership.
const OWN: [&str; 3] = ["/account", "/team/tokens", "/team/settings"];

async fn furnished() -> (Plane, Ids, Tab) {
    let plane = Plane::new().await;
    let ids = Ids::make(&plane, "own").await;
    Ids::add_the_installations(&plane).await;
    plane.ok("PATCH /installation/settings", json!({"requests_per_minute": 1_000_000})).await;
    let paths = "/team /projects/{project} /projects/{project}/environments/{environment} /applications/{app} /servers/{server} \
                 /services/{service} /databases/{database} /channels/{channel} /applications/{app}/scheduled-tasks/{task}";
    for path in paths.split(' ') {
        plane
            .ok(
                &ids.fill(format!("PATCH {path}")),
                json!({"name": if path.contains("database") { &MARKUP[..9] } else { MARKUP }}),
            )
            .await;
    }
    let group = json!({"group": MARKUP, "team_id": ids.0["team"].parse::<i64>().unwrap(), "role": "viewer"});
    plane.ok("POST /installation/providers", json!({"name": "own", "groups": [group]})).await;
    let grant = json!({"grants": [{"project_uuid": "{project}", "role": "deployer"}]});
    plane.ok(&ids.fill("PATCH /team/members/{user}"), ids.fill(grant)).await;
    let (id, owner) = plane.person("owner", Some(Access::of(Role::Owner))).await;
    plane.make_administrator(id).await;
    let tab = Tab::new(&plane, &owner);
    (plane, ids, tab)
}

/// Each form once, by its page and id, with something valid in whatever it needs.
fn filled(pages: &BTreeMap<String, Reply>) -> BTreeMap<(String, String), Fields> {
    let (mut forms, pem) = (BTreeMap::new(), self_signed("new.test"));
    for page in pages.values() {
        for (id, (action, mut fields)) in page.forms() {
            let label = page.texts(&format!("for=\"{id}-_confirmation\">Type “")).pop().unwrap_or_default();
            let is_new = action.contains("/new");
            for (name, value) in fields.iter_mut().filter(|(_, value)| value.is_empty()) {
                *value = match &**name {
                    "_confirmation" => label.trim_end_matches("” to confirm"),
                    "name" | "key" | "value" | "username" | "client_id" | "client_secret" | "group"
                    | "price" | "token" | "bucket" | "access_key" | "secret_key" => "new",
                    "password" if id == "registry" => "new",
                    "host" => "new.test",
                    "email" => "new@example.test",
                    "url" | "issuer" | "endpoint" => "https://new.test",
                    "git_repository" => "https://new.test/shop.git",
                    "docker_registry_image_name" => "web",
                    "command" if id == "new" && !is_new => "true",
                    "data" | "env" => "A=b",
                    "docker_compose_raw" => "services:\r\n  web:\r\n    image: web",
                    "certificate" | "private_key" if id == "certificate" => pem[&**name].as_str().unwrap(),
                    _ => "",
                }
                .into();
            }
            forms.insert((action, id), fields);
        }
    }
    forms
}

#[tokio::test]
async fn every_form_is_one_that_the_api_takes_and_a_viewer_gets_none_through() {
    let (plane, _, owner) = furnished().await;
    let viewer = Tab::new(&plane, &plane.person("viewer", Some(Access::of(Role::Viewer))).await.1);
    let token =
        viewer.get("/").await.forms()["sign-out"].1.iter().find(|it| it.0 == "_csrf").unwrap().clone();
    let forms = filled(&owner.crawl().await);
    plane.freeze().await;
    let mut faults = Vec::new();
    for ((action, id), fields) in forms.iter().filter(|((_, id), _)| id != "password") {
        let reply = owner.post(action, fields).await;
        // 400 is a refusal for the state that things are in, such as deleting what is in use.
        if ![400, 500].contains(&reply.status) {
            faults.push(format!(
                "{action} {id}: {} {:?}",
                reply.status,
                [reply.texts("role=\"alert\">"), reply.texts("\"fault\">")]
            ));
        }
        let forged = Vec::from_iter(fields.iter().filter(|it| it.0 != "_csrf").chain([&token]).cloned());
        let reply = viewer.post(action, &forged).await;
        let is_read = id.starts_with("reveal") && reply.status == 200 && !reply.html.contains("canary");
        if ![403, 409].contains(&reply.status) && !is_read && OWN.iter().all(|own| !action.starts_with(own)) {
            faults.push(format!("{action} {id}: the viewer got {}", reply.status));
        }
    }
    assert!(faults.is_empty() && forms.len() > 200, "of {}: {faults:#?}", forms.len());
}

#[tokio::test]
async fn looking_shows_no_secret_keeps_text_as_text_and_leaves_nothing_in_the_audit_log() {
    let (plane, ids, owner) = furnished().await;
    let (project_uuid, environment_uuid) =
        (ids.0["project"].parse().unwrap(), ids.0["environment"].parse().ok());
    let grant = Grant { project_uuid, environment_uuid, role: Role::Deployer, permissions: Vec::new() };
    let mut tabs = vec![owner];
    for (name, access) in [
        ("viewer", Access::of(Role::Viewer)),
        ("guest", Access { grants: vec![grant], ..Access::of(Role::Guest) }),
    ] {
        tabs.push(Tab::new(&plane, &plane.person(name, Some(access)).await.1));
    }
    let before = plane.get("/audit?take=3").await;
    for tab in &tabs {
        let pages = tab.crawl().await;
        assert!(pages[&ids.fill("/apps/{app}")].texts("<h1>") == [MARKUP] && pages.len() > 40);
        for (path, page) in pages.iter().filter(|(_, page)| page.status == 200) {
            assert!(!page.html.contains("canary") && !page.html.contains("<script>"), "{path}");
            let policy = page.headers["content-security-policy"].to_str().unwrap();
            assert!(
                policy.contains("script-src 'self';")
                    && policy.contains("unsafe") == path.contains("/terminal"),
                "{path}"
            );
        }
    }
    assert_eq!(plane.get("/audit?take=3").await, before);

    let path = ids.fill("/apps/{app}/variables");
    let shown = tabs[0].send(&path, &tabs[0].get(&path).await, &ids.fill("reveal-{variable}"), &[]).await;
    assert_eq!(shown.texts("\"copyable\"><code>").len(), 1);
    let read = plane.get("/audit?take=1").await;
    assert_eq!(
        (column(&read, "action"), read[0]["changes"].as_object().unwrap().len()),
        (vec!["secret.read".into()], 1)
    );
}

#[tokio::test]
async fn a_stream_sends_what_changes_and_ends_with_its_session() {
    let plane = Plane::new().await;
    let member = plane.person("member", Some(Access::of(Role::Viewer))).await.1;
    let request = Tab::new(&plane, &member).request("GET", "/").header("accept", "text/event-stream");
    let mut stream = request.send().await.unwrap();
    let mut hear = async |words: &str| {
        while !String::from_utf8_lossy(&stream.chunk().await.unwrap().expect(words)).contains(words) {}
    };
    hear("live-projects").await;
    hear("event: parts\ndata: []").await;
    plane.ok("POST /projects", json!({"name": "brand new"})).await;
    hear("brand new").await;
    plane.does(&member, "POST /auth/logout", "").await;
    hear("event: reload").await;
    assert_eq!(stream.chunk().await.unwrap(), None);
}

#[tokio::test]
async fn a_form_neither_undoes_a_change_made_elsewhere_nor_wipes_a_hidden_value() {
    let plane = Plane::new().await;
    let app = plane
        .deploy(json!({"replicas": 1, "server_uuid": plane.add_host("one", "eu").await}))
        .await
        .application_uuid;
    let tab = Tab::new(&plane, &plane.person("owner", Some(Access::of(Role::Owner))).await.1);
    let stale = tab.get("/team/settings").await;
    plane.ok("PATCH /team", json!({"name": "theirs"})).await;
    assert_eq!(tab.send("/team/settings", &stale, "general", &[("description", "mine")]).await.status, 303);
    let team = plane.get("/team").await;
    assert_eq!([&team["name"], &team["description"]], ["theirs", "mine"]);

    let (path, before) =
        (format!("/apps/{app}/variables"), plane.get(&format!("/applications/{app}/envs")).await);
    let form = format!("edit-{}", column(&before, "uuid")[0]);
    assert_eq!(tab.send(&path, &tab.get(&path).await, &form, &[("is_buildtime", "on")]).await.status, 422);
    assert_eq!(plane.get(&format!("/applications/{app}/envs")).await, before);
}
