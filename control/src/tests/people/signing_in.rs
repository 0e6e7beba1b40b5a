//! Passwords, second factors and sessions.

use serde_json::json;

use super::login;
use crate::{
    clock::Timestamp,
    setup_secret,
    tests::{
        callers::{Caller, PASSWORD},
        harness::{Plane, column, merged, read, text},
        receivers::Smtp,
    },
};

#[tokio::test]
async fn the_first_administrator_needs_the_consoles_secret_which_works_once() {
    let plane = Plane::new().await;
    let (data, with) =
        (&plane.context().data_dir, |secret: &str| merged(login("first"), &json!({"secret": secret})));
    assert_eq!(plane.visit("POST /auth/setup", with("guess")).await.0, 403);
    let (replaced, secret) = (setup_secret(data).await.unwrap(), setup_secret(data).await.unwrap());
    assert_eq!(plane.visit("POST /auth/setup", with(replaced.expose())).await.0, 403);
    let weak =
        plane.visit("POST /auth/setup", merged(with(secret.expose()), &json!({"password": "short"}))).await.1;
    assert!(weak["errors"]["password"].is_array(), "{weak}");

    let first = plane.sign_in("/auth/setup", with(secret.expose())).await;
    let account = plane.does(&first, "GET /account", "").await;
    assert_eq!(
        (&account["user"]["is_administrator"], &account["teams"][0]["role"]),
        (&json!(true), &json!("owner"))
    );
    assert_eq!(plane.visit("POST /auth/setup", with(secret.expose())).await.0, 403);
    assert!(setup_secret(data).await.unwrap_err().to_string().contains("there is an administrator already"));
    let own = format!("PATCH /installation/users/{}", account["user"]["id"]);
    assert_eq!(plane.status(&first, &own, json!({"is_administrator": false})).await, 400);

    let user = plane.context().store.read().await.unwrap().users(0, 1).await.unwrap().remove(0);
    assert!(user.password_hash.unwrap().expose().starts_with("$argon2id$v=19$m=19456,t=2,p=1$"));
}

#[tokio::test]
async fn a_session_is_a_guarded_cookie_that_no_other_site_can_use() {
    let plane = Plane::new().await;
    let session = plane.newcomer("admin", "admin").await;
    let response = plane.request("POST /auth/login", "").json(&login("ADMIN")).send().await.unwrap();
    let cookie = response.headers()["set-cookie"].to_str().unwrap();
    assert!(
        cookie.starts_with("__Host-") && cookie.ends_with("; Secure; HttpOnly; SameSite=Lax"),
        "{cookie}"
    );
    let as_a_form = plane.request("POST /auth/login", login("admin")).header("content-type", "text/plain");
    assert_eq!(read(as_a_form).await.0, 400);

    let mut forged = session.clone();
    forged.0.insert("cookie", cookie.split(';').next().unwrap().parse().unwrap());
    for route in [
        "POST /projects?name=x",
        "GET /deploy?uuid=x",
        "GET /applications/x/stop",
        "GET /applications/x/exec",
    ] {
        assert!(text(&plane.call(&forged, route, "").await.1["message"]).contains("X-CSRF-Token"), "{route}");
    }
    assert_eq!(plane.status(&forged, "GET /projects", "").await, 200);

    let sessions = plane.does(&session, "GET /account/sessions", "").await;
    let other = sessions.as_array().unwrap().iter().find(|it| it["is_current"] == false).unwrap();
    assert_eq!(other["address"], "127.0.0.1");
    plane.does(&session, &format!("DELETE /account/sessions/{}", text(&other["uuid"])), "").await;
    assert_eq!(plane.status(&forged, "GET /projects", "").await, 401);

    let second = plane.sign_in("/auth/login", login("admin")).await;
    plane.does(&second, "POST /auth/logout", "").await;
    assert_eq!(plane.status(&second, "GET /account", "").await, 401);
    plane.sql("UPDATE sessions SET expires_at = 1").await;
    assert_eq!(plane.status(&session, "GET /account", "").await, 401);
}

