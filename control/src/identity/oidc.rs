//! OpenID Connect's authorization code flow, with discovery and PKCE.

use std::collections::HashMap;

use anyhow::{Context, anyhow};
use futures_util::future::BoxFuture;
use openidconnect::{
    AdditionalClaims, AsyncHttpClient, AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken,
    EndpointMaybeSet, EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce,
    OAuth2TokenResponse, RedirectUrl, RequestTokenError, Scope, TokenResponse, UserInfoClaims,
    core::{CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreGenderClaim, CoreProviderMetadata},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Challenge, Vouched};
use crate::store::Registration;

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

#[derive(Debug, Serialize, Deserialize)]
struct Others(HashMap<String, Value>);

impl AdditionalClaims for Others {}

/// The crate's own is for an older reqwest.
struct Http(reqwest::Client);

impl<'c> AsyncHttpClient<'c> for Http {
    type Error = std::io::Error;
    type Future = BoxFuture<'c, std::io::Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        let send = async move {
            let response = self.0.execute(request.try_into()?).await?;
            let mut answer = HttpResponse::default();
            (*answer.status_mut(), *answer.headers_mut()) = (response.status(), response.headers().clone());
            *answer.body_mut() = super::body(response).await?;
            anyhow::Ok(answer)
        };
        Box::pin(async { send.await.map_err(|error| std::io::Error::other(format!("{error:#}"))) })
    }
}

pub async fn authorization_url(
    registration: &Registration,
    return_url: &str,
    challenge: &Challenge,
) -> anyhow::Result<String> {
    let (client, _) = discover(registration, return_url).await?;
    let (state, nonce) = (CsrfToken::new(challenge.state.clone()), Nonce::new(challenge.nonce.clone()));
    let scopes =
        ["email", "profile"].map(String::from).into_iter().chain(registration.provider.scopes.clone());
    let request = client.authorize_url(CoreAuthenticationFlow::AuthorizationCode, || state, || nonce);
    Ok(request.add_scopes(scopes.map(Scope::new)).set_pkce_challenge(challenge.pkce().0).url().0.into())
}

pub async fn redeem(
    registration: &Registration,
    return_url: &str,
    challenge: &Challenge,
    code: String,
) -> anyhow::Result<Vouched> {
    let (client, http) = discover(registration, return_url).await?;
    let exchange = client.exchange_code(AuthorizationCode::new(code))?.set_pkce_verifier(challenge.pkce().1);
    let tokens = exchange.request_async(&http).await.map_err(|error| match error {
        // Its cause may quote a token.
        RequestTokenError::Parse(..) => anyhow!("its tokens cannot be read"),
        other => anyhow::Error::new(other).context("it does not take the code"),
    })?;
    let token = tokens.id_token().context("it gave no ID token")?;
    let subject =
        token.claims(&client.id_token_verifier(), &Nonce::new(challenge.nonce.clone()))?.subject().clone();
    // It has been verified. Read again, it keeps the claims that have no standard name.
    let mut sources = vec![jsonwebtoken::dangerous::insecure_decode::<Value>(token.to_string())?.claims];

    // Some providers say little in the token, and the rest here.
    let claim = &registration.provider.groups_claim;
    let lacks = |name: &str| sources[0][name].is_null();
    let is_short = lacks("email_verified")
        || !registration.provider.groups.is_empty() && groups(&sources[0], claim).is_none();
    if is_short && let Ok(request) = client.user_info(tokens.access_token().clone(), Some(subject.clone())) {
        let info: UserInfoClaims<Others, CoreGenderClaim> =
            request.request_async(&http).await.context("its userinfo")?;
        sources.push(json!(info));
    }
    let verified = |claims: &&Value| claims["email_verified"] == true || claims["email_verified"] == "true";
    Ok(Vouched {
        subject: subject.into(),
        verified_email: sources
            .iter()
            .filter(verified)
            .find_map(|claims| claims["email"].as_str()?.parse().ok()),
        name: sources.iter().find_map(|claims| Some(claims["name"].as_str()?.into())),
        groups: sources.iter().find_map(|claims| groups(claims, claim)).unwrap_or_default(),
    })
}

/// The claim's name may be a URL, or a path with dots such as Keycloak's `realm_access.roles`.
fn groups(claims: &Value, name: &str) -> Option<Vec<String>> {
    match claims.get(name).or_else(|| name.split('.').try_fold(claims, |inner, part| inner.get(part)))? {
        Value::String(one) => Some(vec![one.clone()]),
        many => Some(many.as_array()?.iter().filter_map(Value::as_str).map(String::from).collect()),
    }
}

/// At each sign-in, so that a provider's new keys are never missed.
async fn discover(
    Registration { provider, client_secret }: &Registration,
    return_url: &str,
) -> anyhow::Result<(Client, Http)> {
    let http = Http(super::client(provider)?);
    let metadata =
        CoreProviderMetadata::discover_async(IssuerUrl::new(provider.issuer.clone())?, &http).await;
    let metadata = metadata.context("cannot discover it")?;
    let takes_basic = metadata
        .token_endpoint_auth_methods_supported()
        .is_none_or(|all| all.contains(&CoreClientAuthMethod::ClientSecretBasic));
    let (id, secret) =
        (ClientId::new(provider.client_id.clone()), ClientSecret::new(client_secret.expose().into()));
    let client = CoreClient::from_provider_metadata(metadata, id, Some(secret))
        .set_redirect_uri(RedirectUrl::new(return_url.into())?)
        .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody });
    Ok((client, http))
}
