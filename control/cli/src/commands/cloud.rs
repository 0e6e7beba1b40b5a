//! `cloud`.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context as _, bail, ensure};
use coolmesh_control::types::{CloudAccount, CloudLocation, CloudPhase, CloudServer, CloudSize};
use serde_json::json;

use super::{deploy::pairs, find};
use crate::{
    Context,
    client::{Client, given},
    files,
    text::{self, Cell},
};

const WAIT_LIMIT: Duration = Duration::from_mins(30);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the team's cloud servers (the default)
    #[command(alias = "ls")]
    List,
    /// List the team's accounts at providers
    Accounts,
    /// Store a provider's token, or replace an account's. It is tried first
    Connect {
        #[arg(value_parser = ["hetzner", "digitalocean"])]
        provider: String,
        /// - is standard input
        #[arg(long, value_name = "FILE")]
        token_file: PathBuf,
        /// The account's name here [default: the provider's]
        #[arg(long)]
        name: Option<String>,
    },
    /// Forget an account's token
    Disconnect {
        account: String,
        /// Even if it has servers, which stay, and are then yours to delete at the provider
        #[arg(long)]
        force: bool,
    },
    /// List where servers can be
    Locations(Account),
    /// List the sizes on offer
    Sizes(Account),
    /// Order a server, and wait until it has joined
    Create(Box<Create>),
    /// Drain a server, and then delete it at the provider
    Destroy {
        /// Its name or uuid
        server: String,
        /// At once, with whatever it runs and holds
        #[arg(long)]
        force: bool,
        #[arg(long)]
        no_wait: bool,
    },
}

#[derive(clap::Args)]
pub struct Account {
    /// Its name or uuid, if the team has several
    #[arg(long)]
    account: Option<String>,
}

#[derive(clap::Args)]
pub struct Create {
    /// Also its host name
    name: String,
    #[arg(long)]
    location: String,
    #[arg(long)]
    size: String,
    #[command(flatten)]
    account: Account,
    /// The provider's name for a Debian or Ubuntu image [default: Debian 12]
    #[arg(long)]
    image: Option<String>,
    /// A key that the provider holds: its name at Hetzner, or its fingerprint at DigitalOcean. Repeat for more
    #[arg(long, value_name = "KEY")]
    ssh_key: Vec<String>,
    /// Have it offer to build images
    #[arg(long)]
    builder: bool,
    /// [default: its location]
    #[arg(long)]
    region: Option<String>,
    /// Repeat for more
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// The cluster's uuid, if the team has several
    #[arg(long, value_name = "UUID")]
    cluster: Option<String>,
    #[arg(long)]
    no_wait: bool,
}

pub async fn run(command: Option<Command>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    match command.unwrap_or(Command::List) {
        Command::List => {
            let all: Vec<CloudServer> = client.get("/cloud/servers").await?;
            console.list(&all, &["SERVER", "STATE", "LOCATION", "SIZE", "ADDRESS"], |it| {
                let cells = [&it.name, &state(it), &it.location, &it.size].map(Cell::plain);
                cells.into_iter().chain([Cell::maybe(it.address.as_ref())]).collect()
            });
        }
        Command::Accounts => {
            let all: Vec<CloudAccount> = client.get("/cloud/accounts").await?;
            console.list(&all, &["ACCOUNT", "PROVIDER"], |it| {
                [&it.name, it.provider.name()].map(Cell::plain).into()
            });
        }
        Command::Connect { provider, token_file, name } => {
            let body = json!({"name": name.as_ref().unwrap_or(&provider), "provider": provider, "token": files::secret(Some(token_file))?});
            let saved: CloudAccount = client.post("/cloud/accounts", &body).await?;
            console.result(&saved, |_| "Saved. `coolmesh cloud sizes` lists what you can order.".into());
        }
        Command::Disconnect { account, force } => {
            let uuid = Account { account: Some(account) }.find(&client).await?.uuid;
            console.message(&client.delete(&format!("/cloud/accounts/{uuid}?force={force}")).await?);
        }
        Command::Locations(account) => {
            let all: Vec<CloudLocation> = client
                .get(&format!("/cloud/accounts/{}/locations", account.find(&client).await?.uuid))
                .await?;
            console.list(&all, &["LOCATION", "IS"], |it| [&it.name, &it.description].map(Cell::plain).into());
        }
        Command::Sizes(account) => {
            let all: Vec<CloudSize> =
                client.get(&format!("/cloud/accounts/{}/sizes", account.find(&client).await?.uuid)).await?;
            console.list(&all, &["SIZE", "CPUS", "MIB", "DISK GB", "A MONTH", "LOCATIONS"], |it| {
                let [cpus, memory, disk] = [it.cpus, it.memory_mib, it.disk_gb].map(Cell::plain);
                let price = Cell::maybe(it.monthly_price.map(|price| format!("{price:.2}")));
                vec![Cell::plain(&it.name), cpus, memory, disk, price, Cell::plain(it.locations.join(" "))]
            });
        }
        Command::Create(args) => create(&client, context, *args).await?,
        Command::Destroy { server, force, no_wait } => {
            let names = |it: &CloudServer| [it.name.clone(), it.uuid.to_string()];
            let server = find::named(("cloud server", &server), client.get("/cloud/servers").await?, names)?;
            let mut said = client.delete(&format!("/cloud/servers/{}?force={force}", server.uuid)).await?;
            if !no_wait {
                let kept = follow(&client, context, &server, |it| !it.is_doomed).await?;
                ensure!(kept.is_none(), "somebody has ended the drain of {}, so it stays", server.name);
                said.message = format!("{} is destroyed.", server.name);
            }
            console.message(&said);
        }
    }
    Ok(())
}

