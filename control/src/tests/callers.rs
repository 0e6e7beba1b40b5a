//! People, and the sessions and tokens that they call with.

use reqwest::header::{self, HeaderMap};
use serde_json::{Value, json};

use super::harness::{Plane, read, text};
use crate::{
    store::Member,
    types::{Access, CSRF_HEADER, SESSION_COOKIE, TeamId, UserId},
};

pub const PASSWORD: &str = " canary pass phrase 日本 ";

/// The headers that say who is asking.
#[derive(Clone, Default)]
pub struct Caller(pub HeaderMap);

impl Caller {
    pub fn token(token: &str) -> Self {
        Self::default().with("authorization", &format!("Bearer {token}"))
    }

    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        self.0.insert(name, value.parse().unwrap());
        self
    }
}

impl Plane {
    pub async fn call(&self, caller: &Caller, route: &str, body: impl ToString) -> (u16, Value) {
        read(
            self.request(route, body)
                .header(header::CONTENT_TYPE, "application/json")
                .headers(caller.0.clone()),
        )
        .await
    }

    pub async fn status(&self, caller: &Caller, route: &str, body: impl ToString) -> u16 {
        self.call(caller, route, body).await.0
    }

    /// It must succeed.
    pub async fn does(&self, caller: &Caller, route: &str, body: impl ToString) -> Value {
        let (status, answer) = self.call(caller, route, body).await;
        assert!(status < 300, "{route}: {status} {answer}");
        answer
    }

    /// With no credential.
    pub async fn visit(&self, route: &str, body: impl ToString) -> (u16, Value) {
        self.call(&Caller::default(), route, body).await
    }

    /// Posts to a route that gives a session.
    pub async fn sign_in(&self, path: &str, body: Value) -> Caller {
        let response = self.request(&format!("POST {path}"), "").json(&body).send().await.unwrap();
        assert_eq!(response.status(), 200, "{path}: {:?}", response.text().await);
        self.session(response.headers()[header::SET_COOKIE].to_str().unwrap().split(';').next().unwrap())
            .await
    }

    pub async fn session(&self, cookie: &str) -> Caller {
        let caller = Caller::default().with("cookie", cookie);
        let account = self.does(&caller, "GET /account", "").await;
        caller.with(CSRF_HEADER, &text(&account["csrf_token"]))
    }

    /// Invites `<name>@example.test` and has them make their account.
    pub async fn newcomer(&self, name: &str, role: &str) -> Caller {
        let invitation = json!({"email": format!("{name}@example.test"), "role": role});
        let secret = self.ok("POST /team/invitations", invitation).await["secret"].take();
        self.sign_in("/auth/register", json!({"secret": secret, "password": PASSWORD})).await
    }

    /// Faster, and with no password. With no access, they are in no team.
    pub async fn person(&self, name: &str, access: Option<Access>) -> (UserId, Caller) {
        let team_id: TeamId = serde_json::from_value(self.get("/team").await["id"].take()).unwrap();
        let mut tx = self.context().store.write().await.unwrap();
        let user = tx.create_user(&format!("{name}@example.test").parse().unwrap(), None).await.unwrap();
        if let Some(access) = access {
            tx.set_member(&Member { team_id, user_id: user.id, access, provider: None }).await.unwrap();
        }
        let secret = tx.begin_session(&user, "127.0.0.1", "", false).await.unwrap();
        tx.commit().await.unwrap();
        (user.id, self.session(&format!("{SESSION_COOKIE}={}", secret.expose())).await)
    }

    pub async fn token_of(&self, owner: &Caller, abilities: &[&str]) -> Caller {
        Caller::token(&text(
            &self.does(owner, "POST /tokens", json!({"name": "own", "abilities": abilities})).await["token"],
        ))
    }
}
