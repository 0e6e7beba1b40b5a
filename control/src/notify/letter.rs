//! What the outbox holds, and its words.

use coolmesh_schema::secret::Secret;
use serde::{Deserialize, Serialize};

use crate::{
    model::{Email, Installation},
    store::Invitation,
    types::Notice,
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Letter {
    Notice(Notice),
    Mail { to: Email, subject: String, body: Secret },
}

impl Letter {
    pub fn invitation(invitation: &Invitation, team: &str, secret: &Secret, settings: &Installation) -> Self {
        let body = format!(
            "You are invited to the team {team} on coolmesh, as {}.\n\nTo accept, {}run\n\n    coolmesh accept{}\n\n\
             and give it this secret, which works until {}:\n\n    {}\n",
            invitation.access.role.name(),
            link(settings, "accept", secret),
            url_flag(settings),
            invitation.expires_at.rfc3339(),
            secret.expose(),
        );
        Self::Mail {
            to: invitation.email.clone(),
            subject: format!("Join {team} on coolmesh"),
            body: body.into(),
        }
    }

    pub fn reset(to: &Email, secret: &Secret, settings: &Installation) -> Self {
        let body = format!(
            "Somebody asked to reset your coolmesh password. If it was not you, do nothing.\n\n\
             To choose a new one, {}run\n\n    coolmesh reset-password{}\n\n\
             and give it this secret, which works for an hour:\n\n    {}\n",
            link(settings, "reset", secret),
            url_flag(settings),
            secret.expose(),
        );
        Self::Mail { to: to.clone(), subject: "Reset your coolmesh password".into(), body: body.into() }
    }

    /// A subject and a body.
    pub fn words(&self) -> (String, String) {
        match self {
            Self::Notice(notice) => {
                (heading(notice), format!("{}\n\n{}\n", notice.message, notice.timestamp))
            }
            Self::Mail { subject, body, .. } => (subject.clone(), body.expose().into()),
        }
    }
}

/// One line.
pub fn heading(Notice { team_name, resource_name, r#type, .. }: &Notice) -> String {
    format!("[{team_name}] {resource_name}: {}", r#type.replace(['.', '_'], " "))
        .replace(char::is_control, " ")
}

/// The secret is in the fragment, which a browser sends to no server or proxy.
fn link(settings: &Installation, page: &str, secret: &Secret) -> String {
    let link = |url| format!("open\n\n    {url}/{page}#{}\n\nor ", secret.expose());
    settings.public_url.as_ref().map(link).unwrap_or_default()
}

fn url_flag(settings: &Installation) -> String {
    settings.public_url.as_ref().map(|url| format!(" --url {url}")).unwrap_or_default()
}
