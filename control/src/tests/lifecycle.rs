//! Rollouts and their strategies, rollbacks, scaling, stopping, and the user's own commands.

use coolmesh_schema::primitives::Command;
use serde_json::json;

use super::{
    harness::{Plane, eventually, from_git, text},
    hosts::Fault,
};
use crate::types::State;

#[tokio::test]
async fn a_rollback_runs_the_earlier_image_and_variables_and_never_builds() {
    for source in [json!({}), from_git(json!({}))] {
        let (plane, _) = Plane::with_hosts().await;
        let mut releases = Vec::new();
        for version in ["1", "2", "3"] {
            plane.hosts.lock().pushes += 1;
            let mut fields = source.clone();
            (fields["env"], fields["pre_deployment_command"]) = (json!({"V": version}), "exit 0".into());
            releases.push(plane.deploy(fields).await);
        }
        plane.hosts.lock().received.clear();
        for (body, index) in [
            (json!({}), 1),
            (json!({}), 0),
            (json!({"release": 3}), 2),
            (json!({"commit": releases[0].digest}), 0),
        ] {
            let back = plane.act(&releases[0], "rollback", body).await;
            plane.assert_only(&back);
            assert_eq!((back.release, &back.digest), (releases[index].release, &releases[index].digest));
            assert_eq!(plane.values_of("V"), vec![back.release.to_string(); 3]);
            assert!(plane.hosts.lock().running().all(|it| it.image.digest() == back.digest.as_deref()));
        }
        assert!(
            ["builds.run", "containers.list"].iter().all(|verb| plane.hosts.lock().asked(verb).is_empty())
        );
        let route = format!("POST /applications/{}/rollback", releases[0].application_uuid);
        assert_eq!(plane.send(&route, "").await.1["message"], "web has no previous release.");
        assert_eq!(plane.send(&route, json!({"release": 9})).await.0, 404);
    }
}

#[tokio::test]
async fn a_rollback_that_cannot_have_its_image_fails_and_builds_nothing() {
    let (plane, hosts) = Plane::with_hosts().await;
    let first = plane.deploy(from_git(json!({}))).await;
    let second = plane.deploy(from_git(json!({}))).await;
    hosts.iter().for_each(|host| {
        plane.hosts.edit(host, |host| drop(host.images.remove(first.digest.as_ref().unwrap())))
    });
    let back = plane.act(&first, "rollback", json!({})).await;
    assert!(
        back.state == State::Failed && back.error.unwrap().contains("has the image of release 1 any more")
    );
    plane.assert_only(&second);
    assert_eq!(plane.hosts.lock().builds().len(), 2);
}

#[tokio::test]
async fn each_strategy_has_its_own_overlap() {
    for (fields, most_running, fewest_endpoints) in [
        (json!({}), 4, 3),
        (json!({"strategy": "blue_green"}), 6, 3),
        (json!({"strategy": "stop_first"}), 3, 0),
        (json!({"replicas": 1, "volumes": "data:/data"}), 1, 0),
    ] {
        let (plane, _) = Plane::with_hosts().await;
        plane.deploy(fields.clone()).await;
        plane.hosts.lock().fewest_endpoints = usize::MAX;
        plane.deploy(fields.clone()).await;
        let world = plane.hosts.lock();
        assert_eq!(
            (world.most_running, world.fewest_endpoints),
            (most_running, fewest_endpoints),
            "{fields}"
        );
    }
}

#[tokio::test]
async fn a_volume_holds_its_replica_to_its_server_and_goes_only_when_asked() {
    let (plane, _) = Plane::with_hosts().await;
    let fields = |image| json!({"replicas": 1, "volumes": "data:/data", "docker_registry_image_name": image});
    let good = plane.deploy(fields("web")).await;
    assert!(plane.fail(fields("crash")).await.contains("exited with code 3"));
    assert_eq!(
        (plane.hosts.in_dns(), plane.hosts.lock().most_running),
        (vec![good.deployment_uuid.to_string()], 1)
    );

    let volume = plane.get("/volumes").await[0].clone();
    let (home, delete) =
        (text(&volume["server_uuid"]).parse().unwrap(), format!("DELETE /volumes/{}", text(&volume["uuid"])));
    assert_eq!(plane.send(&delete, "").await.0, 400);
    plane.power(&home, false).await;
    assert!(plane.fail(fields("web")).await.contains("volumes are on a server that cannot run it"));
    assert_eq!(plane.hosts.lock().asked("containers.create"), [home.clone()].into());
    plane.power(&home, true).await;

    plane.ok(&format!("DELETE /applications/{}", good.application_uuid), "").await;
    eventually("its container is gone", async || plane.hosts.owners().is_empty()).await;
    assert!(plane.hosts.lock().asked("volumes.delete").is_empty());
    plane.ok(&delete, "").await;
    eventually("the volume is gone", async || plane.get("/volumes").await == json!([])).await;
    assert_eq!(plane.hosts.lock().asked("volumes.delete"), [home].into());
}

