//! This host's own log: its writes, its checkpoints, and its recovery from a lost or forked past.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use coolmesh_schema::facts::{Change, Incarnation, Position};
use rand::RngExt;

use super::{
    Replica, Store,
    chain::{Chain, Relation},
};
use crate::{
    Error,
    limits::{MAX_BYTES_PER_HOST, MAX_ROW_BYTES, MAX_ROWS_PER_HOST},
    protocol::{
        Time, ToOverlay,
        entry::{Entry, Kind, Row},
        history::{Dot, History},
        rows::{self, LiveRows, PRESENCE, Presence},
        wire::{Blob, Cargo},
    },
};

/// How far a log may outgrow twice its live rows. It keeps a host with few rows from making a
/// checkpoint of nearly every write.
const LOG_SLACK_BYTES: usize = 16 << 10;
/// Two live copies of one host would otherwise outbid each other without pause.
const RECOVERY_PAUSE: Duration = Duration::from_millis(200);

impl<S: Store> Replica<S> {
    /// Commits and broadcasts the changes as one. The last change to a row counts.
    pub fn write(&mut self, changes: &[Change]) -> Result<Position, Error> {
        let mut bodies = BTreeMap::new();
        for change in changes {
            match change {
                Change::Put(fact) => {
                    let id = (fact.table().name(), fact.key());
                    rows::check_claims(fact, self.me.subnet)
                        .map_err(|why| Error::Refused(format!("in {} row {:?}, {why}", id.0, id.1)))?;
                    bodies.insert(id, Some(rows::encode(fact)))
                }
                Change::Delete { table, key } => bodies.insert((table.name(), key.as_str()), None),
            };
        }
        let rows = bodies.iter().map(|(&(table, key), body)| Row {
            table,
            key,
            body: body.as_deref(),
            written: None,
        });
        self.write_rows(&rows.collect::<Vec<_>>())
    }

    /// Says where this host can be reached, or that it has left.
    pub fn announce(&mut self, address: SocketAddr, left: bool) -> Result<Position, Error> {
        let body = serde_json::to_string(&Presence { address, left }).expect("a presence serialises");
        self.write_rows(&[Row { table: PRESENCE.0, key: PRESENCE.1, body: Some(&body), written: None }])
    }

    /// `asked` is in order of table and key. Bodies are taken as they are.
    pub fn write_rows(&mut self, asked: &[Row<'_>]) -> Result<Position, Error> {
        if self.evictions.contains_key(&self.key) {
            return Err(Error::Evicted);
        }
        let changed: Vec<_> = asked.iter().copied().filter(|row| self.ledger.is_changed_by(*row)).collect();
        let live_bytes = self.check_limits(&changed)?;
        let chain = self.chains.get(&self.key).filter(|chain| chain.holder == self.me);
        let dot = match chain {
            Some(chain) if changed.is_empty() => chain.head.dot,
            _ => self.append(&changed, live_bytes)?,
        };
        changed.iter().for_each(|row| self.ledger.apply(*row));
        asked.iter().for_each(|row| self.ledger.assert(*row));
        Ok(Position { origin: self.me.id.clone(), incarnation: dot.incarnation, seq: dot.seq })
    }

    /// Joins a branch of this host's log that its disk has lost with the one that it is on.
    pub(super) fn handle_branch(&mut self, log: Vec<Blob>, now: Time) {
        if self.quiet.get(&self.key).is_some_and(|until| now < *until)
            || self.evictions.contains_key(&self.key)
        {
            return;
        }
        let log: Result<Vec<_>, _> = log.into_iter().map(|raw| Entry::parse(raw.0)).collect();
        let log = log.unwrap_or_default();
        let Some(branch) =
            Chain::replay(&log, &*self.trust).ok().filter(|chain| chain.holder.id == self.me.id)
        else {
            self.refuse("it is offered as this host's own, and is not");
            return;
        };
        let known =
            self.chains.get(&self.key).is_some_and(|chain| chain.relation(branch.head) == Relation::Known);
        if known && self.contradicts_log(self.key, branch.head) != Ok(true) {
            return;
        }
        self.quiet.insert(self.key, now + RECOVERY_PAUSE);
        match self.recover(&log, &branch) {
            Ok(()) => {
                self.counters.recoveries += 1;
                tracing::warn!(
                    "peers hold writes of this host that its disk does not, as after a power cut, a restored \
                     snapshot or a wiped disk; they are taken back under a new incarnation"
                );
            }
            Err(error) => tracing::error!("cannot take back this host's writes from its peers: {error}"),
        }
    }

    fn recover(&mut self, their_log: &[Entry], theirs: &Chain) -> Result<(), Error> {
        let our_log = self.own_log()?;
        let mut history = self.own_history();
        // Neither branch has seen what the other wrote under dots that both have used.
        let clash = first_clash(&our_log, their_log);
        let [we_saw, they_saw] = [&history, &theirs.history]
            .map(|seen| clash.map_or_else(|| seen.clone(), |dot| seen.before(dot)));
        let merged =
            LiveRows::merge((LiveRows::of(&our_log), &we_saw), (LiveRows::of(their_log), &they_saw), |id| {
                self.ledger.is_asserted(id)
            });
        history.absorb(&theirs.history);
        self.incarnation = None;
        let dot = self.next_dot(&history, self.seq_of(self.key).max(theirs.head.dot.seq));

        // An asserted row may be one that the other branch deleted, so it counts as written now.
        let asserted = |row: &Row<'_>| {
            self.ledger.is_asserted((row.table, row.key))
                && row.written.is_some_and(|dot| theirs.history.covers(dot))
        };
        let rows = merged.rows().map(|row| if asserted(&row) { Row { written: None, ..row } } else { row });
        let checkpoint = self.checkpoint(dot, history, rows);
        self.publish(checkpoint.clone())?;
        self.ledger.reload(&[checkpoint]);
        Ok(())
    }

