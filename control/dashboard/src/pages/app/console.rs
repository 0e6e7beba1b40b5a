//! What the replicas write, and a shell in one of them.

use coolmesh_control::api::Need;
use maud::html;

use super::App;
use crate::{
    api::Result,
    context::Cx,
    tail::Tail,
    ui::{self, Page, empty},
};

const DEPTHS: [(&str, &str); 3] = [("1000", "1,000"), ("10000", "10,000"), ("100000", "100,000")];

pub async fn logs(cx: Cx) -> Result<Page> {
    let app = App::of(&cx).await?;
    let depth = DEPTHS.into_iter().find(|it| it.0 == cx.query("lines")).unwrap_or(DEPTHS[0]).0;
    let depths = html! {
        nav.segments aria-label="Lines from each replica" { @for (lines, label) in DEPTHS {
            a href=(cx.url_with("lines", lines)) aria-current=[(lines == depth).then_some("true")]
                title={ "The last " (label) " lines of each replica" } { (label) }
        } }
    };
    let waiting = match app.is_running() {
        true => "Nothing has been written yet. New lines appear here as they come.",
        false => "Nothing runs. Deploy it, and its output appears here.",
    };
    let tail = Tail::Replicas(format!("{}/logs/follow?lines={depth}", app.api()));
    Ok(app.frame(&cx).body(ui::log(&cx, tail, depths, waiting)))
}

pub async fn terminal(cx: Cx) -> Result<Page> {
    let app = App::of(&cx).await?;
    let running = Vec::from_iter(app.it.replica_status.iter().filter(|it| it.state == "running"));
    let team = cx.team.as_ref().map(|team| team.team_id.to_string()).unwrap_or_default();
    let body = html! {
        @if !app.may(&cx, Need::TERMINAL) {
            section.card { (empty("You may not open a terminal here", "An admin can give you the permission “terminal”.")) }
        } @else if running.is_empty() {
            section.card { (empty("Nothing runs", "Deploy it, and then open a terminal in any of its replicas.")) }
        } @else {
            section.card.log #terminal data-socket={ (app.url()) "/terminal/socket?_team=" (team) } data-token=(cx.csrf_token()) {
                header {
                    select #terminal-replica aria-label="Replica" { @for it in running {
                        option value=(it.container) selected[it.container.as_str() == cx.query("replica")] {
                            (it.server_name) " · " (it.container)
                        }
                    } }
                    span.faint #terminal-state role="status" {}
                    div.buttons { button #terminal-open type="button" { "New session" } }
                }
                div.screen { div #terminal-screen {} }
            }
            p.hint { "Each session is recorded in the audit log, but not what is typed. Shift+Esc leaves the terminal." }
        }
    };
    Ok(app.frame(&cx).with_terminal().body(body))
}
