//! `settings`, `users` and `sso`: what administrators do.

use std::path::PathBuf;

use anyhow::Context as _;
use coolmesh_control::types::{Provider, Reset, Settings, TeamId, User};
use serde_json::{Value, json};

use super::find;
use crate::{
    Context,
    client::{Client, given},
    files,
    text::{self, Cell},
};

/// With no flags, it shows them. An empty value clears one.
#[derive(clap::Args)]
pub struct SettingsArgs {
    /// Where browsers reach the API
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// How long audit rows and events are kept
    #[arg(long, value_name = "DAYS")]
    retention_days: Option<u32>,
    /// For each user, on each control node
    #[arg(long, value_name = "COUNT")]
    requests_per_minute: Option<u32>,
    /// The private networks that hooks, repositories, registries and builds may reach, with commas between
    #[arg(long, value_name = "NETWORKS")]
    allowed_networks: Option<String>,
    /// The proxies whose X-Forwarded-For is believed, with commas between
    #[arg(long, value_name = "NETWORKS")]
    trusted_proxies: Option<String>,
    /// Holds the mail server's URL, such as smtps://user:password@host; - is standard input
    #[arg(long, value_name = "FILE")]
    smtp_url_file: Option<PathBuf>,
    #[arg(long, value_name = "EMAIL")]
    mail_from: Option<String>,
    /// Stacks that ask for a domain get one below it, such as https://apps.example.com
    #[arg(long, value_name = "URL")]
    wildcard_domain: Option<String>,
    /// Forget the mail server
    #[arg(long, conflicts_with_all = ["smtp_url_file", "mail_from"])]
    no_mail: bool,
    /// Stripe's secret key. With the next, it turns billing on
    #[arg(long, value_name = "FILE")]
    stripe_key_file: Option<PathBuf>,
    /// The signing secret of Stripe's webhook
    #[arg(long, value_name = "FILE")]
    stripe_webhook_secret_file: Option<PathBuf>,
    /// Turn billing off, and forget both
    #[arg(long, conflicts_with_all = ["stripe_key_file", "stripe_webhook_secret_file"])]
    no_billing: bool,
}

#[derive(clap::Subcommand)]
pub enum Users {
    /// List every account (the default)
    #[command(alias = "ls")]
    List,
    /// Make or unmake an administrator, or shut an account out of every team
    Set {
        email: String,
        #[arg(long, value_name = "BOOL")]
        administrator: Option<bool>,
        #[arg(long, value_name = "BOOL")]
        disabled: Option<bool>,
    },
    /// Print a secret for `coolmesh reset-password`
    Reset {
        email: String,
        /// Also remove their second factor
        #[arg(long)]
        remove_totp: bool,
        /// Also forget which account at each provider is theirs
        #[arg(long)]
        unlink: bool,
    },
}

#[derive(clap::Subcommand)]
pub enum Sso {
    /// List the providers (the default)
    #[command(alias = "ls")]
    List,
    /// Add a provider, or change one
    #[command(alias = "add")]
    Set {
        name: String,
        /// [default: oidc]
        #[arg(long, value_parser = ["oidc", "github"])]
        kind: Option<String>,
        /// OpenID Connect's issuer, or a GitHub Enterprise Server
        #[arg(long, value_name = "URL")]
        issuer: Option<String>,
        #[arg(long)]
        client_id: Option<String>,
        /// - is standard input
        #[arg(long, value_name = "FILE")]
        client_secret_file: Option<PathBuf>,
        /// More scopes to ask for, with commas between
        #[arg(long)]
        scopes: Option<String>,
        /// [default: groups]
        #[arg(long, value_name = "CLAIM")]
        groups_claim: Option<String>,
        /// These replace all earlier ones
        #[arg(long = "group", value_name = "GROUP=TEAM_ID:ROLE", num_args = 0.., value_parser = group)]
        groups: Option<Vec<Value>>,
    },
    /// Delete a provider
    #[command(aliases = ["rm", "remove"])]
    Delete { name: String },
}

