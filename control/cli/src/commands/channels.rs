//! `channels`.

use coolmesh_control::types::{Channel, Topic};
use serde_json::{Value, json};

use super::find;
use crate::{
    Context,
    client::{Client, given},
    text::{self, Cell, Tone},
};

fn topics() -> Vec<&'static str> {
    [Topic::DeploymentSucceeded].into_iter().chain(Topic::PROBLEMS).map(Topic::name).collect()
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the channels (the default)
    #[command(alias = "ls")]
    List,
    /// Add a channel. Its URL, or Telegram's bot token, is read from standard input
    Add {
        #[arg(value_parser = ["email", "slack", "discord", "telegram", "webhook"])]
        kind: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change a channel
    Set {
        #[command(flatten)]
        settings: Settings,
        /// Read a new URL, or bot token, from standard input
        #[arg(long)]
        secret: bool,
    },
    /// Send a test, and whatever waits
    Test { name: String },
    /// Delete a channel
    #[command(aliases = ["rm", "remove"])]
    Delete { name: String },
}

#[derive(clap::Args)]
pub struct Settings {
    name: String,
    /// What it is told of [default: all but deployment_succeeded]
    #[arg(long, value_delimiter = ',', value_parser = topics())]
    topics: Option<Vec<String>>,
    /// For email: the recipients, with commas between
    #[arg(long, value_name = "EMAILS")]
    to: Option<String>,
    /// For Telegram
    #[arg(long, allow_hyphen_values = true)]
    chat_id: Option<String>,
}

pub async fn run(command: Option<Command>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    let named = async |name: &str| {
        find::named(("channel", name), client.get("/channels").await?, |it: &Channel| {
            [it.name.clone(), it.uuid.to_string()]
        })
    };
    match command.unwrap_or(Command::List) {
        Command::List => {
            let channels: Vec<Channel> = client.get("/channels").await?;
            console.list(&channels, &["CHANNEL", "KIND", "TO", "WAITING", "LAST SENT", "PROBLEM"], |it| {
                let [name, kind, to, waiting] =
                    [&it.name, it.kind.name(), &it.destination, &it.waiting.to_string()].map(Cell::plain);
                vec![
                    name,
                    kind,
                    to,
                    waiting,
                    Cell::maybe(it.last_sent_at.as_ref()),
                    Cell::new(Tone::Bad, it.last_error.as_deref().unwrap_or_default()),
                ]
            });
        }
        Command::Add { kind, settings } => {
            let mut body = settings.body(Some(&kind), context)?;
            (body["kind"], body["name"]) = (kind.into(), settings.name.into());
            let made: Channel = client.post("/channels", &body).await?;
            console.result(&made, |_| match &made.signing_secret {
                Some(secret) => {
                    text::line(&format!("Added. Its requests are signed with {}", secret.expose()))
                }
                None => "Added.".into(),
            });
        }
        Command::Set { settings, secret } => {
            let channel = named(&settings.name).await?;
            let body = settings.body(secret.then(|| channel.kind.name()), context)?;
            console.result(
                &client.patch::<Channel>(&format!("/channels/{}", channel.uuid), &body).await?,
                |_| "Saved.".into(),
            );
        }
        Command::Test { name } => console.message(
            &client.post(&format!("/channels/{}/test", named(&name).await?.uuid), &json!({})).await?,
        ),
        Command::Delete { name } => {
            console.message(&client.delete(&format!("/channels/{}", named(&name).await?.uuid)).await?)
        }
    }
    Ok(())
}

impl Settings {
    /// With a kind, that kind's secret is asked for.
    fn body(&self, kind: Option<&str>, context: &Context) -> anyhow::Result<Value> {
        let mut body = given(json!({"topics": self.topics, "recipients": self.to, "chat_id": self.chat_id}));
        match kind {
            Some("telegram") => body["bot_token"] = context.console.ask_secret("Bot token: ")?.into(),
            None | Some("email") => {}
            Some(_) => body["url"] = context.console.ask_secret("URL: ")?.into(),
        }
        Ok(body)
    }
}
