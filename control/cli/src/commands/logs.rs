//! `logs`.

use coolmesh_control::api::types::Logs;

use super::find::{self, AppArgs};
use crate::{Context, client::Client, console::AlreadyReported, text};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    app: AppArgs,
    /// How many lines of each replica
    #[arg(long, short = 'n', alias = "tail", default_value_t = 100, value_name = "N")]
    lines: u32,
    /// Start each line with its time
    #[arg(long, short)]
    timestamps: bool,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    let app = find::app(&client, &args.app).await?;
    let query = format!("lines={}&show_timestamps={}", args.lines, args.timestamps);
    let logs: Logs = client.get(&format!("/applications/{}/logs?{query}", app.uuid)).await?;

    console.result(&logs, |_| {
        let lines = logs.logs.strip_suffix('\n').unwrap_or(&logs.logs);
        // A file or a pipe gets what the app wrote.
        if console.stdout_is_terminal() { text::lines(lines) } else { lines.into() }
    });
    for replica in &logs.replicas {
        if let Some(error) = &replica.error {
            console.note(&format!("no logs from {} on {}: {error}", replica.container, replica.server_name));
        }
    }
    if !logs.replicas.is_empty() && logs.replicas.iter().all(|replica| replica.error.is_some()) {
        return Err(AlreadyReported.into());
    }
    Ok(())
}
