//! Stacks, on scripted hosts.

use coolmesh_schema::primitives::Command;
use serde_json::{Value, json};

use super::harness::{CANARY, Plane, column, eventually, text};
use crate::types::{Access, Role};

const SHOP: &str = "services:
  web:
    image: registry.test/web:${TAG:-1}
    command: serve --key ${KEY}
    environment: [SERVICE_URL_WEB_80, SERVICE_URL_ADMIN_81, 'PASSWORD=$SERVICE_PASSWORD_DB']
    depends_on: {migrate: {condition: service_completed_successfully}}
    deploy: {replicas: '${COUNT:-2}'}
  migrate:
    image: registry.test/web:1
    entrypoint: exit ${CODE:-0}
    depends_on: [db]
  db:
    image: registry.test/db:1
    container_name: sql
    environment: ['PASSWORD=$SERVICE_PASSWORD_DB', 'MODE=${MODE:-a}']
    volumes: [data:/data]";

impl Plane {
    fn started(&self) -> Vec<String> {
        let name = |(_, command): &(_, Command)| match command {
            Command::ContainersStart(start) => start.id.as_str().split('-').next().map(String::from),
            _ => None,
        };
        std::mem::take(&mut self.hosts.lock().received).iter().filter_map(name).collect()
    }
}

#[tokio::test]
async fn a_stack_starts_in_order_and_a_redeploy_touches_only_what_changed() {
    let (plane, [one, ..]) = Plane::with_hosts().await;
    plane.ok("PATCH /installation/settings", json!({"wildcard_domain": "apps.test"})).await;
    let (stack, states) = plane.up(SHOP, json!({"env": {"KEY": CANARY}})).await;
    assert_eq!(
        (&*states, plane.started()),
        ("db:running migrate:running web:running", ["db", "migrate", "web", "web"].map(String::from).into())
    );
    eventually("the job's container went", async || plane.hosts.owners().len() == 3).await;
    let (shown, passwords) = (plane.get(&stack).await, plane.values_of("PASSWORD"));
    assert_eq!(
        column(&shown["applications"], "status"),
        ["running:unknown", "exited:completed", "running:healthy"]
    );
    assert!(
        passwords.iter().all(|it| it.len() == 32 && *it == passwords[0])
            && !shown.to_string().contains("canary")
    );
    assert!(plane.hosts.lock().running().any(|it| it.command == ["serve", "--key", CANARY]));
    let mut names =
        Vec::from_iter(plane.hosts.lock().in_dns().map(|it| format!("{}:{}", it.service, it.port)));
    names.sort();
    assert_eq!(names, ["db:9", "port-81-web:81", "port-81-web:81", "sql:9", "web:80", "web:80"]);
    let routes = plane.hosts.lock().hosts[&one].routes().join(" ");
    assert!(routes.matches(".apps.test/").count() == 2 && routes.contains("port-81-web"), "{routes}");

    assert_eq!(plane.up(SHOP, json!({})).await.1, "db:same migrate:same web:same");
    assert_eq!(
        plane.up(SHOP, json!({"env": {"COUNT": "3", "UNUSED": "x"}})).await.1,
        "db:same migrate:same web:running"
    );
    assert_eq!(plane.started(), ["web"]);
    // The tag moves, and the database keeps its image until it is asked not to.
    plane.hosts.lock().pushes += 1;
    let images =
        || std::collections::BTreeSet::from_iter(plane.hosts.lock().running().map(|it| it.image.to_string()));
    let before = images();
    assert_eq!(plane.up(SHOP, json!({"env": {"MODE": "b"}})).await.1, "db:running migrate:same web:same");
    assert_eq!(
        (plane.values_of("MODE"), plane.values_of("PASSWORD")[0] == passwords[0], images()),
        (vec!["b".into()], true, before.clone())
    );
    plane.settle(&plane.ok(&format!("POST {stack}/restart?latest=true"), "").await).await;
    assert!(images().is_disjoint(&before));

    assert_eq!(
        plane.settle(&plane.ok(&format!("POST {stack}/stop"), "").await).await,
        "web:stopped migrate:stopped db:stopped"
    );
    assert_eq!(
        plane.settle(&plane.ok(&format!("POST {stack}/start"), "").await).await,
        "db:running migrate:running web:running"
    );
    let mut dump = String::new();
    let write = |record| {
        dump += &json!(record).to_string();
        Ok(())
    };
    plane.context().store.read().await.unwrap().dump(write).await.unwrap();
    assert!(dump.contains("registry.test/db") && !dump.contains("canary") && !dump.contains(&passwords[0]));
    plane.ok(&format!("DELETE {stack}"), "").await;
    eventually("its containers went", async || plane.hosts.owners().is_empty()).await;
    assert_eq!(
        (column(&plane.get("/volumes").await, "name"), plane.get("/applications").await),
        (vec!["data".into()], json!([]))
    );
}

