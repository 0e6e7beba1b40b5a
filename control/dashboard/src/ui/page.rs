//! The frame around every page.

use axum::{http::StatusCode, response::Response};
use coolmesh_control::api::Need;
use maud::{DOCTYPE, Markup, Render, html};

use super::{Icon, Tone, empty, link, notice};
use crate::{
    api::Refusal,
    assets,
    browser::{self, Policy},
    context::Cx,
    form::Form,
};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Section {
    /// A page with no navigation, for somebody who is signing in.
    #[default]
    Door,
    Projects,
    Fleet,
    Discovery,
    Team,
    Installation,
    Account,
    Nowhere,
}

#[derive(Default)]
pub struct Page {
    section: Section,
    title: String,
    /// Each with its path.
    crumbs: Vec<(String, String)>,
    tabs: Vec<(String, &'static str)>,
    status: Markup,
    subtitle: Markup,
    actions: Markup,
    body: Markup,
    policy: Policy,
}

impl Page {
    pub fn new(section: Section, title: impl ToString) -> Self {
        Self { section, title: title.to_string(), ..Self::default() }
    }

    pub fn refusal(cx: &Cx, refusal: &Refusal) -> Self {
        let title = match refusal.status.as_u16() {
            403 => "Not allowed",
            404 => "Not found",
            500.. => "The control plane cannot answer",
            _ => "That did not work",
        };
        let teams = cx.account.iter().flat_map(|account| &account.teams);
        let others = teams.filter(|it| cx.team.as_ref().is_some_and(|own| own.team_id != it.team_id));
        let next = html! {
            p { a.button href="/" { "Go to the front page" } }
            @for team in others.filter(|_| refusal.status == StatusCode::NOT_FOUND) {
                p { (link(cx.url_with("_team", &team.team_id.to_string()), format!("Look in {}", team.team_name))) }
            }
        };
        let section = if cx.account.is_some() { Section::Nowhere } else { Section::Door };
        Self::new(section, title).body(html! { section.card { (empty(&refusal.message, next)) } })
    }

    pub fn crumb(mut self, path: impl ToString, name: impl ToString) -> Self {
        self.crumbs.push((path.to_string(), name.to_string()));
        self
    }

    /// Each with whether it is offered, its path under `base`, and its name.
    pub fn tabs<const N: usize>(self, base: &str, tabs: [(bool, &str, &'static str); N]) -> Self {
        let offered = tabs.into_iter().filter(|tab| tab.0);
        Self { tabs: offered.map(|(_, path, name)| (format!("{base}{path}"), name)).collect(), ..self }
    }

    pub fn status(self, status: Markup) -> Self {
        Self { status, ..self }
    }

    pub fn subtitle(self, subtitle: impl Render) -> Self {
        Self { subtitle: subtitle.render(), ..self }
    }

    pub fn actions(self, actions: Markup) -> Self {
        Self { actions, ..self }
    }

    pub fn body(self, body: Markup) -> Self {
        Self { body, ..self }
    }

    pub fn with_terminal(self) -> Self {
        Self { policy: Policy::Terminal, ..self }
    }

    pub fn respond(self, cx: &Cx, status: StatusCode, note: Option<&str>) -> Response {
        let tab =
            self.tab(cx).filter(|(path, _)| *path != self.tabs[0].0).map(|(_, name)| format!("{name} · "));
        let theme = cx.visit.theme.as_deref().filter(|theme| matches!(*theme, "light" | "dark"));
        let markup = html! {
            (DOCTYPE)
            html lang="en" data-theme=[theme] {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (tab.unwrap_or_default()) (self.title) " · coolmesh" }
                    link rel="icon" href=(assets::url("icon.svg"));
                    link rel="stylesheet" href=(assets::url("style.css"));
                    @if self.policy == Policy::Terminal { link rel="stylesheet" href=(assets::url("xterm.css")); }
                    script type="module" src=(assets::url("main.js")) {}
                }
                body.door[self.section == Section::Door] data-stream=[stream_url(cx)] data-version=(assets::version()) {
                    @if self.section != Section::Door { a.skip href="#main" { "Skip to the content" } (self.side(cx)) }
                    main #main tabindex="-1" {
                        @if self.section == Section::Door { div.brand { (Icon::Logo) "coolmesh" } }
                        (self.heading(cx))
                        (unexplained(cx))
                        (self.body)
                    }
                    div.toast.warn #connection role="status" hidden {}
                    @if let Some(note) = note { div.toast.passing #note role="status" { (note) } }
                }
            }
        };
        browser::document(status, self.policy, markup)
    }

