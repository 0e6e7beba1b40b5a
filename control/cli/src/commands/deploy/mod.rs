//! `deploy`. The control plane does the work, so a deployment goes on when this command is interrupted.

mod args;
mod follow;

use std::time::{Duration, Instant};

use anyhow::Context as _;
use coolmesh_control::api::types::{Application, ApplicationSaved, Deployment, State};
use serde::Serialize;

pub use self::args::Args;
use super::{apps, find};
use crate::{
    Context,
    client::Client,
    console::AlreadyReported,
    text::{self, Tone},
};

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    deployment: Deployment,
    urls: Vec<String>,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<()> {
    let mut input = args.input(|name| std::env::var(name).ok())?;
    let (client, console) = (Client::current(context)?, &context.console);
    if let Some(name) = &args.environment {
        let environment = find::environment(&client, name).await?;
        input.project_uuid = Some(environment.project_uuid.to_string());
        input.environment_uuid = Some(environment.uuid.to_string());
    }
    let started = Instant::now();
    let saved: ApplicationSaved = client.post("/applications/apply", &input).await?;
    let id = saved.deployment_uuid.context("the app was saved, but no deployment was queued")?;
    let urls = client.login.app_urls(saved.domains.as_deref());

    if args.detach {
        let deployment = client.get(&format!("/deployments/{id}")).await;
        let deployment =
            deployment.with_context(|| format!("deployment {id} is queued, but cannot be read"))?;
        console.result(&Report { deployment, urls }, |palette| {
            format!("Queued deployment {id} of {}.", palette.paint(Tone::Strong, &args.name))
        });
        return Ok(());
    }

    let palette = console.palette();
    console.progress(&format!(
        "{} {} {}",
        if saved.created { "Creating" } else { "Updating" },
        palette.paint(Tone::Strong, &args.name),
        palette.paint(Tone::Faint, &format!("(deployment {id})"))
    ));
    let deployment =
        follow::until_ended(&client, &id, Duration::from_secs(args.timeout.into()), console).await?;
    let took = started.elapsed();
    // This only adds to the summary, so the outcome does not depend on it.
    let app: Option<Application> = client.get(&format!("/applications/{}", saved.uuid)).await.ok();
    let report = Report { deployment, urls };

    if report.deployment.state == State::Failed {
        console.result(&report, |_| String::new());
        let cause = report.deployment.error.as_deref().unwrap_or("no cause was recorded");
        console.error(&format!("the deployment of {} failed: {cause}", args.name));
        if let Some(release) = app.filter(is_serving).and_then(|app| app.release) {
            console.note(&format!("release {release} keeps serving"));
        }
        return Err(AlreadyReported.into());
    }
    console.result(&report, |palette| {
        let replicas =
            app.as_ref().map(|app| format!(", {}", text::count(app.replica_status.len(), "replica")));
        let mut summary = format!(
            "{} {} is running: release {}{}, in {:.1} s",
            palette.paint(Tone::Good, "✓"),
            palette.paint(Tone::Strong, &args.name),
            report.deployment.release,
            replicas.unwrap_or_default(),
            took.as_secs_f64()
        );
        for url in &report.urls {
            summary += &format!("\n  {}", palette.paint(Tone::Strong, url));
        }
        if let Some(app) = app.filter(|_| report.urls.is_empty()) {
            summary += &format!("\n  It has no domain. Containers reach it at {}", apps::internal_name(&app));
        }
        summary
    });
    Ok(())
}

fn is_serving(app: &Application) -> bool {
    app.replica_status.iter().any(|replica| replica.serving)
}
