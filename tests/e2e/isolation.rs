//! Traffic between containers is denied unless a rule allows it.

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Options, WEB_IMAGE, wait};
use serde_json::json;

use crate::{scene::in_lab, user::hosts_of};

#[test]
fn another_namespace_cannot_reach_the_app_from_its_host_or_any_other() -> Result<()> {
    in_lab(&Options { hosts: 2, ..Options::default() }, |scene| {
        let web = scene.deploy("ours")?;
        let projects = scene.api("/projects", None)?;
        let project = projects[0]["uuid"].as_str().context("there is no project")?;
        let environment = json!({"name": "staging", "namespace": "staging"});
        scene.api(&format!("/projects/{project}/environments"), Some(environment))?;
        let app = json!({
            "name": "stranger", "project_uuid": project, "environment_name": "staging", "replicas": 2,
            "docker_registry_image_name": WEB_IMAGE, "ports_exposes": "80", "instant_deploy": true,
        });
        scene.succeeded(&scene.api("/applications/apply", Some(app))?)?;
        let strangers: Vec<_> =
            scene.containers()?.into_iter().filter(|found| !web.contains(found)).collect();
        assert_eq!(hosts_of(&strangers), hosts_of(&web));

        // Each app reaches itself on both hosts, so silence below is the firewall's doing.
        for app in [&web, &strangers] {
            assert_eq!(scene.fetch(&app[0], app[1].address()?)?.hostname, app[1].hostname);
            assert_eq!(scene.fetch(&app[1], app[0].address()?)?.hostname, app[0].hostname);
        }
        let pairs = web.iter().flat_map(|ours| strangers.iter().map(move |stranger| (ours, stranger)));
        wait::each(pairs.flat_map(|(one, other)| [(one, other), (other, one)]), |(from, to)| {
            ensure!(scene.is_dropped(from, to.address()?)?, "{from:?} reaches {to:?}");
            Ok(())
        })?;
        assert!(scene.resolve(&strangers[0], "web")?.is_empty(), "a short name left its namespace");
        Ok(())
    })
}
