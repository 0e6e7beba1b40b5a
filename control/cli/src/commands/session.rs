//! `login`, `logout`, and the commands that make an account or get back into one.
//!
//! A password or a provider gives a session, which is used once, to make the token that is saved.

use anyhow::Context as _;
use coolmesh_control::types::{Account, Membership, Message, Team, Token};
use serde_json::{Value, json};

use super::{browser, find};
use crate::{
    Context,
    client::{ApiError, Client, given},
    files,
    login::{DEFAULT_URL, Login},
    text::Tone,
};

const TOKEN_DAYS: u32 = 30;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Sign in with a token, a password or a provider, and save the login
    Login(LoginArgs),
    /// Forget the saved login
    Logout,
    /// Become the first administrator, with the secret from `coolmesh setup-secret`
    Setup {
        #[arg(long)]
        email: String,
        #[command(flatten)]
        newcomer: Newcomer,
    },
    /// Accept an invitation, with a new account or the one that is logged in
    Accept {
        /// Use the account that is logged in
        #[arg(long, conflicts_with_all = ["name", "url"])]
        existing: bool,
        #[command(flatten)]
        newcomer: Newcomer,
    },
    /// Choose a new password, with a secret from a mail or an administrator
    ResetPassword {
        /// Have the secret mailed to this address instead
        #[arg(long, value_name = "EMAIL")]
        request: Option<String>,
        #[command(flatten)]
        api: Api,
    },
}

#[derive(clap::Args)]
pub struct Api {
    /// The API, or each control node's with commas between [default: COOLMESH_URL, else the saved login's, else http://127.0.0.1:8000]
    #[arg(long)]
    url: Option<String>,
}

#[derive(clap::Args)]
pub struct Newcomer {
    /// Your name
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    api: Api,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("way"))]
pub struct LoginArgs {
    #[command(flatten)]
    api: Api,
    /// The API token. With no way to sign in given, it is read from standard input, where other users cannot see it
    #[arg(long, group = "way")]
    token: Option<String>,
    /// Sign in with a password, and any second factor's code, from standard input
    #[arg(long, group = "way")]
    email: Option<String>,
    /// Sign in through this provider, in a browser on this machine
    #[arg(long, group = "way", value_name = "PROVIDER")]
    sso: Option<String>,
    /// Which of your teams, by name or id [default: the oldest]
    #[arg(long, conflicts_with = "token")]
    team: Option<String>,
    /// With --email or --sso: accept an invitation too, whose secret is read last
    #[arg(long, conflicts_with = "token")]
    invited: bool,
}

pub async fn run(command: Command, context: &Context) -> anyhow::Result<()> {
    let console = &context.console;
    match command {
        Command::Login(args) => login(args, context).await,
        Command::Logout => logout(context),
        Command::Setup { email, newcomer } => enrol("/auth/setup", Some(email), newcomer, context).await,
        Command::Accept { existing: false, newcomer } => {
            enrol("/auth/register", None, newcomer, context).await
        }
        Command::Accept { existing: true, .. } => {
            console.message(&accept(&Client::current(context)?, context).await?);
            console.note("`coolmesh login --team` switches to it");
            Ok(())
        }
        Command::ResetPassword { request, api } => {
            let (path, body) = match request {
                Some(email) => ("/auth/forgot", json!({"email": email})),
                None => (
                    "/auth/reset",
                    json!({"secret": console.ask_secret("Secret: ")?, "password": new_password(context)?}),
                ),
            };
            console.message(&api.client(context)?.post(path, &body).await?);
            Ok(())
        }
    }
}

/// A person types it twice.
pub fn new_password(context: &Context) -> anyhow::Result<String> {
    let password = context.console.ask_secret("New password: ")?;
    let is_same = !context.console.is_interactive() || context.console.ask_secret("Again: ")? == password;
    is_same.then_some(password).context("the two passwords differ")
}

impl Api {
    fn client(&self, context: &Context) -> anyhow::Result<Client> {
        // Logging in is also how a damaged file is mended.
        let saved = Login::saved(context).ok().flatten();
        let url =
            [self.url.as_deref(), context.url.as_deref(), saved.as_ref().map(|saved| saved.url.as_str())];
        let mut login = Login::anonymous(url.into_iter().flatten().next().unwrap_or(DEFAULT_URL))?;
        login.local = saved.filter(|saved| saved.url == login.url).and_then(|saved| saved.local);
        Client::new(login)
    }
}