#[tokio::test]
async fn a_failed_job_holds_back_what_depends_on_it_and_a_rollback_undoes_the_rest() {
    let (mut plane, _) = Plane::with_hosts().await;
    let (stack, _) = plane.up(SHOP, json!({})).await;
    let next = format!("{SHOP}\n  extra: {{image: registry.test/extra}}");
    let body = json!({"docker_compose_raw": next, "env": {"MODE": "b", "CODE": "3", "TAG": "2"}, "instant_deploy": true});
    let answer = plane.ok(&format!("PATCH {stack}"), body).await;
    plane.restart().await;
    assert_eq!(plane.settle(&answer).await, "db:running extra:running migrate:failed web:failed");
    let cause = async |index: usize| {
        plane.ended(&text(&answer["deployments"][index]["deployment_uuid"])).await.error.unwrap()
    };
    assert!(cause(2).await.starts_with("the job exited with code 3"));
    assert_eq!(cause(3).await, "it depends on migrate, whose deployment did not succeed");
    assert_eq!(plane.servers_of(&stack).await["web"].len(), 2);
    assert_eq!(plane.send(&format!("POST {stack}/rollback"), json!({"revision": 2})).await.0, 400);

    plane.started();
    assert_eq!(
        plane.settle(&plane.ok(&format!("POST {stack}/rollback"), "").await).await,
        "db:running migrate:same web:same"
    );
    assert_eq!((plane.values_of("MODE"), plane.started()), (vec!["a".into()], vec!["db".into()]));
    let shown = plane.get(&stack).await;
    assert_eq!(
        (&shown["revision"], &shown["docker_compose_raw"], plane.servers_of(&stack).await.len()),
        (&json!(1), &json!(SHOP), 3)
    );
    assert_eq!(plane.send(&format!("POST {stack}/rollback"), "").await.0, 400);
}

#[tokio::test]
async fn services_spread_unless_they_share_a_volume_and_only_those_without_one_heal() {
    let (mut plane, hosts) = Plane::with_hosts().await;
    plane.timing.grace = std::time::Duration::ZERO;
    plane.restart().await;
    let file = "services:
  a: {image: a, volumes: [one:/1]}
  b: {image: a, volumes: [two:/2], scale: 2}
  both: {image: a, volumes: ['one:/1:ro', two:/2], depends_on: [a, b]}
  free: {image: a, scale: 3}";
    let (stack, _) = plane.up(file, json!({})).await;
    let (other, _) = plane.up(file, json!({"name": "other"})).await;
    let (servers, shown) = (plane.servers_of(&stack).await, plane.get(&stack).await);
    let home = &servers["a"][0];
    assert_eq!([&servers["b"][..], &servers["both"]].concat(), [home.as_str(); 3]);
    assert_ne!(shown["namespace"], plane.get(&other).await["namespace"]);
    assert_eq!(
        std::collections::BTreeSet::from_iter(column(&plane.get("/volumes").await, "name_on_host")).len(),
        4
    );

    plane.power(&hosts[["one", "two", "three"].iter().position(|name| name == home).unwrap()], false).await;
    eventually("the free service left", async || !plane.servers_of(&stack).await["free"].contains(home))
        .await;
    assert_eq!(plane.servers_of(&stack).await["a"], [home.as_str()]);
}

