//! The regions in a ring, each a dial of its servers' states, with the round trips between them.

use std::{collections::BTreeMap, f64::consts::TAU};

use coolmesh_control::types::RegionLink;
use coolmesh_schema::names::Region;
use maud::{Markup, html};

use super::Host;
use crate::ui::text;

const WIDTH: f64 = 520.0;
const RADIUS: f64 = 30.0;
/// With more, the lines' labels would cover each other, so a table holds the figures.
const MOST_LABELLED: usize = 5;
/// Up to this many, each server has a piece of the dial to itself.
const MOST_PIECES: usize = 16;

type Point = (f64, f64);

enum Link {
    Open(Option<u64>),
    /// No server of the one hears any of the other.
    Cut,
}

/// `is_heard` is false while no replica answers, and nothing is known of the links.
pub fn draw(hosts: &[Host], links: Option<&[RegionLink]>, is_heard: bool) -> Markup {
    let mut regions = BTreeMap::<&Region, Vec<&Host>>::new();
    hosts
        .iter()
        .filter(|it| it.server.joined)
        .for_each(|it| regions.entry(&it.server.region).or_default().push(it));
    let regions = Vec::from_iter(regions);
    let (count, links) = (regions.len(), links.unwrap_or_default());
    let height = match count {
        ..=2 => 170.0,
        3..=MOST_LABELLED => 340.0,
        _ => 420.0,
    };
    let place = |index: usize| -> Point {
        let angle = TAU * (index as f64 / count as f64 + if count == 2 { 0.5 } else { -0.25 });
        let reach = if count == 1 { (0.0, 0.0) } else { (WIDTH / 2.0 - 90.0, height / 2.0 - 66.0) };
        let lift = if count == 3 { 22.0 } else { -8.0 };
        ((WIDTH / 2.0 + reach.0 * angle.cos()).round(), (height / 2.0 + lift + reach.1 * angle.sin()).round())
    };
    let between = |one: usize, other: usize| {
        if is_heard { link(&regions[one], &regions[other], links) } else { Link::Open(None) }
    };
    let pairs = Vec::from_iter((0..count).flat_map(|one| (0..one).map(move |other| (one, other))));
    html! {
        div.map {
            svg viewBox={ "0 0 " (WIDTH) " " (height) } role="img" aria-label="Map of the regions" {
                @for &(one, other) in &pairs { (line(place(one), place(other), &between(one, other))) }
                @for &(one, other) in pairs.iter().filter(|_| count <= MOST_LABELLED) {
                    (label(place(one), place(other), &between(one, other), count == 4 && one - other == 2))
                }
                @for (index, (region, hosts)) in regions.iter().enumerate() {
                    (dial(region, hosts, place(index), count > 2 && place(index).1 < height / 3.0))
                }
            }
            @if count > MOST_LABELLED {
                div.canvas tabindex="0" { table.matrix {
                    tr { td {} @for (region, _) in &regions { th scope="col" { (region) } } }
                    @for (one, (region, _)) in regions.iter().enumerate() {
                        tr { th scope="row" { (region) } @for other in 0..count { td { @if one == other && regions[one].1.len() == 1 { "–" } @else { (say(&between(one, other))) } } } }
                    }
                } }
            }
        }
    }
}

fn link(one: &(&Region, Vec<&Host>), other: &(&Region, Vec<&Host>), links: &[RegionLink]) -> Link {
    let hears =
        one.1.iter().filter_map(|it| it.side()).any(|side| other.1.iter().any(|it| it.side() == Some(side)));
    let own = links.iter().filter(|it| [(one.0, other.0), (other.0, one.0)].contains(&(&it.from, &it.to)));
    if hears { Link::Open(own.filter_map(|it| it.round_trip_us).min()) } else { Link::Cut }
}

fn say(link: &Link) -> String {
    match link {
        Link::Open(micros) => micros.map_or("…".into(), text::round_trip),
        Link::Cut => "cut".into(),
    }
}

fn line(from: Point, to: Point, link: &Link) -> Markup {
    html! { line.cut[matches!(link, Link::Cut)] x1=(from.0) y1=(from.1) x2=(to.0) y2=(to.1) {} }
}

/// That of a line which crosses another at its middle stands nearer one end.
fn label(from: Point, to: Point, link: &Link, crosses: bool) -> Markup {
    let share = if crosses { 0.33 } else { 0.5 };
    let (x, y) = (from.0 + (to.0 - from.0) * share, from.1 + (to.1 - from.1) * share);
    html! {
        g.trip.cut[matches!(link, Link::Cut)] transform={ "translate(" (x.round()) " " (y.round()) ")" } {
            rect x="-32" y="-12" width="64" height="24" rx="12" {}
            text y="5" { (say(link)) }
        }
    }
}

fn dial(region: &Region, hosts: &[&Host], (x, y): Point, is_named_above: bool) -> Markup {
    let mut tones = Vec::from_iter(hosts.iter().map(|it| it.state().0));
    tones.sort();
    let up = hosts.iter().filter(|it| it.is_up()).count();
    let pieces = tones.chunk_by(|a, b| a == b && hosts.len() > MOST_PIECES);
    let starts = pieces.clone().scan(0, |done, piece| Some(std::mem::replace(done, *done + piece.len())));
    let gap = if hosts.len() == 1 { 0.0 } else { (hosts.len() as f64 / 60.0).min(0.5) };
    html! {
        g.dial transform={ "translate(" (x) " " (y) ")" } {
            title { (region) ": " (up) " of " (hosts.len()) " up" }
            circle.face r=(RADIUS + 8.0) {}
            @for (piece, start) in pieces.zip(starts) {
                circle.piece.(piece[0].class()) r=(RADIUS) pathLength=(hosts.len()) transform="rotate(-90)"
                    stroke-dasharray={ (format!("{:.2}", piece.len() as f64 - gap)) " " (hosts.len()) }
                    stroke-dashoffset={ "-" (start) } {}
            }
            text y="5" { (up) "/" (hosts.len()) }
            text.name y=(if is_named_above { -RADIUS - 14.0 } else { RADIUS + 26.0 }) { (region) }
        }
    }
}