async fn login(args: LoginArgs, context: &Context) -> anyhow::Result<()> {
    let (mut client, console) = (args.api.client(context)?, &context.console);
    let (path, body) = match (args.email, args.sso) {
        (Some(email), _) => {
            ("/auth/login", json!({"email": email, "password": console.ask_secret("Password: ")?}))
        }
        (_, Some(provider)) => ("/auth/exchange", browser::sign_in(&client, &provider, context).await?),
        _ => {
            anyhow::ensure!(
                args.team.is_none() && !args.invited,
                "--team and --invited need --email or --sso"
            );
            let token = args.token.map_or_else(|| console.ask_secret("API token: "), Ok);
            return save(client.login, &token.context("cannot read a token from standard input")?, context)
                .await;
        }
    };
    let mut account = with_code(&mut client, path, body, context).await?;
    if args.invited {
        console.done(&accept(&client, context).await?.message);
        account = client.get("/account").await?;
    }
    keep(client, account, args.team, context).await
}

/// Asks for the second factor's code only if the API does.
async fn with_code(
    client: &mut Client,
    path: &str,
    mut body: Value,
    context: &Context,
) -> anyhow::Result<Account> {
    let first = client.sign_in(path, &body).await;
    match first.as_ref().err().and_then(|error| error.downcast_ref()) {
        Some(ApiError::Refused { answer, .. }) if answer.errors.contains_key("code") => {
            body["code"] = context.console.ask("Code, or a recovery code: ")?.into();
            client.sign_in(path, &body).await
        }
        _ => first,
    }
}

async fn accept(client: &Client, context: &Context) -> anyhow::Result<Message> {
    Ok(client
        .post(
            "/account/invitations",
            &json!({"secret": context.console.ask_secret("The invitation's secret: ")?}),
        )
        .await?)
}

async fn enrol(
    path: &str,
    email: Option<String>,
    Newcomer { name, api }: Newcomer,
    context: &Context,
) -> anyhow::Result<()> {
    let (mut client, secret) = (api.client(context)?, context.console.ask_secret("Secret: ")?);
    let body =
        given(json!({"secret": secret, "email": email, "name": name, "password": new_password(context)?}));
    let account = client.sign_in(path, &body).await?;
    keep(client, account, None, context).await
}

/// Trades the session for a token.
async fn keep(
    mut client: Client,
    account: Account,
    team: Option<String>,
    context: &Context,
) -> anyhow::Result<()> {
    let made = async {
        let team = match team {
            Some(name) => find::named(("team", &name), account.teams, |it: &Membership| {
                [it.team_name.clone(), it.team_id.to_string()]
            })?,
            None => account
                .teams
                .into_iter()
                .next()
                .context("you are in no team; with an invitation, add --invited")?,
        };
        client.enter(team.team_id);
        let name = format!("coolmesh login on {}", nix::unistd::gethostname()?.to_string_lossy());
        let body = json!({"name": name, "abilities": ["root"], "expires_in": TOKEN_DAYS * 24 * 3600});
        client.post::<Token>("/tokens", &body).await?.token.context("the API gave no token")
    };
    let token = made.await;
    client.post::<Message>("/auth/logout", &json!({})).await?;
    save(client.login, token?.expose(), context).await
}

async fn save(anonymous: Login, token: &str, context: &Context) -> anyhow::Result<()> {
    let (path, login) =
        (Login::path(context)?, Login { local: anonymous.local, ..Login::new(&anonymous.url, token)? });
    let team: Team = Client::new(login.clone())?.get("/team").await?;
    files::write_json(&path, &login)?;

    if context.token.is_some() {
        context.console.note("COOLMESH_TOKEN is set, and is used instead of the saved login");
    }
    context.console.result(&json!({"api": login.url, "team": team, "login_file": path}), |palette| {
        format!("Logged in to {} with the team {}.", login.url, palette.paint(Tone::Strong, &team.name))
    });
    Ok(())
}

fn logout(context: &Context) -> anyhow::Result<()> {
    let removed = files::remove(&Login::path(context)?)?;
    context.console.result(&json!({"removed": removed}), |_| {
        if removed { "Logged out. The token itself is still valid." } else { "No login was saved." }.into()
    });
    Ok(())
}
