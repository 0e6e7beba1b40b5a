//! What requests may say, and what they are told when they say it wrongly.

use serde_json::{Value, json};

use super::harness::{Plane, merged, text};
use crate::types::Application;

const CREATE: &str = "POST /applications/dockerimage";

#[tokio::test]
async fn a_coolify_script_creates_patches_and_deploys_an_image() {
    let plane = Plane::new().await;
    let server = plane.add_host("one", "eu").await;
    let project = text(&plane.ok("POST /projects", json!({"name": "My Shop"})).await["uuid"]);
    let body = json!({
        "project_uuid": project, "server_uuid": server, "environment_name": "production", "name": "shop",
        "docker_registry_image_name": "nginx", "docker_registry_image_tag": "1.27", "ports_exposes": "80,443",
        "domains": "http://shop.test", "limits_memory": "0", "health_check_method": "GET", "custom_labels": null,
        "is_force_https_enabled": false, "use_build_server": true, "instant_deploy": false,
    });
    let (status, saved) = plane.send(CREATE, format!("\u{feff}{body}\r\n")).await;
    assert_eq!(status, 201, "{saved}");
    let uuid = text(&saved["uuid"]);
    assert_eq!(
        plane
            .send(&format!("PATCH /applications/{uuid}"), json!({"docker_registry_image_tag": "1.28"}))
            .await
            .0,
        200
    );
    let app: Application = serde_json::from_value(plane.get(&format!("/applications/{uuid}")).await).unwrap();
    assert_eq!(
        (&*app.image, app.fqdn.as_deref()),
        ("docker.io/library/nginx:1.28", Some("http://shop.test"))
    );
    assert_eq!((app.namespace.as_str(), &*app.ports_exposes), ("my-shop-production", "80,443"));

    let queued = plane.ok("POST /deploy", json!({"uuid": uuid, "force": true})).await;
    assert_eq!(plane.ended(&text(&queued["deployments"][0]["deployment_uuid"])).await.status, "finished");
    let history = plane.get(&format!("/deployments/applications/{uuid}?skip=0&take=5")).await;
    assert_eq!(
        (&history["count"], &history["deployments"][0]["application_id"]),
        (&json!(1), &json!(app.id.to_string()))
    );
    assert_eq!(plane.send(&format!("DELETE /projects/{project}"), "").await.0, 400);
    plane.ok(&format!("DELETE /applications/{uuid}?delete_volumes=true"), "").await;
    plane.ok(&format!("DELETE /projects/{project}"), "").await;
}

#[tokio::test]
async fn health_needs_no_token_and_errors_are_json() {
    let plane = Plane::new().await;
    let client = super::harness::client().build().unwrap();
    for url in [plane.url("/health"), plane.url("/health").replace("/v1", "")] {
        assert_eq!(client.get(url).send().await.unwrap().text().await.unwrap(), "OK");
    }
    assert_eq!(plane.send("GET /nothing", "").await, (404, json!({"message": "Not found."})));
    assert_eq!(
        plane.send("GET /applications/x%00'", "").await,
        (404, json!({"message": "Application not found."}))
    );
    assert!(text(&plane.send(CREATE, "{\"name\": ").await.1["message"]).contains("not valid JSON"));
    assert_eq!(plane.send(CREATE, "[]").await.0, 400);
    assert_eq!(plane.send(CREATE, " ".repeat((1 << 20) + 1)).await.0, 413);
    assert_eq!(plane.send("HEAD /deploy?uuid=x", "").await.0, 400);
}

