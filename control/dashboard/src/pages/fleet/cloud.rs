//! Servers that are rented from a provider, and the accounts there.

use coolmesh_control::{
    api::Need,
    types::{CloudAccount, CloudLocation, CloudPhase, CloudServer, CloudSize},
};
use maud::{Markup, html};
use serde_json::json;

use super::clusters;
use crate::{
    api::Result,
    context::Cx,
    form::{Field, Form},
    ui::{self, Page, Section, Tone, badge, card, empty, text},
};

pub async fn page(cx: Cx) -> Result<Page> {
    let (accounts, servers): (Vec<CloudAccount>, Vec<CloudServer>) =
        tokio::try_join!(cx.get("/cloud/accounts"), cx.get("/cloud/servers"))?;
    let connect = Form::post("connect", "Add an account", "/cloud/accounts")
        .text("The token must be able to write. It is tried first, and never shown again. An existing name gets the new token.")
        .fields([
            Field::select("provider", "Provider", [("hetzner", "Hetzner"), ("digitalocean", "DigitalOcean")]),
            Field::text("name", "Name").required(),
            Field::new_password("token", "API token").required(),
        ])
        .offered(cx.may(Need::Manage));
    let none = empty(
        "No account yet",
        "Add a provider’s token, and coolmesh orders servers that join by themselves.",
    );
    let accounts = ui::table(&["Account", ""], accounts.iter().map(|it| account(&cx, it)), none);
    let none = empty("No cloud servers", "Order one from an account.");
    let servers =
        ui::table(&["Server", "State", "Address", ""], servers.iter().map(|it| server(&cx, it)), none);
    Ok(Page::new(Section::Fleet, "Cloud servers").crumb("/fleet", "Fleet").body(html! {
        (card("Servers", html! {}, cx.live("servers", servers)))
        (card("Accounts", cx.dialog(connect), accounts))
    }))
}

fn account(cx: &Cx, it: &CloudAccount) -> Vec<Markup> {
    let (may, path) = (cx.may(Need::Manage), format!("/cloud/accounts/{}", it.uuid));
    let forget = Form::delete(
        format!("forget-{}", it.uuid),
        "Forget",
        path,
        "Its token is forgotten. Nothing is deleted at the provider.",
    )
    .fields([Field::check("force", "Even if it has servers, which are still charged for")])
    .offered(may);
    cells![
        ui::titled(&it.name, it.provider.name()),
        html! { @if may { a.button href={ "/fleet/cloud/" (it.uuid) } { "Order a server" } } (cx.dialog(forget)) },
    ]
}

fn server(cx: &Cx, it: &CloudServer) -> Vec<Markup> {
    let (tone, word) = match it.phase {
        phase if it.is_doomed && phase != CloudPhase::Destroying => (Tone::Busy, "draining"),
        CloudPhase::Ready => (Tone::Good, "ready"),
        CloudPhase::Failed => (Tone::Bad, "failed"),
        phase => (Tone::Busy, phase.name()),
    };
    let loss =
        "Its replicas move to other servers, and then the machine and its disk are deleted at the provider.";
    let destroy =
        Form::delete(format!("destroy-{}", it.uuid), "Destroy", format!("/cloud/servers/{}", it.uuid), loss)
            .title(format!("Destroy {}", it.name))
            .fields([Field::check("force", "At once, with whatever it runs and holds")])
            .confirmed_by(&it.name)
            .offered(cx.may(Need::Manage));
    cells![
        ui::titled(&it.name, format!("{} in {}", it.size, it.location)),
        html! { (badge(tone, text::capital(word))) @if let Some(problem) = &it.problem { p.hint { (text::sentence(problem)) } } },
        ui::maybe(it.address.as_ref(), ui::code),
        cx.dialog(destroy),
    ]
}

pub async fn order(cx: Cx) -> Result<Page> {
    let (account, (own, ..)) = (cx.param("account"), clusters(&cx).await?);
    let (locations, sizes): (Vec<CloudLocation>, Vec<CloudSize>) = tokio::try_join!(
        cx.get(format!("/cloud/accounts/{account}/locations")),
        cx.get(format!("/cloud/accounts/{account}/sizes"))
    )?;
    let size = |it: &CloudSize| {
        let price = it.monthly_price.map(|price| format!(", from {price:.2} a month")).unwrap_or_default();
        let (memory, places) = (text::bytes(it.memory_mib << 20), it.locations.join(" "));
        (
            it.name.clone(),
            format!("{}: {} × CPU, {memory}, {} GB{price} ({places})", it.name, it.cpus, it.disk_gb),
        )
    };
    let form = Form::post("order", "Order", "/cloud/servers")
        .text("The provider charges for it until it is destroyed.")
        .fields([
            Field::text("name", "Name").required().example("web-1"),
            Field::select(
                "location",
                "Location",
                locations.iter().map(|it| (&it.name, format!("{} ({})", it.description, it.name))),
            ),
            Field::select("size", "Size", sizes.iter().map(size)),
            Field::check("builder", "It builds images too"),
            Field::select("cluster_uuid", "Cluster", own.iter().map(|it| (&it.uuid, &it.name))).extra(),
            Field::text("region", "Region").hint("Leave it empty for its location.").extra(),
            Field::lines("ssh_keys", "SSH keys")
                .hint("Names at Hetzner, or fingerprints at DigitalOcean.")
                .extra(),
        ])
        .fixed(json!({"account_uuid": account}))
        .offered(cx.may(Need::Manage))
        .then("/fleet/cloud");
    let page = Page::new(Section::Fleet, "Order a server")
        .crumb("/fleet", "Fleet")
        .crumb("/fleet/cloud", "Cloud servers");
    Ok(page.body(ui::panel("The server", cx.inline(form))))
}
