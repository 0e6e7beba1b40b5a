//! An application's settings. The page that makes one uses the same fields.

use coolmesh_control::{
    api::Need,
    types::{PrivateKey, Server},
};
use maud::{Markup, html};

use super::{App, Keeper, database};
use crate::{
    api::Result,
    context::Cx,
    form::{Field, Form},
    ui::{self, Page},
};

pub async fn page(cx: Cx) -> Result<Page> {
    let app = App::of(&cx).await?;
    if let Keeper::Database(it) = &app.keeper {
        return Ok(app.frame(&cx).body(database::settings(&cx, &app, it)));
    }
    let may_list = cx.may(Need::View) && !cx.is_refresh;
    let (keys, servers): (Vec<PrivateKey>, Vec<Server>) =
        tokio::try_join!(cx.get_if(may_list, "/security/keys"), cx.get_if(may_list, "/servers"))?;
    let is_built = app.it.configuration.contains_key("build_timeout");
    let mut general = vec![Field::text("name", "Name").required(), Field::text("description", "Description")];
    if app.is_from_git() {
        general.extend(
            repository().into_iter().chain(git_login(&keys).into_iter().take(1 + usize::from(may_list))),
        );
    } else if !is_built {
        general.push(image());
    }
    let loss = "Its containers, domains, variables, schedules, previews and history are deleted for good.";
    let delete = Form::delete("delete", "Delete application", app.api(), loss)
        .fields([Field::check("delete_volumes", "Also delete its volumes, and all the data in them")])
        .confirmed_by(&app.it.name)
        .offered(app.may(&cx, Need::Configure))
        .then(app.home.url());
    Ok(app.frame(&cx).body(html! {
        (section(&cx, &app, "General", general))
        @if is_built { (section(&cx, &app, "Build", recipe().into_iter().chain(build_extras()))) }
        (section(&cx, &app, "Running", running()))
        (section(&cx, &app, "Health", health()))
        (section(&cx, &app, "Rollout", rollout(may_list.then_some(&servers))))
        (ui::danger_zone([("Deleting an application cannot be undone.", cx.dialog(delete))]))
    }))
}

/// A form of some of its settings.
pub fn section(cx: &Cx, app: &App, title: &str, fields: impl IntoIterator<Item = Field>) -> Markup {
    let form = Form::patch(title.to_lowercase().replace(' ', "-"), "Save", app.api())
        .fields(fields)
        .values(&app.values())
        .fields(app.may(cx, Need::Deploy).then(|| Field::deploying("Deploy after saving")))
        .offered(app.may(cx, Need::Configure))
        .says("Saved. It takes effect at the next deployment.");
    ui::panel(title, cx.inline(form))
}

pub fn image() -> Field {
    Field::text("docker_registry_image_name", "Image").example("nginx:alpine").required()
}

pub fn repository() -> [Field; 2] {
    [
        Field::text("git_repository", "Repository").example("https://git.example.com/shop.git").required(),
        // A new repository would otherwise begin with its default branch.
        Field::text("git_branch", "Branch").hint("Leave it empty for the repository’s own.").always(),
    ]
}

pub fn git_login(keys: &[PrivateKey]) -> [Field; 2] {
    let keys = [("", "None")].into_iter().chain(keys.iter().map(|key| (key.uuid.as_str(), &*key.name)));
    [
        Field::new_password("git_token", "Access token")
            .hint("For a private repository over HTTPS. It is never shown."),
        Field::select("private_key_uuid", "Deploy key", keys)
            .hint("For one over SSH. Keys are made under Team."),
    ]
}

