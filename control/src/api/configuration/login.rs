//! The login to a repository over HTTPS. It is kept with the secrets, and never shown.

use coolmesh_schema::{
    git::{GitUrl, InvalidGitUrl},
    primitives::RegistryCredentials,
};
use percent_encoding::percent_decode_str;

use crate::{
    api::fields::{Fields, set},
    model::{AppSecrets, Git},
};

/// Forges take a token as the password of any user, but for Bitbucket.
const TOKEN_USER: &str = "x-access-token";
/// GitHub's URLs carry a token alone, and Bitbucket's a user alone. No forge has shorter tokens.
const SHORTEST_TOKEN: usize = 20;

/// What stood before the `@` of a URL.
#[derive(Default)]
pub struct Pasted {
    user: Option<String>,
    token: Option<String>,
}

pub fn split(url: &str) -> Result<(GitUrl, Pasted), InvalidGitUrl> {
    let split = || {
        let (scheme, rest) = url.split_once("://").filter(|(scheme, _)| scheme.starts_with("http"))?;
        let (login, _) = rest.split('/').next()?.rsplit_once('@')?;
        let parts = match login.split_once(':') {
            Some((user, token)) => [user, token],
            None if login.len() < SHORTEST_TOKEN => [login, ""],
            None => ["", login],
        };
        let [user, token] =
            parts.map(|it| (!it.is_empty()).then(|| percent_decode_str(it).decode_utf8_lossy().into()));
        Some((format!("{scheme}://{}", &rest[login.len() + 1..]), Pasted { user, token }))
    };
    let (url, pasted) = split().unwrap_or_else(|| (url.into(), Pasted::default()));
    Ok((url.parse()?, pasted))
}

/// A new token keeps the user of the one before.
pub fn read(fields: &mut Fields, git: &Git, pasted: Pasted, secrets: &mut AppSecrets) {
    if let Some(token) = fields.clearable::<String>("git_token").or(pasted.token.map(Some)) {
        let kept = secrets.git.take().map(|login| login.username);
        let username = pasted.user.or(kept).unwrap_or(TOKEN_USER.into());
        secrets.git = token.map(|token| RegistryCredentials { username, password: token.into() });
    }
    set(&mut secrets.known_hosts, fields.text("git_known_hosts"));
    if secrets.known_hosts.len() > 16 << 10 {
        fields.refuse("git_known_hosts", "it may take 16 KiB");
    }
    let Some(RegistryCredentials { username, password }) = &mut secrets.git else { return };
    set(username, fields.parsed("git_username"));
    if git.url.scheme() != "https" {
        fields
            .refuse("git_token", "a token is sent only over HTTPS; clear it, or give an https:// repository");
    }
    if [username.as_str(), password.expose()]
        .iter()
        .any(|it| it.len() > 4096 || it.contains(char::is_control))
    {
        fields.refuse("git_token", "it and its user are each one line of at most 4,096 bytes");
    }
}