#[tokio::test]
async fn a_bad_or_unsupported_field_is_refused_by_name_and_nothing_is_saved() {
    let plane = Plane::new().await;
    for (field, value) in [
        ("limits_memory", json!("lots")),
        ("ports_mappings", json!("8080-8090:80")),
        ("ports_mappings", json!("8080:80,0.0.0.0:8080:81")),
        ("volumes", json!(["/etc:/host"])),
        ("volumes", json!("a:/data,b:/data/")),
        ("replicas_by_region", json!({"eu": 0})),
        ("redirects", json!({"web.test": "other.test"})),
        ("redirect", json!("www")),
        ("install_command", json!("npm ci")),
        ("manual_webhook_secret_github", json!("canary")),
        ("docker_registry_image_name", json!("localhost/coolmesh-build/other:1")),
        ("is_http_basic_auth_enabled", json!(true)),
        ("health_check_method", json!("POST")),
        ("replica", json!(3)),
        ("replicas", json!(0)),
        ("replicas", json!(1001)),
        ("ports_exposes", json!("80,http")),
        ("ports_exposes", json!("")),
        ("domains", json!("ftp://web.test")),
        ("domains", json!("{env.SECRET}")),
        ("docker_registry_image_name", json!("oci-archive:/etc/x")),
        ("docker_registry_image_name", Value::Null),
        ("docker_registry_image_tag", json!("5000/other")),
        ("health_check_path", json!("/a b")),
        ("command", json!("sh -c true")),
        ("name", json!("two\nlines")),
        ("env", json!({"A=B": "canary"})),
        ("env", json!({"A": "canary\u{0}"})),
        ("env", json!("A=canary")),
        ("env", json!({"A": "x".repeat(100_000), "B": "x".repeat(100_000), "C": "x".repeat(100_000)})),
    ] {
        let mut body =
            json!({"docker_registry_image_name": "web", "ports_exposes": "80", "domains": "web.test"});
        body[field] = value;
        let (status, answer) = plane.send(CREATE, body).await;
        assert_eq!((status, &answer["message"]), (422, &json!("Validation failed.")), "{field}: {answer}");
        assert!(
            answer["errors"][field][0].is_string() && !answer.to_string().contains("canary"),
            "{field}: {answer}"
        );
    }
    let unbuilt =
        plane.send(CREATE, json!({"docker_registry_image_name": "web", "build_command": "make"})).await.1;
    assert_eq!(
        unbuilt["errors"],
        json!({"build_command": ["an application that is given an image is not built"]})
    );
    assert_eq!(plane.get("/applications").await, json!([]));
    for (route, field) in [
        ("POST /deploy?tag=web", "tag"),
        ("POST /deploy?uuid=a&pr=x", "pr"),
        ("POST /servers?ip=192.0.2.1", "ip"),
        ("POST /servers?region=EU%20West", "region"),
        ("POST /clusters?name=b&pool=8.0.0.0/8", "pool"),
        ("POST /clusters?name=b&pool=10.0.0.0/25", "subnet_prefix"),
    ] {
        assert!(plane.send(route, "").await.1["errors"][field].is_array(), "{route}");
    }
}

