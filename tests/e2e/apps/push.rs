//! From a push to HTTPS.

use std::{fs, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Call, NET, Options, Run, WEB_IMAGE};
use coolmesh_schema::failure::FailureKind;
use serde_json::{Value, json};

use super::{
    forge::{Forge, HTTPS, TOKEN},
    text,
};
use crate::{
    scene::{HOSTS, Scene, eventually, in_lab},
    user::{column, hosts_of},
};

#[test]
fn a_push_is_built_on_one_host_runs_on_three_and_is_served_by_https_on_each() -> Result<()> {
    in_lab(&Options { nat: 1, ..Options::default() }, |scene| {
        let (forge, root) = (Forge::start(scene)?, scene.start_authority(Duration::from_secs(86_400))?);
        scene.point("shop.test", scene.manifest.host("host2")?.address)?;
        let app = json!({
            "name": "shop", "git_repository": HTTPS, "git_branch": "main", "git_token": TOKEN, "ports_exposes": "80",
            "replicas": 3, "domains": "https://shop.test", "env": {"MESSAGE": "canary-of-production"},
        });
        scene.api("/applications/public", Some(app))?;
        forge.notify("shop")?;
        a_ticket_is_needed(scene)?;
        let is_served = |page: &str| {
            HOSTS.iter().try_for_each(|host| {
                let found = scene.curl(host, &root, "--location http://shop.test/")?;
                ensure!(found == page, "{host} serves {found:?}");
                Ok(())
            })
        };

        let dockerfile = format!("FROM {WEB_IMAGE}\nCOPY index.html /www/\n");
        let commit = forge.push("main", &[("Dockerfile", &dockerfile), ("index.html", "first")])?;
        let log = scene.succeeded(&forge.answer()?)?;
        for line in ["Building on host1", "Copied 2 of 2 layers", "from host1 to host3", &commit] {
            assert!(log.contains(line), "{line}: {log}");
        }
        assert_eq!(hosts_of(&scene.containers()?), HOSTS);
        is_served("first")?;
        assert_eq!(
            scene.curl("host1", &root, "-w %{redirect_url} http://shop.test/a?b")?,
            "https://shop.test/a?b"
        );

        forge.push("main", &[("index.html", "second")])?;
        let log = scene.succeeded(&forge.answer()?)?;
        assert_eq!(log.matches("Copied 1 of 2 layers").count(), 2, "{log}");
        is_served("second")?;

        scene.run(NET, &["git", "-C", "/var/lib/git/shop.git", "config", "webhook.secret", "guessed"])?;
        forge.push("main", &[("index.html", "third")])?;
        assert_eq!(
            column(&scene.cli("webhook deliveries shop")?, "outcome"),
            ["accepted", "accepted", "rejected"]
        );

        let back = scene.cli("rollback shop")?;
        assert!(back["commit"] == commit && !text(&back["logs"]).contains("Building"), "{back:#}");
        is_served("first")?;
        let authority = fs::read_to_string(scene.dir().join("nodes/net/daemons/pebble.log"))?;
        assert_eq!(authority.matches("Issued certificate").count(), 1, "{authority}");

        a_preview_stands_apart(scene, &forge)?;
        assert!(!scene.log_tails(usize::MAX).contains("canary"), "a secret reached a log");
        Ok(())
    })
}

fn a_preview_stands_apart(scene: &Scene, forge: &Forge) -> Result<()> {
    scene.api(
        "/applications/apply",
        Some(
            json!({"name": "shop", "is_preview_deployments_enabled": true, "is_force_https_enabled": false}),
        ),
    )?;
    scene.cli("env set shop --preview MESSAGE=preview")?;
    forge.push("feature", &[("index.html", "proposed")])?;
    let (production, hook) = (scene.containers()?, scene.cli("webhook show shop")?);
    let deliver = |action: &str| -> Result<Value> {
        let attributes = json!({
            "action": action, "iid": 7, "source_branch": "feature", "target_branch": "main", "source_project_id": 1, "target_project_id": 1,
        });
        let mut curl = Command::new("curl");
        curl.env_clear().args([
            "-sS",
            "--max-time",
            "30",
            "-H",
            "X-Gitlab-Event: Merge Request Hook",
            "-H",
            "@-",
            text(&hook["url"]),
        ]);
        curl.args(["--json", &json!({"object_attributes": attributes}).to_string()]);
        Ok(serde_json::from_str(&curl.feed(&format!("X-Gitlab-Token: {}", text(&hook["secret"])))?)?)
    };
    scene.point("7.shop.test", scene.manifest.host("host1")?.address)?;
    scene.succeeded(&deliver("open")?)?;
    assert_eq!(scene.page("7.shop.test", "/")?, "proposed");

    let preview =
        scene.containers()?.into_iter().find(|it| !production.contains(it)).context("it has no container")?;
    assert_eq!(scene.fetch(&preview, "shop")?.message, "preview", "its own name means itself");
    assert!(scene.is_dropped(&preview, production[0].address()?)?);
    deliver("close")?;
    eventually("the preview to go", || {
        ensure!(scene.containers()? == production && scene.page("7.shop.test", "/").is_err());
        Ok(())
    })
}

fn a_ticket_is_needed(scene: &Scene) -> Result<()> {
    let [holder, asker] = [0, 1].map(|index| scene.manifest.hosts[index].id());
    let digest = format!("sha256:{}", "0".repeat(64));
    let fetch = json!({"type": "images.fetch", "host": holder?, "ticket": "guessed", "digest": digest, "image": "localhost/a:1"});
    scene.flux()?.send(&Call::new(asker?, fetch))?.refused(FailureKind::NotFound, "")
}
