//! What a whole team shares.

pub mod channels;
pub mod credentials;
pub mod members;
pub mod storage;
pub mod tokens;

use coolmesh_control::{api::Need, types::Team};
use maud::html;

use super::variables::{self, Owner};
use crate::{
    api::Result,
    context::Cx,
    form::{Field, Form},
    ui::{self, Page, Section},
};

pub fn frame(cx: &Cx) -> Page {
    let sees = cx.may(Need::View);
    let tabs = [
        (sees, "", "Members"),
        (true, "/tokens", "Tokens"),
        (cx.may(Need::Manage), "/notifications", "Notifications"),
        (sees, "/variables", "Variables"),
        (sees, "/credentials", "Credentials"),
        (sees, "/storage", "Storage"),
        (sees, "/billing", "Billing"),
        (cx.may(Need::Audit), "/audit", "Audit log"),
        (true, "/settings", "Settings"),
    ];
    let actions = html! {
        a.button href="/account/sessions" { "Your sessions" }
        @if cx.may(Need::Administrator) { a.button href="/installation/sso" { "Single sign-on" } }
    };
    Page::new(Section::Team, cx.team.as_ref().map_or("Team", |team| &team.team_name))
        .actions(actions)
        .tabs("/team", tabs)
}

pub async fn variables(cx: Cx) -> Result<Page> {
    let owner = Owner::shared("/team".into(), "team", cx.may(Need::Manage), cx.may(Need::REVEAL));
    Ok(frame(&cx).body(variables::section(&cx, owner).await?))
}

pub async fn settings(cx: Cx) -> Result<Page> {
    let team: Team = cx.get("/team").await?;
    let form = Form::patch("general", "Save", "/team")
        .fields([Field::text("name", "Name").required(), Field::text("description", "Description")])
        .values(&team)
        .offered(cx.may(Need::Manage));
    let leave = Form::post("leave", "Leave the team", "/team/leave")
        .danger("You lose all access to it, and your tokens for it are deleted. Only a new invitation lets you back.")
        .then("/");
    Ok(frame(&cx).body(html! {
        (ui::panel("General", cx.inline(form)))
        (ui::danger_zone([("A team always keeps one owner.", cx.dialog(leave))]))
    }))
}
