//! GitHub's OAuth, on github.com or an Enterprise Server. It has no ID token, so its API is asked.

use anyhow::{Context, bail};
use reqwest::{RequestBuilder, Url, header};
use serde_json::{Value, json};

use super::{Challenge, Vouched};
use crate::{store::Registration, types::Provider};

const PAGE: usize = 100;
const MAX_PAGES: usize = 20;

pub fn authorization_url(
    provider: &Provider,
    return_url: &str,
    challenge: &Challenge,
) -> anyhow::Result<String> {
    let mut scopes = [&["user:email".to_owned()][..], &provider.scopes].concat();
    scopes.extend((!provider.groups.is_empty()).then(|| "read:org".into()));
    let pkce = challenge.pkce().0;
    let query = [
        ("client_id", &*provider.client_id),
        ("redirect_uri", return_url),
        ("scope", &scopes.join(" ")),
        ("state", &challenge.state),
        ("code_challenge", pkce.as_str()),
        ("code_challenge_method", "S256"),
    ];
    Ok(Url::parse_with_params(&format!("{}/login/oauth/authorize", site(provider)), query)?.into())
}

pub async fn redeem(
    registration: &Registration,
    return_url: &str,
    challenge: &Challenge,
    code: &str,
) -> anyhow::Result<Vouched> {
    let Registration { provider, client_secret } = registration;
    let (http, site) = (super::client(provider)?, site(provider));
    let form = json!({
        "client_id": provider.client_id, "client_secret": client_secret, "code": code, "redirect_uri": return_url,
        "code_verifier": challenge.verifier,
    });
    let answer = ask(http.post(format!("{site}/login/oauth/access_token")).json(&form)).await?;
    // A refusal comes with status 200.
    let token = answer["access_token"]
        .as_str()
        .with_context(|| format!("it does not take the code: {}", answer["error"]))?;
    let api =
        if site == "https://github.com" { "https://api.github.com".into() } else { format!("{site}/api/v3") };
    let get = |path: &str| http.get(format!("{api}{path}")).bearer_auth(token);

    let user = ask(get("/user")).await?;
    let emails = all(get("/user/emails")).await?;
    let primary = emails.iter().find(|it| it["primary"] == true && it["verified"] == true);
    let mut groups = Vec::new();
    if !provider.groups.is_empty() {
        groups.extend(
            all(get("/user/orgs")).await?.iter().filter_map(|it| Some(it["login"].as_str()?.to_owned())),
        );
        let name = |team: &Value| {
            Some(format!("{}/{}", team["organization"]["login"].as_str()?, team["slug"].as_str()?))
        };
        groups.extend(all(get("/user/teams")).await?.iter().filter_map(name));
    }
    Ok(Vouched {
        // A login can be given up and taken by another.
        subject: user["id"].as_u64().context("its user has no id")?.to_string(),
        verified_email: primary.and_then(|it| it["email"].as_str()?.parse().ok()),
        name: user["name"].as_str().or(user["login"].as_str()).map(String::from),
        groups,
    })
}

fn site(provider: &Provider) -> &str {
    provider.issuer.trim_end_matches('/')
}

async fn all(request: RequestBuilder) -> anyhow::Result<Vec<Value>> {
    let mut all = Vec::new();
    for page in 1..=MAX_PAGES {
        let request = request
            .try_clone()
            .context("a request cannot be repeated")?
            .query(&[("per_page", PAGE), ("page", page)]);
        let Value::Array(items) = ask(request).await? else { bail!("its answer is not a list") };
        all.extend(items);
        if all.len() < page * PAGE {
            break;
        }
    }
    Ok(all)
}

async fn ask(request: RequestBuilder) -> anyhow::Result<Value> {
    let response = request.header(header::ACCEPT, "application/json").send().await?.error_for_status()?;
    serde_json::from_slice(&super::body(response).await?).ok().context("its answer is not JSON")
}
