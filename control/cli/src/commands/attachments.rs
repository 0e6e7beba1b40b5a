//! `volumes` and `connections`.

use coolmesh_control::types::{Connection, Volume, VolumeId};
use serde_json::json;

use super::find::{self, AppArgs};
use crate::{
    Context,
    client::Client,
    text::{self, Cell},
};

#[derive(clap::Subcommand)]
pub enum Volumes {
    /// List the volumes (the default)
    #[command(alias = "ls")]
    List,
    /// Move a volume that no replica uses to another server, with those that must stay beside it
    Move { uuid: VolumeId, server: String },
    /// Delete a volume that no replica uses, with its data
    #[command(aliases = ["rm", "remove"])]
    Delete { uuid: VolumeId },
}

#[derive(clap::Subcommand)]
pub enum Connections {
    /// List what an app may reach outside its environment
    #[command(alias = "ls")]
    List(AppArgs),
    /// Let an app reach another
    Add {
        #[command(flatten)]
        ends: Ends,
        /// [default: the target's own]
        #[arg(long)]
        port: Option<u16>,
        #[arg(long)]
        udp: bool,
    },
    /// Take that back, and cut what is open
    #[command(aliases = ["rm", "remove"])]
    Delete(Ends),
}

#[derive(clap::Args)]
pub struct Ends {
    #[command(flatten)]
    app: AppArgs,
    /// The other app's name or uuid
    target: String,
    /// Where to look for that
    #[arg(long, value_name = "ENVIRONMENT")]
    target_environment: Option<String>,
}

pub async fn volumes(command: Option<Volumes>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    match command.unwrap_or(Volumes::List) {
        Volumes::List => {
            let volumes: Vec<Volume> = client.get("/volumes").await?;
            console.list(&volumes, &["VOLUME", "APP", "SERVER", "UUID"], |it| {
                let name =
                    format!("{}{}", it.name, if it.is_being_deleted { " (being deleted)" } else { "" });
                vec![
                    Cell::plain(name),
                    Cell::maybe(it.application_name.as_ref()),
                    Cell::plain(&it.server_name),
                    Cell::plain(&it.uuid),
                ]
            });
        }
        Volumes::Move { uuid, server } => {
            let body = json!({"server_uuid": find::server(&client, &server).await?.uuid});
            let begun = client.post(&format!("/volumes/{uuid}/move"), &body).await?;
            super::backups::await_transfer(&client, console, begun, ("the move", "Moved.")).await?;
        }
        Volumes::Delete { uuid } => console.message(&client.delete(&format!("/volumes/{uuid}")).await?),
    }
    Ok(())
}

pub async fn connections(command: Connections, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    let resolve = async |Ends { app, target, target_environment }| {
        let target = find::app(&client, &AppArgs { app: target, environment: target_environment }).await?;
        anyhow::Ok((find::app_path(&client, &app, "connections").await?, target))
    };
    match command {
        Connections::List(app) => {
            let connections: Vec<Connection> =
                client.get(&find::app_path(&client, &app, "connections").await?).await?;
            console.list(&connections, &["TARGET", "ADDRESS", "PROTOCOL", "PORT"], |it| {
                vec![
                    Cell::plain(&it.target_name),
                    Cell::plain(&it.address),
                    Cell::maybe(json!(it.protocol).as_str()),
                    Cell::maybe(it.port),
                ]
            });
        }
        Connections::Add { ends, port, udp } => {
            let (path, target) = resolve(ends).await?;
            let body = json!({"target_uuid": target.uuid, "port": port, "protocol": if udp { "udp" } else { "tcp" }});
            let made: Connection = client.post(&path, &body).await?;
            console.result(&made, |_| format!("It may reach {}.", text::line(&made.address)));
        }
        Connections::Delete(ends) => {
            let (path, target) = resolve(ends).await?;
            let mut connections: Vec<Connection> = client.get(&path).await?;
            connections.retain(|it| it.target_uuid == target.uuid);
            anyhow::ensure!(!connections.is_empty(), "it has no connection to {}", target.name);
            for connection in &connections {
                client.delete(&format!("{path}/{}", connection.uuid)).await?;
            }
            console.result(&connections, |_| {
                format!("Deleted {}.", text::count(connections.len(), "connection"))
            });
        }
    }
    Ok(())
}
