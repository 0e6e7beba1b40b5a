//! Signing in, and forms that come from elsewhere.

use serde_json::json;

use super::tab::{Reply, Tab, encoded};
use crate::{
    tests::{
        callers::{Caller, PASSWORD},
        harness::{Plane, column},
    },
    types::{Access, Role},
};

#[tokio::test]
async fn a_second_factor_is_set_up_and_then_asked_for_without_losing_the_password() {
    let plane = Plane::new().await;
    let tab = Tab::new(&plane, &plane.newcomer("member", "viewer").await);
    let begun = tab.send("/account", &tab.get("/account").await, "totp", &[("password", PASSWORD)]).await;
    let url = format!("otpauth://totp/own?secret={}", begun.texts("\"copyable\"><code>")[0]);
    let code = totp_rs::Totp::from_url(url).unwrap().generate_current().to_string();
    let refused = tab.send("/account", &begun, "confirm", &[("code", "0")]).await;
    let codes =
        tab.send("/account", &refused, "confirm", &[("code", &code)]).await.texts("\"copyable\"><code>");

    let (door, path) = (Tab::new(&plane, &Caller::default()), "/login?next=%2Fteam");
    assert_eq!(door.get("/team").await.location().as_deref(), Some(path));
    let typed = |password| [("email", "member@example.test"), ("password", password)];
    let wrong = door.send(path, &door.get(path).await, "login", &typed("canary mistake")).await;
    assert!(
        wrong.status == 401 && wrong.html.contains("member@example.test") && !wrong.html.contains("canary")
    );
    let asked = door.send(path, &wrong, "login", &typed(PASSWORD)).await;
    let entered = door.send(path, &asked, "login", &[("code", codes[0].lines().next().unwrap())]).await;
    assert_eq!(
        (entered.location().as_deref(), entered.headers.contains_key("set-cookie")),
        (Some("/team"), true)
    );
}

#[tokio::test]
async fn a_form_needs_this_origin_and_its_token_and_stays_with_the_team_that_it_was_shown_for() {
    let plane = Plane::new().await;
    let (id, owner) = plane.person("owner", Some(Access::of(Role::Owner))).await;
    plane.make_administrator(id).await;
    let other = plane.does(&owner, "POST /teams", json!({"name": "other"})).await["id"].take();
    let mut tab = Tab::new(&plane, &owner);
    let page = tab.get("/").await;
    assert_eq!(tab.send("/", &page, "new-project", &[("name", "forged"), ("_csrf", "")]).await.status, 403);
    let body = encoded(&page.forms()["new-project"].1) + "&name=forged";
    assert_eq!(
        Reply::of(tab.request("POST", "/").header("sec-fetch-site", "same-site").body(body)).await.status,
        403
    );
    assert_eq!(Reply::of(tab.request("POST", "/").body(vec![b'a'; (4 << 20) + 1])).await.status, 413);

    tab.cookie += &format!("; __Host-coolmesh-team={other}");
    assert_eq!(tab.get("/team").await.texts("<h1>"), ["other"]);
    assert_eq!(tab.send("/", &page, "new-project", &[("name", "shop")]).await.status, 303);
    assert_eq!(column(&plane.get("/projects").await, "name"), ["default", "shop"]);
}