#[tokio::test]
async fn guesses_are_limited_by_account_and_by_address_and_tell_nothing() {
    let plane = Plane::new().await;
    plane.newcomer("known", "viewer").await;
    let guess = async |name: &str| {
        plane.visit("POST /auth/login", merged(login(name), &json!({"password": PASSWORD.trim()}))).await
    };
    for _ in 0..10 {
        let answer = guess("known").await;
        assert!(answer.0 == 401 && answer == guess("unknown").await, "{answer:?}");
    }
    let response = plane.request("POST /auth/login", "").json(&login("known")).send().await.unwrap();
    assert!(response.status() == 429 && response.headers().contains_key("retry-after"));
    let denials = plane.get("/installation/audit?is_denied=true&actor=known@example.test").await;
    assert_eq!(column(&denials, "action"), ["auth.login"; 10]);

    let from = |address: &str| Caller::default().with("x-forwarded-for", address);
    let is_limited =
        async |address: &str| plane.status(&from(address), "GET /auth/providers", "").await == 429;
    let mut visits = 0;
    // A window may end while this runs.
    while !is_limited(&format!("192.0.2.{visits}")).await {
        visits += 1;
        assert!(visits <= 120, "a header that anybody can send got round the limit");
    }
    plane.ok("PATCH /installation/settings", json!({"trusted_proxies": "127.0.0.1"})).await;
    assert!(!is_limited("192.0.2.1").await);
}

#[tokio::test]
async fn a_second_factor_is_asked_for_and_no_code_works_twice() {
    let plane = Plane::new().await;
    let session = plane.newcomer("careful", "viewer").await;
    let (earlier, proof) =
        (plane.sign_in("/auth/login", login("careful")).await, json!({"password": PASSWORD}));
    assert_eq!(plane.status(&session, "POST /account/totp", json!({"password": "wrong"})).await, 403);
    let setup = plane.does(&session, "POST /account/totp", &proof).await;
    let device = totp_rs::Totp::from_url(text(&setup["url"])).unwrap();
    let now = Timestamp::now().0.unsigned_abs() / 1000;
    let [first, next] = [now, now + 30].map(|time| device.generate(time).to_string());
    let codes =
        plane.does(&session, "POST /account/totp/confirm", json!({"code": first})).await["recovery_codes"]
            .take();
    assert_eq!(plane.status(&earlier, "GET /account", "").await, 401);

    assert!(plane.visit("POST /auth/login", login("careful")).await.1["errors"]["code"].is_array());
    let with = async |code: &str| {
        plane.visit("POST /auth/login", merged(login("careful"), &json!({"code": code}))).await.0
    };
    let (spent, stale) = (text(&codes[0]), text(&codes[1]));
    for (code, status) in [(&first, 401), (&next, 200), (&next, 401), (&spent, 200), (&spent, 401)] {
        assert_eq!(with(code).await, status, "{code}");
    }
    plane.does(&session, "POST /account/totp/recovery-codes", &proof).await;
    assert_eq!(with(&stale).await, 401);
    plane.does(&session, "POST /account/totp/disable", &proof).await;
    plane.sign_in("/auth/login", login("careful")).await;
}

#[tokio::test]
async fn a_password_is_reset_by_mail_or_by_an_administrator_once_and_sessions_end() {
    let plane = Plane::new().await;
    let session = plane.newcomer("user", "viewer").await;
    let forgot = async |name: &str| {
        plane.visit("POST /auth/forgot", json!({"email": format!("{name}@example.test")})).await
    };
    assert_eq!(forgot("user").await.0, 400);
    let smtp = Smtp::of(&plane).await.started().await;
    assert_eq!(forgot("nobody").await, forgot("user").await);
    let reset =
        json!({"secret": smtp.secret_for("user@example.test").await, "password": "the second password"});
    assert_eq!(plane.visit("POST /auth/reset", &reset).await.0, 200);
    assert_eq!(plane.visit("POST /auth/reset", &reset).await.0, 403);
    assert_eq!(plane.status(&session, "GET /account", "").await, 401);
    assert_eq!(plane.visit("POST /auth/login", login("user")).await.0, 401);

    let user = format!("/installation/users/{}", plane.get("/installation/users").await[0]["id"]);
    let issue = async || json!({"secret": plane.ok(&format!("POST {user}/reset"), "").await["secret"], "password": PASSWORD});
    let expired = issue().await;
    plane.sql("UPDATE tickets SET expires_at = 1").await;
    assert_eq!(plane.visit("POST /auth/reset", expired).await.0, 403);
    assert_eq!(plane.visit("POST /auth/reset", issue().await).await.0, 200);

    let (one, other) = (
        plane.sign_in("/auth/login", login("user")).await,
        plane.sign_in("/auth/login", login("user")).await,
    );
    plane
        .does(
            &one,
            "POST /account/password",
            json!({"password": PASSWORD, "new_password": "the third password"}),
        )
        .await;
    assert_eq!(
        [plane.status(&one, "GET /account", "").await, plane.status(&other, "GET /account", "").await],
        [200, 401]
    );
}
