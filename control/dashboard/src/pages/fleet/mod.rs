//! Every server of a cluster, by region, and whether they all hear each other.

pub mod cloud;
pub mod join;
mod map;
pub mod server;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use coolmesh_control::{
    api::Need,
    types::{Cluster, Duty, MappedServer, MeshState, RegionLink, Server, Standing, Topology},
};
use maud::{Markup, html};

use crate::{
    api::Result,
    context::Cx,
    form::{Field, Form},
    ui::{
        self, Page, Section, Tone, badge,
        chart::{Measure, meter},
        code, empty, faint, link, notice, tag, text,
    },
};

/// A server, as the control plane and the mesh each see it.
pub struct Host {
    pub server: Server,
    pub mapped: Option<MappedServer>,
}

impl Host {
    pub fn state(&self) -> (Tone, &'static str) {
        let Server { joined, connected, standing, duty, .. } = self.server;
        match (standing, duty) {
            _ if !joined => (Tone::Quiet, "Not joined"),
            (Standing::Lost, _) => (Tone::Bad, "Lost"),
            (Standing::Parted, _) => (Tone::Warn, "Parted"),
            (Standing::Degraded, _) => (Tone::Warn, "Isolated"),
            _ if self.side().is_some_and(|side| side > 0) => (Tone::Warn, "Parted"),
            (Standing::Missing, _) if connected && self.server.mesh_state == MeshState::Unknown => {
                (Tone::Busy, "Joining")
            }
            (Standing::Missing | Standing::Paused, _) => (Tone::Bad, "Down"),
            _ if !connected => (Tone::Warn, "Unreachable"),
            (_, Duty::Draining) => (Tone::Busy, "Draining"),
            (_, Duty::Cordoned) => (Tone::Quiet, "Cordoned"),
            (_, Duty::Open) => (Tone::Good, "Up"),
        }
    }

    fn is_up(&self) -> bool {
        self.server.standing == Standing::Present && self.state().0 > Tone::Warn
    }

    pub fn badge(&self) -> Markup {
        badge(self.state().0, self.state().1)
    }

    fn side(&self) -> Option<usize> {
        self.mapped.as_ref()?.side
    }

    /// The two by which a server is judged.
    pub fn signals(&self) -> Markup {
        let flux = match (self.server.connected, self.mapped.as_ref().is_some_and(|it| it.answers)) {
            (true, true) => (Tone::Good, "connected"),
            (true, false) => (Tone::Bad, "silent"),
            (false, _) => (Tone::Bad, "no stream"),
        };
        let mesh = match self.server.mesh_state {
            MeshState::Alive => Tone::Good,
            MeshState::Down => Tone::Bad,
            MeshState::Left | MeshState::Unknown => Tone::Quiet,
        };
        html! {
            div.signals {
                span.dotted.(flux.0.class()) title="Whether it has a stream to the control plane" { "Flux " (flux.1) }
                span.dotted.(mesh.class()) title="What its peers’ gossip says of it" { "Mesh " (self.server.mesh_state.name()) }
            }
        }
    }
}

/// The team's own clusters, and the place among them of the one that the page's query names.
pub async fn clusters(cx: &Cx) -> Result<(Vec<Cluster>, Vec<Cluster>, usize)> {
    let all: Vec<Cluster> = cx.get("/clusters").await?;
    let (own, shared): (Vec<_>, _) =
        all.into_iter().partition(|it| cx.team.as_ref().is_some_and(|team| team.team_id == it.team_id));
    let chosen = own.iter().position(|it| it.uuid.as_str() == cx.query("cluster")).unwrap_or(0);
    Ok((own, shared, chosen))
}

pub fn cluster_choice(cx: &Cx, clusters: &[Cluster], chosen: usize) -> Markup {
    html! {
        @if clusters.len() > 1 {
            nav.segments aria-label="Clusters" { @for (index, it) in clusters.iter().enumerate() {
                a href=(cx.url_with("cluster", it.uuid.as_str())) aria-current=[(index == chosen).then_some("true")] { (it.name) }
            } }
        }
    }
}

