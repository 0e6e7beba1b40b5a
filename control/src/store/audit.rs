//! The audit log. Nothing changes a row, and only retention deletes one.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{
    Tx,
    sql::{json, printable},
};
use crate::{
    clock::Timestamp,
    error::Result,
    ids::{TeamId, TokenId},
    model::{About, Actor},
};

#[derive(Deserialize)]
pub struct AuditRow {
    pub id: i64,
    pub team_id: Option<TeamId>,
    pub actor: String,
    pub token_id: Option<TokenId>,
    pub address: String,
    pub action: String,
    pub is_denied: bool,
    pub resource_type: String,
    pub resource: String,
    pub resource_name: String,
    pub changes: BTreeMap<String, Value>,
    pub created_at: Timestamp,
}

#[derive(Clone)]
pub struct AuditFilter {
    pub actor: Option<String>,
    /// The start of it.
    pub action: Option<String>,
    /// An id or a name.
    pub resource: Option<String>,
    /// Anywhere in the row, in any case, though SQLite knows the cases of ASCII only.
    pub text: Option<String>,
    pub is_denied: Option<bool>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// An id.
    pub before: i64,
}

macro_rules! search {
    ($team:literal) => {
        concat!(
            "SELECT * FROM audit WHERE ", $team, r" AND id < $2 AND created_at >= $3 AND created_at < $4
             AND actor = COALESCE($5, actor) AND is_denied = COALESCE($6, is_denied) AND action LIKE $7 ESCAPE '\'
             AND (resource = COALESCE($8, resource) OR resource_name = $8)
             AND LOWER(actor || ' ' || address || ' ' || action || ' ' || resource || ' ' || resource_name || ' '
                       || changes_json) LIKE LOWER($9) ESCAPE '\'
             ORDER BY id DESC LIMIT $10 OFFSET $11"
        )
    };
}

impl Tx {
    pub async fn audit(
        &mut self,
        actor: &Actor,
        team: Option<TeamId>,
        action: &str,
        about: About,
    ) -> Result<()> {
        let [name, resource, resource_name] = [&actor.name, &about.id, &about.name]
            .map(|text| printable(text).chars().take(500).collect::<String>());
        let id = self.next_id().await?;
        self.run(
            "INSERT INTO audit (id, team_id, actor, token_id, address, action, is_denied, resource_type, resource,
                                resource_name, changes_json, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
            &[
                &id, &team, &name, &actor.token, &actor.address, &action, &about.is_denied, &about.kind, &resource,
                &resource_name, &json(&about.changes), &Timestamp::now(),
            ],
        )
        .await
        .map(drop)
    }

    /// Newest first. With no team, the rows that are of none.
    pub async fn audit_rows(
        &mut self,
        team: Option<TeamId>,
        filter: &AuditFilter,
        skip: i64,
        take: i64,
    ) -> Result<Vec<AuditRow>> {
        let literal = |text: &Option<String>| {
            text.as_deref().unwrap_or_default().replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_")
        };
        let sql =
            if team.is_some() { search!("team_id = $1") } else { search!("team_id IS NULL AND $1 IS NULL") };
        self.all(
            sql,
            &[
                &team,
                &filter.before,
                &filter.since.unwrap_or(Timestamp(0)),
                &filter.until.unwrap_or(Timestamp(i64::MAX)),
                &filter.actor,
                &filter.is_denied.map(i64::from),
                &format!("{}%", literal(&filter.action).to_lowercase()),
                &filter.resource,
                &format!("%{}%", literal(&filter.text)),
                &take,
                &skip,
            ],
        )
        .await
    }
}