async fn create(client: &Client, context: &Context, args: Create) -> anyhow::Result<()> {
    let body = json!({
        "account_uuid": args.account.find(client).await?.uuid, "name": args.name, "location": args.location, "size": args.size,
        "image": args.image, "ssh_keys": args.ssh_key, "builder": args.builder, "region": args.region,
        "labels": pairs("--label", &args.label)?, "cluster_uuid": args.cluster,
    });
    let mut server: CloudServer = client.post("/cloud/servers", &given(body)).await?;
    if !args.no_wait {
        let has_ended = |it: &CloudServer| matches!(it.phase, CloudPhase::Ready | CloudPhase::Failed);
        server = follow(client, context, &server, has_ended).await?.context("somebody has destroyed it")?;
    }
    let (name, state) = (&server.name, state(&server));
    ensure!(
        server.phase != CloudPhase::Failed,
        "{name} {state}. `coolmesh cloud destroy {name}` clears it away"
    );
    context.console.result(&server, |_| text::line(&format!("{name} is {state}.")));
    Ok(())
}

/// `None` once it is gone.
async fn follow(
    client: &Client,
    context: &Context,
    server: &CloudServer,
    has_ended: impl Fn(&CloudServer) -> bool,
) -> anyhow::Result<Option<CloudServer>> {
    let (start, mut shown) = (Instant::now(), String::new());
    while start.elapsed() < WAIT_LIMIT {
        match client.get::<Vec<CloudServer>>("/cloud/servers").await {
            Err(error) if error.is_transient() => {}
            all => match all?.into_iter().find(|it| it.uuid == server.uuid) {
                Some(now) if !has_ended(&now) => {
                    if std::mem::replace(&mut shown, state(&now)) != shown {
                        context.console.progress(&text::line(&shown));
                    }
                }
                last => return Ok(last),
            },
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    bail!("it is still {shown}; that goes on, and `coolmesh cloud` shows how far it is")
}

fn state(server: &CloudServer) -> String {
    let is_draining = server.is_doomed && server.phase != CloudPhase::Destroying;
    let word = if is_draining { "draining" } else { server.phase.name() };
    server.problem.as_ref().map_or(word.into(), |problem| format!("{word}: {problem}"))
}

impl Account {
    async fn find(&self, client: &Client) -> anyhow::Result<CloudAccount> {
        let mut all: Vec<CloudAccount> = client.get("/cloud/accounts").await?;
        if let Some(name) = &self.account {
            return find::named(("cloud account", name), all, |it| [it.name.clone(), it.uuid.to_string()]);
        }
        ensure!(all.len() <= 1, "the team has several accounts; choose one with --account");
        all.pop().context("the team has no account at a provider; add one with `coolmesh cloud connect`")
    }
}