    /// The one whose path is the longest start of this page's.
    fn tab(&self, cx: &Cx) -> Option<&(String, &'static str)> {
        self.tabs
            .iter()
            .filter(|(path, _)| cx.visit.path.starts_with(path))
            .max_by_key(|(path, _)| path.len())
    }

    fn heading(&self, cx: &Cx) -> Markup {
        let current = self.tab(cx);
        html! {
            header.heading {
                @if !self.crumbs.is_empty() {
                    nav.crumbs aria-label="Breadcrumbs" { @for (path, name) in &self.crumbs { (link(path, name)) } }
                }
                div.spread { div.title { h1 { (self.title) } (self.status) } div.buttons { (self.actions) } }
                @if !self.subtitle.0.is_empty() { div.subtitle { (self.subtitle) } }
                @if !self.tabs.is_empty() {
                    nav.tabs aria-label="Sections" { @for tab in &self.tabs {
                        a href=(tab.0) aria-current=[(Some(tab) == current).then_some("page")] { (tab.1) }
                    } }
                }
            }
        }
    }

    fn side(&self, cx: &Cx) -> Markup {
        let places = [
            (cx.team.is_some(), Section::Projects, "/", Icon::Projects, "Projects"),
            (cx.may(Need::View), Section::Fleet, "/fleet", Icon::Fleet, "Fleet"),
            (cx.team.is_some(), Section::Discovery, "/discovery", Icon::Discovery, "Discovery"),
            (cx.team.is_some(), Section::Team, "/team", Icon::Team, "Team"),
            (
                cx.may(Need::Administrator),
                Section::Installation,
                "/installation",
                Icon::Installation,
                "Installation",
            ),
        ];
        let (user, teams) = cx.account.as_ref().map_or((None, &[][..]), |it| (it.user.as_ref(), &it.teams));
        html! {
            header.side {
                a.brand href="/" { (Icon::Logo) "coolmesh" }
                nav.places aria-label="Main" { @for (_, section, path, icon, name) in places.iter().filter(|it| it.0) {
                    a href=(path) aria-current=[(*section == self.section).then_some("page")] { (icon) span { (name) } }
                } }
                details.menu {
                    summary {
                        (Icon::Account)
                        span {
                            b { (user.map_or("", |user| &user.name)) }
                            small { (cx.team.as_ref().map_or("No team", |team| &team.team_name)) }
                        }
                    }
                    div {
                        a href="/account" { "Your account" }
                        @for team in teams.iter().filter(|it| cx.team.as_ref().is_some_and(|own| own.team_id != it.team_id)) {
                            a href={ "/?_team=" (team.team_id) } { "Switch to " (team.team_name) }
                        }
                        button type="button" data-themes { (Icon::Theme) "Light or dark" }
                        (sign_out(cx))
                    }
                }
            }
        }
    }
}

pub fn sign_out(cx: &Cx) -> Markup {
    cx.button_at("/account", Form::post("sign-out", "Sign out", "/auth/logout").then("/login"))
}

fn stream_url(cx: &Cx) -> Option<String> {
    let gathered = cx.gathered.lock();
    let url = cx.url_with("_team", &cx.team.as_ref().map_or("0".into(), |team| team.team_id.to_string()));
    let more = gathered.live_query.as_ref().map(|query| format!("&{query}")).unwrap_or_default();
    (!gathered.regions.is_empty() || gathered.tail.is_some()).then(|| url + &more)
}

/// Why a form was refused, if it has no place of its own to say so.
fn unexplained(cx: &Cx) -> Markup {
    let refusal = cx.sent.as_ref().and_then(|sent| sent.outcome.as_ref()?.as_ref().err());
    let Some(refusal) = refusal.filter(|_| !cx.gathered.lock().is_explained) else { return html! {} };
    let problems = refusal.errors.iter().map(|(name, why)| format!(" {name}: {}.", why.join("; ")));
    notice(Tone::Bad, format!("{}{}", refusal.message, String::from_iter(problems)))
}
