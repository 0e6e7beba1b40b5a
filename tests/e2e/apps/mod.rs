//! An application's whole life: from its source to HTTPS, and back to an earlier release.

mod builds;
mod databases;
mod forge;
mod guard;
mod lifecycle;
mod push;
mod routing;
mod sabotage;
mod stacks;
mod teams;

use std::{fs, time::Duration};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Finished, Options, Run, http::Request, wait};
use serde_json::Value;
use tempfile::TempDir;

use crate::scene::{Scene, eventually};

fn hosts(hosts: usize) -> Options {
    Options { hosts, ..Options::default() }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn until(what: &str, holds: impl Fn() -> Result<bool>) -> Result<()> {
    eventually(what, || holds()?.then_some(()).context("it is not so"))
}

/// A user's project.
fn folder(files: &[(&str, &str)]) -> Result<TempDir> {
    let dir = tempfile::tempdir()?;
    for (name, content) in files {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().context("it has no folder")?)?;
        fs::write(path, content)?;
    }
    Ok(dir)
}

/// Splits at spaces, but for what stands in single quotes.
fn words(line: &str) -> Vec<&str> {
    let parts = line.split('\'').enumerate();
    parts
        .flat_map(|(index, part)| if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() })
        .collect()
}

impl Scene {
    /// A command of the CLI that must succeed.
    fn cli(&self, line: &str) -> Result<Value> {
        self.json(&words(line))
    }

    fn try_cli(&self, line: &str) -> Result<Finished> {
        self.coolmesh(&words(line))?.finish()
    }

    /// A command that must fail, and say this.
    fn refuses(&self, line: &str, cause: &str) -> Result<String> {
        let Finished { status, stderr, .. } = self.try_cli(line)?;
        ensure!(
            !status.success() && stderr.contains(cause),
            "`{line}` did not fail with {cause:?}:\n{stderr}"
        );
        Ok(stderr)
    }

    fn page(&self, domain: &str, path: &str) -> Result<String> {
        let ingress = self.manifest.hosts[0].ingress.context("it has no ingress")?;
        Ok(Request::get(domain, path).send(ingress)?.checked()?.body)
    }

    /// On the host itself, and trusting only `root`.
    fn curl(&self, host: &str, root: &str, arguments: &str) -> Result<String> {
        fs::write(self.path(host, "/var/lib/root.crt")?, root)?;
        let own = format!(
            "curl -sSf --max-time 20 --cacert /var/lib/root.crt --connect-to ::{}:",
            self.manifest.host(host)?.address
        );
        self.run(host, &words(&format!("{own} {arguments}")))
    }

    /// Waits for the end of the deployment that a reply names.
    fn ended(&self, queued: &Value) -> Result<Value> {
        let uuid =
            queued["deployment_uuid"].as_str().with_context(|| format!("nothing was queued: {queued}"))?;
        wait::until("the deployment to end", Duration::from_secs(180), || {
            let now = self.api(&format!("/deployments/{uuid}"), None)?;
            ensure!(!now["finished_at"].is_null(), "{now:#}");
            Ok(now)
        })
    }

    /// Gives its log.
    fn succeeded(&self, queued: &Value) -> Result<String> {
        let ended = self.ended(queued)?;
        ensure!(ended["state"] == "running", "{ended:#}");
        Ok(text(&ended["logs"]).into())
    }
}
