//! Draws resources and their connections, with callers to the left of what they call.

use std::collections::{BTreeSet, HashMap};

use coolmesh_control::types::{ResourceKind, Summary};
use maud::{Markup, html};

use super::{connections::Arrow, resources};
use crate::ui::{self, PAGE_SIZE};

const MOST_NODES: usize = 60;
const MOST_COLUMNS: usize = 6;
const NODE: (usize, usize) = (200, 56);
const PITCH: (usize, usize) = (330, 80);
const MARGIN: usize = 24;
/// Of the resources that have no connection.
const LOOSE_COLUMNS: usize = 3;

pub fn draw(here: &[&Summary], arrows: &[Arrow], is_editable: bool) -> Markup {
    let drawn =
        Vec::from_iter(arrows.iter().take(PAGE_SIZE).filter_map(|it| Some((it, it.source.0, it.target?))));
    let (mut nodes, mut index) = (Vec::new(), HashMap::new());
    let ends = drawn.iter().flat_map(|(_, source, target)| [*source, *target]);
    for resource in ends.chain(here.iter().copied()) {
        if nodes.len() < MOST_NODES && !index.contains_key(&resource.uuid) {
            index.insert(&resource.uuid, nodes.len());
            nodes.push(resource);
        }
    }
    let ends =
        |source: &Summary, target: &Summary| Some((*index.get(&source.uuid)?, *index.get(&target.uuid)?));
    let edges = Vec::from_iter(
        drawn.iter().filter_map(|(arrow, source, target)| Some((*arrow, ends(source, target)?))),
    );
    let cells = lay_out(nodes.len(), &Vec::from_iter(edges.iter().map(|it| it.1)));
    let corner = |node: usize| (MARGIN + cells[node].0 * PITCH.0, MARGIN + cells[node].1 * PITCH.1);
    let size = (0..nodes.len()).map(corner).fold((0, 0), |most, it| (most.0.max(it.0), most.1.max(it.1)));
    let (width, height) = (size.0 + NODE.0 + MARGIN * 2, size.1 + NODE.1 + MARGIN);
    let hidden = here.iter().filter(|it| !index.contains_key(&it.uuid)).count();
    html! {
        div.canvas tabindex="0" role="group" aria-label="Graph of connections" {
            svg.graph width=(width) height=(height) {
                marker #tip viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" orient="auto" {
                    path d="M0 0 8 4 0 8z" {}
                }
                @for (arrow, (from, to)) in &edges { (line(arrow, corner(*from), corner(*to), is_editable)) }
                @for (at, resource) in nodes.iter().enumerate() {
                    (node(resource, corner(at), here.iter().any(|it| it.uuid == resource.uuid), is_editable))
                }
            }
        }
        @if hidden > 0 { p.hint.padded { (ui::text::count(hidden, "more resource")) " would not fit. All connections are listed below." } }
    }
}

/// Each node's column and row. Those with no edge go below the rest.
fn lay_out(count: usize, edges: &[(usize, usize)]) -> Vec<(usize, usize)> {
    let mut columns = vec![0; count];
    let mut kept = Vec::new();
    for &(from, to) in edges {
        // An edge that closes a cycle has no say in the order.
        if !leads_to(&kept, to, from) {
            kept.push((from, to));
        }
    }
    for &(from, to) in (0..MOST_COLUMNS).flat_map(|_| &kept) {
        columns[to] = columns[to].max((columns[from] + 1).min(MOST_COLUMNS - 1));
    }
    let is_joined = |node: &usize| edges.iter().any(|(from, to)| from == node || to == node);
    let (mut cells, mut heights) = (vec![(0, 0); count], [0; MOST_COLUMNS]);
    for node in (0..count).filter(is_joined) {
        cells[node] = (columns[node], heights[columns[node]]);
        heights[columns[node]] += 1;
    }
    let top = heights.into_iter().max().unwrap_or(0);
    for (place, node) in (0..count).filter(|node| !is_joined(node)).enumerate() {
        cells[node] = (place % LOOSE_COLUMNS, top + place / LOOSE_COLUMNS);
    }
    cells
}

fn leads_to(edges: &[(usize, usize)], from: usize, to: usize) -> bool {
    let (mut seen, mut next) = (BTreeSet::from([from]), vec![from]);
    while let Some(node) = next.pop() {
        next.extend(edges.iter().filter(|edge| edge.0 == node && seen.insert(edge.1)).map(|edge| edge.1));
    }
    seen.contains(&to)
}

fn line(arrow: &Arrow, from: (usize, usize), to: (usize, usize), is_editable: bool) -> Markup {
    let [x1, y1, x2, y2] =
        [from.0 + NODE.0, from.1 + NODE.1 / 2, to.0, to.1 + NODE.1 / 2].map(|it| it as i64);
    // One that goes back, or past a column, bows out of the way of the nodes between.
    let bow = if (0..PITCH.0 as i64).contains(&(x2 - x1)) { 0 } else { 56 };
    let path = format!("M{x1} {y1}C{} {} {} {} {x2} {y2}", x1 + 70, y1 + bow, x2 - 70, y2 + bow);
    html! {
        g.edge data-opens=[is_editable.then(|| format!("{}-dialog", arrow.form_id()))] {
            title { (arrow.source.1.name) " may reach " (arrow.edge.target_name) }
            path.reach d=(path) {}
            path d=(path) marker-end="url(#tip)" {}
            text x=((x1 + x2) / 2) y=((y1 + y2) / 2 + bow * 3 / 4 - 7) { (clip(&arrow.label(), 14)) }
        }
    }
}

fn node(resource: &Summary, (x, y): (usize, usize), is_here: bool, is_editable: bool) -> Markup {
    let (tone, health) = ui::health(&resource.status, resource.is_wanted);
    let target = resource.parts.iter().find(|part| part.address.is_some()).map(|part| &part.uuid);
    let database = (resource.kind == ResourceKind::Database).then_some(&resource.uuid);
    html! {
        g.node.(tone.class()).foreign[!is_here] transform={ "translate(" (x) " " (y) ")" } data-name=(resource.name)
            data-target=[target] data-database=[database] {
            a href=(resources::url(resource)) {
                title { (resource.name) }
                rect width=(NODE.0) height=(NODE.1) rx="8" {}
                path.sign d=(resources::icon(resource).path()) transform="translate(12 16)" {}
                text.name x="46" y="24" { (clip(&resource.name, 18)) }
                text.state x="46" y="42" { (health) @if !is_here { " · elsewhere" } }
            }
            @if let Some(part) = resource.parts.first().filter(|_| is_editable && is_here && database.is_none()) {
                circle.handle cx=(NODE.0) cy=(NODE.1 / 2) r="7" data-source=(part.uuid) { title { "Drag to connect" } }
            }
        }
    }
}

fn clip(text: &str, most: usize) -> String {
    if text.chars().count() <= most {
        text.into()
    } else {
        text.chars().take(most - 1).chain(['…']).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_stand_to_the_left_despite_a_cycle_and_loose_nodes_below() {
        let cells = lay_out(5, &[(1, 2), (0, 1), (2, 0), (3, 2), (3, 3)]);
        assert_eq!(cells, [(0, 0), (1, 0), (2, 0), (0, 1), (0, 2)]);
    }
}
