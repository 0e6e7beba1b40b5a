//! `teams`, `members` and `invitations`.

use coolmesh_control::types::{Access, Grant, Invitation, Team, TeamCreated, TeamMember};
use serde_json::{Value, json};

use super::find;
use crate::{
    Context,
    client::{Client, given},
    text::{self, Cell},
};

pub const ROLES: [&str; 5] = ["owner", "admin", "deployer", "viewer", "guest"];
const PERMISSIONS: [&str; 4] = ["commands", "terminal", "reveal_secrets", "host_options"];

#[derive(clap::Subcommand)]
pub enum Teams {
    /// List every team of the installation (the default)
    #[command(alias = "ls")]
    List,
    /// Make a team
    #[command(alias = "add")]
    Create {
        name: String,
        /// Whom to invite as its owner [default: you are]
        #[arg(long, value_name = "EMAIL")]
        owner: Option<String>,
    },
    /// Rename the team that you are logged in to
    Rename { name: String },
    /// Leave it
    Leave,
}

#[derive(clap::Args)]
pub struct Permissions {
    /// In place of those that come with the role; with no value, none
    #[arg(long, value_delimiter = ',', num_args = 0.., value_parser = PERMISSIONS)]
    permissions: Option<Vec<String>>,
}

#[derive(clap::Args)]
pub struct Scope {
    email: String,
    project: String,
    /// Only this one of its environments
    #[arg(long)]
    environment: Option<String>,
}

#[derive(clap::Subcommand)]
pub enum Members {
    /// List the team's members (the default)
    #[command(alias = "ls")]
    List,
    /// Invite somebody
    Invite {
        email: String,
        #[arg(long, default_value = "viewer", value_parser = ROLES)]
        role: String,
        #[command(flatten)]
        permissions: Permissions,
    },
    /// Change a member's role or permissions in the whole team
    Set {
        email: String,
        #[arg(long, value_parser = ROLES)]
        role: Option<String>,
        #[command(flatten)]
        permissions: Permissions,
    },
    /// Give a member a role in one project or environment
    Grant {
        #[command(flatten)]
        scope: Scope,
        #[arg(long, value_parser = ["admin", "deployer", "viewer"])]
        role: String,
        #[command(flatten)]
        permissions: Permissions,
    },
    /// Take a grant back
    Revoke(Scope),
    /// Remove a member, and their tokens
    #[command(aliases = ["rm", "delete"])]
    Remove { email: String },
    /// List the open invitations
    Invitations,
    /// Withdraw an invitation
    Uninvite { email: String },
}

pub fn describe(access: &Access) -> String {
    let permissions = access.permissions.iter().map(|it| format!(" +{}", it.name()));
    let grants =
        (!access.grants.is_empty()).then(|| format!(", and {}", text::count(access.grants.len(), "grant")));
    access.role.name().to_owned() + &String::from_iter(permissions.chain(grants))
}

pub async fn teams(command: Option<Teams>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    match command.unwrap_or(Teams::List) {
        Teams::List => {
            let teams: Vec<Team> = client.get("/installation/teams").await?;
            console.list(&teams, &["ID", "TEAM", "CREATED"], |it| {
                [&it.id.to_string(), &it.name, &it.created_at].map(Cell::plain).into()
            });
        }
        Teams::Create { name, owner } => {
            let made: TeamCreated =
                client.post("/teams", &given(json!({"name": name, "owner": owner}))).await?;
            console.done(&format!("Made the team {}, with the id {}", made.team.name, made.team.id));
            console.result(&made, |_| {
                made.invitation.as_ref().map(|it| invited(it, context)).unwrap_or_default()
            });
        }
        Teams::Rename { name } => console
            .result(&client.patch::<Team>("/team", &json!({"name": name})).await?, |_| "Renamed.".into()),
        Teams::Leave => console.message(&client.post("/team/leave", &json!({})).await?),
    }
    Ok(())
}

