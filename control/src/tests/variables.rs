//! Shared variables, and secrets at rest.

use serde_json::json;

use super::harness::{CANARY, Plane, text};

#[tokio::test]
async fn a_reference_is_expanded_once_at_deploy_time_and_its_bytes_are_kept() {
    let (plane, _) = Plane::with_hosts().await;
    let project = format!("/projects/{}", text(&plane.get("/projects").await[0]["uuid"]));
    let odd = "$2y$10$canary\r\n\\n{{project.B}}${HOME}日本";
    let shared = plane.ok("POST /team/envs", json!({"key": "A", "value": odd})).await;
    plane.ok(&format!("POST {project}/envs"), json!({"key": "B", "value": "b"})).await;
    plane
        .ok(
            &format!("PATCH {project}/environments/production/envs/bulk"),
            json!({"data": [{"key": "C", "value": "c"}]}),
        )
        .await;
    let first = plane
        .deploy(
            json!({"replicas": 1, "env": {"ALL": "{{team.A}}|{{ project.B }}|{{environment.C}}|{{other}}"}}),
        )
        .await;
    assert_eq!(plane.values_of("ALL"), [format!("{odd}|b|c|{{{{other}}}}")]);

    plane.ok(&format!("PATCH /team/envs/{}", shared["id"]), json!({"value": "new"})).await;
    let envs = format!("/applications/{}/envs", first.application_uuid);
    plane
        .ok(&format!("POST {envs}"), json!({"key": "TEXT", "value": "{{team.NONE}}", "is_literal": true}))
        .await;
    plane.act(&first, "restart", json!({})).await;
    assert_eq!([plane.values_of("ALL"), plane.values_of("TEXT")], [["new|b|c|{{other}}"], ["{{team.NONE}}"]]);
    plane.act(&first, "rollback", json!({})).await;
    assert!(plane.values_of("ALL")[0].starts_with(odd));

    plane.ok(&format!("DELETE /team/envs/{}", shared["id"]), "").await;
    let (status, refusal) = plane.send(&format!("POST /deploy?uuid={}", first.application_uuid), "").await;
    assert_eq!(
        (status, text(&refusal["message"])),
        (400, "The variable ALL of web refers to {{team.A}}, which this team does not have.".into())
    );
}

#[tokio::test]
async fn after_a_rotation_the_new_key_opens_everything_and_the_old_one_nothing() {
    let (mut plane, _) = Plane::with_hosts().await;
    let first = plane.deploy(json!({})).await;
    let data = plane.dir.path().join("data");
    let old = std::fs::read(data.join("master.key")).unwrap();
    assert!(plane.ok("POST /master-key/rotate", "").await["secrets"].as_u64() >= Some(5));
    plane.restart().await;
    plane.assert_only(&plane.act(&first, "restart", json!({})).await);
    assert_eq!(plane.values_of("PASSWORD"), [CANARY; 3]);

    plane.stop().await;
    for file in
        std::fs::read_dir(&data).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file())
    {
        assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains("canary"), "{file:?}");
    }
    std::fs::write(data.join("master.key"), old).unwrap();
    assert!(crate::setup::open(&data).await.is_err());
}

#[tokio::test]
async fn a_value_that_is_shown_once_is_not_shown_by_clearing_its_flag() {
    let plane = Plane::new().await;
    let made = plane.ok("POST /team/envs", json!({"key": "A", "value": CANARY, "is_shown_once": true})).await;
    let route = format!("PATCH /team/envs/{}", made["id"]);
    assert_eq!(plane.send(&route, json!({"is_shown_once": false})).await.0, 422);
    assert_eq!(plane.ok(&route, json!({"is_shown_once": false, "value": "new"})).await["value"], "new");
}

#[tokio::test]
async fn a_number_is_a_value_and_a_preview_has_nothing_of_the_environment() {
    let plane = Plane::new().await;
    let project = format!("/projects/{}", text(&plane.get("/projects").await[0]["uuid"]));
    plane
        .ok(&format!("POST {project}/environments/production/envs"), json!({"key": "C", "value": "c"}))
        .await;
    let app = json!({"name": "web", "docker_registry_image_name": "web", "env": {"PORT": 80}});
    let envs =
        format!("/applications/{}/envs", text(&plane.ok("POST /applications/apply", app).await["uuid"]));
    assert_eq!(plane.get(&envs).await[0]["value"], "80");
    for (is_preview, real) in [(false, json!("c")), (true, json!(null))] {
        let variable = json!({"key": "D", "value": "{{environment.C}}", "is_preview": is_preview});
        assert_eq!(plane.ok(&format!("POST {envs}"), variable).await["real_value"], real);
    }
}
