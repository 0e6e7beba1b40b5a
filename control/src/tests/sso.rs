//! Signing in through a real OpenID provider, and through a server that answers as GitHub documents.

use std::{collections::BTreeMap, process::Stdio};

use axum::{
    Json, Router,
    extract::Query,
    http::HeaderMap,
    response::Redirect,
    routing::{get, post},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use coolmesh_schema::pki::Fingerprint;
use reqwest::Url;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::{
    callers::{Caller, PASSWORD},
    harness::{Plane, asset, client, column, merged, text, tool},
    receivers::serve,
};
use crate::{clock::Timestamp, types::SESSION_COOKIE};

const BEGIN: &str = "/auth/providers/corp";

/// `claims` says where it puts all but the subject: in the `token`, or in `userinfo`.
async fn oidc(plane: &Plane, claims: &str) -> Child {
    let mut node = Command::new("node");
    node.arg(asset("oidc-provider.cjs")).args([&plane.url(&format!("{BEGIN}/callback")), claims]);
    node.env("NODE_PATH", tool("node_modules")).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = node.kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    let issuer = tokio::time::timeout(super::harness::PATIENCE, lines.next_line()).await.unwrap().unwrap();
    register(plane, json!({"issuer": issuer.expect("this needs oidc-provider, which `make test` installs")}))
        .await;
    child
}

async fn register(plane: &Plane, fields: Value) {
    plane.ok("PATCH /installation/settings", json!({"public_url": plane.origin()})).await;
    let groups = [("corp", "viewer"), ("corp/ops", "admin")]
        .map(|(group, role)| json!({"group": group, "team_id": 1, "role": role}));
    let provider =
        json!({"name": "corp", "client_id": "coolmesh", "client_secret": "canary-client", "groups": groups});
    plane.ok("POST /installation/providers", merged(provider, &fields)).await;
}

#[derive(Default)]
struct Browser(BTreeMap<String, String>);

impl Browser {
    /// Follows redirects up to a URL that `until` takes. The error is the page where they ended instead.
    async fn go(
        &mut self,
        mut url: Url,
        account: &Value,
        until: impl Fn(&Url) -> bool,
    ) -> Result<Url, String> {
        let http = client().build().unwrap();
        for _ in 0..30 {
            let cookies =
                Vec::from_iter(self.0.iter().map(|(name, value)| format!("{name}={value}"))).join("; ");
            let response =
                http.get(url.clone()).header("cookie", cookies).header("x-account", account.to_string());
            let response = response.send().await.unwrap();
            for line in response.headers().get_all("set-cookie") {
                let (name, value) =
                    line.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
                self.0.insert(name.into(), value.into());
            }
            match response.headers().get("location") {
                Some(next) => url = url.join(next.to_str().unwrap()).unwrap(),
                None => return Err(response.text().await.unwrap()),
            }
            if until(&url) {
                return Ok(url);
            }
        }
        panic!("the redirects never end")
    }
}

fn ending(end: &str) -> impl Fn(&Url) -> bool {
    move |url| url[..].split('?').next().unwrap().ends_with(end)
}

/// The session's cookie.
async fn enter(plane: &Plane, account: &Value) -> Result<String, String> {
    let mut browser = Browser::default();
    browser
        .go(plane.url(BEGIN).parse().unwrap(), account, |url| {
            url.query().is_none() && ["/", "/verify"].contains(&url.path())
        })
        .await?;
    Ok(format!("{SESSION_COOKIE}={}", browser.0[SESSION_COOKIE]))
}

fn account(name: &str, groups: &[&str]) -> Value {
    json!({"sub": name, "email": format!("{name}@example.test"), "email_verified": true, "name": name, "groups": groups})
}

async fn roles(plane: &Plane) -> Vec<String> {
    column(&plane.get("/team/members").await, "role")
}

#[tokio::test]
async fn groups_give_and_take_roles_at_each_sign_in() {
    for claims in ["token", "userinfo"] {
        let plane = Plane::new().await;
        let _provider = oidc(&plane, claims).await;
        let refusal = enter(&plane, &account("user", &["other"])).await.unwrap_err();
        assert!(refusal.contains("is in none of the groups"), "{refusal}");
        let session =
            plane.session(&enter(&plane, &account("user", &["corp/ops", "corp"])).await.unwrap()).await;
        let token = plane.token_of(&session, &["read"]).await;
        assert_eq!(roles(&plane).await, ["admin"]);
        enter(&plane, &merged(account("user", &["corp"]), &json!({"email": "renamed@example.test"})))
            .await
            .unwrap();
        assert_eq!(roles(&plane).await, ["viewer"]);
        enter(&plane, &account("user", &[])).await.unwrap();
        assert_eq!(plane.status(&token, "GET /projects", "").await, 401);
        assert_eq!(column(&plane.get("/audit?action=member.").await, "action"), ["member.follow_groups"; 3]);
    }
}

#[tokio::test]
async fn an_account_is_linked_only_on_a_verified_address_and_keeps_its_second_factor() {
    let plane = Plane::new().await;
    let (_provider, squatter) = (oidc(&plane, "token").await, plane.newcomer("user", "deployer").await);
    let unverified = merged(account("user", &["corp"]), &json!({"email_verified": false}));
    assert!(enter(&plane, &unverified).await.unwrap_err().contains("has not verified your address"));
    assert_eq!(plane.status(&squatter, "GET /account", "").await, 200);

    // Nobody had shown that the address was theirs, so whoever made the account loses it.
    let session = plane.session(&enter(&plane, &account("user", &["corp"])).await.unwrap()).await;
    assert_eq!(roles(&plane).await, ["deployer"]);
    assert_eq!(plane.status(&squatter, "GET /account", "").await, 401);
    assert_eq!(
        plane.visit("POST /auth/login", json!({"email": "user@example.test", "password": PASSWORD})).await.0,
        401
    );
    let successor = merged(account("user", &["corp"]), &json!({"sub": "another"}));
    assert!(enter(&plane, &successor).await.unwrap_err().contains("linked to another account"));

    let device =
        totp_rs::Totp::from_url(text(&plane.does(&session, "POST /account/totp", "").await["url"])).unwrap();
    let code = device.generate(Timestamp::now().0.unsigned_abs() / 1000).to_string();
    let codes = plane.does(&session, "POST /account/totp/confirm", json!({"code": code})).await;
    let pending = Caller::default().with("cookie", &enter(&plane, &account("user", &[])).await.unwrap());
    assert_eq!(plane.status(&pending, "GET /account", "").await, 401);
    assert_eq!(plane.status(&pending, "POST /auth/verify", json!({"code": code})).await, 401);
    plane.does(&pending, "POST /auth/verify", json!({"code": codes["recovery_codes"][0]})).await;
}

#[tokio::test]
async fn a_providers_answer_serves_only_the_browser_and_the_terminal_that_asked() {
    let plane = Plane::new().await;
    let (_provider, user) = (oidc(&plane, "token").await, account("user", &["corp"]));
    let begin = format!("{BEGIN}?port=4000&challenge={}", Fingerprint::of(b"verifier"));
    let (mut own, mut victim) = (Browser::default(), Browser::default());
    let answer = own.go(plane.url(&begin).parse().unwrap(), &user, ending("/callback")).await.unwrap();
    let other = victim.go(plane.url(BEGIN).parse().unwrap(), &user, ending("/callback")).await.unwrap();
    assert!(
        victim
            .go(answer.clone(), &user, ending("/"))
            .await
            .unwrap_err()
            .contains("not begun in this browser")
    );
    // Its own state with another's code, which PKCE stops.
    let mut mixed = other.clone();
    let code =
        Browser::default().go(plane.url(BEGIN).parse().unwrap(), &user, ending("/callback")).await.unwrap();
    let pairs = code
        .query_pairs()
        .filter(|(name, _)| name == "code")
        .chain(other.query_pairs().filter(|(name, _)| name == "state"));
    mixed.query_pairs_mut().clear().extend_pairs(pairs);
    assert!(
        victim.go(mixed, &user, ending("/")).await.unwrap_err().contains("Signing in through corp failed")
    );

    let back = own.go(answer, &user, ending(":4000/")).await.unwrap();
    let grant = back.query_pairs().next().unwrap().1;
    for (verifier, status) in [("stolen", 401), ("verifier", 200), ("verifier", 401)] {
        assert_eq!(
            plane.visit("POST /auth/exchange", json!({"grant": grant, "verifier": verifier})).await.0,
            status
        );
    }
}

/// The code carries the challenge and the account, and the token is the account.
fn github() -> Router {
    let authorize = async |Query(query): Query<BTreeMap<String, String>>, headers: HeaderMap| {
        assert_eq!((&*query["scope"], &*query["code_challenge_method"]), ("user:email read:org", "S256"));
        let code = format!("{} {}", query["code_challenge"], headers["x-account"].to_str().unwrap());
        Redirect::to(
            Url::parse_with_params(&query["redirect_uri"], [("code", &code), ("state", &query["state"])])
                .unwrap()
                .as_str(),
        )
    };
    let token = async |Json(form): Json<Value>| {
        let challenge = URL_SAFE_NO_PAD.encode(Fingerprint::of(text(&form["code_verifier"]).as_bytes()).0);
        let token = text(&form["code"]).strip_prefix(&format!("{challenge} ")).map(String::from);
        let token = token.filter(|_| form["client_secret"] == "canary-client");
        Json(
            token.map_or(
                json!({"error": "incorrect_client_credentials"}),
                |token| json!({"access_token": token}),
            ),
        )
    };
    let part = |name: &'static str| {
        get(async move |headers: HeaderMap, Query(query): Query<BTreeMap<String, usize>>| {
            let account: Value = serde_json::from_slice(&headers["authorization"].as_bytes()[7..]).unwrap();
            let Some(all) = account[name].as_array() else { return Json(account[name].clone()) };
            Json(all.chunks(query["per_page"]).nth(query["page"] - 1).unwrap_or_default().into())
        })
    };
    let api = Router::new().route("/user", part("user")).route("/user/emails", part("emails"));
    Router::new()
        .route("/login/oauth/authorize", get(authorize))
        .route("/login/oauth/access_token", post(token))
        .nest("/api/v3", api.route("/user/orgs", part("orgs")).route("/user/teams", part("teams")))
}

