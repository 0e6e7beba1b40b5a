//! Where a team's notifications go.

use serde::Deserialize;

use super::{Tx, sql::json};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{ChannelId, TeamId},
    notify::Target,
    types::Topic,
};

/// Of one team.
const MAX_CHANNELS: usize = 20;

#[derive(Deserialize)]
pub struct Channel {
    pub uuid: ChannelId,
    pub name: String,
    pub topics: Vec<Topic>,
    target_sealed: String,
    pub waiting: i64,
    pub last_error: Option<String>,
    pub last_sent_at: Option<Timestamp>,
}

macro_rules! select {
    ($rest:literal) => {
        concat!("SELECT c.*, (SELECT COUNT(*) FROM outbox o WHERE o.channel_uuid = c.uuid) AS waiting FROM channels c ", $rest)
    };
}
pub(super) use select;

impl Tx {
    pub async fn channels(&mut self, team: TeamId) -> Result<Vec<Channel>> {
        self.all(select!("WHERE c.team_id = $1 ORDER BY c.id"), &[&team]).await
    }

    pub async fn channel(&mut self, team: TeamId, uuid: &ChannelId) -> Result<Channel> {
        let found = self.first(select!("WHERE c.team_id = $1 AND c.uuid = $2"), &[&team, uuid]).await?;
        found.ok_or(Error::NotFound("Channel"))
    }

    pub fn target(&self, channel: &Channel) -> Result<Target> {
        Ok(self.vault().open(channel.uuid.as_str(), &channel.target_sealed)?)
    }

    /// With no `uuid`, a new one.
    pub async fn save_channel(
        &mut self,
        team: TeamId,
        uuid: Option<ChannelId>,
        name: &str,
        topics: &[Topic],
        target: &Target,
    ) -> Result<Channel> {
        if uuid.is_none() {
            super::require_fewer(self.channels(team).await?.len(), MAX_CHANNELS, "channels")?;
        }
        let (uuid, id) = (uuid.unwrap_or_else(ChannelId::generate), self.next_id().await?);
        let sealed = self.vault().seal(uuid.as_str(), target)?;
        self.run(
            "INSERT INTO channels (uuid, id, team_id, name, topics_json, target_sealed) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (uuid) DO UPDATE SET name = $4, topics_json = $5, target_sealed = $6",
            &[&uuid, &id, &team, &name, &json(&topics), &sealed],
        )
        .await?;
        self.hasten(&uuid).await?;
        self.channel(team, &uuid).await
    }

    pub async fn delete_channel(&mut self, channel: &Channel) -> Result<()> {
        self.run("DELETE FROM channels WHERE uuid = $1", &[&channel.uuid]).await.map(drop)
    }
}
