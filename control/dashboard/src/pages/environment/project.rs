//! A project's own pages.

use coolmesh_control::{
    api::{Need, Place},
    types::{Cluster, Project, Summary},
};
use maud::html;

use crate::{
    api::Result,
    context::Cx,
    form::{Field, Form},
    pages::{
        home,
        variables::{self, Owner},
    },
    ui::{self, Page, Section},
};

async fn load(cx: &Cx) -> Result<(Project, String, Page)> {
    let path = format!("/projects/{}", cx.param("project"));
    let project: Project = cx.get(&path).await?;
    let is_whole = may(cx, Need::View, &project);
    let tabs = [
        (true, "", "Environments"),
        (is_whole, "/variables", "Variables"),
        (is_whole, "/settings", "Settings"),
    ];
    let page = Page::new(Section::Projects, &project.name)
        .crumb("/", "Projects")
        .subtitle(project.description.clone().unwrap_or_default())
        .tabs(&path, tabs);
    Ok((project, path, page))
}

fn may(cx: &Cx, need: Need, project: &Project) -> bool {
    let is_protected = project.environments.iter().any(|it| it.is_protected);
    cx.rights().allows(need, Place { is_protected, ..Place::project(&project.uuid) })
}

pub async fn page(cx: Cx) -> Result<Page> {
    let (project, path, page) = load(&cx).await?;
    let all: Vec<Summary> = cx.get("/inventory").await?;
    let clusters: Vec<Cluster> = cx.get_if(cx.may(Need::View) && !cx.is_refresh, "/clusters").await?;
    let cluster = Field::select("cluster_uuid", "Cluster", clusters.iter().map(|it| (&it.uuid, &it.name)));
    let new = Form::post("new-environment", "New environment", format!("{path}/environments"))
        .text("Each environment is a network of its own.")
        .fields([
            Field::text("name", "Name").example("staging").required(),
            Field::text("description", "Description"),
        ])
        .fields((clusters.len() > 1).then_some(cluster))
        .fields([Field::check("is_protected", "Protected: only admins and those with a grant may change it")])
        .offered(may(&cx, Need::Manage, &project))
        .primary()
        .then_to_made("/environments/");
    let list = cx.live("environments", home::environments(&project.environments, &home::count(&all)));
    Ok(page.actions(cx.dialog(new)).body(html! { section.card { (list) } }))
}

pub async fn variables(cx: Cx) -> Result<Page> {
    let (project, path, page) = load(&cx).await?;
    let owner =
        Owner::shared(path, "project", may(&cx, Need::Configure, &project), may(&cx, Need::REVEAL, &project));
    Ok(page.body(variables::section(&cx, owner).await?))
}

pub async fn settings(cx: Cx) -> Result<Page> {
    let (project, path, page) = load(&cx).await?;
    let form = Form::patch("settings", "Save", &path)
        .fields([Field::text("name", "Name").required(), Field::text("description", "Description")])
        .values(&project)
        .offered(may(&cx, Need::Manage, &project));
    let loss = format!(
        "Its {}, all their shared variables, and the grants that members have on them are lost. It must hold no resources.",
        ui::text::count(project.environments.len(), "environment")
    );
    let delete = Form::delete("delete", "Delete project", &path, loss)
        .confirmed_by(&project.name)
        .offered(may(&cx, Need::Manage, &project))
        .then("/");
    Ok(page.body(html! {
        (ui::panel("General", cx.inline(form)))
        (ui::danger_zone([("A project can be deleted once it is empty.", cx.dialog(delete))]))
    }))
}
