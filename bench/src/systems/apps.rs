//! Applications in a lab, through the REST API.

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Manifest, WEB_IMAGE};
use serde_json::{Value, json};

/// Queues a deployment of the web image at `<name>.test`, with these fields besides.
pub fn queue(lab: &Manifest, name: &str, mut fields: Value) -> Result<Value> {
    fields["name"] = name.into();
    fields["domains"] = format!("{name}.test").into();
    (fields["docker_registry_image_name"], fields["ports_exposes"], fields["instant_deploy"]) =
        (json!(WEB_IMAGE), json!(80), json!(true));
    lab.api("/applications/apply", Some(&fields))
}

/// Waits for the deployment's end, which must be a success. Every step has its own deadline.
pub fn finish(lab: &Manifest, queued: &Value) -> Result<()> {
    let uuid = queued["deployment_uuid"].as_str().context("nothing was queued")?;
    loop {
        let deployment = lab.api(&format!("/deployments/{uuid}?after={}&wait=60", u32::MAX), None)?;
        if !deployment["finished_at"].is_null() {
            ensure!(deployment["status"] == "finished", "a deployment failed: {}", deployment["error"]);
            return Ok(());
        }
    }
}
