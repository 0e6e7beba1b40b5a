//! The team's registry logins, deploy keys and certificates.

use coolmesh_control::{
    api::Need,
    types::{Certificate, Certificates, PrivateKey, Registry},
};
use maud::{Markup, html};

use super::frame;
use crate::{
    api::Result,
    context::Cx,
    form::{Field, Form},
    pages::app::domains,
    ui::{self, Page, card, empty, maybe, text},
};

pub async fn page(cx: Cx) -> Result<Page> {
    let (logins, keys, known): (Vec<Registry>, Vec<PrivateKey>, Certificates) =
        tokio::try_join!(cx.get("/registries"), cx.get("/security/keys"), cx.get("/certificates"))?;
    Ok(frame(&cx).body(html! { (registries(&cx, &logins)) (deploy_keys(&cx, &keys)) (certificates(&cx, &known.certificates)) }))
}

fn managing(cx: &Cx, form: Form) -> Markup {
    cx.dialog(form.offered(cx.may(Need::Manage)))
}

fn registries(cx: &Cx, logins: &[Registry]) -> Markup {
    let new = Form::post("registry", "Add a login", "/registries")
        .fields(
            [
                Field::text("host", "Registry").example("registry.example.com"),
                Field::text("username", "User"),
                Field::new_password("password", "Password or token"),
            ]
            .map(Field::required),
        )
        .says("Saved.");
    let row = |it: &Registry| {
        let loss =
            "Its private images can no longer be pulled, so deployments of them fail, and so does healing.";
        let delete =
            Form::delete(format!("delete-{}", it.uuid), "Delete", format!("/registries/{}", it.uuid), loss)
                .title(format!("Delete the login to {}", it.host));
        cells![ui::titled(&it.host, &it.username), text::when(&it.updated_at), managing(cx, delete)]
    };
    let none = empty("No logins", "Add one to deploy images from a private registry.");
    card(
        "Registries",
        managing(cx, new),
        ui::table(&["Registry", "Changed", ""], logins.iter().map(row), none),
    )
}

fn deploy_keys(cx: &Cx, keys: &[PrivateKey]) -> Markup {
    let own = Field::area("private_key", "Private key").hint("Leave it empty, and one is made.").extra();
    let new = Form::post("key", "Add a key", "/security/keys")
        .fields([Field::text("name", "Name").required(), own])
        .says("Give its public half to the forge.");
    let row = |it: &PrivateKey| {
        let delete = Form::delete(
            format!("delete-{}", it.uuid),
            "Delete",
            format!("/security/keys/{}", it.uuid),
            "The private key is lost for good.",
        )
        .title(format!("Delete {}", it.name));
        cells![html! { b { (it.name) } }, maybe(it.public_key.as_deref(), ui::copyable), managing(cx, delete)]
    };
    let none = empty("No keys", "Add one to build from a private repository over SSH.");
    card("Deploy keys", managing(cx, new), ui::table(&["Name", "Public key", ""], keys.iter().map(row), none))
}

fn certificates(cx: &Cx, certificates: &[Certificate]) -> Markup {
    let new = Form::post("certificate", "Upload", "/certificates")
        .title("Upload a certificate")
        .fields([
            Field::area("certificate", "The chain, as PEM").required(),
            Field::area("private_key", "Its key, as PEM").required(),
        ])
        .says("Uploaded.");
    let row = |it: &Certificate| {
        let loss = "Its domains have no HTTPS until another has been ordered or uploaded.";
        let delete =
            Form::delete(format!("delete-{}", it.uuid), "Delete", format!("/certificates/{}", it.uuid), loss)
                .title("Delete this certificate");
        cells![text::some_of(&it.names), domains::validity(it), domains::expiry(it), managing(cx, delete)]
    };
    let none = empty("No certificates", "One is ordered for each domain that is written with https://.");
    let table = ui::table(&["For", "State", "Detail", ""], ui::paged(cx, certificates).map(row), none);
    card("Certificates", managing(cx, new), html! { (table) (ui::pager(cx, certificates.len())) })
}
