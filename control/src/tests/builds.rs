//! What builders are told, and what becomes of their images.

use base64::{Engine, engine::general_purpose::STANDARD};
use coolmesh_schema::primitives::{BuildSource, Command, Recipe};
use serde_json::{Value, json};

use super::harness::{CANARY, Plane, client, eventually, from_git, read, text};

const APPLY: &str = "POST /applications/apply";

#[tokio::test]
async fn a_build_server_builds_once_and_its_image_is_copied_to_the_others() {
    let (plane, hosts) = Plane::with_hosts().await;
    plane.ok(&format!("PATCH /servers/{}", hosts[2]), json!({"is_build_server": true})).await;
    eventually("it is known", async || {
        let cluster = text(&plane.get("/clusters").await[0]["uuid"]).parse().unwrap();
        plane.context().fleet.view(&cluster).read(|view| view.servers[&hosts[2]].is_build_server)
    })
    .await;
    let deployed =
        plane.deploy(from_git(json!({"build_limits_memory": "1g", "base_directory": "/./web/"}))).await;
    plane.assert_only(&deployed);
    assert_eq!(plane.values_of("SOURCE_COMMIT"), vec![deployed.commit.unwrap(); 3]);
    let world = plane.hosts.lock();
    assert_eq!(world.asked("builds.run"), [hosts[2].clone()].into());
    assert!(["images.fetch", "containers.create"].iter().all(|verb| {
        world.asked(verb).iter().eq(&std::collections::BTreeSet::from([hosts[0].clone(), hosts[1].clone()]))
    }));
    let build = &world.builds()[0];
    assert_eq!((build.limits.memory_bytes, json!(build.context)), (Some(1 << 30), json!("web")));
}

#[tokio::test]
async fn nothing_that_names_a_source_can_be_an_option_a_transport_or_a_command() {
    let plane = Plane::new().await;
    for (field, value) in [
        ("git_repository", "--upload-pack=id"),
        ("git_repository", "ext::sh -c id"),
        ("git_repository", "file:///etc"),
        ("git_repository", "ssh://-oProxyCommand=id/x"),
        ("git_repository", "https://u:canary@forge.test/$(id)"),
        ("git_branch", "--upload-pack=id"),
        ("git_branch", "a b"),
        ("git_commit_sha", "HEAD;id"),
        ("git_token", "canary\nhost=other"),
        ("base_directory", "../x"),
        ("dockerfile_target_build", "--network=host"),
        ("base_image", "x\nRUN id"),
        ("publish_directory", "$HOME"),
        ("build_pack", "dockercompose"),
    ] {
        let (status, answer) = plane.send(APPLY, from_git(json!({"name": "web", field: value}))).await;
        assert!(
            status == 422 && answer["errors"][field].is_array() && !answer.to_string().contains("canary"),
            "{value}: {answer}"
        );
    }
    // Git allows this name, so it is passed on as the one word that it is.
    plane.add_host("one", "eu").await;
    plane.deploy(from_git(json!({"git_branch": "x$(id)"}))).await;
    assert_eq!(json!(plane.hosts.lock().builds()[0].source)["git"]["reference"], "x$(id)");
}

#[tokio::test]
async fn logins_and_keys_reach_the_builder_and_no_log_and_no_other_server() {
    let (plane, _) = Plane::with_hosts().await;
    let key = text(&plane.ok("POST /security/keys", json!({})).await["uuid"]);
    let private = text(&plane.get(&format!("/security/keys/{key}")).await["private_key"]);
    plane
        .ok(
            "POST /registries",
            json!({"host": "https://registry.test/", "username": "u", "password": "canary-registry"}),
        )
        .await;
    let fields = json!({"git_repository": "https://me:canary%2Ftoken@forge.test/shop.git", "private_key_uuid": key, "build_env": {"NPM": "canary-npm"}});
    // The scripted builder prints all of these, and `deploy` fails on finding one.
    let deployed = plane.deploy(from_git(fields)).await;
    assert!(deployed.logs.contains("<hidden>") && !deployed.logs.contains(private.lines().nth(2).unwrap()));
    for path in ["", "/events", "/releases"] {
        assert!(
            !plane
                .get(&format!("/applications/{}{path}", deployed.application_uuid))
                .await
                .to_string()
                .contains("canary")
        );
    }
    assert_eq!(plane.values_of("NPM"), [""; 0]);

    plane.deploy(from_git(json!({"git_repository": "https://other.test/shop.git"}))).await;
    let builds = plane.hosts.lock().builds();
    let login = |index: usize| json!(builds[index].source)["git"]["credentials"].clone();
    assert_eq!([login(0), login(1)], [json!({"username": "me", "password": "canary/token"}), Value::Null]);
    assert_eq!(json!(builds[0].secrets)["NPM"], "canary-npm");
    assert!(
        !json!([builds[0].args, builds[0].secrets]).to_string().contains(CANARY)
            && !json!(builds[0].args).to_string().contains("canary")
    );

    plane.hosts.lock().received.clear();
    plane.deploy(json!({})).await;
    plane.deploy(json!({"docker_registry_image_name": "registry.test.other/web"})).await;
    for (_, command) in &plane.hosts.lock().received {
        if let Command::ImagesPull(pull) = command {
            assert_eq!(pull.credentials.is_some(), pull.reference.repository() == "registry.test/web");
        }
    }
}

