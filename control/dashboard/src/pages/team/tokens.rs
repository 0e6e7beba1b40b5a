//! API tokens.

use coolmesh_control::types::Token;
use maud::html;

use super::frame;
use crate::{
    api::Result,
    context::Cx,
    form::{Field, Form},
    ui::{self, Page, Tone, card, empty, faint, notice, tag, text},
};

const ABILITIES: [(&str, &str); 5] = [
    ("read", "read"),
    ("read:sensitive", "read:sensitive, for secrets"),
    ("write", "write"),
    ("deploy", "deploy"),
    ("root", "root, for everything"),
];
const LIFETIMES: [(&str, &str); 4] =
    [("2592000", "30 days"), ("7776000", "90 days"), ("31536000", "A year"), ("", "Never")];

pub async fn page(cx: Cx) -> Result<Page> {
    let tokens: Vec<Token> = cx.get("/tokens").await?;
    let new = Form::post("new", "New token", "/tokens")
        .text("A token never has more rights than you have at the moment that it is used.")
        .fields([
            Field::text("name", "Name").example("ci").required(),
            Field::select("expires_in", "Expires after", LIFETIMES).value(LIFETIMES[1].0),
            Field::checks("abilities", "Abilities", ABILITIES).value("read"),
        ])
        .showing_answer()
        .primary();
    let made = cx.outcome::<Token>("new").and_then(|it| it.token);
    let row = |it: &Token| {
        let revoke = Form::delete(
            format!("revoke-{}", it.id),
            "Revoke",
            format!("/tokens/{}", it.id),
            "Whatever uses it is refused from now on.",
        )
        .title(format!("Revoke {}", it.name));
        cells![
            ui::titled(&it.name, it.owner.as_deref().unwrap_or("The console")),
            html! { @for ability in &it.abilities { (tag(ability.name())) " " } },
            it.last_used_at.as_deref().map_or(faint("Never"), text::when),
            it.expires_at.as_deref().map_or(faint("Never"), text::when),
            cx.dialog(revoke),
        ]
    };
    let none = empty("No tokens", "Make one for the command line, or for a pipeline.");
    let table = ui::table(
        &["Token", "Abilities", "Last used", "Expires", ""],
        ui::paged(&cx, &tokens).map(row),
        none,
    );
    Ok(frame(&cx).body(html! {
        @if let Some(secret) = made {
            (notice(Tone::Good, html! { p { b { "Copy the token now." } " It is not shown again." } (ui::copyable(secret.expose())) }))
        }
        (card("API tokens", cx.dialog(new), html! { (table) (ui::pager(&cx, tokens.len())) }))
    }))
}