#[tokio::test]
async fn volumes_that_are_apart_are_not_replaced_by_empty_ones_and_can_be_moved_together() {
    let (plane, [one, two, _]) = Plane::with_hosts().await;
    let file = |more: &str| format!("services:\n  a: {{image: a, volumes: [one:/1]}}\n  {more}");
    let (stack, _) = plane.up(&file(""), json!({"server_uuid": one})).await;
    let volume = text(&plane.get("/volumes").await[0]["uuid"]);
    let (route, body) = (format!("POST /volumes/{volume}/move"), json!({"server_uuid": two}));
    assert!(text(&plane.send(&route, &body).await.1["message"]).contains("is in use"));
    plane.settle(&plane.ok(&format!("POST {stack}/stop"), "").await).await;
    assert!(
        text(&plane.send(&format!("DELETE /servers/{one}"), "").await.1["message"])
            .contains("holds data: one of shop")
    );

    plane.hosts.script(|_, it| {
        matches!(it, Command::VolumesImport(_))
            .then_some(super::hosts::Fault::Refuse(coolmesh_schema::failure::FailureKind::Failed))
    });
    assert_eq!(plane.transfer(&route, &body).await["status"], "failed");
    assert_eq!(plane.get("/volumes").await[0]["server_name"], "one");
    plane.hosts.script(|_, _| None);
    assert_eq!(plane.transfer(&route, &body).await["status"], "success");
    eventually("the old copy went", async || column(&plane.get("/volumes").await, "server_name") == ["two"])
        .await;
    plane.settle(&plane.ok(&format!("POST {stack}/start"), "").await).await;
    assert_eq!(plane.servers_of(&stack).await["a"], ["two"]);

    plane.ok(&format!("PATCH /servers/{one}"), json!({"labels": {"at": "one"}})).await;
    let b = "b: {image: a, volumes: [two:/2], deploy: {placement: {constraints: [node.labels.at == one]}}}";
    plane.up(&file(b), json!({"server_uuid": ""})).await;
    assert_eq!(
        plane.up(&file("b: {image: a, volumes: [one:/1, two:/2]}"), json!({})).await.1,
        "a:failed b:failed"
    );
    assert_eq!(plane.servers_of(&stack).await.into_values().flatten().collect::<Vec<_>>(), ["two", "one"]);
}

#[tokio::test]
async fn a_bad_file_or_a_missing_variable_changes_nothing() {
    let (plane, _) = Plane::with_hosts().await;
    let (status, answer) =
        plane.send("POST /services", json!({"docker_compose_raw": "services:\n  a:\n    imag: a"})).await;
    assert_eq!((status, plane.get("/services").await), (422, json!([])));
    assert_eq!(
        answer["errors"]["docker_compose_raw"][1],
        "compose.yaml:3: imag: this key is unknown, or not supported"
    );
    // In base64, as Coolify's clients send it.
    let file = base64::Engine::encode(
        &base64::engine::general_purpose::STANDARD,
        "services: {a: {image: 'a:${TAG:?}'}}",
    );
    let saved = plane
        .ok(
            "POST /services",
            json!({"docker_compose_raw": file, "urls": [{"name": "a", "url": "a.test:81"}]}),
        )
        .await;
    assert_eq!((&saved["missing"], &saved["domains"]), (&json!(["TAG"]), &json!(["http://a.test"])));
    let stack = format!("/services/{}", text(&saved["uuid"]));
    assert_eq!(
        plane.send(&format!("POST {stack}/start"), "").await.1["errors"]["env"][0],
        "set these variables first: TAG"
    );
    plane.ok("POST /team/envs", json!({"key": "SHARED", "value": "7"})).await;
    plane.ok(&format!("POST {stack}/envs"), json!({"key": "TAG", "value": "{{team.SHARED}}"})).await;
    assert_eq!(plane.settle(&plane.ok(&format!("POST {stack}/start"), "").await).await, "a:running");
    let app = plane.get(&stack).await["applications"][0].take();
    assert_eq!(app["image"], "docker.io/library/a:7");
    let queued = plane.ok("POST /deploy", json!({"uuid": saved["uuid"]})).await;
    assert_eq!(plane.ended(&text(&queued["deployments"][0]["deployment_uuid"])).await.release, 2);
    for route in ["PATCH ", "DELETE ", "GET /envs", "POST /scale?replicas=2"] {
        let (method, rest) = route.split_once(' ').unwrap();
        assert_eq!(
            plane.send(&format!("{method} /applications/{}{rest}", text(&app["uuid"])), "").await.0,
            400,
            "{route}"
        );
    }
    plane
        .ok(
            "POST /templates",
            json!({"name": "own", "docker_compose_raw": "# slogan: Ours\nservices: {b: {image: b}}"}),
        )
        .await;
    assert_eq!(plane.up("", json!({"type": "own"})).await.1, "b:running");
}