#[tokio::test]
async fn an_upload_or_a_lone_dockerfile_is_built_and_an_upload_is_its_own_teams() {
    let (plane, _) = Plane::with_hosts().await;
    let upload = async |bytes: &'static [u8]| {
        read(client().build().unwrap().post(plane.url("/uploads")).bearer_auth(&plane.token).body(bytes))
            .await
    };
    assert_eq!(upload(b"PK").await, (400, json!({"message": "The body must be a gzipped tar."})));
    let source = json!({"name": "web", "docker_registry_image_name": null, "upload_uuid": upload(b"\x1f\x8bcanary").await.1["uuid"]});
    assert_eq!(plane.send_as(&plane.other_team().await, APPLY, &source).await.0, 404);
    plane.deploy(source).await;
    let dockerfile = STANDARD.encode("\u{feff}FROM web\r\nRUN true\r\n");
    plane.deploy(json!({"name": "lone", "domains": "", "docker_registry_image_name": null, "dockerfile": dockerfile})).await;
    let told: Vec<_> = plane.hosts.lock().builds().into_iter().map(|it| (it.source, it.recipe)).collect();
    assert_eq!(
        told,
        [
            (BuildSource::Input, Recipe::Detect),
            (BuildSource::Empty, Recipe::Text("FROM web\nRUN true".into()))
        ]
    );
}

#[tokio::test]
async fn a_full_disk_loses_old_images_and_no_rollback_target() {
    let (plane, hosts) = Plane::with_hosts().await;
    let mut releases = Vec::new();
    for _ in 0..4 {
        releases.push(plane.deploy(from_git(json!({"docker_images_to_keep": 1}))).await);
    }
    plane.act(&releases[0], "rollback", json!({"release": 2})).await;
    plane.hosts.edit(&hosts[0], |host| {
        host.is_disk_full = true;
        host.images.insert(format!("sha256:{}", "f".repeat(64)), "localhost/theirs:1".into());
    });
    let count = |host| plane.hosts.lock().hosts[host].images.len();
    eventually("one image is gone", async || count(&hosts[0]) == 4).await;
    // The second serves, the first is the one before it, and the fourth is the newest.
    let world = plane.hosts.lock();
    let kept =
        releases.iter().map(|it| world.hosts[&hosts[0]].images.contains_key(it.digest.as_ref().unwrap()));
    assert_eq!(Vec::from_iter(kept), [true, true, false, true]);
    assert_eq!(world.asked("images.delete"), [hosts[0].clone()].into());
    assert!(world.asked("volumes.delete").is_empty());
}

#[tokio::test]
async fn a_user_in_the_url_is_no_token_and_a_new_token_keeps_its_user() {
    let (plane, _) = Plane::with_hosts().await;
    let at = |login: &str| format!("https://{login}@forge.test/shop.git");
    for (fields, user, token) in [
        (json!({"git_repository": at("team"), "git_token": "canary-1"}), "team", "canary-1"),
        (json!({"git_repository": at("team")}), "team", "canary-1"),
        (json!({"git_token": "canary-2"}), "team", "canary-2"),
        (json!({"git_repository": at("canary-token-that-is-long")}), "team", "canary-token-that-is-long"),
        (json!({"git_repository": at("other:canary%2F3")}), "other", "canary/3"),
    ] {
        plane.deploy(from_git(fields)).await;
        let source = json!(plane.hosts.lock().builds().last().unwrap().source);
        assert_eq!(source["git"]["credentials"], json!({"username": user, "password": token}));
    }
}

#[tokio::test]
async fn a_static_site_can_cease_to_be_one() {
    let plane = Plane::new().await;
    for (is_static, pack) in [(true, "static"), (false, "auto")] {
        let saved = plane.ok(APPLY, from_git(json!({"name": "web", "is_static": is_static}))).await;
        assert_eq!(plane.get(&format!("/applications/{}", text(&saved["uuid"]))).await["build_pack"], pack);
    }
}
