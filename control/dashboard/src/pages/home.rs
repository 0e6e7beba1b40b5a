//! The front page: what to do first, what needs attention, and every project.

use std::collections::{BTreeMap, HashMap};

use coolmesh_control::{
    api::Need,
    types::{Cluster, Environment, EnvironmentId, Project, Server, Summary},
};
use maud::{Markup, html};

use super::environment::resources;
use crate::{
    api::Result,
    context::Cx,
    form::{Field, Form},
    ui::{self, Page, Section, Tone, badge, card, empty, faint, link, text},
};

const FEW: usize = 12;
const MOST_TROUBLES: usize = 8;

pub async fn page(cx: Cx) -> Result<Page> {
    let (projects, all): (Vec<Project>, Vec<Summary>) =
        tokio::try_join!(cx.get("/projects"), cx.get("/inventory"))?;
    let homes: HashMap<_, _> = projects
        .iter()
        .flat_map(|project| {
            project.environments.iter().map(move |it| (&it.uuid, format!("{} / {}", project.name, it.name)))
        })
        .collect();
    let wanted = cx.query("q").to_lowercase();
    let content = if wanted.is_empty() {
        let steps = if all.is_empty() {
            first_steps(&cx, &projects).await?
        } else {
            html! {}
        };
        // While they are few, nobody should have to go through a project to reach one.
        let is_few = (1..=FEW).contains(&all.len());
        html! {
            (steps)
            @if !is_few { (troubles(&all, &homes)) }
            (cards(&cx, &projects, &all))
            @if is_few { (card("Resources", html! {}, resources::table(all.iter(), Some(&homes), html! {}))) }
        }
    } else {
        let found = Vec::from_iter(all.iter().filter(|it| resources::matches(it, &wanted)).cloned());
        let none = empty("Nothing has that name", "Search by a part of a name, a domain or an image.");
        let table = resources::table(ui::paged(&cx, &found), Some(&homes), none);
        html! { section.card { (table) (ui::pager(&cx, found.len())) } }
    };
    let new = Form::post("new-project", "New project", "/projects")
        .text("A project groups environments. It starts with one, production.")
        .fields([Field::text("name", "Name").required(), Field::text("description", "Description")])
        .offered(cx.may(Need::Manage))
        .then_to_made("/projects/");
    let search = [Field::text("q", "Find a resource").example("Find a resource")];
    let actions = html! { @if !all.is_empty() { div.compact { (cx.asking("find", "Find", &search, None)) } } (cx.dialog(new)) };
    Ok(Page::new(Section::Projects, "Projects").actions(actions).body(cx.live("projects", content)))
}

async fn first_steps(cx: &Cx, projects: &[Project]) -> Result<Markup> {
    let home = projects.iter().flat_map(|it| &it.environments).find(|it| cx.may_in(Need::Configure, it));
    let Some(home) = home else { return Ok(html! {}) };
    let servers: Vec<Server> = cx.get_if(cx.may(Need::View), "/servers").await?;
    let clusters: Vec<Cluster> = cx.get_if(cx.may(Need::View), "/clusters").await?;
    let is_guest = clusters.iter().any(|it| cx.team.as_ref().is_some_and(|own| own.team_id != it.team_id));
    let has_server = is_guest || !cx.may(Need::View) || servers.iter().any(|it| it.settings.is_usable);
    let steps = html! {
        ol.steps {
            li.done { div { h3 { "Sign in" } p { "You can invite others under " (link("/team", "Team")) "." } } }
            li.done[has_server] {
                div { h3 { "Add a server" } p { "Run one line on any Linux machine, and it joins the mesh." } }
                @if cx.may(Need::Manage) {
                    a.button.primary[!has_server] href="/servers/new" { @if has_server { "Add another" } @else { "Add a server" } }
                }
            }
            li {
                div { h3 { "Deploy an app" } p { "From an image, a git repository or a compose file." } }
                a.button.primary[has_server] href={ "/environments/" (home.uuid) "/new" } { "Deploy an app" }
            }
        }
    };
    Ok(card("Get started", html! {}, steps))
}

fn tone(resource: &Summary) -> Tone {
    ui::health(&resource.status, resource.is_wanted).0
}

fn troubles(all: &[Summary], homes: &HashMap<&EnvironmentId, String>) -> Markup {
    let mut ailing = Vec::from_iter(all.iter().filter(|it| tone(it) <= Tone::Warn));
    ailing.sort_by_key(|it| tone(it));
    let more = html! { @if ailing.len() > MOST_TROUBLES { (faint(format!("{MOST_TROUBLES} of {}", ailing.len()))) } };
    let table = resources::table(ailing.iter().copied().take(MOST_TROUBLES), Some(homes), html! {});
    html! { @if !ailing.is_empty() { (card("Needs attention", more, table)) } }
}

fn cards(cx: &Cx, projects: &[Project], all: &[Summary]) -> Markup {
    let counts = count(all);
    html! {
        @if projects.is_empty() {
            section.card { (empty("No projects yet", if cx.may(Need::Manage) {
                "Choose “New project” to make the first."
            } else {
                "Ask an admin of the team to make one, or to give you a grant on one."
            })) }
        }
        div.cards { @for project in ui::paged(cx, projects) {
            section.card {
                header { div { h2 { (link(format!("/projects/{}", project.uuid), &project.name)) }
                    @if let Some(description) = &project.description { p.faint.detail { (description) } }
                } }
                (environments(&project.environments, &counts))
            }
        } }
        (ui::pager(cx, projects.len()))
    }
}

pub type Counts<'a> = HashMap<&'a EnvironmentId, BTreeMap<Tone, usize>>;

pub fn count(all: &[Summary]) -> Counts<'_> {
    let mut counts = Counts::new();
    for resource in all {
        *counts.entry(&resource.environment_uuid).or_default().entry(tone(resource)).or_default() += 1;
    }
    counts
}

pub fn environments(environments: &[Environment], counts: &Counts) -> Markup {
    let word = |tone| ["down", "degraded", "starting", "running", "stopped"][tone as usize];
    html! {
        @if environments.is_empty() { (empty("No environments", "Add one on the project’s page.")) }
        @for environment in environments {
            a.spread.row href={ "/environments/" (environment.uuid) } {
                span { (environment.name) @if environment.is_protected { " " (ui::tag("Protected")) } }
                span.buttons { @match counts.get(&environment.uuid) {
                    Some(counts) => @for (tone, number) in counts { (badge(*tone, format!("{number} {}", word(*tone)))) },
                    None => (faint(text::count(0, "resource"))),
                } }
            }
        }
    }
}
