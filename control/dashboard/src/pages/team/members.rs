//! Who is in the team, with which rights, and who has been invited.

use axum::http::Method;
use coolmesh_control::{
    api::Need,
    types::{Access, Grant, Invitation, Project, TeamMember},
};
use maud::{Markup, html};
use serde_json::json;

use super::frame;
use crate::{
    api::{Refusal, Result, Stop},
    context::Cx,
    form::{Field, Form},
    ui::{self, Page, Section, Tone, card, empty, faint, link, notice, tag, text},
};

/// Those from the second to the fourth can also be granted.
pub const ROLES: [(&str, &str); 5] = [
    ("guest", "Guest: has only grants"),
    ("viewer", "Viewer: sees, and changes nothing"),
    ("deployer", "Deployer: makes and deploys resources"),
    ("admin", "Admin: also servers, projects and members"),
    ("owner", "Owner: also other owners"),
];
const PERMISSIONS: [(&str, &str); 4] = [
    ("commands", "Set commands"),
    ("terminal", "Open terminals"),
    ("reveal_secrets", "Reveal secrets"),
    ("host_options", "Use servers’ own ports and paths"),
];

fn access(roles: &[(&str, &str)]) -> [Field; 2] {
    let permissions = Field::checks("permissions", "Permissions", PERMISSIONS)
        .hint("Admins and owners have them all. A viewer can only be given the right to reveal secrets.");
    [
        Field::select("role", "Role", roles.iter().copied()),
        permissions.when("role", "viewer deployer").always(),
    ]
}

/// With no mail server, whoever invites passes the link on.
pub fn invited(invitation: &Invitation) -> Markup {
    notice(
        Tone::Good,
        html! {
            @match &invitation.secret {
                Some(secret) => {
                    p { b { "Send this link to " (invitation.email) "." } " It is shown only now, and expires " (text::when(&invitation.expires_at)) "." }
                    (ui::own_url(&format!("/accept#{}", secret.expose())))
                }
                None => { "The invitation is on its way to " (invitation.email) "." }
            }
        },
    )
}

fn rights(access: &Access) -> Markup {
    let mut more = Vec::from_iter(access.permissions.iter().map(|it| it.name().replace('_', " ")));
    more.extend((!access.grants.is_empty()).then(|| text::count(access.grants.len(), "grant")));
    ui::titled(text::words(access.role.name()), more.join(", "))
}

pub async fn page(cx: Cx) -> Result<Page> {
    if !cx.may(Need::View) {
        return Err(Stop::Redirect("/team/tokens".into()));
    }
    let may = cx.may(Need::Members);
    let (members, invitations): (Vec<TeamMember>, Vec<Invitation>) =
        tokio::try_join!(cx.get("/team/members"), cx.get_if(may, "/team/invitations"))?;
    let invite = Form::post("invite", "Invite", "/team/invitations")
        .fields([Field::text("email", "Email").required()])
        .fields(access(&ROLES))
        .values(&json!({"role": "deployer", "permissions": ["commands"]}))
        .showing_answer()
        .primary()
        .offered(may);
    let member = |it: &TeamMember| {
        cells![
            ui::titled(&it.user.name, &it.user.email),
            rights(&it.access),
            html! {
                @if it.user.is_disabled { (tag("Disabled")) " " }
                @if let Some(provider) = &it.provider { (tag(provider)) " " }
                @if it.user.two_factor_confirmed_at.is_some() { "Two factors" } @else { (faint("One factor")) }
            },
            html! { @if may { a.button href={ "/team/members/" (it.user.id) } { "Manage" } } },
        ]
    };
    let invitation = |it: &Invitation| {
        let withdraw = Form::delete(
            format!("withdraw-{}", it.uuid),
            "Withdraw",
            format!("/team/invitations/{}", it.uuid),
            "Its link stops working.",
        );
        cells![it.email, rights(&it.access), text::when(&it.expires_at), cx.button(withdraw)]
    };
    let table = ui::table(&["Member", "Role", "Sign-in", ""], ui::paged(&cx, &members).map(member), html! {});
    let none = empty("Nobody is waiting", "Choose “Invite” to bring somebody in.");
    Ok(frame(&cx).body(html! {
        (ui::maybe(cx.outcome::<Invitation>("invite"), |it| invited(&it)))
        (card("Members", cx.dialog(invite), html! { (table) (ui::pager(&cx, members.len())) }))
        @if may { (card("Invitations", html! {}, ui::table(&["Email", "Role", "Expires", ""], invitations.iter().map(invitation), none))) }
    }))
}