pub fn recipe() -> [Field; 8] {
    let packs = [
        ("auto", "Detect it"),
        ("dockerfile", "Dockerfile"),
        ("static", "Static site"),
        ("commands", "Base image and commands"),
        ("nixpacks", "Nixpacks"),
    ];
    let command = |name, label| Field::text(name, label).when("build_pack", "auto static commands nixpacks");
    [
        Field::select("build_pack", "Built by", packs),
        Field::text("base_directory", "Folder").example("/"),
        Field::text("dockerfile_location", "Dockerfile’s path")
            .example("/Dockerfile")
            .when("build_pack", "auto dockerfile"),
        Field::text("publish_directory", "Folder to publish")
            .example("/dist")
            .when("build_pack", "auto static"),
        Field::text("base_image", "Base image").example("node:22").when("build_pack", "auto static commands"),
        command("install_command", "Install command"),
        command("build_command", "Build command"),
        command("start_command", "Start command"),
    ]
}

fn build_extras() -> [Field; 5] {
    [
        Field::text("dockerfile_target_build", "Target stage"),
        Field::text("build_timeout", "Time limit, in seconds"),
        Field::text("build_limits_memory", "Memory limit"),
        Field::pairs("build_args", "Build arguments")
            .hint("They show in the image’s history. Use a variable for a secret."),
        Field::area("dockerfile", "Dockerfile").hint("In place of the source’s own."),
    ]
    .map(Field::extra)
}

pub fn ports() -> Field {
    Field::text("ports_exposes", "Port")
        .example("80")
        .hint("The one that it listens on. Put commas between several.")
}

pub fn domains() -> Field {
    Field::text("domains", "Domains")
        .example("https://shop.example.com")
        .hint("One with https:// gets a certificate. Put commas between several.")
}

pub fn command() -> Field {
    Field::words("command", "Command")
        .hint("In place of the image’s. Quote as in a shell; nothing is expanded.")
}

pub fn health_path() -> Field {
    Field::text("health_check_path", "Health path")
        .example("/healthz")
        .hint("With none, it is healthy once its port is open.")
}

pub fn volumes() -> Field {
    Field::lines("volumes", "Volumes")
        .example("data:/var/lib/data")
        .hint("One a line. A volume ties its replica to one server.")
}

pub fn limits() -> [Field; 2] {
    [
        Field::text("limits_memory", "Memory limit").example("512m").hint("For each replica. 0 is no limit."),
        Field::text("limits_cpus", "CPU limit").example("0.5").hint("In cores. 0 is no limit."),
    ]
}

fn running() -> impl Iterator<Item = Field> {
    let published = Field::text("ports_mappings", "Ports on the server").example("0.0.0.0:2222:22");
    let grace = Field::text("stop_grace_period", "Seconds to stop in");
    [ports(), command()].into_iter().chain(limits()).chain([published.extra(), grace.extra()])
}

fn health() -> [Field; 7] {
    [
        Field::check("health_check_enabled", "Check each replica, and send traffic only to healthy ones"),
        health_path(),
        Field::text("health_check_command", "Or a command")
            .hint("It runs in the container, and must exit with 0."),
        Field::text("health_check_port", "Port").extra(),
        Field::text("health_check_interval", "Seconds between checks").extra(),
        Field::text("health_check_timeout", "Seconds for each").extra(),
        Field::text("health_check_retries", "Failures in a row that count").extra(),
    ]
}

fn rollout(servers: Option<&Vec<Server>>) -> impl Iterator<Item = Field> {
    let strategies = [
        ("rolling", "Rolling: a quarter at a time"),
        ("blue_green", "Blue-green: all new, then switch"),
        ("stop_first", "Stop the old ones first"),
    ];
    let pin = servers.map(|servers| {
        let servers = servers.iter().filter(|it| it.joined).map(|it| (it.uuid.as_str(), &*it.name));
        Field::select("server_uuid", "Server", [("", "Any")].into_iter().chain(servers))
    });
    let rest = [
        Field::text("pre_deployment_command", "Before a deployment")
            .hint("Such as a migration. If it fails, the deployment stops."),
        Field::text("post_deployment_command", "After a deployment"),
        Field::text("health_deadline", "Seconds to become healthy in").extra(),
        Field::pairs("server_labels", "Labels that a server must have").example("disk=ssd").extra(),
    ];
    [Field::select("strategy", "Strategy", strategies)].into_iter().chain(pin).chain(rest)
}
