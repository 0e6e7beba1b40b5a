//! `nodes`.

use coolmesh_control::types::ControlNode;

use crate::{
    Context,
    client::Client,
    text::{Cell, Tone},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the control nodes (the default)
    #[command(alias = "ls")]
    List,
    /// Have hosts and other nodes forget one that has stopped
    #[command(aliases = ["rm", "delete"])]
    Remove {
        /// As the list shows it
        address: String,
    },
}

pub async fn run(command: Option<Command>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    let nodes: Vec<ControlNode> = client.get("/control-nodes").await?;
    match command.unwrap_or(Command::List) {
        Command::List => console.list(&nodes, &["NODE", "STATE", "VERSION", "EPOCH"], |node| {
            let state = match (node.is_leader, node.is_alive) {
                (true, _) => Cell::new(Tone::Good, "leader"),
                (_, true) => Cell::plain("standby"),
                _ => Cell::new(Tone::Bad, "down"),
            };
            vec![
                Cell::new(Tone::Strong, &node.address),
                state,
                Cell::plain(&node.version),
                Cell::maybe(node.epoch),
            ]
        }),
        Command::Remove { address } => {
            anyhow::ensure!(
                nodes.iter().any(|node| node.address == address),
                "there is no control node {address:?}"
            );
            console.message(&client.delete(&format!("/control-nodes/{address}")).await?);
        }
    }
    Ok(())
}