pub async fn member(cx: Cx) -> Result<Page> {
    let (members, projects): (Vec<TeamMember>, Vec<Project>) =
        tokio::try_join!(cx.get("/team/members"), cx.get("/projects"))?;
    let it = members
        .iter()
        .find(|it| it.user.id.to_string() == cx.param("user"))
        .ok_or_else(|| Refusal::missing("Member"))?;
    let (path, may) = (format!("/team/members/{}", it.user.id), cx.may(Need::Members));
    let role = Form::patch("role", "Save", &path).fields(access(&ROLES)).values(it).offered(may);
    let loss = format!(
        "{} loses all access to the team at once. Their tokens, and the invitations that they made, are deleted.",
        it.user.name
    );
    let remove = Form::delete("remove", "Remove from the team", &path, loss).offered(may).then("/team");
    Ok(Page::new(Section::Team, &it.user.name).crumb("/team", "Members").subtitle(&it.user.email).body(html! {
        @if let Some(provider) = &it.provider {
            (notice(Tone::Quiet, format!("Their groups at {provider} decide their role, until you change it here.")))
        }
        (ui::panel("Role in the team", cx.inline(role)))
        (grants(&cx, &path, &it.access.grants, &projects))
        (ui::danger_zone([("Their account stays, with its other teams.", cx.dialog(remove))]))
    }))
}

/// A project's uuid, with that of one of its environments after a slash.
fn place(grant: &Grant) -> String {
    grant
        .environment_uuid
        .iter()
        .fold(grant.project_uuid.to_string(), |project, it| format!("{project}/{it}"))
}

fn grants(cx: &Cx, path: &str, grants: &[Grant], projects: &[Project]) -> Markup {
    let places = Vec::from_iter(projects.iter().flat_map(|project| {
        let environments = project.environments.iter().map(move |it| {
            (format!("{}/{}", project.uuid, it.uuid), format!("{} / {}", project.name, it.name))
        });
        [(project.uuid.to_string(), project.name.clone())].into_iter().chain(environments)
    }));
    let kept = grants.to_vec();
    let add = Form::new(Method::PATCH, "grant", "Add a grant", path)
        .fields([Field::select("place", "On", places.iter().cloned()).always()])
        .fields(access(&ROLES[1..4]).map(Field::always))
        .reshaped(move |body| {
            let chosen = body.remove("place").and_then(|it| it.as_str().map(String::from)).unwrap_or_default();
            let (project, environment) = chosen.split_once('/').map_or((&*chosen, None), |(a, b)| (a, Some(b)));
            let new = json!({"project_uuid": project, "environment_uuid": environment, "role": body.remove("role"), "permissions": body.remove("permissions")});
            let others = kept.iter().filter(|it| place(it) != chosen).map(|it| json!(it));
            body.insert("grants".into(), others.chain([new]).collect());
            Ok(())
        })
        .says("Granted.")
        .offered(cx.may(Need::Members));
    let row = |grant: &Grant| {
        let rest = Vec::from_iter(grants.iter().filter(|other| *other != grant));
        let revoke =
            Form::new(Method::PATCH, format!("revoke-{}", place(grant).replace('/', "-")), "Revoke", path)
                .danger("They keep only their role in the team there.")
                .fixed(json!({"grants": rest}))
                .offered(cx.may(Need::Members));
        let name = places.iter().find(|it| it.0 == place(grant)).map_or("A project", |it| &it.1);
        let access = Access { permissions: grant.permissions.clone(), ..Access::of(grant.role) };
        cells![link(format!("/projects/{}", grant.project_uuid), name), rights(&access), cx.button(revoke)]
    };
    let none = empty("No grants", "A grant gives a higher role in one project, or in one environment.");
    card("Grants", cx.dialog(add), ui::table(&["On", "Role", ""], grants.iter().map(row), none))
}
