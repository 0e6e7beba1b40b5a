//! `audit`.

use coolmesh_control::types::AuditEntry;

use crate::{
    Context,
    client::{Client, with_query},
    text::{Cell, Tone},
};

#[derive(clap::Args)]
pub struct Args {
    /// Text to look for anywhere in a row
    search: Option<String>,
    /// A user's address, console, webhook, server or anonymous
    #[arg(long)]
    actor: Option<String>,
    /// An action, or its start, such as `application.`
    #[arg(long)]
    action: Option<String>,
    /// An id or a name
    #[arg(long)]
    resource: Option<String>,
    /// Only what was refused
    #[arg(long)]
    denied: bool,
    /// A date, or a time in RFC 3339
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Only rows older than the one with this id, for the next page
    #[arg(long, value_name = "ID")]
    before: Option<u64>,
    /// Sign-ins, accounts and settings, in place of the team's rows
    #[arg(long)]
    installation: bool,
    /// Write every row that fits, as a line of JSON each
    #[arg(long, conflicts_with_all = ["before", "json"])]
    export: bool,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    let path = [
        if args.installation { "/installation" } else { "" },
        "/audit",
        if args.export { "/export" } else { "" },
    ];
    let filters = [
        ("search", args.search),
        ("actor", args.actor),
        ("action", args.action),
        ("resource", args.resource),
        ("is_denied", args.denied.then(|| "true".into())),
        ("since", args.since),
        ("until", args.until),
        ("before", args.before.map(|id| id.to_string())),
    ];
    let path = with_query(&path.concat(), filters);
    if args.export {
        return client.download(&path, |bytes| console.pass(bytes, false)).await;
    }
    console.list(
        &client.get::<Vec<AuditEntry>>(&path).await?,
        &["ID", "TIME", "WHO", "FROM", "ACTION", "ON", "FIELDS"],
        |it| {
            let action = if it.is_denied {
                Cell::new(Tone::Bad, format!("{} (denied)", it.action))
            } else {
                Cell::plain(&it.action)
            };
            let on = if it.resource_name.is_empty() { &it.resource } else { &it.resource_name };
            let fields = Vec::from_iter(it.changes.keys().take(4).map(String::as_str)).join(",")
                + if it.changes.len() > 4 { ",…" } else { "" };
            let [id, time, who, from, on, fields] =
                [&it.id.to_string(), &it.created_at, &it.actor, &it.address, on, &fields].map(Cell::plain);
            vec![id, time, who, from, action, on, fields]
        },
    );
    Ok(())
}
