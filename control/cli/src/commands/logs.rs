//! `logs`.

use coolmesh_control::types::{LogLine, Logs};

use super::find::{self, AppArgs};
use crate::{Console, Context, client::Client, console::AlreadyReported, text};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    app: AppArgs,
    /// How many lines of each replica; 0 is all
    #[arg(long, short = 'n', alias = "tail", default_value_t = 100, value_name = "N")]
    lines: u32,
    /// Start each line with its time
    #[arg(long, short)]
    timestamps: bool,
    /// Go on printing, through restarts and rollouts. With --json, an object a line
    #[arg(long, short)]
    follow: bool,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    let app = find::app(&client, &args.app).await?;
    if args.follow {
        let path = format!("/applications/{}/logs/follow?lines={}", app.uuid, args.lines);
        return client.follow(&path, |line| print(&line, args.timestamps, console)).await;
    }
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

/// Says whether anybody is still reading.
fn print(line: &LogLine, with_time: bool, console: &Console) -> bool {
    let time = if with_time { format!("{} ", line.timestamp) } else { String::new() };
    let plain = format!("[{}] {time}{}\n", line.container, line.text);
    let shown = match console.json {
        true => text::json(&serde_json::json!(line).to_string()) + "\n",
        false if console.stdout_is_terminal() => text::lines(&plain),
        false => plain,
    };
    console.pass(shown.as_bytes(), false)
}
