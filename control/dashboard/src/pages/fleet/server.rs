//! One server: its load, its containers, and taking it out of service.

use coolmesh_control::{
    api::Need,
    types::{Drain, Duty, Event, Server, ServerContainer, Standing, Topology, Usage},
};
use coolmesh_schema::facts::{ContainerState, Health};
use maud::{Markup, html};
use serde_json::json;

use super::Host;
use crate::{
    api::Result,
    context::Cx,
    form::{Field, Form},
    ui::{
        self, Page, Section, Tone, badge, card,
        chart::{Measure, chart},
        code, empty, link, maybe, notice, tag, text,
    },
};

pub async fn page(cx: Cx) -> Result<Page> {
    let path = format!("/servers/{}", cx.param("server"));
    let server: Server = cx.get(&path).await?;
    let (topology, containers, events, usage, drain): (
        Topology,
        Vec<ServerContainer>,
        Vec<Event>,
        Option<Usage>,
        Option<Drain>,
    ) = tokio::try_join!(
        cx.get(format!("/clusters/{}/topology", server.cluster_uuid)),
        cx.get(format!("{path}/containers")),
        cx.get(format!("{path}/events?take=8")),
        cx.get_slow(format!("{path}/usage")),
        cx.get_if(server.duty == Duty::Draining, format!("{path}/drain")),
    )?;
    let host = Host { mapped: topology.servers.into_iter().find(|it| it.uuid == server.uuid), server };
    let (server, may) = (&host.server, cx.may(Need::Manage));
    let resources = host.mapped.as_ref().and_then(|it| it.resources.as_ref());
    let usage = usage.as_ref().map(std::slice::from_ref);
    let charts = html! { div.cards {
        (chart(Measure::Cpu, usage, resources.map(|it| it.cpu_millis.into())))
        (chart(Measure::Memory, usage, resources.map(|it| it.memory_bytes)))
        (chart(Measure::Disk, usage, resources.map(|it| it.disk_bytes)))
    } };
    let settings = Form::patch("settings", "Save", &path)
        .fields([
            Field::text("name", "Name").required(),
            Field::text("description", "Description"),
            Field::pairs("labels", "Labels")
                .example("disk=ssd")
                .hint("An application can ask for servers by them."),
        ])
        .values(server)
        .fields([Field::check("is_build_server", "Keep it for builds, and give it no replicas")
            .value(server.settings.is_build_server)])
        .offered(may);
    let loss = "It is evicted from the mesh for good, and its ingress stops serving: take it out of public DNS first. \
                To come back it must join as a new server.";
    let force = Field::check("force", "Force it, for a server that is stolen or gone")
        .hint("Its replicas are replaced afterwards. The data in its volumes is lost to coolmesh.");
    let remove = Form::delete("remove", "Remove server", &path, loss)
        .fields([force])
        .confirmed_by(&server.name)
        .offered(may)
        .then("/fleet");
    Ok(Page::new(Section::Fleet, &server.name)
        .crumb(format!("/fleet?cluster={}", server.cluster_uuid), "Fleet")
        .status(cx.live("state", host.badge()))
        .subtitle(server.description.clone().unwrap_or_default())
        .actions(cx.live("controls", controls(&cx, &path, server)))
        .body(html! {
            (cx.live("news", news(server, drain.as_ref())))
            section.card { (cx.live("facts", facts(&host))) }
            @if server.joined {
                (cx.live("charts", charts))
                (card("Containers", html! {}, cx.live("containers", table(&cx, &containers))))
            }
            (card("Activity", html! {}, cx.live("events", ui::events(&events))))
            (ui::panel("Settings", cx.inline(settings)))
            (ui::danger_zone([("Drain a server before you remove it, and no request fails.", cx.dialog(remove))]))
        }))
}

