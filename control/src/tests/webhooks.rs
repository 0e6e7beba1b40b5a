//! Deliveries from each forge, and the previews that they open and close.

use aws_lc_rs::hmac;
use serde_json::json;

use super::forge::{Hook, pull_request, push};
use super::harness::{Plane, eventually, from_git, text};
use crate::types::State;

#[tokio::test]
async fn each_forges_push_deploys_once_and_only_with_this_applications_secret() {
    let (plane, _) = Plane::with_hosts().await;
    let first = plane.deploy(from_git(json!({"replicas": 1}))).await;
    let twin = plane.deploy(from_git(json!({"replicas": 1, "name": "twin", "domains": ""}))).await;
    let hook = Hook::of(&plane, &first).await;
    let wrong = [Hook::of(&plane, &twin).await.secret, String::new()]
        .map(|secret| Hook { url: hook.url.clone(), secret });
    let form = format!(
        "payload={}",
        percent_encoding::utf8_percent_encode(
            &push("main", "f").to_string(),
            percent_encoding::NON_ALPHANUMERIC
        )
    );
    for (forge, event, body) in [
        ("github", "push", push("main", "a").to_string()),
        ("github", "push", form),
        ("gitea", "push", push("main", "b").to_string()),
        ("gitlab", "Push Hook", push("main", "c").to_string()),
        ("bitbucket", "repo:push", json!({"push": {"changes": [{"new": {"name": "main"}}]}}).to_string()),
        (
            "bitbucket",
            "repo:refs_changed",
            json!({"changes": [{"refId": "refs/heads/main", "type": "UPDATE"}]}).to_string(),
        ),
    ] {
        for stranger in &wrong {
            assert_eq!(stranger.deliver(forge, event, &body).await.0, 401, "{forge}");
        }
        let deployed =
            plane.ended(&text(&hook.deliver(forge, event, &body).await.1["deployment_uuid"])).await;
        assert!(deployed.state == State::Running && deployed.is_webhook, "{forge}");
        assert_eq!(hook.deliver(forge, event, &body).await.1["outcome"], "duplicate");
    }
    let log = plane.get(&format!("/applications/{}/webhook/deliveries?take=4", first.application_uuid)).await;
    assert_eq!([0, 1, 2].map(|index| text(&log[index]["outcome"])), ["duplicate", "accepted", "rejected"]);

    let body = push("main", "d").to_string();
    let weak = format!("sha1={}", hook.sign(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &body));
    for event in ["X-GitHub-Event", "X-Event-Key", "X-Nothing"] {
        assert_eq!(hook.post([(event, "push"), ("X-Hub-Signature", &weak)], &body).await.0, 401);
    }
    plane.ok(&format!("POST /applications/{}/webhook/rotate", first.application_uuid), "").await;
    assert_eq!(hook.deliver("github", "push", &body).await.0, 401);
    assert_eq!(plane.hosts.lock().builds().len(), 8);
}

#[tokio::test]
async fn only_a_push_to_the_branch_that_touches_a_watched_path_deploys() {
    let (plane, _) = Plane::with_hosts().await;
    let hook =
        Hook::of(&plane, &plane.deploy(from_git(json!({"watch_paths": "web/**\r\n!**/*.md"}))).await).await;
    for (event, body, outcome) in [
        ("ping", json!({}), "ignored"),
        ("push", push("other", "web/a.js"), "ignored"),
        ("push", push("main", "api/a.js"), "ignored"),
        ("push", push("main", "web/README.md"), "ignored"),
        ("pull_request", pull_request("opened", 1), "ignored"),
        ("push", push("main", "web/src/a.js"), "accepted"),
    ] {
        assert_eq!(hook.github(event, &body).await.1["outcome"], outcome, "{body}");
    }
    assert_eq!(hook.github("push", &json!({})).await.0, 400);
}

#[tokio::test]
async fn a_preview_has_its_own_domain_namespace_volume_and_variables_and_goes_on_close() {
    let (plane, hosts) = Plane::with_hosts().await;
    let fields = json!({"replicas": 1, "volumes": "data:/data", "is_preview_deployments_enabled": true});
    let main = plane.deploy(from_git(fields)).await;
    let (hook, app) = (Hook::of(&plane, &main).await, format!("/applications/{}", main.application_uuid));
    plane
        .ok(&format!("POST {app}/envs"), json!({"key": "MODE", "value": "preview", "is_preview": true}))
        .await;
    assert_eq!(
        hook.github("pull_request", &pull_request("opened", 2)).await.1["outcome"],
        "ignored",
        "it is a fork's"
    );

    let preview = plane
        .ended(&text(&hook.github("pull_request", &pull_request("opened", 1)).await.1["deployment_uuid"]))
        .await;
    assert_eq!((preview.state, preview.pull_request_id), (State::Running, 1));
    assert_eq!(plane.get(&format!("{app}/previews")).await[0]["service"], "web");
    assert_eq!([plane.values_of("PASSWORD").len(), plane.values_of("MODE").len()], [1, 1]);
    {
        let world = plane.hosts.lock();
        let [one, other] = Vec::from_iter(world.running())[..] else { panic!("one replica each") };
        assert!(one.networks != other.networks && one.volumes != other.volumes);
        assert_eq!(world.hosts[&hosts[0]].domains(), ["1.web.test", "web.test"]);
        let builds = world.builds();
        assert!(
            json!(builds[1].source)["git"]["reference"] == "refs/heads/feature"
                && builds[0].cache != builds[1].cache
        );
    }

    assert_eq!(hook.github("pull_request", &pull_request("closed", 1)).await.1["outcome"], "accepted");
    eventually("nothing of it is left", async || {
        let volumes = plane.get("/volumes").await.as_array().unwrap().len();
        volumes == 1
            && plane.hosts.owners() == [main.deployment_uuid.as_str()]
            && plane.hosts.lock().hosts[&hosts[0]].domains() == ["web.test"]
    })
    .await;
    assert_eq!(plane.get("/projects").await[0]["environments"].as_array().unwrap().len(), 1);
}
