//! Searching and exporting the audit log: a team's, or the installation's own.

use tokio::{sync::mpsc, time::timeout};

use super::{
    fields::Fields,
    gate::{Call, Lines, List},
    types::{AuditEntry, TeamId},
};
use crate::{
    error::{Error, Result},
    http::READ_DEADLINE,
    model::About,
    store::{AuditFilter, AuditRow},
};

pub const FILTERS: &str = "actor action resource search is_denied:boolean since until";
const BATCH: i64 = 500;

pub async fn list(call: Call, mut fields: Fields) -> Result<List<AuditEntry>> {
    let (team, before) = (call.scope()?, fields.serial("before").unwrap_or(i64::MAX));
    let filter = AuditFilter { before, ..filter(&mut fields) };
    let (skip, take) = fields.page(50)?;
    Ok(call.read().await?.audit_rows(team, &filter, skip, take).await?.into_iter().map(Into::into).collect())
}

/// Every row that fits, newest first. If it cannot be finished, the connection breaks.
pub async fn export(call: Call, mut fields: Fields) -> Result<Lines<AuditEntry>> {
    let (team, filter) = (call.scope()?, filter(&mut fields));
    fields.finish()?;
    let (session, (lines, body)) = (call.hold()?, mpsc::channel(4));
    call.write().await?.commit(About::new("audit", "", "")).await?;
    let (finish, finished) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        match pour(&call, team, filter, &lines).await {
            Ok(()) => drop(finish.send(())),
            Err(error) => tracing::debug!(%error, "an export was cut short"),
        }
        drop(session);
    });
    Ok(Lines::new(body).whole_if(finished))
}

async fn pour(
    call: &Call,
    team: Option<TeamId>,
    mut filter: AuditFilter,
    lines: &mpsc::Sender<String>,
) -> Result<()> {
    loop {
        let batch = call.read_again().await?.audit_rows(team, &filter, 0, BATCH).await?;
        let Some(last) = batch.last() else { return Ok(()) };
        filter.before = last.id;
        let text =
            batch.into_iter().map(|row| format!("{}\n", serde_json::json!(AuditEntry::from(row)))).collect();
        if !matches!(timeout(READ_DEADLINE * 6, lines.send(text)).await, Ok(Ok(()))) {
            return Err(Error::Refused("The client has stopped reading.".into()));
        }
    }
}

fn filter(fields: &mut Fields) -> AuditFilter {
    let [actor, action, resource, text] = ["actor", "action", "resource", "search"].map(|name| {
        let text: String = fields.parsed(name)?;
        fields.check(name, Some(text).filter(|text| text.len() <= 500).ok_or("it may take 500 bytes"))
    });
    let (since, until, is_denied) =
        (fields.parsed("since"), fields.parsed("until"), fields.flag("is_denied"));
    AuditFilter {
        actor: actor.map(|it| it.to_ascii_lowercase()),
        action,
        resource,
        text,
        is_denied,
        since,
        until,
        before: i64::MAX,
    }
}

impl From<AuditRow> for AuditEntry {
    fn from(row: AuditRow) -> Self {
        Self {
            id: row.id,
            created_at: row.created_at.rfc3339(),
            team_id: row.team_id,
            actor: row.actor,
            token_id: row.token_id,
            address: row.address,
            action: row.action,
            is_denied: row.is_denied,
            resource_type: row.resource_type,
            resource: row.resource,
            resource_name: row.resource_name,
            changes: row.changes,
        }
    }
}
