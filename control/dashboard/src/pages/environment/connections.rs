//! Who may reach whom, and changing that.

use std::collections::HashMap;

use coolmesh_control::{
    api::Need,
    types::{AppId, Edge, Part, ResourceKind, Summary},
};
use maud::{Markup, html};
use serde_json::json;

use super::{Home, graph};
use crate::{
    api::Result,
    context::Cx,
    form::{Field, Form},
    ui::{self, Page, card, empty, link},
};

/// A connection, with the resources at its ends. The target's is absent if the user may not see it.
pub struct Arrow<'a> {
    pub source: (&'a Summary, &'a Part),
    pub target: Option<&'a Summary>,
    pub edge: &'a Edge,
}

impl Arrow<'_> {
    pub fn form_id(&self) -> String {
        format!("cut-{}", self.edge.uuid)
    }

    pub fn label(&self) -> String {
        let Edge { protocol, port, variable, .. } = self.edge;
        let protocol = json!(protocol).as_str().unwrap_or_default().to_uppercase();
        variable.clone().unwrap_or_else(|| port.map_or(protocol.clone(), |port| format!("{protocol} {port}")))
    }
}

pub async fn page(cx: Cx) -> Result<Page> {
    let home = Home::of(&cx).await?;
    let (all, may): (Vec<Summary>, _) =
        (cx.get("/inventory").await?, cx.may_in(Need::Configure, &home.environment));
    let is_here = |it: &Summary| it.environment_uuid == home.environment.uuid;
    let (here, mut arrows) = (Vec::from_iter(all.iter().filter(|it| is_here(it))), arrows(&all));
    arrows.retain(|it| is_here(it.source.0) || it.target.is_some_and(is_here));

    let row = |it: &Arrow| {
        cells![
            link(format!("/apps/{}", it.source.1.uuid), &it.source.1.name),
            link(format!("/apps/{}", it.edge.target_uuid), &it.edge.target_name),
            ui::code(it.label()),
            cx.dialog(removal(it).offered(may)),
        ]
    };
    let none = empty(
        "No connections",
        "Applications of one environment already reach each other. A database, a stack or another environment \
         is closed to them until you connect it.",
    );
    let table = ui::table(&["From", "May reach", "By", ""], ui::paged(&cx, &arrows).map(row), none);
    let actions =
        html! { @if !cx.is_refresh { @for form in forms(&here, &all) { (cx.dialog(form.offered(may))) } } };
    let hint = html! { @if may && here.len() > 1 { p.hint.padded { "Drag from a dot to another resource to connect them. Choose a line to remove it." } } };
    let picture = match here.is_empty() {
        true => empty("Nothing to connect yet", "Choose “New resource” to add an app or a database."),
        false => graph::draw(&here, &arrows, may),
    };
    let list: Markup = html! { (table) (ui::pager(&cx, arrows.len())) };
    Ok(home.frame(&cx).body(html! {
        (card("Graph", actions, html! { (cx.live("graph", html! { (picture) (hint) })) }))
        (card("Connections", html! {}, cx.live("connections", list)))
    }))
}

fn arrows(all: &[Summary]) -> Vec<Arrow<'_>> {
    let parts = || all.iter().flat_map(|resource| resource.parts.iter().map(move |part| (resource, part)));
    let owners: HashMap<&AppId, _> = parts().map(|(resource, part)| (&part.uuid, resource)).collect();
    let edges = parts().flat_map(|source| source.1.connections.iter().map(move |edge| (source, edge)));
    edges
        .map(|(source, edge)| Arrow { source, target: owners.get(&edge.target_uuid).copied(), edge })
        .collect()
}

fn removal(arrow: &Arrow) -> Form {
    let (source, edge) = (arrow.source.1, arrow.edge);
    let cut = format!(
        "{} can no longer reach {}, and what is open between them is cut at once.",
        source.name, edge.target_name
    );
    let (path, loss) = match edge.variable.as_ref().zip(arrow.target) {
        Some((variable, database)) => (
            format!("/databases/{}/links/{}", database.uuid, source.uuid),
            format!("{cut} Its variable {variable} is deleted."),
        ),
        None => (format!("/applications/{}/connections/{}", source.uuid, edge.uuid), cut),
    };
    Form::delete(arrow.form_id(), "Remove", path, loss).title("Remove this connection")
}

fn forms(here: &[&Summary], all: &[Summary]) -> Vec<Form> {
    let sources = || {
        here.iter()
            .filter(|it| it.kind != ResourceKind::Database)
            .flat_map(|it| &it.parts)
            .map(|part| (&part.uuid, &part.name))
    };
    let targets = all.iter().flat_map(|it| &it.parts);
    let targets =
        targets.filter_map(|part| Some((&part.uuid, format!("{} ({})", part.name, part.address.as_ref()?))));
    let connect = Form::post("connect", "Connect", "/applications/{source}/connections")
        .text("It opens the firewall one way, at once.")
        .fields([
            Field::select("source", "From", sources()).required(),
            Field::select("target_uuid", "To", targets).required(),
            Field::text("port", "Port").hint("Leave it empty for the target’s own."),
            Field::select("protocol", "Protocol", [("tcp", "TCP"), ("udp", "UDP")]),
        ])
        .says("Connected.");
    let databases = Vec::from_iter(all.iter().filter(|it| it.kind == ResourceKind::Database));
    let link = Form::post("link", "Link a database", "/databases/{database}/links")
        .text("It opens the firewall, and gives the application the database’s URL from its next deployment.")
        .fields([
            Field::select("target_uuid", "Application", sources()).required(),
            Field::select("database", "Database", databases.iter().map(|it| (&it.uuid, &it.name))).required(),
            Field::text("variable", "Variable")
                .hint("Leave it empty for the usual one, such as DATABASE_URL."),
        ]);
    let has_source = sources().next().is_some();
    let forms = [(has_source && !databases.is_empty(), link), (has_source, connect)];
    forms.into_iter().filter_map(|(is_useful, form)| is_useful.then_some(form)).collect()
}
