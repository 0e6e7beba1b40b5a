//! Where the team is told of what goes wrong.

use coolmesh_control::types::{Channel, Topic};
use maud::{Markup, html};
use serde_json::json;

use super::frame;
use crate::{
    api::Result,
    context::Cx,
    form::{Field, Form},
    ui::{self, Page, Tone, badge, card, empty, notice, text},
};

const KINDS: [(&str, &str); 5] = [
    ("slack", "Slack"),
    ("discord", "Discord"),
    ("telegram", "Telegram"),
    ("email", "Email"),
    ("webhook", "Signed webhook"),
];

fn topics() -> Field {
    let all = Topic::PROBLEMS.into_iter().chain([Topic::DeploymentSucceeded]);
    Field::checks("topics", "Tell it of", all.map(|topic| (topic.name(), text::words(topic.name()))))
}

pub async fn page(cx: Cx) -> Result<Page> {
    let channels: Vec<Channel> = cx.get("/channels").await?;
    let new = Form::post("new", "New channel", "/channels")
        .fields([
            Field::text("name", "Name").required(),
            Field::select("kind", "Kind", KINDS),
            Field::text("url", "Webhook URL").when("kind", "slack discord webhook"),
            Field::text("recipients", "Recipients").hint("Put commas between several.").when("kind", "email"),
            Field::new_password("bot_token", "Bot token").when("kind", "telegram"),
            Field::text("chat_id", "Chat id").when("kind", "telegram"),
            topics().value(json!(Topic::PROBLEMS)),
        ])
        .showing_answer()
        .primary();
    let secret = cx.outcome::<Channel>("new").and_then(|it| it.signing_secret);
    let none = empty(
        "Nobody is told",
        "Add a channel, and hear of failed deployments, lost servers and full disks.",
    );
    let table =
        ui::table(&["Channel", "Topics", "Delivery", ""], channels.iter().map(|it| row(&cx, it)), none);
    Ok(frame(&cx).body(html! {
        @if let Some(secret) = secret {
            (notice(Tone::Good, html! { p { b { "Its notices are signed with this." } " It is not shown again." } (ui::copyable(secret.expose())) }))
        }
        (card("Notification channels", cx.dialog(new), cx.live("channels", table)))
    }))
}

fn row(cx: &Cx, it: &Channel) -> Vec<Markup> {
    let (uuid, path) = (&it.uuid, format!("/channels/{}", it.uuid));
    let test = Form::post(format!("test-{uuid}"), "Send a test", format!("{path}/test"))
        .says("A test is on its way.");
    let edit = Form::patch(format!("edit-{uuid}"), "Edit", &path)
        .fields([Field::text("name", "Name").required(), topics()])
        .values(it);
    let delete = Form::delete(
        format!("delete-{uuid}"),
        "Delete",
        &path,
        "It is told of nothing more, and notices that wait for it are lost.",
    )
    .title(format!("Delete {}", it.name));
    let delivery = match (&it.last_error, &it.last_sent_at) {
        (Some(error), _) => ui::titled(badge(Tone::Bad, format!("{} waiting", it.waiting)), error),
        (None, Some(at)) => html! { (badge(Tone::Good, "Sent")) " " (text::when(at)) },
        (None, None) => badge(Tone::Quiet, "Nothing yet"),
    };
    cells![
        ui::titled(&it.name, format!("{} · {}", it.kind.name(), it.destination)),
        text::count(it.topics.len(), "topic"),
        delivery,
        html! { (cx.button(test)) (cx.dialog(edit)) (cx.dialog(delete)) },
    ]
}
