//! What has happened to a resource, a line for each thing. Some of it is also posted to the team's channels.

use serde::Deserialize;

use super::{Tx, sql::printable};
use crate::{
    clock::Timestamp,
    error::Result,
    ids::{AppId, DeploymentId, TeamId},
    notify::Letter,
    types::{Notice, Topic},
};

/// For each resource, however young they are.
const KEPT: i64 = 1000;

#[derive(Deserialize)]
pub struct Event {
    pub id: i64,
    pub deployment_uuid: Option<DeploymentId>,
    pub kind: String,
    pub message: String,
    pub created_at: Timestamp,
}

impl Tx {
    /// An application's.
    pub async fn record(
        &mut self,
        app: &AppId,
        deployment: Option<&DeploymentId>,
        kind: &str,
        message: &str,
    ) -> Result<()> {
        self.add_event(app.as_str(), deployment, kind, message).await?;
        if Topic::of(kind).is_some() {
            let app = self.any_application(app).await?;
            self.tell(app.team_id, (app.uuid.as_str(), &app.name), kind, message).await?;
        }
        Ok(())
    }

    pub async fn add_event(
        &mut self,
        resource: &str,
        deployment: Option<&DeploymentId>,
        kind: &str,
        message: &str,
    ) -> Result<()> {
        let id = self.next_id().await?;
        self.run(
            "INSERT INTO events (id, resource, deployment_uuid, kind, message, created_at) VALUES ($1, $2, $3, $4, $5, $6)",
            &[&id, &resource, &deployment.cloned(), &kind, &brief(message), &Timestamp::now()],
        )
        .await?;
        let sql = "DELETE FROM events WHERE resource = $1 AND id <= (
                       SELECT id FROM events WHERE resource = $1 ORDER BY id DESC LIMIT 1 OFFSET $2)";
        self.run(sql, &[&resource, &KEPT]).await.map(drop)
    }

    /// Posts it to those of the team's channels that want its kind.
    pub async fn tell(
        &mut self,
        team: TeamId,
        resource: (&str, &str),
        kind: &str,
        message: &str,
    ) -> Result<()> {
        for channel in self.channels(team).await? {
            if Topic::of(kind).is_some_and(|topic| channel.topics.contains(&topic)) {
                let letter = self.notice(team, resource, kind, message).await?;
                self.post(Some(&channel), &letter).await?;
            }
        }
        Ok(())
    }

    /// `resource` is an id and a name.
    pub async fn notice(
        &mut self,
        team: TeamId,
        resource: (&str, &str),
        kind: &str,
        message: &str,
    ) -> Result<Letter> {
        Ok(Letter::Notice(Notice {
            r#type: kind.into(),
            timestamp: Timestamp::now().rfc3339(),
            team_id: team,
            team_name: self.team(team).await?.name,
            resource: resource.0.into(),
            resource_name: resource.1.into(),
            message: brief(message),
        }))
    }

    /// Newest first.
    pub async fn events(&mut self, resource: &str, skip: i64, take: i64) -> Result<Vec<Event>> {
        let sql = "SELECT * FROM events WHERE resource = $1 ORDER BY id DESC LIMIT $2 OFFSET $3";
        self.all(sql, &[&resource, &take, &skip]).await
    }

    /// Oldest first. Ids rise in the order of commits, so a reader that goes by them misses none.
    pub async fn events_after(&mut self, resource: &str, after: i64) -> Result<Vec<Event>> {
        self.all("SELECT * FROM events WHERE resource = $1 AND id > $2 ORDER BY id", &[&resource, &after])
            .await
    }
}

fn brief(message: &str) -> String {
    printable(message).chars().take(1000).collect()
}
