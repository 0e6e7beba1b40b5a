//! Schemathesis against the API, in the lab, where no URL that it makes up leads anywhere.

use std::{env, fs, time::Duration};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{CONTROL, Options, Run};
use serde_json::{Value, json};

use crate::scene::{Scene, in_lab, tools};

/// Streams have no end, and the settings, like what deletes, could spoil the rest of the run.
const LAST: &str = r"/follow$|^/installation/settings$";

/// The served document, with the ids of real things as the valid values of each part of a path.
fn document(scene: &Scene) -> Result<Value> {
    let app = scene.api("/applications", None)?[0].take();
    let (own, project) =
        (format!("/applications/{}", app["uuid"].as_str().context("no app")?), scene.api("/projects", None)?);
    let make = |path: &str, body: Value| scene.api(path, Some(body));
    let invitation = make("/team/invitations", json!({"email": "user@example.test", "role": "viewer"}))?;
    let user =
        make("/auth/register", json!({"secret": invitation["secret"], "password": "a long password"}))?;
    let ids = json!({
        "app": app["uuid"], "project": project[0]["uuid"], "environment": "production", "cluster": app["cluster_uuid"],
        "server": app["replica_status"][0]["server_uuid"], "team": "1", "user": user["user"]["id"].to_string(),
        "deployment": scene.api(&format!("/deployments{own}"), None)?["deployments"][0]["deployment_uuid"],
        "variable": make("/team/envs", json!({"key": "A", "value": "b"}))?["uuid"],
        "key": make("/security/keys", json!({}))?["uuid"],
        "token": make("/tokens", json!({"name": "x", "abilities": ["read"]}))?["id"].to_string(),
        "channel": make("/channels", json!({"name": "x", "kind": "slack", "url": "http://198.51.100.1:9/"}))?["uuid"],
        "task": make(&format!("{own}/scheduled-tasks"), json!({"name": "x", "command": "true", "frequency": "yearly"}))?["uuid"],
    });
    let mut document = scene.api("/openapi.json", None)?;
    let paths = document["paths"].as_object_mut().context("it has no paths")?.values_mut();
    for operation in paths.filter_map(Value::as_object_mut).flat_map(|path| path.values_mut()) {
        let is_open = operation["security"] == json!([]);
        let parameters = operation["parameters"].as_array_mut().context("it has no parameters")?;
        for parameter in parameters.iter_mut().filter(|it| it["in"] == "path") {
            if let Some(id) = parameter["name"].as_str().and_then(|name| ids.get(name)) {
                parameter["schema"]["enum"] = json!([id]);
            }
        }
        // From one address, most of these would meet only the limit.
        let anywhere = json!({"name": "X-Forwarded-For", "in": "header", "required": true, "schema": {"type": "string", "format": "ipv4"}});
        parameters.extend(is_open.then_some(anywhere));
    }
    Ok(document)
}

/// `FUZZ` replaces the flags that keep it short.
#[test]
fn schemathesis_finds_no_server_error_and_no_answer_that_the_document_lacks() -> Result<()> {
    in_lab(&Options { hosts: 1, ..Options::default() }, |scene| {
        scene.deploy("fuzzed")?;
        scene.json(&["settings", "--trusted-proxies", "198.51.100.0/24"])?;
        fs::write(scene.path(CONTROL, "/var/lib/openapi.json")?, document(scene)?.to_string())?;
        let tools = tools()?;
        let effort = env::var("FUZZ").unwrap_or("--phases fuzzing --max-examples 8 --seed 1".into());
        let script = format!(
            r#"cd /var/lib; nice "$0" run openapi.json --url "$COOLMESH_URL/api/v1" -H "Authorization: Bearer $COOLMESH_TOKEN" \
                --checks not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance \
                --suppress-health-check all --no-color --request-timeout 60 {effort} "$@""#
        );
        for selection in [
            &["--exclude-path-regex", LAST, "--exclude-method", "DELETE"][..],
            &["--include-method", "DELETE", "--include-path", "/installation/settings"],
        ] {
            let mut fuzzer = scene.on(CONTROL, "sh")?;
            let ran = fuzzer
                .args(["-ec", &script])
                .arg(tools.join("python/bin/schemathesis"))
                .args(selection)
                .finish_within(Duration::from_secs(1800))?;
            println!("{}", ran.stdout);
            ensure!(ran.status.success() && ran.stdout.contains(" generated, "), "{}", ran.stderr);
        }
        // So it was let in to the end.
        scene.api("/team", None).map(drop)
    })
}