#[tokio::test]
async fn apply_takes_every_field_and_keeps_those_left_out() {
    let plane = Plane::new().await;
    let server = plane.add_host("one", "eu").await;
    let project = plane.get("/projects").await[0].clone();
    let input = json!({
        "name": "Robert'); DROP TABLE applications;--", "description": "text", "project_uuid": project["uuid"],
        "environment_name": "production", "environment_uuid": project["environments"][0]["uuid"], "server_uuid": server,
        "docker_registry_image_name": "registry.test/web", "docker_registry_image_tag": format!("sha256:{}", "a".repeat(64)),
        "ports_exposes": "80", "domains": "web.test", "replicas": 2, "command": ["run"], "env": {"A": "b"},
        "health_check_enabled": false, "health_check_path": "/up", "health_check_port": "81", "health_check_interval": 5,
        "health_check_timeout": 6, "health_check_retries": 7, "health_deadline": 8, "stop_grace_period": 9, "instant_deploy": false,
    });
    let input = merged(
        input,
        &json!({
            "replicas_by_region": {"eu": 2}, "ports_mappings": "0.0.0.0:53:53/udp", "volumes": ["data:/data"], "limits_memory": "512m",
            "limits_cpus": "0.5", "strategy": "stop_first", "server_labels": {"disk": "ssd"}, "architecture": "arm64",
            "pre_deployment_command": "a", "post_deployment_command": "b", "deployment_command_timeout": 9,
            "redirects": {"http://old.test": "https://web.test"}, "is_force_https_enabled": false, "is_stripprefix_enabled": false,
            "health_check_type": "cmd", "health_check_command": "c", "watch_paths": "src\n!*.md", "docker_images_to_keep": 2,
        }),
    );
    let (status, first) = plane.send("POST /applications/apply", json!(input)).await;
    let (again, second) = plane.send("POST /applications/apply", json!({"name": input["name"]})).await;
    assert_eq!((status, again, &first["uuid"]), (201, 200, &second["uuid"]));
    let app = plane.get("/applications").await[0].clone();
    let unechoed = ["project_uuid", "environment_name", "domains", "env", "instant_deploy"];
    for (field, value) in
        json!(input).as_object().unwrap().iter().filter(|(field, _)| !unechoed.contains(&field.as_str()))
    {
        assert_eq!(app[field], *value, "{field}");
    }
    assert_eq!(app["service"], "robert-drop-table-applications");
    assert_eq!(
        plane.send(CREATE, json!({"name": input["name"], "docker_registry_image_name": "x"})).await.0,
        409
    );
}

#[tokio::test]
async fn variables_keep_their_bytes_and_a_bulk_change_is_all_or_nothing() {
    let plane = Plane::new().await;
    let app = text(&plane.ok(CREATE, json!({"docker_registry_image_name": "web"})).await["uuid"]);
    let envs = format!("/applications/{app}/envs");
    let pair = json!({"key": "KEY", "value": " -----BEGIN\r\n$2y$10$\\n\"日本\" "});
    assert_eq!(plane.send(&format!("PATCH {envs}"), &pair).await.0, 404);
    assert_eq!(plane.send(&format!("POST {envs}"), &pair).await.0, 201);
    assert_eq!(plane.send(&format!("POST {envs}"), &pair).await.0, 409);

    let data =
        json!({"data": [{"key": "KEY", "value": "new"}, {"key": "B", "value": "x", "is_preview": "maybe"}]});
    assert!(
        plane.send(&format!("PATCH {envs}/bulk"), data).await.1["errors"]["data.1.is_preview"].is_array()
    );
    let listed = plane.get(&envs).await;
    assert_eq!((listed.as_array().unwrap().len(), &listed[0]["value"]), (1, &pair["value"]));

    let data =
        json!({"data": [{"key": "KEY", "value": ""}, {"key": "B", "value": "x", "is_preview": false}]});
    let (status, saved) = plane.send(&format!("PATCH {envs}/bulk"), data).await;
    assert_eq!((status, &saved[1]["uuid"], &saved[1]["value"]), (201, &listed[0]["uuid"], &json!("")));
}

#[tokio::test]
async fn a_namespace_is_unique_in_its_cluster() {
    let plane = Plane::new().await;
    let first = plane.ok("POST /projects", json!({"name": "shop"})).await;
    let second = plane.ok("POST /projects", json!({"name": "Shop"})).await;
    assert_ne!(first["environments"][0]["namespace"], second["environments"][0]["namespace"]);
    let add = format!("POST /projects/{}/environments", text(&first["uuid"]));
    assert_eq!(plane.send(&add, json!({"name": "production"})).await.0, 409);
    assert_eq!(plane.send(&add, json!({"name": "b", "namespace": "default"})).await.0, 409);
    let cluster = plane.ok("POST /clusters", json!({"name": "b"})).await;
    assert_eq!(
        plane
            .send(&add, json!({"name": "b", "namespace": "default", "cluster_uuid": cluster["uuid"]}))
            .await
            .0,
        201
    );
}
