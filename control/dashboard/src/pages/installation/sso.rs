//! Identity providers, and the roles that their groups give.

use coolmesh_control::{
    api::BASE,
    types::{GroupRole, Provider, Settings, Team},
};
use maud::{Markup, html};
use serde_json::json;

use super::frame;
use crate::{
    api::{Refusal, Result, encode},
    context::Cx,
    form::{Field, Form},
    pages::team::members::ROLES,
    ui::{self, Page, Tone, card, code, empty, link, notice, text},
};

const PATH: &str = "/installation/providers";

fn client() -> [Field; 4] {
    [
        Field::text("client_id", "Client id").required(),
        Field::new_password("client_secret", "Client secret"),
        Field::text("groups_claim", "Claim that holds the groups").example("groups").extra(),
        Field::lines("scopes", "More scopes").extra().always(),
    ]
}

pub async fn page(cx: Cx) -> Result<Page> {
    let (providers, teams, settings): (Vec<Provider>, Vec<Team>, Settings) =
        tokio::try_join!(cx.get(PATH), cx.get("/installation/teams"), cx.get("/installation/settings"))?;
    let new = Form::post("new", "Add a provider", PATH)
        .fields([
            Field::text("name", "Name")
                .example("company")
                .hint("Lower-case letters, digits and dashes.")
                .required(),
            Field::select("kind", "Kind", [("oidc", "OpenID Connect"), ("github", "GitHub")]),
            Field::text("issuer", "Issuer").example("https://id.example.com").when("kind", "oidc"),
        ])
        .fields(client())
        .says("Added. Give the provider the redirect URL.")
        .primary()
        .offered(settings.public_url.is_some());
    let first = html! { "Set the " (link("/installation", "public URL")) " first: a provider sends browsers back to it." };
    Ok(frame().actions(cx.dialog(new)).body(html! {
        @if settings.public_url.is_none() { (notice(Tone::Warn, first)) }
        @if providers.is_empty() {
            section.card { (empty("Everybody signs in with a password", "Add an OpenID Connect provider or GitHub, and map its groups to roles.")) }
        }
        @for it in &providers { (provider(&cx, it, &teams, settings.public_url.as_deref().unwrap_or_default())) }
    }))
}

fn provider(cx: &Cx, it: &Provider, teams: &[Team], public_url: &str) -> Markup {
    let name = &it.name;
    let change = |verb: &str, label| {
        Form::post(format!("{verb}-{name}"), label, PATH).fixed(json!({"name": name})).says("Saved.")
    };
    let loss = "Nobody can sign in through it any more. Those who have no password are locked out until one is reset for them.";
    let delete = Form::delete(format!("delete-{name}"), "Delete", format!("{PATH}/{name}"), loss)
        .title(format!("Delete {name}"));
    let kept = it.groups.clone();
    let map = change("map", "Map a group")
        .text("Whoever is in the group gets the role at their next sign-in.")
        .fields([
            Field::text("group", "Group").hint("On GitHub, organisation or organisation/team.").required(),
            Field::select("team_id", "Team", teams.iter().map(|team| (team.id, &team.name))),
            Field::select("role", "Role", ROLES[1..].iter().copied()),
        ])
        .reshaped(move |body| {
            let team: Option<i64> = body.remove("team_id").and_then(|id| id.as_str()?.parse().ok());
            let group = body.remove("group").ok_or_else(|| Refusal::invalid("group", "it is required"))?;
            let new = json!({"group": group, "team_id": team, "role": body.remove("role")});
            body.insert("groups".into(), kept.iter().map(|it| json!(it)).chain([new]).collect());
            Ok(())
        });
    let row = |group: &GroupRole| {
        let rest = Vec::from_iter(it.groups.iter().filter(|other| *other != group));
        let unmap = change(
            &format!("unmap-{}-{}-{}", group.team_id, group.role.name(), encode(&group.group)),
            "Remove",
        )
        .danger("Its members lose the role at their next sign-in.")
        .fixed(json!({"groups": rest}));
        let team = teams.iter().find(|team| team.id == group.team_id).map_or("", |team| &team.name);
        cells![code(&group.group), team, text::words(group.role.name()), cx.button(unmap)]
    };
    let none = empty(
        "No groups are mapped",
        "Until one is, only people who have an account or an invitation get in.",
    );
    let facts = ui::facts([
        ("Issuer", code(&it.issuer)),
        ("Redirect URL", code(format!("{public_url}{BASE}/auth/providers/{name}/callback"))),
    ]);
    let actions = html! { (cx.dialog(map)) (cx.dialog(change("edit", "Edit").fields(client()).values(it))) (cx.dialog(delete)) };
    card(
        name,
        actions,
        html! { (facts) (ui::table(&["Group", "Team", "Role", ""], it.groups.iter().map(row), none)) },
    )
}
