//! `login` and `logout`.

use anyhow::Context as _;
use coolmesh_control::api::types::Team;
use serde_json::json;

use crate::{
    Context,
    client::Client,
    files,
    login::{DEFAULT_URL, Login},
    text::Tone,
};

#[derive(clap::Args)]
pub struct LoginArgs {
    /// The API, or each control node's with commas between [default: COOLMESH_URL, else the saved login's, else http://127.0.0.1:8000]
    #[arg(long)]
    url: Option<String>,
    /// The API token. Without this flag it is read from standard input, where other users cannot see it
    #[arg(long)]
    token: Option<String>,
}

pub async fn login(args: LoginArgs, context: &Context) -> anyhow::Result<()> {
    let path = Login::path(context)?;
    // Logging in is also how a damaged file is mended.
    let saved = Login::saved(context).ok().flatten();
    let url = [args.url.as_deref(), context.url.as_deref(), saved.as_ref().map(|saved| saved.url.as_str())];
    let url = url.into_iter().flatten().next().unwrap_or(DEFAULT_URL);
    let token = match args.token {
        Some(token) => token,
        None => context.console.ask("API token: ").context("cannot read a token from standard input")?,
    };
    let mut login = Login::new(url, &token)?;
    login.local = saved.filter(|saved| saved.url == login.url).and_then(|saved| saved.local);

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

pub fn logout(context: &Context) -> anyhow::Result<()> {
    let removed = files::remove(&Login::path(context)?)?;
    context.console.result(&json!({"removed": removed}), |_| {
        if removed { "Logged out. The token itself is still valid." } else { "No login was saved." }.into()
    });
    Ok(())
}
