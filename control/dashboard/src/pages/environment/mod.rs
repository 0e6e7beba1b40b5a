//! An environment, and the project that it is in.

pub mod connections;
mod graph;
pub mod new;
pub mod project;
pub mod resources;

use coolmesh_control::{
    api::Need,
    types::{Environment, Project, Summary},
};
use maud::html;

use crate::{
    api::{Refusal, Result},
    context::Cx,
    form::{Field, Form},
    pages::variables::{self, Owner},
    ui::{self, Page, Section, empty},
};

/// Where a resource lives.
pub struct Home {
    pub project: Project,
    pub environment: Environment,
}

impl Home {
    pub async fn find(cx: &Cx, uuid: &str) -> Result<Self> {
        let projects: Vec<Project> = cx.get("/projects").await?;
        let found = projects.into_iter().find_map(|project| {
            let environment = project.environments.iter().find(|it| it.uuid.as_str() == uuid)?.clone();
            Some(Self { project, environment })
        });
        Ok(found.ok_or_else(|| Refusal::missing("Environment"))?)
    }

    async fn of(cx: &Cx) -> Result<Self> {
        Self::find(cx, &cx.param("environment")).await
    }

    pub fn url(&self) -> String {
        format!("/environments/{}", self.environment.uuid)
    }

    fn api(&self) -> String {
        format!("/projects/{}/environments/{}", self.project.uuid, self.environment.uuid)
    }

    pub async fn resources(&self, cx: &Cx) -> Result<Vec<Summary>> {
        cx.get(format!("/inventory?environment_uuid={}", self.environment.uuid)).await
    }

    /// For something in it.
    pub fn page(&self, title: &str) -> Page {
        self.in_project(title).crumb(self.url(), &self.environment.name)
    }

    fn in_project(&self, title: &str) -> Page {
        let project = format!("/projects/{}", self.project.uuid);
        Page::new(Section::Projects, title).crumb("/", "Projects").crumb(project, &self.project.name)
    }

    fn frame(&self, cx: &Cx) -> Page {
        let Environment { name, description, is_protected, .. } = &self.environment;
        let tabs = [
            (true, "", "Resources"),
            (true, "/connections", "Connections"),
            (true, "/variables", "Variables"),
            (true, "/settings", "Settings"),
        ];
        self.in_project(name)
            .status(html! { @if *is_protected { (ui::tag("Protected")) } })
            .subtitle(description.clone().unwrap_or_default())
            .actions(html! {
                @if cx.may_in(Need::Configure, &self.environment) {
                    a.button.primary href={ (self.url()) "/new" } { "New resource" }
                }
            })
            .tabs(&self.url(), tabs)
    }
}

pub async fn page(cx: Cx) -> Result<Page> {
    let home = Home::of(&cx).await?;
    let (mut all, wanted) = (home.resources(&cx).await?, cx.query("q").to_lowercase());
    let is_long = all.len() > 10;
    all.retain(|it| resources::matches(it, &wanted));
    let none = match (wanted.is_empty(), cx.may_in(Need::Configure, &home.environment)) {
        (false, _) => empty("Nothing has that name", "Search by a part of a name, a domain or an image."),
        (true, true) => empty(
            "Nothing runs here yet",
            "Choose “New resource” to add an app, a database or a compose stack.",
        ),
        (true, false) => {
            empty("Nothing runs here yet", "What your team’s deployers add will be listed here.")
        }
    };
    let table = html! { (resources::table(ui::paged(&cx, &all), None, none)) (ui::pager(&cx, all.len())) };
    let search = [Field::text("q", "Filter").example("Name, domain or image")];
    Ok(home.frame(&cx).body(html! {
        @if is_long { div.compact { (cx.asking("find", "Filter", &search, None)) } }
        section.card { (cx.live("resources", table)) }
    }))
}

pub async fn variables(cx: Cx) -> Result<Page> {
    let home = Home::of(&cx).await?;
    let may = |need| cx.may_in(need, &home.environment);
    let owner = Owner::shared(home.api(), "environment", may(Need::Configure), may(Need::REVEAL));
    Ok(home.frame(&cx).body(variables::section(&cx, owner).await?))
}

pub async fn settings(cx: Cx) -> Result<Page> {
    let home = Home::of(&cx).await?;
    let (environment, may) = (&home.environment, cx.may_in(Need::Manage, &home.environment));
    let protected = Field::check("is_protected", "Protected")
        .hint("Only admins, and members with a grant on this environment, may do more than view it.");
    let form = Form::patch("settings", "Save", home.api())
        .fields([
            Field::text("name", "Name").required(),
            Field::text("description", "Description"),
            protected,
        ])
        .values(environment)
        .offered(may);
    let loss =
        "Its shared variables, and the grants that members have on it, are lost. It must hold no resources.";
    let delete = Form::delete("delete", "Delete environment", home.api(), loss)
        .offered(may)
        .then(format!("/projects/{}", home.project.uuid));
    let names = html! {
        p { "Applications here reach each other on any port, as " (ui::code(format!("<name>.{}.coolify.internal", environment.namespace)))
            " or by the bare name." }
    };
    Ok(home.frame(&cx).body(html! {
        (ui::panel("General", cx.inline(form)))
        (ui::panel("Network", names))
        (ui::danger_zone([("An environment can be deleted once it is empty.", cx.dialog(delete))]))
    }))
}
