//! Invitations, roles, and the tokens that follow them.

use serde_json::{Value, json};

use super::login;
use crate::{
    tests::{
        callers::{Caller, PASSWORD},
        harness::{Plane, text},
        receivers::Smtp,
    },
    types::{Access, Role},
};

const INVITE: &str = "POST /team/invitations";

#[tokio::test]
async fn an_invitation_serves_its_invitee_once_and_no_longer_than_its_maker_may_invite() {
    let plane = Plane::new().await;
    let (id, admin) = plane.person("admin", Some(Access::of(Role::Admin))).await;
    let (thief, invitee) = (plane.person("thief", None).await.1, plane.person("invitee", None).await.1);
    let invite = async |name: &str| {
        let made = plane
            .does(&admin, INVITE, json!({"email": format!("{name}@example.test"), "role": "admin"}))
            .await;
        json!({"secret": made["secret"]})
    };
    let accept =
        async |caller, secret: &Value| plane.status(caller, "POST /account/invitations", secret).await;
    let secret = invite("Invitee").await;
    assert!(!plane.get("/team/invitations").await.to_string().contains(&text(&secret["secret"])));
    assert_eq!(accept(&thief, &secret).await, 403);
    assert_eq!(
        plane.visit("POST /auth/register", json!({"secret": secret["secret"], "password": PASSWORD})).await.0,
        409
    );
    assert_eq!([accept(&invitee, &secret).await, accept(&invitee, &secret).await], [200, 403]);
    assert_eq!(plane.does(&invitee, "GET /account", "").await["teams"][0]["role"], "admin");

    let expired = invite("thief").await;
    plane.sql("UPDATE invitations SET expires_at = 1").await;
    assert_eq!(accept(&thief, &expired).await, 403);
    let orphaned = invite("thief").await;
    plane.ok(&format!("PATCH /team/members/{id}"), json!({"role": "viewer"})).await;
    assert_eq!(accept(&thief, &orphaned).await, 403);
}

#[tokio::test]
async fn with_a_mail_server_only_the_invitee_learns_the_secret() {
    let plane = Plane::new().await;
    let smtp = Smtp::of(&plane).await.started().await;
    let made = plane.ok("POST /teams", json!({"name": "Shop", "owner": "owner@example.test"})).await;
    assert_eq!(made["invitation"]["secret"], Value::Null);
    let secret = smtp.secret_for("owner@example.test").await;
    let owner = plane.sign_in("/auth/register", json!({"secret": secret, "password": PASSWORD})).await;
    let account = plane.does(&owner, "GET /account", "").await;
    assert!(
        account["user"]["email_verified_at"].is_string() && account["teams"][0]["team_name"] == "Shop",
        "{account}"
    );
    assert_eq!(plane.status(&owner, "POST /team/leave", "").await, 400);
}

#[tokio::test]
async fn an_admin_cannot_unmake_an_owner() {
    let plane = Plane::new().await;
    let owner = plane.person("owner", Some(Access::of(Role::Owner))).await.0;
    plane.person("second", Some(Access::of(Role::Owner))).await;
    let (admin, path) =
        (plane.person("admin", Some(Access::of(Role::Admin))).await.1, format!("/team/members/{owner}"));
    assert_eq!(plane.status(&admin, &format!("PATCH {path}"), json!({"role": "viewer"})).await, 403);
    assert_eq!(plane.status(&admin, &format!("DELETE {path}"), "").await, 403);
    plane.ok(&format!("DELETE {path}"), "").await;
}

#[tokio::test]
async fn a_token_has_its_owners_present_rights_and_ends_with_them_or_its_time() {
    let plane = Plane::new().await;
    let session = plane.newcomer("user", "admin").await;
    let id = plane.get("/team/members").await[0]["id"].take();
    let made = plane
        .does(&session, "POST /tokens", json!({"name": "brief", "abilities": ["root"], "expires_in": 600}))
        .await;
    let (brief, lasting) = (Caller::token(&text(&made["token"])), plane.token_of(&session, &["root"]).await);
    assert_eq!(made["last_used_at"], Value::Null);
    let child = plane.does(&brief, "POST /tokens", json!({"name": "child", "abilities": ["read"]})).await;
    assert_eq!(child["expires_at"], made["expires_at"]);
    let proved = json!({"name": "proved", "abilities": ["read"], "password": PASSWORD});
    assert_eq!(plane.does(&brief, "POST /tokens", proved).await["expires_at"], Value::Null);
    plane.finds("/tokens", |it| it["name"] == "brief" && it["last_used_at"].is_string()).await;
    plane.sql("UPDATE api_tokens SET expires_at = 1 WHERE name = 'brief'").await;
    assert_eq!(plane.status(&brief, "GET /version", "").await, 401);

    let may = async || {
        [
            plane.status(&lasting, "POST /projects?name=x", "").await,
            plane.status(&lasting, "GET /projects", "").await,
        ]
    };
    assert_eq!(may().await, [201, 200]);
    plane.ok(&format!("PATCH /team/members/{id}"), json!({"role": "viewer"})).await;
    assert_eq!(may().await, [403, 200]);
    for (is_disabled, statuses, signs_in) in [(true, [401, 401], 401), (false, [403, 200], 200)] {
        plane.ok(&format!("PATCH /installation/users/{id}"), json!({"is_disabled": is_disabled})).await;
        assert_eq!(
            (may().await, plane.visit("POST /auth/login", login("user")).await.0),
            (statuses, signs_in)
        );
    }
    plane.ok(&format!("DELETE /team/members/{id}"), "").await;
    assert_eq!(may().await, [401, 401]);
}

#[tokio::test]
async fn a_session_has_each_teams_own_role() {
    let plane = Plane::new().await;
    let session = plane.person("both", Some(Access::of(Role::Viewer))).await.1;
    let made = plane.ok("POST /teams", json!({"name": "Shop", "owner": "both@example.test"})).await;
    plane.does(&session, "POST /account/invitations", json!({"secret": made["invitation"]["secret"]})).await;
    assert_eq!(plane.status(&session, "POST /projects?name=x", "").await, 403);
    assert_eq!(
        plane.status(&session.with("x-team", &made["id"].to_string()), "POST /projects?name=x", "").await,
        201
    );
    assert_eq!(plane.get("/projects").await.as_array().unwrap().len(), 1);
}
