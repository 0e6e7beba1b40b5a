//! An application's whole life: from its source to HTTPS, and back to an earlier release.

mod builds;
mod databases;
mod forge;
mod guard;
mod lifecycle;
mod nixpacks;
mod push;
mod routing;
mod sabotage;
mod stacks;
mod teams;

use std::fs;

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Finished, Run, drills::text, http::Request};
use serde_json::Value;
use tempfile::TempDir;

use crate::scene::{Scene, hosts, until};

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
}
