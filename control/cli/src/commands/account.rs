//! `account` and `tokens`.

use coolmesh_control::types::{Account, RecoveryCodes, Session, SessionId, Token, TotpSetup};
use serde_json::{Value, json};

use super::{find, session::new_password, team::describe};
use crate::{
    Context,
    client::{Client, given},
    text::{self, Cell},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show who is logged in, and their rights (the default)
    Show,
    /// Change your name
    Rename { name: String },
    /// Change your password
    Password,
    /// Add a second factor
    EnableTotp,
    /// Remove the second factor
    DisableTotp,
    /// Replace the second factor's recovery codes
    RecoveryCodes,
    /// List your browsers' sessions
    Sessions,
    /// End one session, or with none, all
    EndSessions { uuid: Option<SessionId> },
}

#[derive(clap::Subcommand)]
pub enum Tokens {
    /// List your tokens; an admin sees all of the team's (the default)
    #[command(alias = "ls")]
    List,
    /// Make a token, and print it this once
    #[command(alias = "add")]
    Create {
        name: String,
        #[arg(long, required = true, value_delimiter = ',')]
        #[arg(value_parser = ["read", "read:sensitive", "write", "write:sensitive", "deploy", "root"])]
        abilities: Vec<String>,
        /// When it expires [default: with the token that makes it]
        #[arg(long, value_parser = clap::value_parser!(u32).range(1..=3660))]
        days: Option<u32>,
        /// Ask for your password, so that it can outlive the token that makes it
        #[arg(long)]
        lasting: bool,
    },
    /// Delete a token
    #[command(aliases = ["rm", "remove"])]
    Delete { name: String },
}

pub async fn run(command: Option<Command>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    let proof = || anyhow::Ok(json!({"password": console.ask_secret("Password: ")?}));
    match command.unwrap_or(Command::Show) {
        Command::Show => {
            let account: Account = client.get("/account").await?;
            let user = account.user.as_ref().map_or("the console", |user| &user.email);
            let teams = account.teams.iter().map(|it| {
                ("Team", Cell::plain(format!("{} ({}): {}", it.team_name, it.team_id, describe(&it.access))))
            });
            console.result(&account, |palette| {
                palette.fields([("User", Cell::plain(user))].into_iter().chain(teams))
            });
        }
        Command::Rename { name } => console.message(&client.patch("/account", &json!({"name": name})).await?),
        Command::Password => {
            let mut body = proof()?;
            body["new_password"] = new_password(context)?.into();
            console.message(&client.post("/account/password", &body).await?);
        }
        Command::EnableTotp => {
            let TotpSetup { secret, url } = client.post("/account/totp", &proof()?).await?;
            console.progress(&text::lines(&format!(
                "Give your authenticator the key {}, or\n{}",
                secret.expose(),
                url.expose()
            )));
            show_codes(
                &client,
                "/account/totp/confirm",
                json!({"code": console.ask("Its code: ")?}),
                context,
            )
            .await?;
        }
        Command::DisableTotp => console.message(&client.post("/account/totp/disable", &proof()?).await?),
        Command::RecoveryCodes => {
            show_codes(&client, "/account/totp/recovery-codes", proof()?, context).await?
        }
        Command::Sessions => {
            let sessions: Vec<Session> = client.get("/account/sessions").await?;
            console.list(&sessions, &["SESSION", "FROM", "LAST USED", "BROWSER"], |it| {
                [&it.uuid.to_string(), &it.address, &it.last_used_at, &it.user_agent].map(Cell::plain).into()
            });
        }
        Command::EndSessions { uuid } => {
            let one = uuid.map(|uuid| format!("/{uuid}")).unwrap_or_default();
            console.message(&client.delete(&format!("/account/sessions{one}")).await?);
        }
    }
    Ok(())
}

pub async fn tokens(command: Option<Tokens>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    match command.unwrap_or(Tokens::List) {
        Tokens::List => {
            let tokens: Vec<Token> = client.get("/tokens").await?;
            console.list(&tokens, &["ID", "NAME", "OWNER", "ABILITIES", "LAST USED", "EXPIRES"], |it| {
                let abilities = Vec::from_iter(it.abilities.iter().map(|ability| ability.name())).join(",");
                let [owner, used, expires] =
                    [&it.owner, &it.last_used_at, &it.expires_at].map(|it| Cell::maybe(it.as_ref()));
                vec![Cell::plain(it.id), Cell::plain(&it.name), owner, Cell::plain(abilities), used, expires]
            });
        }
        Tokens::Create { name, abilities, days, lasting } => {
            let password = lasting.then(|| console.ask_secret("Password: ")).transpose()?;
            let body = json!({"name": name, "abilities": abilities, "expires_in": days.map(|days| days * 24 * 3600), "password": password});
            let token: Token = client.post("/tokens", &given(body)).await?;
            token.expires_at.iter().for_each(|time| console.note(&format!("it expires at {time}")));
            console.result(&token, |_| text::line(token.token.as_ref().map_or("", |it| it.expose())));
        }
        Tokens::Delete { name } => {
            let token = find::named(("token", &name), client.get("/tokens").await?, |it: &Token| {
                [it.name.clone(), it.id.to_string()]
            })?;
            console.message(&client.delete(&format!("/tokens/{}", token.id)).await?);
        }
    }
    Ok(())
}

async fn show_codes(client: &Client, path: &str, body: Value, context: &Context) -> anyhow::Result<()> {
    let codes: RecoveryCodes = client.post(path, &body).await?;
    context.console.note("keep these recovery codes; each works once, and they are not shown again");
    context.console.result(&codes, |_| {
        text::lines(&Vec::from_iter(codes.recovery_codes.iter().map(|it| it.expose())).join("\n"))
    });
    Ok(())
}
