//! What a log adds up to, and which of its rows can be believed.

use std::{collections::BTreeMap, net::SocketAddr};

use coolmesh_schema::facts::{Fact, Table};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::{
    entry::{Entry, Row},
    history::{Dot, History},
};

/// The mesh's own table, with one row for each host. It lives in the log alone.
pub const PRESENCE: RowId<'static> = ("presence", "host");

#[derive(Debug, Serialize, Deserialize)]
pub struct Presence {
    pub address: SocketAddr,
    #[serde(default)]
    pub left: bool,
}

/// A table and a key.
pub type RowId<'a> = (&'a str, &'a str);

/// The live rows of one origin, each with its body and the write that made it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct LiveRows<'a>(pub BTreeMap<RowId<'a>, (&'a str, Dot)>);

impl<'a> LiveRows<'a> {
    /// `log` starts at a checkpoint.
    pub fn of(log: &'a [Entry]) -> Self {
        let mut live = Self::default();
        for entry in log {
            entry.rows().for_each(|row| live.apply(row, entry.dot()));
        }
        live
    }

    pub fn apply(&mut self, row: Row<'a>, dot: Dot) {
        match row.body {
            Some(body) => self.0.insert((row.table, row.key), (body, row.written.unwrap_or(dot))),
            None => self.0.remove(&(row.table, row.key)),
        };
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'a>> + use<'a, '_> {
        self.0.iter().map(|(&(table, key), &(body, dot))| Row {
            table,
            key,
            body: Some(body),
            written: Some(dot),
        })
    }

    /// Joins two branches of one origin's log. It needs no tombstones: a branch that has seen a row's
    /// write and no longer holds it has replaced or deleted it. Where neither has seen the other's
    /// write, or a row is `asserted`, ours stands.
    pub fn merge(
        (ours, our_history): (Self, &History),
        (theirs, their_history): (Self, &History),
        asserted: impl Fn(RowId<'_>) -> bool,
    ) -> Self {
        let mut merged = ours.0;
        merged.retain(|id, (_, dot)| {
            asserted(*id)
                || !their_history.covers(*dot)
                || theirs.0.get(id).is_some_and(|row| our_history.covers(row.1))
        });
        for (id, row) in theirs.0 {
            if !asserted(id) && !our_history.covers(row.1) {
                merged.entry(id).or_insert(row);
            }
        }
        Self(merged)
    }
}

pub fn table_named(name: &str) -> Option<Table> {
    Table::ALL.into_iter().find(|table| table.name() == name)
}

pub fn encode(fact: &Fact) -> String {
    match fact {
        Fact::Host(host) => serde_json::to_string(host),
        Fact::Container(container) => serde_json::to_string(container),
        Fact::Endpoint(endpoint) => serde_json::to_string(endpoint),
    }
    .expect("a fact serialises")
}

pub fn decode(table: Table, body: &str) -> serde_json::Result<Fact> {
    match table {
        Table::Hosts => serde_json::from_str(body).map(Fact::Host),
        Table::Containers => serde_json::from_str(body).map(Fact::Container),
        Table::Endpoints => serde_json::from_str(body).map(Fact::Endpoint),
    }
}

/// Reads a row of a host that was given `subnet`, or says why it must be skipped.
pub fn believe(table: Table, key: &str, body: &str, subnet: Ipv4Net) -> Result<Fact, String> {
    // serde also reads a struct from an array, which the SQL views cannot.
    if !body.starts_with('{') {
        return Err("its body is not a JSON object".into());
    }
    let fact = decode(table, body)
        .map_err(|error| format!("its body is unreadable at column {}", error.column()))?;
    if fact.key() != key {
        return Err("its body belongs to another key".into());
    }
    check_claims(&fact, subnet).map(|()| fact)
}

/// A host may speak only for the addresses that its certificate gives it.
pub fn check_claims(fact: &Fact, subnet: Ipv4Net) -> Result<(), String> {
    let address = match fact {
        Fact::Host(host) if host.subnet != subnet => {
            return Err(format!("the subnet {} is not the certificate's, {subnet}", host.subnet));
        }
        Fact::Container(container) => container.address,
        Fact::Endpoint(endpoint) if endpoint.container.is_some() => endpoint.address,
        Fact::Host(_) | Fact::Endpoint(_) => return Ok(()),
    };
    if subnet.contains(&address) {
        Ok(())
    } else {
        Err(format!("{address} is outside its host's subnet, {subnet}"))
    }
}