pub async fn page(cx: Cx) -> Result<Page> {
    let (own, shared, chosen) = clusters(&cx).await?;
    let Some(cluster) = own.get(chosen) else {
        return Ok(Page::new(Section::Fleet, "Fleet").body(no_servers(&cx, &shared)));
    };
    let path = format!("/clusters/{}", cluster.uuid);
    let (servers, topology, links): (Vec<Server>, Topology, Option<Vec<RegionLink>>) = tokio::try_join!(
        cx.get("/servers"),
        cx.get(format!("{path}/topology")),
        cx.get_slow(format!("{path}/links"))
    )?;
    let mapped: HashMap<_, _> = topology.servers.iter().map(|it| (&it.uuid, it)).collect();
    let servers = servers.into_iter().filter(|it| it.cluster_uuid == cluster.uuid);
    let mut hosts = Vec::from_iter(
        servers.map(|server| Host { mapped: mapped.get(&server.uuid).copied().cloned(), server }),
    );
    // So that host10 follows host9.
    hosts.sort_by_cached_key(|it| (it.server.name.len(), it.server.name.clone()));

    let new = Form::post("new-cluster", "New cluster", "/clusters")
        .text("A cluster is a mesh of its own, with its own certificate authority. Two clusters cannot hear each other.")
        .fields([Field::text("name", "Name").required(), Field::text("pool", "Address pool").example("10.210.0.0/16").extra()])
        .offered(cx.may(Need::Manage))
        .then_to_made("/fleet?cluster=");
    let actions = html! {
        (cluster_choice(&cx, &own, chosen)) (cx.dialog(new))
        a.button href="/fleet/cloud" { "Cloud servers" }
        @if cx.may(Need::Manage) { a.button.primary href={ "/servers/new?cluster=" (cluster.uuid) } { "Add a server" } }
    };
    let overview = html! {
        (alarm(&hosts, &topology))
        @if hosts.is_empty() { (no_servers(&cx, &shared)) } @else {
            section.card.overview { (map::draw(&hosts, links.as_deref(), topology.via.is_some())) (summary(&hosts, &topology)) }
        }
    };
    Ok(Page::new(Section::Fleet, "Fleet")
        .actions(actions)
        .body(html! { (cx.live("map", overview)) (tiles(&cx, &hosts, &topology)) }))
}

fn no_servers(cx: &Cx, shared: &[Cluster]) -> Markup {
    let next = html! {
        @if !shared.is_empty() { p { "Your applications can run on " (text::some_of(shared.iter().map(|it| &it.name))) ", which another team looks after." } }
        p { @if cx.may(Need::Manage) { "Choose “Add a server”, and run one line on any Linux machine." } @else { "An admin of the team can add one." } }
    };
    html! { section.card { (empty("No servers yet", next)) } }
}

fn names<'a>(hosts: impl IntoIterator<Item = &'a Host>) -> String {
    text::some_of(hosts.into_iter().map(|it| &it.server.name))
}

fn alarm(hosts: &[Host], topology: &Topology) -> Markup {
    let sides = BTreeSet::from_iter(hosts.iter().filter_map(Host::side));
    let down = Vec::from_iter(hosts.iter().filter(|it| it.state().0 == Tone::Bad));
    html! {
        @if sides.len() > 1 {
            (notice(Tone::Bad, html! {
                h2 { "The mesh is parted into " (sides.len()) " sides" }
                p { "Each side keeps serving, but cannot reach the other’s containers." }
                @for side in &sides { p { b { (side_name(*side)) ": " } (names(hosts.iter().filter(|it| it.side() == Some(*side)))) } }
            }))
        }
        @if topology.via.is_none() && hosts.iter().any(|it| it.server.joined) {
            (notice(Tone::Bad, "No replica of the mesh answers the control plane, so this is what was last heard."))
        } @else if !down.is_empty() {
            (notice(Tone::Bad, html! {
                b { (names(down.iter().copied())) @if down.len() == 1 { " is down." } @else { " are down." } }
                @if down.iter().any(|it| it.server.standing == Standing::Paused) {
                    " They vanished together, as in a partition, so their replicas are not replaced until they return or are drained."
                }
            }))
        }
    }
}

