//! A cluster that one team lets another use.

use coolmesh_schema::primitives::Command;
use serde_json::json;

use crate::tests::harness::{Plane, column, from_git, text};

#[tokio::test]
async fn a_guest_team_runs_apps_there_and_has_nothing_else_of_the_owners() {
    let mut plane = Plane::new().await;
    let server = plane.add_host("one", "eu").await;
    let fields = json!({"replicas": 1, "volumes": "data:/data"});
    let theirs = plane.deploy(from_git(fields.clone())).await;
    let (owner, cluster) = (plane.token.clone(), text(&plane.get("/clusters").await[0]["uuid"]));
    plane.token = plane.other_team().await;
    let (team, share) = (plane.get("/team").await["id"].take(), format!("PATCH /clusters/{cluster}"));
    assert_eq!(plane.send_as(&owner, &share, json!({"shared_with": [team]})).await.0, 200);

    let project = plane.ok("POST /projects", json!({"name": "default-too"})).await;
    assert_eq!(project["environments"][0]["cluster_uuid"], cluster);
    let place = json!({"project_uuid": project["uuid"], "domains": "guest.test", "replicas": 1, "volumes": "data:/data"});
    let own = plane.deploy(from_git(place)).await;
    {
        let world = plane.hosts.lock();
        let (running, builds) = (Vec::from_iter(world.running()), world.builds());
        assert_ne!(running[0].namespace(), running[1].namespace());
        assert_ne!(json!(running[0].volumes), json!(running[1].volumes));
        assert_ne!(builds[0].cache, builds[1].cache);
    }

    let (app, environments) =
        (own.application_uuid, format!("/projects/{}/environments", text(&project["uuid"])));
    for (route, body, status) in [
        (share.clone(), json!({"shared_with": []}), 403),
        (format!("GET /clusters/{cluster}/facts"), json!({}), 403),
        ("POST /servers".into(), json!({"cluster_uuid": cluster}), 403),
        (format!("POST /servers/{server}/drain"), json!({}), 404),
        (format!("POST {environments}"), json!({"name": "x", "namespace": "default-x"}), 422),
        (format!("PATCH /applications/{app}"), json!({"ports_mappings": "81:80"}), 403),
        (format!("PATCH /applications/{app}"), json!({"docker_registry_image_name": "localhost/x"}), 403),
        (format!("PATCH /applications/{app}"), json!({"domains": "web.test/login"}), 409),
        (
            format!("POST /applications/{app}/connections"),
            json!({"target_uuid": theirs.application_uuid}),
            404,
        ),
    ] {
        assert_eq!(plane.send(&route, &body).await.0, status, "{route} {body}");
    }
    assert_eq!(column(&plane.get("/volumes").await, "application_uuid"), [app.to_string()]);

    // The host may hold it for the other team, so the registry must say that this one may have it.
    let pinned = format!("registry.test/web@sha256:{}", "a".repeat(64));
    let place = json!({"name": "pinned", "project_uuid": project["uuid"], "domains": "", "replicas": 1});
    plane.deploy(crate::tests::harness::merged(place, &json!({"docker_registry_image_name": pinned}))).await;
    let asks = |command: &Command| matches!(command, Command::ImagesPull(it) if it.always && it.reference.to_string() == pinned);
    assert!(plane.hosts.lock().received.iter().any(|(_, command)| asks(command)));

    let (status, answer) = plane.send_as(&owner, &share, json!({"shared_with": []})).await;
    assert_eq!(status, 400, "{answer}");
}
