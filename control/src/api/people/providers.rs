//! Identity providers, as administrators set them.

use axum::Json;
use coolmesh_schema::names::Namespace;

use crate::{
    api::{
        fields::{Fields, required},
        gate::{Call, List, Saved},
        message,
        types::{GroupRole, Message, Provider, ProviderKind, Role},
    },
    error::{Error, Result},
    model::{About, web_url},
    store::Registration,
};

pub const FIELDS: &str =
    "name! kind:ProviderKind issuer client_id client_secret scopes:string[] groups_claim groups:GroupRole[]";
const GITHUB: &str = "https://github.com";
const MAX_PROVIDERS: usize = 20;
const MAX_GROUPS: usize = 500;

pub async fn list(call: Call, fields: Fields) -> Result<List<Provider>> {
    fields.slice(call.read().await?.providers().await?.into_iter().map(|it| it.provider))
}

/// Makes the one of that name, or changes the fields that are given.
pub async fn save(call: Call, mut fields: Fields) -> Result<Saved<Provider>> {
    let mut change = call.write().await?;
    let label = |name: String| {
        name.parse::<Namespace>().map(|_| name).or(Err("use lower-case letters, digits and '-'"))
    };
    let Some(name) = fields.parsed("name").and_then(|name| fields.check("name", label(name))) else {
        return Err(fields.lacking("name", "it is required"));
    };
    let all = change.providers().await?;
    let before = all.iter().find(|it| it.provider.name == name);
    if before.is_none() && all.len() >= MAX_PROVIDERS {
        return Err(Error::Refused(format!("There may be {MAX_PROVIDERS} providers.")));
    }
    let saved = read(fields, name, before)?;
    if call.settings().public_url.is_none() {
        return Err(Error::Refused("Set public_url first: a provider sends browsers back to it.".into()));
    }
    for group in &saved.provider.groups {
        change.team(group.team_id).await?;
    }
    change.set_provider(&saved).await?;
    let about = About::new("provider", &saved.provider.name, "")
        .changed(&before.map(|it| &it.provider), &saved.provider);
    change
        .commit(about.noting_if(
            before.is_none_or(|it| it.client_secret != saved.client_secret),
            "client_secret",
            "set",
        ))
        .await?;
    Ok(Saved(before.is_none(), saved.provider))
}

pub async fn delete(call: Call, _: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let provider = change.provider(call.param("provider").unwrap_or_default()).await?.provider;
    change.delete_provider(&provider).await?;
    change.commit(About::new("provider", provider.name, "")).await?;
    Ok(message("Provider deleted."))
}

fn read(mut fields: Fields, name: String, before: Option<&Registration>) -> Result<Registration> {
    let old = before.map(|it| &it.provider);
    let kind = fields.json("kind", "oidc or github").or(old.map(|it| it.kind)).unwrap_or(ProviderKind::Oidc);
    let issuer = fields.parsed::<String>("issuer").and_then(|text| fields.check("issuer", issuer(text)));
    let issuer =
        issuer.or(old.map(|it| it.issuer.clone())).or((kind == ProviderKind::Github).then(|| GITHUB.into()));
    if old.is_some_and(|old| old.kind != kind || Some(&old.issuer) != issuer.as_ref()) {
        fields.refuse(
            "issuer",
            "it and kind cannot change, since another's subjects are other people; add a new provider",
        );
    }
    let client_id = fields.parsed("client_id").or(old.map(|it| it.client_id.clone()));
    let client_secret = fields
        .parsed::<String>("client_secret")
        .map(Into::into)
        .or(before.map(|it| it.client_secret.clone()));
    let scopes = fields.list("scopes").or(old.map(|it| it.scopes.clone())).unwrap_or_default();
    let groups_claim =
        fields.parsed("groups_claim").or(old.map(|it| it.groups_claim.clone())).unwrap_or("groups".into());
    let groups: Option<Vec<GroupRole>> =
        fields.json("groups", "a list of objects with group, team_id and role");
    let groups = groups.or(old.map(|it| it.groups.clone())).unwrap_or_default();
    if groups.len() > MAX_GROUPS || groups.iter().any(|it| it.role == Role::Guest) {
        fields.refuse(
            "groups",
            format!("give at most {MAX_GROUPS}, each for a viewer, deployer, admin or owner"),
        );
    }
    fields.finish()?;
    let (issuer, client_id) = (required("issuer", issuer)?, required("client_id", client_id)?);
    let provider = Provider { name, kind, issuer, client_id, scopes, groups_claim, groups };
    Ok(Registration { provider, client_secret: required("client_secret", client_secret)? })
}

/// It is kept as it was typed, since a token's `iss` must match it exactly.
fn issuer(text: String) -> Result<String, &'static str> {
    let url = web_url(&text)?;
    let is_safe =
        url.scheme() == "https" || matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
    let is_bare = (url.username(), url.password(), url.query(), url.fragment()) == ("", None, None, None);
    (is_safe && is_bare).then_some(text).ok_or("give an https:// URL, with no login or query")
}