fn side_name(side: usize) -> String {
    format!("Side {}", char::from(b'A' + side.min(25) as u8))
}

fn summary(hosts: &[Host], topology: &Topology) -> Markup {
    let joined = || hosts.iter().filter(|it| it.server.joined);
    let via = hosts.iter().find(|it| Some(&it.server.uuid) == topology.via.as_ref());
    let freshness = match topology.age_ms {
        Some(age @ 2500..) => badge(Tone::Warn, format!("silent for {} s", age / 1000)),
        _ => faint("current"),
    };
    ui::facts([
        ("Servers up", html! { (joined().filter(|it| it.is_up()).count()) " of " (joined().count()) }),
        (
            "Containers",
            html! { (hosts.iter().filter_map(|it| it.mapped.as_ref()).map(|it| it.containers).sum::<usize>()) },
        ),
        (
            "Leader",
            html! {
                (topology.leader.as_ref().map_or_else(|| badge(Tone::Bad, "None"), code))
                " " (faint(format!("of {}", text::count(topology.control_nodes, "control node"))))
            },
        ),
        (
            "Read from",
            via.map_or_else(
                || badge(Tone::Bad, "No replica"),
                |it| {
                    html! {
                        (link(format!("/servers/{}", it.server.uuid), &it.server.name)) " " (freshness)
                    }
                },
            ),
        ),
        ("Replica lag", html! { (text::count(topology.lag as usize, "write")) }),
    ])
}

/// By region, and within a parted mesh first by side. Each is live by itself, as few change at once.
fn tiles(cx: &Cx, hosts: &[Host], topology: &Topology) -> Markup {
    let is_parted = hosts.iter().filter_map(Host::side).any(|side| side > 0);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for host in hosts {
        let side = is_parted.then(|| host.side().map_or("Unheard".into(), side_name));
        groups.entry((side, &host.server.region)).or_default().push(host);
    }
    let markup = html! {
        @for ((side, region), hosts) in &groups {
            section.region {
                h2 { @if let Some(side) = side { (side) " · " } (region) " " (faint(text::count(hosts.len(), "server"))) }
                div.tiles { @for host in hosts { (cx.live(&format!("host-{}", host.server.uuid), tile(host, topology))) } }
            }
        }
    };
    let order =
        groups.iter().map(|(group, hosts)| (group, Vec::from_iter(hosts.iter().map(|it| &it.server.uuid))));
    cx.live_by("hosts", Vec::from_iter(order), markup)
}

fn tile(host: &Host, topology: &Topology) -> Markup {
    let (server, mapped) = (&host.server, host.mapped.as_ref());
    let resources = mapped.filter(|it| it.side.is_some()).and_then(|it| it.resources.as_ref());
    html! {
        a.tile.(host.state().0.class()) href={ "/servers/" (server.uuid) } data-name=(server.name) {
            div.spread { b { (server.name) } (host.badge()) }
            @if let Some(mapped) = mapped {
                (host.signals())
                div.signals.faint {
                    @if topology.via.as_ref() == Some(&server.uuid) { (tag("Read from here")) }
                    @else if let Some(micros) = mapped.round_trip_us { span title="Round trip from the replica that is read" { (text::round_trip(micros)) } }
                    @if mapped.lag > 0 { (badge(Tone::Warn, format!("{} behind", mapped.lag))) }
                    span { (text::count(mapped.containers, "container")) }
                }
            } @else { (faint("Its join line has not been run.")) }
            @if let Some(it) = resources {
                div.meters {
                    (meter(Measure::Cpu, it.cpu_millis.into(), it.cpu_idle_millis.into()))
                    (meter(Measure::Memory, it.memory_bytes, it.memory_available_bytes))
                    (meter(Measure::Disk, it.disk_bytes, it.disk_available_bytes))
                }
            }
        }
    }
}