#[tokio::test]
async fn nothing_of_a_server_is_had_without_the_permission_not_even_through_a_variable() {
    let (plane, _) = Plane::with_hosts().await;
    let (_, deployer) = plane.person("deployer", Some(Access::of(Role::Deployer))).await;
    let file = "services: {a: {image: a, volumes: ['${DATA:-data}:/d']}, root: {image: 'a:${TAG:-1}', privileged: true}}";
    let (stack, _) = plane.up(file, json!({})).await;
    let set = async |env: Value| {
        plane.status(&deployer, &format!("PATCH {stack}"), json!({"env": env, "instant_deploy": true})).await
    };
    assert_eq!(
        [
            set(json!({"DATA": "/etc"})).await,
            set(json!({"TAG": "2"})).await,
            set(json!({"DATA": "other"})).await
        ],
        [403, 403, 200]
    );
    let task = json!({"name": "x", "command": "id", "frequency": "daily"});
    for (app, status) in column(&plane.get(&stack).await["applications"], "uuid").iter().zip([201, 403]) {
        assert_eq!(
            plane.status(&deployer, &format!("POST /applications/{app}/scheduled-tasks"), &task).await,
            status
        );
    }
}

#[tokio::test]
async fn saving_the_text_keeps_the_files_that_override_it() {
    let (plane, _) = Plane::with_hosts().await;
    let [first, second] =
        ["a", "b"].map(|name| format!("services: {{{name}: {{image: registry.test/web:1}}}}"));
    let files = json!({"docker_compose_raw": null, "files": {"1.yaml": first, "2.yaml": second}, "compose_files": ["1.yaml", "2.yaml"]});
    assert_eq!(plane.up("", files).await.1, "a:running b:running");
    assert_eq!(plane.up(&first, json!({})).await.1, "a:same b:same");
}

#[tokio::test]
async fn a_revision_that_failed_stays_failed_when_the_service_at_fault_is_removed() {
    let (plane, _) = Plane::with_hosts().await;
    let good = "services:\n  a: {image: registry.test/web:1}\n";
    plane.up(good, json!({})).await;
    assert_eq!(plane.up(&format!("{good}  b: {{image: missing}}"), json!({})).await.1, "a:same b:failed");
    let (stack, _) = plane.up(good, json!({})).await;
    let (status, answer) = plane.send(&format!("POST {stack}/rollback"), json!({"revision": 2})).await;
    assert_eq!((status, &*text(&answer["message"])), (400, "Revision 2 has never run whole."));
}

#[tokio::test]
async fn many_services_may_be_built_each_from_an_upload_of_its_own() {
    let plane = Plane::new().await;
    let mut upload = Value::Null;
    for _ in 0..30 {
        let request = plane.request("POST /uploads", "").body(vec![0x1f, 0x8b]).bearer_auth(&plane.token);
        let (status, answer) = super::harness::read(request).await;
        assert_eq!(status, 201, "{answer}");
        upload = json!({"upload_uuid": answer["uuid"]});
    }
    let file = "services: {a: {build: .}, b: {build: .}}";
    let shared = json!({"name": "shop", "docker_compose_raw": file, "contexts": {"a": upload, "b": upload}});
    assert!(plane.send("POST /services/apply", shared).await.1["errors"]["contexts"].is_array());
}
