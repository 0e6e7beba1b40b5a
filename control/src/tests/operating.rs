//! What an operator relies on beside the API: the install line, metrics, and the installation's own domain.

use axum::body::{Body, to_bytes};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde_json::json;
use tokio::process::Command;

use super::harness::{Plane, client, read, text};

#[tokio::test]
async fn the_install_line_runs_only_the_script_that_it_was_made_for() {
    let mut plane = Plane::new().await;
    let line = text(&plane.ok("POST /servers", "").await["install_command"]);
    let address = plane.context().enrolment_address.clone();
    let package = |name| read(client().build().unwrap().get(format!("http://{address}/agent/{name}")));
    assert_eq!(
        (package("amd64").await, package("..%2Fdata%2Fmaster.key").await.0),
        ((200, json!("a package")), 404)
    );
    let run = async |line: &str| {
        let line = line.replace(r#"sh -c "$s" install"#, "echo it would run with");
        let output = Command::new("sh").env_clear().args(["-c", &line]).output().await.unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    };
    assert!(matches!(run(&line).await, (true, said) if said.starts_with("it would run with cm1_")));

    let other = plane.dir.path().join(format!("coolmesh-agent_{}-1_arm64.deb", coolmesh_schema::VERSION));
    std::fs::write(other, "another").unwrap();
    plane.restart().await;
    let stale = line.replace(&*address, &plane.context().enrolment_address);
    assert_eq!(run(&stale).await, (false, "The script has changed; ask for a new line.\n".into()));

    plane.options.packages.push("none");
    plane.restart().await;
    assert_eq!(plane.ok("POST /servers", "").await["install_command"], json!(null));
}

#[tokio::test]
async fn metrics_count_requests_by_route_and_servers_by_standing() {
    let (plane, _) = Plane::with_hosts().await;
    plane.send("GET /servers/none", "").await;
    let router = TowerToHyperService::new(crate::metrics::router(plane.context().clone()));
    let response = router.call(hyper::Request::get("/metrics").body(Body::empty()).unwrap()).await.unwrap();
    let text = String::from_utf8(to_bytes(response.into_body(), 1 << 20).await.unwrap().into()).unwrap();
    for line in [
        r#"coolmesh_requests_total{route="server.show",status="404"} 1"#,
        r#"coolmesh_servers{standing="present"} 3"#,
        "coolmesh_database_up 1",
    ] {
        assert!(text.lines().any(|it| it == line), "{line} is not in {text}");
    }
}

#[tokio::test]
async fn no_other_team_can_take_the_installations_domain() {
    let plane = Plane::new().await;
    plane.ok("PATCH /installation/settings", json!({"public_url": "https://own.test"})).await;
    let app = json!({"name": "web", "docker_registry_image_name": "web", "ports_exposes": "80", "domains": "own.test/.well-known"});
    let refused = plane.send_as(&plane.other_team().await, "POST /applications/apply", &app).await;
    assert_eq!(refused, (409, json!({"message": "own.test is the installation's own domain."})));
    let own = text(&plane.ok("POST /applications/apply", app).await["uuid"]);
    assert_eq!(
        plane.get(&format!("/applications/{own}/webhook")).await["url"],
        format!("https://own.test/webhooks/{own}")
    );
}
