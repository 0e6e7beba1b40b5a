//! Parameters in, typed rows out. Every statement is a constant, so no text is ever spliced into one.

use anyhow::Context;
use coolmesh_schema::{
    git::Commit,
    image::ImageRef,
    names::{HostId, Namespace, Region, ServiceName},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use sqlx::{
    Any, Column, Row,
    any::{AnyArguments, AnyRow},
    query::Query,
};

use super::Tx;
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::*,
    model::{Architecture, Domain, Email, MountName, RegistryHost},
    types::{CloudPhase, CloudProvider, Duty, Kind, Outcome, RunStatus, State},
};

/// A null keeps its type, which PostgreSQL needs.
pub enum Bound {
    Integer(Option<i64>),
    Text(Option<String>),
}

pub trait Param: Sync {
    fn bound(&self) -> Bound;
}

macro_rules! params {
    ($($($kind:ty),+ => |$value:ident| $bound:expr;)*) => {$($(
        impl Param for $kind {
            fn bound(&self) -> Bound {
                let $value = self;
                $bound
            }
        }
    )+)*};
}

params! {
    i64 => |value| Bound::Integer(Some(*value));
    u8, bool => |value| Bound::Integer(Some(i64::from(*value)));
    TeamId, UserId, TokenId, Timestamp => |value| Bound::Integer(Some(value.0));
    Option<i64> => |value| Bound::Integer(*value);
    Option<Timestamp>, Option<TeamId>, Option<UserId>, Option<TokenId> => |value| Bound::Integer(value.map(|number| number.0));
    String, &str, HostId, Namespace, Region, ServiceName, Domain, MountName, RegistryHost, ClusterId, ProjectId,
        EnvironmentId, AppId, VariableId, ReleaseId, DeploymentId, RegistryId, VolumeId, ConnectionId,
        KeyId, UploadId, CertificateId, ScheduleId, RunId, SessionId, InvitationId, ChannelId, LetterId, Email, ImageRef,
    StackId, TemplateId, StorageId, BackupScheduleId, BackupId, TransferId, CloudAccountId
        => |value| Bound::Text(Some(value.to_string()));
    Option<String>, Option<&str>, Option<DeploymentId>, Option<ReleaseId>, Option<HostId>, Option<ChannelId>, Option<Commit>, Option<Architecture>,
    Option<AppId>, Option<StackId>, Option<BackupId>, Option<EnvironmentId>
        => |value| Bound::Text(value.as_ref().map(ToString::to_string));
    State, Kind, Outcome, RunStatus, Duty, CloudPhase, CloudProvider => |value| Bound::Text(Some(value.name().into()));
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("what is stored has only string keys")
}

impl Tx {
    /// Returns how many rows it changed.
    pub(crate) async fn run(&mut self, sql: &'static str, params: &[&dyn Param]) -> Result<u64> {
        Ok(self.shared.patiently(query(sql, params)?.execute(&mut *self.sql)).await?.rows_affected())
    }

    pub(super) async fn all<T: DeserializeOwned>(
        &mut self,
        sql: &'static str,
        params: &[&dyn Param],
    ) -> Result<Vec<T>> {
        let rows = self.shared.patiently(query(sql, params)?.fetch_all(&mut *self.sql)).await?;
        let read = |row| anyhow::Ok(serde_json::from_value(object(row)?)?);
        let rows: anyhow::Result<_> = rows.iter().map(read).collect();
        Ok(rows.with_context(|| format!("a stored {} cannot be read", std::any::type_name::<T>()))?)
    }

    pub(super) async fn first<T: DeserializeOwned>(
        &mut self,
        sql: &'static str,
        params: &[&dyn Param],
    ) -> Result<Option<T>> {
        Ok(self.all(sql, params).await?.into_iter().next())
    }

    /// The column `n` of every row.
    pub(super) async fn column<T: DeserializeOwned>(
        &mut self,
        sql: &'static str,
        params: &[&dyn Param],
    ) -> Result<Vec<T>> {
        #[derive(Deserialize)]
        struct Single<T> {
            n: T,
        }
        Ok(self.all(sql, params).await?.into_iter().map(|row: Single<T>| row.n).collect())
    }

    /// The column `n` of the only row, or 0 where there is none or it is null.
    pub(super) async fn number(&mut self, sql: &'static str, params: &[&dyn Param]) -> Result<i64> {
        Ok(self.column::<Option<i64>>(sql, params).await?.pop().flatten().unwrap_or(0))
    }
}

fn query(sql: &'static str, params: &[&dyn Param]) -> Result<Query<'static, Any, AnyArguments>> {
    params.iter().try_fold(sqlx::query(sql), |query, param| match param.bound() {
        Bound::Integer(value) => Ok(query.bind(value)),
        // PostgreSQL cannot hold one, and whatever SQLite holds must be able to move there.
        Bound::Text(Some(text)) if text.contains('\0') => {
            Err(Error::Refused("Text cannot hold a NUL.".into()))
        }
        Bound::Text(value) => Ok(query.bind(value)),
    })
}

/// A column `is_x` becomes a boolean, and a column `x_json` becomes the field `x`.
fn object(row: &AnyRow) -> anyhow::Result<Value> {
    let mut object = Map::new();
    for column in row.columns() {
        let (name, index) = (column.name(), column.ordinal());
        let value = if name.starts_with("is_") {
            Value::from(row.try_get::<i64, _>(index)? != 0)
        } else if name.ends_with("_json") {
            serde_json::from_str(row.try_get(index)?)?
        } else {
            plain(row, index)?
        };
        object.insert(name.trim_end_matches("_json").into(), value);
    }
    Ok(object.into())
}

/// Text, a number or null.
pub(super) fn plain(row: &AnyRow, index: usize) -> sqlx::Result<Value> {
    match row.try_get::<Option<String>, _>(index) {
        Ok(text) => Ok(text.into()),
        Err(_) => row.try_get::<Option<i64>, _>(index).map(Into::into),
    }
}

/// Hosts and containers write some of this text. PostgreSQL refuses NUL, and terminals obey escapes.
pub(super) fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control() || matches!(c, '\n' | '\t')).take(20 << 10).collect()
}
