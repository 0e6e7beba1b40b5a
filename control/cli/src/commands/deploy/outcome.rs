//! Waits for a deployment of any kind, and says what came of it.

use std::time::{Duration, Instant};

use anyhow::Context as _;
use coolmesh_control::types::{Application, Deployment, DeploymentId, State};
use serde::Serialize;

use super::follow;
use crate::{
    Console,
    client::Client,
    commands::apps,
    console::AlreadyReported,
    text::{self, Palette, Tone},
};

#[derive(clap::Args)]
pub struct Wait {
    /// Queue the deployment, and do not wait for it
    #[arg(long, short)]
    detach: bool,
    /// Stop waiting after this long; the deployment goes on
    #[arg(long, default_value_t = 1800, value_name = "SECS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    deployment: Deployment,
    urls: Vec<String>,
}

impl Wait {
    /// Fails unless the deployment succeeds. `doing` stands before the app's name.
    pub async fn report(
        &self,
        client: &Client,
        console: &Console,
        doing: &str,
        (name, domains): (&str, Option<&str>),
        id: &DeploymentId,
    ) -> anyhow::Result<()> {
        let (started, palette) = (Instant::now(), console.palette());
        let deployment = if self.detach {
            let deployment = client.get(&format!("/deployments/{id}")).await;
            deployment.with_context(|| format!("deployment {id} is queued, but cannot be read"))?
        } else {
            let which = palette.paint(Tone::Faint, &format!("(deployment {id})"));
            console.progress(&format!("{doing} {} {which}", palette.paint(Tone::Strong, name)));
            self.follow(client, console, id).await?
        };
        let took = started.elapsed();
        // This only adds to the summary, so the outcome does not depend on it.
        let app: Option<Application> =
            client.get(&format!("/applications/{}", deployment.application_uuid)).await.ok();
        let report = Report {
            deployment,
            urls: client.login.app_urls(app.as_ref().map_or(domains, |app| app.fqdn.as_deref())),
        };
        if self.detach {
            console.result(&report, |palette| {
                format!("Queued deployment {id} of {}.", palette.paint(Tone::Strong, name))
            });
            return Ok(());
        }
        if report.deployment.state.is_success() {
            console.result(&report, |palette| summary(&report, app.as_ref(), took, palette));
            return Ok(());
        }
        console.result(&report, |_| String::new());
        let cause = report.deployment.error.as_deref().unwrap_or("no cause was recorded");
        let how = if report.deployment.state == State::Failed { "failed" } else { "did not finish" };
        console.error(&format!("the deployment of {name} {how}: {cause}"));
        if let Some(release) =
            app.filter(|app| app.replica_status.iter().any(|it| it.serving)).and_then(|app| app.release)
        {
            console.note(&format!("release {release} keeps serving"));
        }
        Err(AlreadyReported.into())
    }

    /// Shows its log as it grows, or with `--detach` gives it as it stands.
    pub async fn follow(
        &self,
        client: &Client,
        console: &Console,
        id: &DeploymentId,
    ) -> anyhow::Result<Deployment> {
        if self.detach {
            return Ok(client.get(&format!("/deployments/{id}")).await?);
        }
        follow::until_ended(client, id, Duration::from_secs(self.timeout.into()), console).await
    }
}

fn summary(
    Report { deployment, urls }: &Report,
    app: Option<&Application>,
    took: Duration,
    palette: Palette,
) -> String {
    let start = format!(
        "{} {}",
        palette.paint(Tone::Good, "✓"),
        palette.paint(Tone::Strong, &deployment.application_name)
    );
    if deployment.state == State::Stopped {
        return format!("{start} has stopped");
    }
    let replicas =
        app.map(|app| format!(", {}", text::count(app.replica_status.len(), "replica"))).unwrap_or_default();
    let mut summary = format!(
        "{start} is running: release {}{replicas}, in {:.1} s",
        deployment.release,
        took.as_secs_f64()
    );
    for url in urls {
        summary += &format!("\n  {}", palette.paint(Tone::Strong, url));
    }
    if let Some(app) = app.filter(|app| urls.is_empty() && !app.ports_exposes.is_empty()) {
        summary += &format!("\n  It has no domain. Containers reach it at {}", apps::internal_name(app));
    }
    summary
}
