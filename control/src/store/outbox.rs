//! Letters that wait to be sent. Each is committed with what it tells of, so none is lost with a node.

use serde::Deserialize;

use super::{Channel, Tx, channels::select, sql::printable};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{ChannelId, LetterId},
    notify::Letter,
};

/// For one channel, and for all mail to persons.
const MAX_WAITING: i64 = 1000;

#[derive(Deserialize)]
pub struct Parcel {
    pub uuid: LetterId,
    pub channel_uuid: Option<ChannelId>,
    letter_sealed: String,
    pub failures: u32,
    pub attempt_at: Timestamp,
    pub created_at: Timestamp,
}

impl Tx {
    /// A channel that is too far behind loses its oldest letter.
    pub async fn post(&mut self, channel: Option<&Channel>, letter: &Letter) -> Result<()> {
        if let Some(Channel { uuid, waiting: MAX_WAITING.., .. }) = channel {
            let sql = "DELETE FROM outbox WHERE id = (SELECT MIN(id) FROM outbox WHERE channel_uuid = $1)";
            self.run(sql, &[uuid]).await?;
        }
        let mails = "SELECT COUNT(*) AS n FROM outbox WHERE channel_uuid IS NULL";
        if channel.is_none() && self.number(mails, &[]).await? >= MAX_WAITING {
            return Err(Error::Busy("Too much mail is waiting to be sent.".into()));
        }
        let (uuid, id) = (LetterId::generate(), self.next_id().await?);
        let sealed = self.vault().seal(uuid.as_str(), letter)?;
        self.run(
            "INSERT INTO outbox (uuid, id, channel_uuid, letter_sealed, failures, attempt_at, created_at)
             VALUES ($1, $2, $3, $4, 0, $5, $5)",
            &[&uuid, &id, &channel.map(|it| it.uuid.clone()), &sealed, &Timestamp::now()],
        )
        .await
        .map(drop)
    }

    /// The oldest of each channel, so that each is told in order, and every mail to a person.
    pub async fn next_parcels(&mut self) -> Result<Vec<Parcel>> {
        let sql = "SELECT * FROM outbox WHERE channel_uuid IS NULL
                   OR id IN (SELECT MIN(id) FROM outbox GROUP BY channel_uuid) ORDER BY attempt_at, id";
        self.all(sql, &[]).await
    }

    pub async fn open_parcel(
        &mut self,
        uuid: &LetterId,
    ) -> Result<Option<(Parcel, Option<Channel>, Letter)>> {
        let Some(parcel) = self.first::<Parcel>("SELECT * FROM outbox WHERE uuid = $1", &[uuid]).await?
        else {
            return Ok(None);
        };
        let channel = self.first(select!("WHERE c.uuid = $1"), &[&parcel.channel_uuid]).await?;
        let letter = self.vault().open(uuid.as_str(), &parcel.letter_sealed)?;
        Ok(Some((parcel, channel, letter)))
    }

    /// With no `again_at`, it is done with.
    pub async fn note_attempt(
        &mut self,
        parcel: &Parcel,
        error: Option<&str>,
        again_at: Option<Timestamp>,
    ) -> Result<()> {
        let sent_at = error.is_none().then(Timestamp::now);
        let sql =
            "UPDATE channels SET last_error = $1, last_sent_at = COALESCE($2, last_sent_at) WHERE uuid = $3";
        self.run(sql, &[&error.map(printable), &sent_at, &parcel.channel_uuid]).await?;
        let Some(at) = again_at else {
            return self.run("DELETE FROM outbox WHERE uuid = $1", &[&parcel.uuid]).await.map(drop);
        };
        let sql = "UPDATE outbox SET failures = failures + 1, attempt_at = $1 WHERE uuid = $2";
        self.run(sql, &[&at, &parcel.uuid]).await.map(drop)
    }

    /// Has what waits for the channel tried again now.
    pub async fn hasten(&mut self, channel: &ChannelId) -> Result<()> {
        self.run("UPDATE outbox SET attempt_at = $1 WHERE channel_uuid = $2", &[&Timestamp::now(), channel])
            .await
            .map(drop)
    }
}