fn controls(cx: &Cx, path: &str, server: &Server) -> Markup {
    let may = cx.may(Need::Manage) && server.joined;
    let form = |verb: &str, label, applies| {
        Form::post(verb, label, format!("{path}/{verb}")).offered(may && applies)
    };
    let drain = form("drain", "Drain", server.duty != Duty::Draining)
        .title(format!("Drain {}", server.name))
        .text("Each replica is started elsewhere, and stopped here once its replacement is healthy. Those with a volume stay until it is moved.");
    html! {
        (cx.button(form("cordon", "Cordon", server.duty == Duty::Open).text("It keeps its replicas, and gets no new ones.")))
        (cx.button(form("uncordon", "Put back in service", server.duty != Duty::Open)))
        (cx.dialog(drain))
    }
}

fn news(server: &Server, drain: Option<&Drain>) -> Markup {
    html! {
        @if !server.joined {
            (notice(Tone::Quiet, "Its join line has not been run. If that is lost or has expired, remove this server and add it again."))
        } @else if server.standing != Standing::Present {
            (notice(Tone::Bad, format!("This server {}.", server.standing.describe())))
        }
        @if let Some(error) = &server.configuration_error { (notice(Tone::Warn, format!("Its firewall or ingress is not configured: {error}"))) }
        @match drain {
            Some(drain) if drain.remaining.is_empty() && drain.volumes.is_empty() => (notice(Tone::Good, "It is drained, and can be removed.")),
            Some(drain) => (notice(Tone::Busy, html! {
                h2 { "Draining" }
                @for it in drain.remaining.iter().take(20) { p { b { (it.application_name) ": " } (it.obstacle.as_deref().unwrap_or("moving")) } }
                @if !drain.volumes.is_empty() { p { "These volumes stay until you move them: " (text::some_of(&drain.volumes)) } }
            })),
            None => {}
        }
    }
}

fn facts(host: &Host) -> Markup {
    let (server, mapped) = (&host.server, host.mapped.as_ref());
    let size = mapped.and_then(|it| it.resources.as_ref());
    ui::facts([
        ("Region", html! { (server.region) }),
        ("Signals", maybe(mapped, |_| host.signals())),
        ("Address", maybe(Some(&server.ip).filter(|ip| !ip.is_empty()), code)),
        ("Subnet", maybe(server.subnet, code)),
        (
            "Size",
            maybe(
                size,
                |it| html! { (Measure::Cpu.say(it.cpu_millis.into())) ", " (text::bytes(it.memory_bytes)) ", " (it.architecture) },
            ),
        ),
        (
            "Agent",
            maybe(
                mapped.and_then(|it| it.version.as_ref()),
                |version| html! { (version) @if server.settings.is_builder { " " (tag("Builder")) } },
            ),
        ),
    ])
}

fn table(cx: &Cx, containers: &[ServerContainer]) -> Markup {
    let row = |it: &ServerContainer| {
        let state = match (it.state, it.health) {
            (ContainerState::Running, Health::Unhealthy) => badge(Tone::Warn, "Unhealthy"),
            (ContainerState::Running, Health::Starting) => badge(Tone::Busy, "Starting"),
            (ContainerState::Running, _) => badge(Tone::Good, "Running"),
            (state, _) => badge(Tone::Quiet, text::words(json!(state).as_str().unwrap_or_default())),
        };
        let app = it.application_uuid.as_ref().zip(it.application_name.as_ref());
        cells![
            ui::titled(it.name.as_str(), it.image.split('@').next().unwrap_or_default()),
            state,
            maybe(app, |(uuid, name)| link(format!("/apps/{uuid}"), name)),
            code(it.address),
            it.restarts,
        ]
    };
    let none = empty("No containers", "It gets replicas as applications are deployed or scaled.");
    let table = ui::table(
        &["Container", "State", "Application", "Address", "Restarts"],
        ui::paged(cx, containers).map(row),
        none,
    );
    html! { (table) (ui::pager(cx, containers.len())) }
}