pub async fn settings(args: SettingsArgs, context: &Context) -> anyhow::Result<()> {
    let client = Client::current(context)?;
    let changes = given(json!({
        "public_url": args.public_url, "retention_days": args.retention_days, "requests_per_minute": args.requests_per_minute,
        "allowed_networks": args.allowed_networks, "trusted_proxies": args.trusted_proxies, "mail_from": args.mail_from, "wildcard_domain": args.wildcard_domain,
        "smtp_url": files::secret(args.smtp_url_file)?.or(args.no_mail.then(String::new)),
        "stripe_secret_key": files::secret(args.stripe_key_file)?, "is_billing": args.no_billing.then_some(false),
        "stripe_webhook_secret": files::secret(args.stripe_webhook_secret_file)?,
    }));
    let path = "/installation/settings";
    let settings: Settings =
        if changes == json!({}) { client.get(path).await? } else { client.patch(path, &changes).await? };
    context.console.result(&settings, |palette| {
        palette.fields([
            ("Public URL", Cell::maybe(settings.public_url.as_ref())),
            ("Wildcard domain", Cell::maybe(settings.wildcard_domain.as_ref())),
            ("Retention, in days", Cell::plain(settings.retention_days)),
            ("Requests per minute", Cell::plain(settings.requests_per_minute)),
            ("Allowed networks", Cell::plain(settings.allowed_networks.join(","))),
            ("Trusted proxies", Cell::plain(settings.trusted_proxies.join(","))),
            ("Mail server", Cell::maybe(settings.smtp_host.as_ref())),
            ("Mail from", Cell::maybe(settings.mail_from.as_ref())),
            ("Billing", Cell::plain(if settings.is_billing { "on" } else { "off" })),
        ])
    });
    Ok(())
}

pub async fn users(command: Option<Users>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    let all: Vec<User> = client.get("/installation/users").await?;
    let path = |email: &str| {
        let user = find::named(("user", &email.to_lowercase()), all.clone(), |it| {
            [it.email.clone(), it.id.to_string()]
        })?;
        anyhow::Ok(format!("/installation/users/{}", user.id))
    };
    let shown = match command.unwrap_or(Users::List) {
        Users::List => all.clone(),
        Users::Set { email, administrator, disabled } => {
            vec![
                client
                    .patch(
                        &path(&email)?,
                        &json!({"is_administrator": administrator, "is_disabled": disabled}),
                    )
                    .await?,
            ]
        }
        Users::Reset { email, remove_totp, unlink } => {
            let reset: Reset = client
                .post(&(path(&email)? + "/reset"), &json!({"remove_totp": remove_totp, "unlink": unlink}))
                .await?;
            console.note("give them this secret, for `coolmesh reset-password` within an hour");
            console.result(&reset, |_| text::line(reset.secret.expose()));
            return Ok(());
        }
    };
    console.list(&shown, &["USER", "NAME", "NOTES"], |it| {
        let notes = [
            (it.is_administrator, "administrator"),
            (it.is_disabled, "disabled"),
            (it.email_verified_at.is_none(), "unverified"),
            (it.two_factor_confirmed_at.is_some(), "second factor"),
        ];
        let notes =
            Vec::from_iter(notes.into_iter().filter_map(|(holds, note)| holds.then_some(note))).join(", ");
        [&it.email, &it.name, &notes].map(Cell::plain).into()
    });
    Ok(())
}

pub async fn sso(command: Option<Sso>, context: &Context) -> anyhow::Result<()> {
    let (client, console, path) = (Client::current(context)?, &context.console, "/installation/providers");
    match command.unwrap_or(Sso::List) {
        Sso::List => console.list(
            &client.get::<Vec<Provider>>(path).await?,
            &["PROVIDER", "KIND", "ISSUER", "GROUPS"],
            |it| [&it.name, it.kind.name(), &it.issuer, &it.groups.len().to_string()].map(Cell::plain).into(),
        ),
        Sso::Set { name, kind, issuer, client_id, client_secret_file, scopes, groups_claim, groups } => {
            let body = json!({
                "name": name, "kind": kind, "issuer": issuer, "client_id": client_id, "scopes": scopes, "groups": groups,
                "groups_claim": groups_claim, "client_secret": files::secret(client_secret_file)?,
            });
            let saved: Provider = client.post(path, &given(body)).await?;
            let base = client.get::<Settings>("/installation/settings").await?.public_url.unwrap_or_default();
            console.result(&saved, |_| {
                text::line(&format!(
                    "Saved. Its redirect URL is {base}/api/v1/auth/providers/{}/callback",
                    saved.name
                ))
            });
        }
        Sso::Delete { name } => {
            let provider = find::named(("provider", &name), client.get(path).await?, |it: &Provider| {
                [it.name.clone(), it.issuer.clone()]
            })?;
            console.message(&client.delete(&format!("{path}/{}", provider.name)).await?);
        }
    }
    Ok(())
}

/// A group's name may itself hold `=`, as LDAP's do.
fn group(text: &str) -> anyhow::Result<Value> {
    let parts = text.rsplit_once('=').and_then(|(group, rest)| Some((group, rest.split_once(':')?)));
    let (group, (team, role)) = parts.context("write it as GROUP=TEAM_ID:ROLE")?;
    Ok(
        json!({"group": group, "team_id": team.parse::<TeamId>().context("a team's id is a number")?, "role": role}),
    )
}
