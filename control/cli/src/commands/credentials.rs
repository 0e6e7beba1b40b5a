//! `registries`, `keys`, `certificates` and `rotate-key`.

use std::path::PathBuf;

use coolmesh_control::types::{Certificate, CertificateId, Certificates, Message, PrivateKey, Registry};
use serde_json::{Value, json};

use super::find;
use crate::{
    Context,
    client::Client,
    files,
    text::{self, Cell, Tone},
};

#[derive(clap::Subcommand)]
pub enum Registries {
    /// List the logins (the default)
    #[command(alias = "ls")]
    List,
    /// Save a login. The password is read from standard input
    #[command(alias = "login")]
    Add {
        host: String,
        #[arg(long, short)]
        username: String,
        #[arg(long, default_value = "-", value_name = "FILE")]
        password_file: PathBuf,
    },
    /// Delete a login
    #[command(aliases = ["rm", "remove"])]
    Delete { host: String },
}

#[derive(clap::Subcommand)]
pub enum Keys {
    /// List the keys (the default)
    #[command(alias = "ls")]
    List,
    /// Make a key, and print its public half for the forge
    Add {
        name: String,
        /// Use this private key instead
        #[arg(long)]
        file: Option<PathBuf>,
    },
    /// Delete a key that no app uses
    #[command(aliases = ["rm", "remove"])]
    Delete { name: String },
}

#[derive(clap::Subcommand)]
pub enum Certs {
    /// List the certificates, and the orders under way (the default)
    #[command(alias = "ls")]
    List,
    /// Upload a certificate of your own
    Add {
        /// In PEM, followed by its issuers
        certificate: PathBuf,
        /// Its key [default: in the same file]
        key: Option<PathBuf>,
    },
    /// Try the orders that failed again now
    Retry,
    /// Delete a certificate
    #[command(aliases = ["rm", "remove"])]
    Delete { uuid: CertificateId },
}

pub async fn registries(command: Option<Registries>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    match command.unwrap_or(Registries::List) {
        Registries::List => {
            let registries: Vec<Registry> = client.get("/registries").await?;
            console.list(&registries, &["REGISTRY", "USER", "SAVED"], |it| {
                [&it.host, &it.username, &it.updated_at].map(Cell::plain).into()
            });
        }
        Registries::Add { host, username, password_file } => {
            if password_file == *"-" && console.is_interactive() {
                console.note("type the password, then Enter and Ctrl-D");
            }
            let password = files::read_text(&password_file)?;
            let login = json!({"host": host, "username": username, "password": password.trim_end_matches(['\r', '\n'])});
            let saved: Registry = client.post("/registries", &login).await?;
            console.result(&saved, |_| format!("Saved the login to {}.", text::line(&saved.host)));
        }
        Registries::Delete { host } => {
            let registry =
                find::named(("registry", &host), client.get("/registries").await?, |it: &Registry| {
                    [it.host.clone(), it.uuid.to_string()]
                })?;
            console.message(&client.delete(&format!("/registries/{}", registry.uuid)).await?);
        }
    }
    Ok(())
}

pub async fn keys(command: Option<Keys>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    match command.unwrap_or(Keys::List) {
        Keys::List => {
            let keys: Vec<PrivateKey> = client.get("/security/keys").await?;
            console.list(&keys, &["KEY", "PUBLIC HALF"], |it| {
                vec![Cell::plain(&it.name), Cell::maybe(it.public_key.as_ref())]
            });
        }
        Keys::Add { name, file } => {
            let mut body = json!({"name": name});
            if let Some(file) = file {
                body["private_key"] = files::read_text(&file)?.into();
            }
            let key: PrivateKey = client.post("/security/keys", &body).await?;
            console.result(&key, |_| text::line(key.public_key.as_deref().unwrap_or("Saved.")));
        }
        Keys::Delete { name } => {
            console.message(
                &client.delete(&format!("/security/keys/{}", find::key(&client, &name).await?.uuid)).await?,
            );
        }
    }
    Ok(())
}

pub async fn certificates(command: Option<Certs>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    match command.unwrap_or(Certs::List) {
        Certs::List => {
            let all: Certificates = client.get("/certificates").await?;
            let held = all.certificates.iter().map(|it| {
                let state = format!(
                    "{}, until {}",
                    if it.is_uploaded { "uploaded" } else { "issued" },
                    it.expires_at
                );
                vec![Cell::plain(it.names.join(" ")), Cell::plain(&it.uuid), Cell::new(Tone::Good, state)]
            });
            let ordered = all.orders.iter().map(|it| {
                let failed = |error| {
                    Cell::new(Tone::Bad, format!("to be tried again at {}: {error}", it.next_attempt_at))
                };
                vec![
                    Cell::plain(&it.domain),
                    Cell::plain(""),
                    it.error.as_ref().map_or(Cell::new(Tone::Busy, "being ordered"), failed),
                ]
            });
            console.result(&all, |palette| palette.table(&["NAMES", "UUID", "STATE"], held.chain(ordered)));
        }
        Certs::Add { certificate, key } => {
            let chain = files::read_text(&certificate)?;
            let key = key.map_or(Ok(chain.clone()), |key| files::read_text(&key))?;
            let saved: Certificate =
                client.post("/certificates", &json!({"certificate": chain, "private_key": key})).await?;
            console.result(&saved, |_| {
                text::line(&format!("Saved, for {} until {}.", saved.names.join(", "), saved.expires_at))
            });
        }
        Certs::Retry => console.message(&client.post::<Message>("/certificates/retry", &json!({})).await?),
        Certs::Delete { uuid } => console.message(&client.delete(&format!("/certificates/{uuid}")).await?),
    }
    Ok(())
}

pub async fn rotate_key(context: &Context) -> anyhow::Result<()> {
    let done: Value = Client::current(context)?.post("/master-key/rotate", &json!({})).await?;
    context.console.result(&done, |_| {
        "Every secret is under a new key. Back up master.key again; keep the old one for old backups.".into()
    });
    Ok(())
}