    fn check_limits(&self, changed: &[Row<'_>]) -> Result<usize, Error> {
        if let Some(row) = changed.iter().find(|row| row.body.is_some_and(|body| body.len() > MAX_ROW_BYTES))
        {
            let (table, key) = (row.table, row.key);
            return Err(Error::Refused(format!("{table} row {key:?} is larger than {MAX_ROW_BYTES} bytes")));
        }
        let (count, bytes) = self.ledger.totals_after(changed);
        let grows = changed.iter().any(|row| row.body.is_some());
        if grows && count > MAX_ROWS_PER_HOST {
            return Err(Error::Refused(format!(
                "a host may own {MAX_ROWS_PER_HOST} rows, and this makes {count}"
            )));
        }
        if grows && bytes > MAX_BYTES_PER_HOST {
            let limit = MAX_BYTES_PER_HOST;
            return Err(Error::Refused(format!(
                "a host's rows may take {limit} bytes, and this makes {bytes}"
            )));
        }
        Ok(bytes)
    }

    fn append(&mut self, changed: &[Row<'_>], live_bytes: usize) -> Result<Dot, Error> {
        let history = self.own_history();
        let dot = self.next_dot(&history, self.seq_of(self.key));
        if let Some(chain) = self.chains.get(&self.key).filter(|chain| chain.holder == self.me) {
            let kind = Kind::Changeset { parent: chain.head.digest };
            let entry = Entry::sign(&self.me.id, dot, kind, changed.iter().copied(), &*self.trust);
            if chain.log_bytes + entry.raw().len() <= 2 * (live_bytes + history.bytes()) + LOG_SLACK_BYTES {
                return self.publish(entry).map(|()| dot);
            }
        }
        let log = self.own_log()?;
        let mut live = LiveRows::of(&log);
        changed.iter().for_each(|row| live.apply(*row, dot));
        self.publish(self.checkpoint(dot, history, live.rows())).map(|()| dot)
    }

    fn checkpoint<'a>(&self, dot: Dot, mut history: History, rows: impl Iterator<Item = Row<'a>>) -> Entry {
        history.record(dot);
        let kind = Kind::Checkpoint { certificate: Blob(self.trust.certificate()), history };
        Entry::sign(&self.me.id, dot, kind, rows, &*self.trust)
    }

    fn publish(&mut self, entry: Entry) -> Result<(), Error> {
        let chain = Chain::after_unverified(self.chains.get(&self.key), &entry, &*self.trust)
            .map_err(|why| Error::Refused(format!("no peer would take this host's changeset: {why:?}")))?;
        let cargo = Cargo::Entry(Blob(entry.raw().clone()));
        self.stage(entry, chain);
        self.commit()?;
        self.output.push_back(ToOverlay::Broadcast(cargo));
        Ok(())
    }

    fn next_dot(&mut self, history: &History, after: u64) -> Dot {
        let fresh = || Incarnation { counter: history.next_counter(), random: self.rng.random() };
        Dot { incarnation: *self.incarnation.get_or_insert_with(fresh), seq: after + 1 }
    }

    fn own_history(&self) -> History {
        self.history(self.key).cloned().unwrap_or_default()
    }

    fn own_log(&mut self) -> Result<Vec<Entry>, Error> {
        Ok(self.read(&self.me.id.clone(), 0, usize::MAX)?)
    }
}

/// The first dot that two logs give to different entries, as a process restored with its memory does.
fn first_clash(ours: &[Entry], theirs: &[Entry]) -> Option<Dot> {
    let start = ours.first()?.dot().seq.max(theirs.first()?.dot().seq);
    let [ours, theirs] =
        [ours, theirs].map(|log| log.iter().map(Entry::head).skip_while(|head| head.dot.seq < start));
    ours.zip(theirs).find(|(a, b)| a.dot == b.dot && a.digest != b.digest).map(|(head, _)| head.dot)
}