#[tokio::test]
async fn githubs_verified_address_signs_in_and_its_organisations_and_teams_give_roles() {
    let (plane, (issuer, _server)) = (Plane::new().await, serve(github()).await);
    register(&plane, json!({"kind": "github", "issuer": issuer})).await;
    let orgs =
        Vec::from_iter((0..100).map(|it| json!({"login": it.to_string()})).chain([json!({"login": "Corp"})]));
    let user = |is_verified: bool, teams: Value| {
        let emails = json!([{"email": "user@example.test", "primary": true, "verified": is_verified}]);
        json!({"user": {"id": 7, "login": "user"}, "emails": emails, "orgs": orgs, "teams": teams})
    };
    assert!(enter(&plane, &user(false, json!([]))).await.unwrap_err().contains("has not verified"));
    enter(&plane, &user(true, json!([]))).await.unwrap();
    assert_eq!(roles(&plane).await, ["viewer"]);
    enter(&plane, &user(true, json!([{"slug": "ops", "organization": {"login": "Corp"}}]))).await.unwrap();
    assert_eq!(roles(&plane).await, ["admin"]);
    register(&plane, json!({"client_secret": "wrong"})).await;
    assert!(enter(&plane, &user(true, json!([]))).await.unwrap_err().contains("failed"));
}
