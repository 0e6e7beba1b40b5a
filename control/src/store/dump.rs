//! Every row as it is stored, out of one database and into another of either kind.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::{AssertSqlSafe, Column, Row};

use super::{Tx, database::MIGRATIONS, sql::plain};
use crate::clock::Timestamp;

/// Hosts may have seen ids that were given out after the backup, as the numbers of releases.
const IDS_SKIPPED: i64 = 1_000_000;

/// One row, without its nulls. What is sealed stays so.
#[derive(Serialize, Deserialize)]
pub struct Record {
    table: String,
    row: BTreeMap<String, Value>,
}

/// In the order that they were made, so each comes after those that it refers to. The nodes of one
/// installation are not those of its copy.
fn tables() -> impl Iterator<Item = &'static str> {
    let lines = MIGRATIONS.iter().flat_map(|(.., sql)| sql.lines());
    let tables = lines.filter_map(|line| line.strip_prefix("CREATE TABLE ")?.split(' ').next());
    tables.filter(|table| *table != "control_nodes")
}

impl Tx {
    pub async fn dump(&mut self, mut write: impl FnMut(Record) -> anyhow::Result<()>) -> anyhow::Result<()> {
        for table in tables() {
            // A preview refers to its application.
            let order = if table == "applications" { "ORDER BY id" } else { "" };
            let sql = AssertSqlSafe(format!("SELECT * FROM {table} {order}"));
            let mut rows = sqlx::query(sql).fetch(&mut *self.sql);
            while let Some(found) = self.shared.patiently(rows.try_next()).await? {
                let mut row = BTreeMap::new();
                for column in found.columns() {
                    row.insert(column.name().to_owned(), plain(&found, column.ordinal())?);
                }
                row.retain(|_, value| !value.is_null());
                write(Record { table: table.into(), row })?;
            }
        }
        Ok(())
    }

    /// Fills a database that holds no installation.
    pub async fn load(
        &mut self,
        records: impl Iterator<Item = anyhow::Result<Record>>,
    ) -> anyhow::Result<()> {
        let teams = self.number("SELECT COUNT(*) AS n FROM teams", &[]).await?;
        ensure!(teams == 0, "it holds an installation already; restore into an empty database");
        self.run("DELETE FROM installation", &[]).await?;
        for record in records {
            self.insert(record?).await?;
        }
        let sql = "UPDATE installation SET leader_run = NULL, last_id = last_id + $1,
            epoch = CASE WHEN epoch < $2 THEN $2 ELSE epoch END";
        let changed = self.run(sql, &[&IDS_SKIPPED, &(Timestamp::now().0 / 1000)]).await?;
        ensure!(changed == 1, "the backup holds no installation");
        Ok(())
    }

    async fn insert(&mut self, Record { table, row }: Record) -> anyhow::Result<()> {
        let is_name = |name: &String| name.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
        ensure!(
            tables().any(|known| known == table) && row.keys().all(is_name),
            "the backup names an unknown table or column"
        );
        let columns = Vec::from_iter(row.keys().map(String::as_str)).join(", ");
        let places = Vec::from_iter((1..=row.len()).map(|place| format!("${place}"))).join(", ");
        let mut query =
            sqlx::query(AssertSqlSafe(format!("INSERT INTO {table} ({columns}) VALUES ({places})")));
        for (column, value) in row {
            query = match (value.as_i64(), value) {
                (Some(number), _) => query.bind(number),
                (_, Value::String(text)) => query.bind(text),
                _ => bail!("the backup's {table}.{column} is neither text nor a whole number"),
            };
        }
        let inserted = self.shared.patiently(query.execute(&mut *self.sql)).await;
        inserted.map(drop).with_context(|| format!("cannot restore a row of {table}"))
    }
}
