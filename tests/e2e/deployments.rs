//! Deployments that succeed, fail, and are interrupted.

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Run, Service, Signal, WEB_IMAGE, http::Request};
use serde_json::Value;

use crate::{
    scene::{HOSTS, Scene, cluster, eventually},
    user::{Container, DOMAIN, hosts_of},
};

#[test]
fn three_replicas_land_on_three_hosts_and_answer_at_every_ingress() -> Result<()> {
    cluster(|scene| {
        let mut deploy =
            scene.coolmesh(&["deploy", "--name", "web", "--image", WEB_IMAGE, "--port", "80"])?;
        let shown =
            deploy.args(["--replicas", "3", "--domain", DOMAIN, "--env", "MESSAGE=hello"]).finish()?;
        assert!(shown.status.success(), "{shown:?}");
        let shown = shown.stderr + &shown.stdout;
        for step in ["pulling", "creating", "starting", "health", "cutover", "running"] {
            assert!(shown.contains(step), "the step {step} was not shown:\n{shown}");
        }

        let replicas = scene.containers()?;
        assert_eq!(hosts_of(&replicas), HOSTS);
        scene.expect_served(&HOSTS, &replicas, "hello")?;
        for ingress in scene.manifest.hosts.iter().filter_map(|host| host.ingress) {
            assert_eq!(Request::get("another.test", "/").send(ingress)?.status, 404);
        }
        Ok(())
    })
}

#[test]
fn a_redeploy_replaces_the_containers_and_values_arrive_byte_for_byte() -> Result<()> {
    let awkward = " pw$rest ${HOME} $(id) `id` \"a\" 'b' \\n %s=x,y\n-----BEGIN KEY-----\r\n\t日本 \n";
    cluster(|scene| {
        let old = scene.deploy("first")?;
        let new = scene.deploy(awkward)?;
        assert_eq!(hosts_of(&new), HOSTS);
        assert!(new.iter().all(|replica| old.iter().all(|earlier| earlier.id != replica.id)));
        scene.expect_served(&HOSTS, &new, awkward)?;
        scene.await_names(&new, &new)?;
        assert!(!scene.log_tails(usize::MAX).contains("pw$rest"), "a value reached a log");
        Ok(())
    })
}

#[test]
fn a_missing_image_fails_with_the_cause_and_changes_nothing() -> Result<()> {
    let missing = WEB_IMAGE.replace("web:1", "missing:1");
    fails_and_changes_nothing(&missing, &[], &["missing:1", "manifest unknown"])
}

#[test]
fn an_app_that_never_listens_fails_with_the_cause_and_changes_nothing() -> Result<()> {
    fails_and_changes_nothing(WEB_IMAGE, &["--health-timeout", "4", "--", "sleep", "600"], &["80", "refused"])
}

fn fails_and_changes_nothing(image: &str, more: &[&str], cause: &[&str]) -> Result<()> {
    cluster(|scene| {
        let replicas = scene.deploy("earlier")?;
        let (finished, deployment) = std::thread::scope(|threads| {
            let failing = threads.spawn(|| scene.try_deploy(image, more));
            while !failing.is_finished() {
                scene.expect_served(&HOSTS, &replicas, "earlier")?;
            }
            failing.join().ok().context("the deployment's thread panicked")?
        })?;
        assert!(!finished.status.success(), "{finished:?}");
        assert_eq!(deployment["state"], "failed");
        let error = deployment["error"].as_str().unwrap_or_default();
        assert!(cause.iter().all(|words| error.contains(words)), "{error:?} does not hold {cause:?}");

        assert_eq!(scene.containers()?, replicas);
        scene.expect_served(&HOSTS, &replicas, "earlier")
    })
}

#[test]
fn a_deployment_is_finished_by_a_control_plane_that_was_killed_in_the_middle() -> Result<()> {
    let held_back = "until [ -e /tmp/go ]; do sleep 0.1; done; exec httpd -f -p 0.0.0.0:80 -h /www";
    cluster(|scene| {
        let old = scene.deploy("old")?;
        let flags = [
            "--detach",
            "--strategy=blue-green",
            "--health-timeout",
            "300",
            "--env",
            "MESSAGE=new",
            "--",
            "sh",
            "-c",
            held_back,
        ];
        let (_, queued) = scene.try_deploy(WEB_IMAGE, &flags)?;
        await_state(scene, &queued, "health_waiting")?;

        // No replica can be healthy yet, so the deployment is still in that state.
        scene.stop(Service::ControlPlane, Signal::SIGKILL)?;
        let is_new =
            |container: &Container| container.labels["io.coolmesh.deployment"] == queued["deployment_uuid"];
        let new: Vec<_> = scene.containers()?.into_iter().filter(is_new).collect();
        assert_eq!(hosts_of(&new), HOSTS);
        for replica in &new {
            scene.exec(replica, &["touch", "/tmp/go"])?.checked()?;
            eventually("the replica to listen", || scene.fetch(replica, "127.0.0.1"))?;
        }
        scene.expect_served(&HOSTS, &old, "old")?;

        scene.start(Service::ControlPlane)?;
        scene.succeeded(&queued)?;
        assert_eq!(scene.containers()?, new, "the same containers, and no others");
        scene.expect_served(&HOSTS, &new, "new")
    })
}

fn await_state(scene: &Scene, deployment: &Value, state: &str) -> Result<()> {
    let uuid = deployment["deployment_uuid"].as_str().context("the deployment has no uuid")?;
    eventually(&format!("the deployment to be {state}"), || {
        let now = scene.api(&format!("/deployments/{uuid}"), None)?;
        assert_ne!(now["state"], "failed", "{now:#}");
        ensure!(now["state"] == state, "{now:#}");
        Ok(())
    })
}