pub async fn members(command: Option<Members>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    let (member, body) = match command.unwrap_or(Members::List) {
        Members::List => {
            let members: Vec<TeamMember> = client.get("/team/members").await?;
            console.list(&members, &["MEMBER", "NAME", "RIGHTS", "PROVIDER"], |it| {
                let [email, name, rights] =
                    [&it.user.email, &it.user.name, &describe(&it.access)].map(Cell::plain);
                vec![email, name, rights, Cell::maybe(it.provider.as_ref())]
            });
            return Ok(());
        }
        Members::Invite { email, role, permissions: Permissions { permissions } } => {
            let body = given(json!({"email": email, "role": role, "permissions": permissions}));
            let invitation = client.post("/team/invitations", &body).await?;
            console.result(&invitation, |_| invited(&invitation, context));
            return Ok(());
        }
        Members::Invitations => {
            let all: Vec<Invitation> = client.get("/team/invitations").await?;
            console.list(&all, &["INVITED", "RIGHTS", "EXPIRES"], |it| {
                [&it.email, &describe(&it.access), &it.expires_at].map(Cell::plain).into()
            });
            return Ok(());
        }
        Members::Uninvite { email } => {
            let all = client.get("/team/invitations").await?;
            let found = find::named(("invitation", &email.to_lowercase()), all, |it: &Invitation| {
                [it.email.clone(), it.uuid.to_string()]
            })?;
            console.message(&client.delete(&format!("/team/invitations/{}", found.uuid)).await?);
            return Ok(());
        }
        Members::Remove { email } => {
            console.message(
                &client.delete(&format!("/team/members/{}", member(&client, &email).await?.user.id)).await?,
            );
            return Ok(());
        }
        Members::Set { email, role, permissions: Permissions { permissions } } => {
            (member(&client, &email).await?, json!({"role": role, "permissions": permissions}))
        }
        Members::Grant { scope, role, permissions: Permissions { permissions } } => {
            regrant(&client, scope, Some(json!({"role": role, "permissions": permissions}))).await?
        }
        Members::Revoke(scope) => regrant(&client, scope, None).await?,
    };
    let saved: TeamMember = client.patch(&format!("/team/members/{}", member.user.id), &given(body)).await?;
    console.result(&saved, |_| text::line(&format!("{}: {}.", saved.user.email, describe(&saved.access))));
    Ok(())
}

/// The member, and their grants with the one for that scope replaced.
async fn regrant(
    client: &Client,
    scope: Scope,
    mut new: Option<Value>,
) -> anyhow::Result<(TeamMember, Value)> {
    let (member, project) =
        (member(client, &scope.email).await?, find::project(client, &scope.project).await?);
    let environment = match &scope.environment {
        Some(name) => Some(
            find::named(("environment", name), project.environments, |it| {
                [it.name.clone(), it.uuid.to_string()]
            })?
            .uuid,
        ),
        None => None,
    };
    let is_other = |it: &&Grant| (&it.project_uuid, &it.environment_uuid) != (&project.uuid, &environment);
    let others: Vec<_> = member.access.grants.iter().filter(is_other).map(|grant| json!(grant)).collect();
    anyhow::ensure!(new.is_some() || others.len() < member.access.grants.len(), "there is no such grant");
    if let Some(new) = &mut new {
        (new["project_uuid"], new["environment_uuid"]) = (json!(project.uuid), json!(environment));
    }
    Ok((member, json!({"grants": Vec::from_iter(others.into_iter().chain(new))})))
}

async fn member(client: &Client, email: &str) -> anyhow::Result<TeamMember> {
    find::named(("member", &email.to_lowercase()), client.get("/team/members").await?, |it: &TeamMember| {
        [it.user.email.clone(), it.user.id.to_string()]
    })
}

fn invited(invitation: &Invitation, context: &Context) -> String {
    let Some(secret) = &invitation.secret else {
        return text::line(&format!("The invitation is on its way to {}.", invitation.email));
    };
    context.console.note(&format!(
        "there is no mail server, so give {} this secret, for `coolmesh accept`",
        invitation.email
    ));
    text::line(secret.expose())
}