#[tokio::test]
async fn scaling_keeps_its_containers_and_a_stopped_application_comes_back_as_it_was() {
    let (plane, _) = Plane::with_hosts().await;
    let first = plane.deploy(json!({})).await;
    plane.hosts.lock().pushes += 1;
    let kept =
        || plane.hosts.in_dns().iter().filter(|owner| **owner == first.deployment_uuid.as_str()).count();
    plane.act(&first, "scale", json!({"replicas": 5})).await;
    assert_eq!((plane.hosts.in_dns().len(), kept()), (5, 3));
    plane.act(&first, "scale", json!({"replicas_by_region": {"us": 1}})).await;
    assert_eq!(plane.hosts.owners().len(), 1);

    assert_eq!(plane.act(&first, "stop", json!({})).await.state, State::Stopped);
    assert_eq!(plane.hosts.owners(), [""; 0]);
    let started = plane.act(&first, "start", json!({})).await;
    assert_eq!((plane.hosts.in_dns().len(), started.digest), (1, first.digest));
    let events = plane.get(&format!("/applications/{}/events", first.application_uuid)).await;
    assert_eq!(
        [0, 2].map(|index| text(&events[index]["kind"])),
        ["deployment.running", "deployment.stopped"]
    );
}

#[tokio::test]
async fn a_failing_command_stops_a_deployment_before_it_and_not_after() {
    let (plane, _) = Plane::with_hosts().await;
    let good = plane.deploy(json!({})).await;
    let cause = plane.fail(json!({"pre_deployment_command": "migrate || exit 7"})).await;
    assert!(
        cause.contains("pre-deployment command exited with code 7")
            && cause.contains("booting with <hidden>"),
        "{cause}"
    );
    let cause = plane.fail(json!({"pre_deployment_command": "hang", "deployment_command_timeout": 1})).await;
    assert!(cause.contains("did not end in 1 s"), "{cause}");
    plane.assert_only(&good);

    let fields = json!({"pre_deployment_command": "", "post_deployment_command": "exit 1", "deployment_command_timeout": 60});
    let deployed = plane.deploy(fields).await;
    assert!(deployed.logs.contains("post-deployment command exited with code 1"));
    eventually("its container is swept", async || plane.hosts.owners().len() == 3).await;
    plane.assert_only(&deployed);
}

#[tokio::test]
async fn a_step_that_hangs_meets_its_deadline_and_the_next_deployment_runs() {
    let (mut plane, _) = Plane::with_hosts().await;
    plane.timing.pulling = std::time::Duration::from_secs(1);
    plane.restart().await;
    plane.hosts.script(|_, command| {
        matches!(command, Command::ImagesPull(pull) if pull.reference.repository().ends_with("slow"))
            .then_some(Fault::Hang)
    });
    let stuck = plane.queue(json!({"docker_registry_image_name": "slow"})).await;
    eventually("it pulls", async || !plane.hosts.lock().asked("images.pull").is_empty()).await;
    plane.assert_only(&plane.deploy(json!({})).await);
    assert!(plane.ended(&stuck).await.error.unwrap().contains("pulling did not finish in 1 s"));
}

#[tokio::test]
async fn a_followed_log_has_every_replica_once_and_goes_on_through_a_rollout() {
    let (plane, _) = Plane::with_hosts().await;
    let app = plane.deploy(json!({})).await.application_uuid;
    let request =
        super::harness::client().build().unwrap().get(plane.url(&format!("/applications/{app}/logs/follow")));
    let mut response = request.bearer_auth(plane.token_with(&["read"]).await).send().await.unwrap();
    let mut seen = String::new();
    for replicas in [3, 6] {
        while seen.matches("last words").count() < replicas {
            seen += str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
        }
        assert_eq!(seen.matches("booting with <hidden>").count(), replicas, "{seen}");
        plane.deploy(json!({})).await;
    }
    drop(response);
    eventually("its calls have ended", async || plane.hosts.open_streams() == 0).await;
}
