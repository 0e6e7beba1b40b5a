//! The replica over real SQLite and real signatures, with entries carried by hand.

use std::{path::PathBuf, sync::Arc};

use bytes::Bytes;
use coolmesh_schema::facts::{Change, EndpointFact, Fact, Incarnation, Table};
use rand::{SeedableRng, rngs::SmallRng};

use super::cluster::{Cluster, endpoint};
use crate::{
    Error, StoreError,
    driver::keys::Keys,
    limits::{MAX_BYTES_PER_HOST, MAX_ROW_BYTES, MAX_ROWS_PER_HOST},
    protocol::{
        Key, Time, ToOverlay, ToReplica, Trust,
        entry::{Entry, Kind, Row},
        history::{Dot, History},
        replica::{Replica, Store},
        rows,
        wire::{Blob, Cargo},
    },
    query,
    store::SqliteStore,
};

pub struct Node {
    pub replica: Replica<SqliteStore>,
    keys: Arc<Keys>,
    folder: PathBuf,
}

impl Node {
    pub fn new(cluster: &Cluster, n: u8) -> Self {
        let config = cluster.config(n, &[]);
        std::fs::create_dir(&config.data_dir).unwrap();
        Self::open(Arc::new(Keys::new(&config.credentials).unwrap()), config.data_dir)
    }

    fn open(keys: Arc<Keys>, folder: PathBuf) -> Self {
        let store = SqliteStore::open(&folder).unwrap();
        let replica =
            Replica::open(store, keys.holder.clone(), keys.clone(), SmallRng::seed_from_u64(1)).unwrap();
        Self { replica, keys, folder }
    }

    pub fn log_of(&self, origin: &Node) -> Vec<Entry> {
        self.replica.store().read(&origin.keys.holder.id, 0, usize::MAX).unwrap()
    }

    pub fn take(&mut self, entries: &[Entry]) {
        entries.iter().for_each(|entry| self.take_raw(entry.raw().clone()));
        self.replica.flush(Time::ZERO);
    }

    fn take_raw(&mut self, raw: Bytes) {
        self.replica.handle(ToReplica::Cargo(Key(0), Cargo::Entry(Blob(raw))), Time::ZERO);
    }

    fn put(&mut self, id: &str, port: u16) -> Result<(), Error> {
        self.replica.write(&[Change::Put(Fact::Endpoint(endpoint(id, port)))]).map(drop)
    }

    pub fn column(&self, sql: &str) -> Vec<String> {
        let rows = query(&self.folder, sql, usize::MAX).unwrap().rows;
        rows.iter().map(|row| row[0].as_str().map_or_else(|| row[0].to_string(), String::from)).collect()
    }

    pub fn endpoints(&self) -> Vec<String> {
        self.column("SELECT id || ':' || port FROM endpoints ORDER BY id")
    }
}

fn row<'a>(table: &'a str, key: &'a str, body: &'a str) -> Row<'a> {
    Row { table, key, body: Some(body), written: None }
}

fn body(endpoint: EndpointFact) -> String {
    rows::encode(&Fact::Endpoint(endpoint))
}

#[test]
fn a_host_cannot_write_or_delete_anothers_rows() {
    let cluster = Cluster::new();
    let [mut owner, forger, mut reader] = [0, 1, 2].map(|n| Node::new(&cluster, n));
    let outsider = Keys::new(&Cluster::new().config(0, &[]).credentials).unwrap();
    owner.put("x", 1).unwrap();
    let log = owner.log_of(&owner);
    reader.take(&log);
    let (id, head) = (&owner.keys.holder.id, log[0].head());
    let dot = Dot { seq: head.dot.seq + 1, ..head.dot };
    let checkpoint = |signer: &Keys, certified: &Keys| {
        let mut history = History::default();
        history.record(dot);
        Entry::sign(
            id,
            dot,
            Kind::Checkpoint { certificate: Blob(certified.certificate()), history },
            [],
            signer,
        )
    };
    let delete = Row { body: None, ..row("endpoints", "x", "") };

    reader.take(&[
        Entry::sign(id, dot, Kind::Changeset { parent: head.digest }, [delete], &*forger.keys),
        checkpoint(&forger.keys, &forger.keys),
        checkpoint(&forger.keys, &owner.keys),
        checkpoint(&outsider, &outsider),
    ]);
    owner.put("x", 2).unwrap();
    let mut altered = owner.log_of(&owner)[1].raw().to_vec();
    let port = altered.windows(8).position(|bytes| bytes == br#""port":2"#).unwrap();
    altered[port + 7] = b'3';
    reader.take_raw(altered.into());
    reader.take(&[]);

    assert_eq!(reader.replica.counters().refused_entries, 5);
    assert_eq!(reader.endpoints(), ["x:1"]);
    reader.take(&owner.log_of(&owner));
    assert_eq!(reader.endpoints(), ["x:2"]);
}

#[test]
fn rows_that_cannot_be_believed_are_skipped_and_counted_and_the_rest_are_served() {
    let cluster = Cluster::new();
    let [mut owner, mut reader] = [0, 1].map(|n| Node::new(&cluster, n));
    owner.put("spoilt", 1).unwrap();
    reader.take(&owner.log_of(&owner));
    let foreign = EndpointFact {
        address: [10, 210, 1, 5].into(),
        container: "c".parse().ok(),
        ..endpoint("foreign", 1)
    };
    let refusal = owner.replica.write(&[Change::Put(Fact::Endpoint(foreign.clone()))]).unwrap_err();
    assert!(refusal.to_string().contains("10.210.1.5 is outside its host's subnet"), "{refusal}");

    let container =
        r#"{"id":"1","name":"c","address":"10.210.1.5","image":"i","state":"running","health":"healthy"}"#;
    let host =
        r#"{"name":"n","region":"eu","subnet":"10.210.0.0/16","mesh_address":"192.0.2.1:1","version":"1"}"#;
    let (foreign, good) = (body(foreign), body(endpoint("good", 1)));
    let rows = [
        row("containers", "c", container),
        row("endpoints", "foreign", &foreign),
        row("endpoints", "good", &good),
        row("endpoints", "misfiled\0'/", &good),
        row("endpoints", "spoilt", "{not json"),
        row("hosts", "host", host),
    ];
    owner.replica.write_rows(&rows).unwrap();
    reader.take(&owner.log_of(&owner));

    assert_eq!(reader.replica.store().skipped_rows(), 5);
    assert_eq!(reader.endpoints(), ["good:1"]);
    assert_eq!(reader.column("SELECT name FROM hosts UNION SELECT name FROM containers"), [""; 0]);
}

#[test]
fn unknown_tables_and_fields_are_relayed_untouched() {
    let cluster = Cluster::new();
    let [mut newer, mut relay, mut far] = [0, 1, 2].map(|n| Node::new(&cluster, n));
    let grown = body(endpoint("x", 1)).replace('}', r#","weight":7}"#);
    newer.replica.write_rows(&[row("endpoints", "x", &grown), row("volumes", "v", "anything")]).unwrap();

    relay.take(&newer.log_of(&newer));
    far.take(&relay.log_of(&newer));

    assert_eq!(far.endpoints(), ["x:1"]);
    assert_eq!(far.column("SELECT body ->> 'weight' FROM endpoints_rows"), ["7"]);
    assert_eq!(far.log_of(&newer)[0].raw(), newer.log_of(&newer)[0].raw());
    assert_eq!(relay.replica.store().skipped_rows(), 0);
}

#[test]
fn storage_follows_live_rows_and_nothing_below_the_floor_returns_after_a_restart() {
    let cluster = Cluster::new();
    let [mut owner, mut reader] = [0, 1].map(|n| Node::new(&cluster, n));
    owner.put("first", 1).unwrap();
    let early = owner.log_of(&owner);
    reader.take(&early);
    let mut last = vec!["first".to_string()];
    for round in 0..100 {
        let next: Vec<_> = (0..20).map(|n| format!("e{round}-{n}")).collect();
        let puts = next.iter().map(|id| Change::Put(Fact::Endpoint(endpoint(id, 1))));
        let deletes = last.iter().map(|key| Change::Delete { table: Table::Endpoints, key: key.clone() });
        owner.replica.write(&puts.chain(deletes).collect::<Vec<_>>()).unwrap();
        reader.take(&owner.log_of(&owner));
        last = next;
    }

    let Node { replica, keys, folder } = reader;
    drop(replica);
    assert!(folder.join("replica.db-shm").exists(), "a start on a full disk needs the space that this holds");
    let mut reader = Node::open(keys, folder);
    reader.take(&early);

    assert_eq!(reader.endpoints(), owner.endpoints());
    for table in ["endpoints_rows", "endpoints_rows__crsql_clock", "endpoints_rows__crsql_pks"] {
        assert_eq!(reader.column(&format!("SELECT count(*) FROM {table}")), ["20"]);
    }
    assert_eq!(reader.column("SELECT sum(length(entry)) < 32768 FROM log"), ["1"]);
}

#[test]
fn a_later_checkpoint_that_has_not_seen_a_replicas_writes_does_not_replace_them() {
    let cluster = Cluster::new();
    let [mut owner, mut reader] = [0, 1].map(|n| Node::new(&cluster, n));
    owner.put("x", 1).unwrap();
    reader.take(&owner.log_of(&owner));
    let dot = Dot { incarnation: Incarnation { counter: 9, random: 9 }, seq: 99 };
    let mut history = History::default();
    history.record(dot);
    let kind = Kind::Checkpoint { certificate: Blob(owner.keys.certificate()), history };

    reader.take(&[Entry::sign(&owner.keys.holder.id, dot, kind, [], &*owner.keys)]);

    assert_eq!(reader.endpoints(), ["x:1"]);
    let mut outputs = std::iter::from_fn(|| reader.replica.poll_output());
    assert!(outputs.any(|output| matches!(output, ToOverlay::Route(_, Cargo::Branch(_)))));
}

#[test]
fn a_process_that_reuses_its_positions_is_found_out_by_the_hash_chain() {
    let cluster = Cluster::new();
    let [mut original, mut reader] = [0, 1].map(|n| Node::new(&cluster, n));
    // With the same keys and the same randomness, it is the same process up to here.
    std::fs::create_dir(cluster.path("restored")).unwrap();
    let mut restored = Node::open(original.keys.clone(), cluster.path("restored"));
    for (node, id) in [(&mut original, "lost"), (&mut restored, "new")] {
        node.put("shared", 1).unwrap();
        node.put(id, 1).unwrap();
    }
    reader.take(&original.log_of(&original));

    reader.take(&restored.log_of(&restored));
    assert_eq!(reader.endpoints(), ["lost:1", "shared:1"]);
    while let Some(output) = reader.replica.poll_output() {
        if let ToOverlay::Route(_, branch) = output {
            restored.replica.handle(ToReplica::Cargo(Key(0), branch), Time::ZERO);
        }
    }
    reader.take(&restored.log_of(&restored));

    assert_eq!(reader.endpoints(), ["lost:1", "new:1", "shared:1"]);
}

#[test]
fn a_full_disk_changes_nothing_and_what_it_refused_is_taken_later() {
    let cluster = Cluster::new();
    let [mut owner, mut reader] = [0, 1].map(|n| Node::new(&cluster, n));
    let many: Vec<_> = (0..300).map(|n| Change::Put(Fact::Endpoint(endpoint(&format!("e{n}"), 1)))).collect();
    owner.replica.write(&many).unwrap();
    let log = owner.log_of(&owner);
    let limit = |node: &Node, pages: u32| {
        node.replica.store().db().pragma_update(None, "max_page_count", pages).unwrap()
    };

    // The disk fills at each stage of the transaction in turn.
    let pages: u32 = reader.column("PRAGMA page_count")[0].parse().unwrap();
    for spare in (0..24).step_by(4) {
        limit(&reader, pages + spare);
        reader.take(&log);
        assert_eq!(reader.replica.poll_fault(), Some(StoreError::Full), "{spare} spare pages");
        assert!(matches!(reader.replica.write(&many), Err(Error::Store(StoreError::Full))));
        assert!(reader.endpoints().is_empty() && reader.replica.store_mut().take_changes().is_empty());
        assert!(reader.replica.history(log[0].key()).is_none());
    }

    limit(&reader, u32::MAX / 4);
    reader.take(&log);
    reader.replica.write(&many).unwrap();
    assert_eq!(reader.endpoints().len(), 600);
}

#[test]
fn a_write_past_a_limit_is_refused_whole_and_says_which() {
    let cluster = Cluster::new();
    let mut node = Node::new(&cluster, 0);
    let keys: Vec<_> = (0..=MAX_ROWS_PER_HOST).map(|n| format!("{n:06}")).collect();
    let large = "x".repeat(MAX_ROW_BYTES + 1);
    let mut refusal = |count: usize, body: &str| {
        let rows: Vec<_> = keys[..count].iter().map(|key| row("t", key, body)).collect();
        node.replica.write_rows(&rows).unwrap_err().to_string()
    };

    assert!(refusal(1, &large).contains("larger than 262144 bytes"));
    assert!(refusal(keys.len(), "1").contains("may own 200000 rows"));
    assert!(refusal(MAX_BYTES_PER_HOST / MAX_ROW_BYTES, &large[1..]).contains("may take 29360128 bytes"));
    assert!(node.log_of(&node).is_empty());
}

#[test]
fn a_query_can_only_read() {
    let cluster = Cluster::new();
    let mut node = Node::new(&cluster, 0);
    node.put("x", 1).unwrap();
    node.put("y", 2).unwrap();
    let stray = cluster.path("stray.db");
    let (attach, vacuum) =
        (format!("ATTACH '{}' AS s", stray.display()), format!("VACUUM INTO '{}'", stray.display()));

    for sql in ["DELETE FROM log RETURNING seq", "SELECT 1; DROP TABLE log", "SELEC", "", &attach, &vacuum] {
        assert!(matches!(query(&node.folder, sql, 10), Err(Error::Query(_))), "{sql}");
    }

    assert!(!stray.exists());
    let first = query(&node.folder, "SELECT id, port, container FROM endpoints ORDER BY id;", 1).unwrap();
    assert_eq!(
        serde_json::to_string(&first).unwrap(),
        r#"{"columns":["id","port","container"],"rows":[["x",1,null]],"truncated":true}"#
    );
    assert!(matches!(query(&cluster.path("none"), "SELECT 1", 1), Err(Error::File { .. })));
}

#[test]
fn a_query_that_runs_or_grows_without_end_fails_and_says_which() {
    let cluster = Cluster::new();
    let node = Node::new(&cluster, 0);
    let endless = |select: &str| {
        let sql =
            format!("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {select} FROM n");
        query(&node.folder, &sql, usize::MAX).unwrap_err().to_string()
    };

    assert!(endless("printf('%1000000d', i)").contains("larger than 64 MiB"));
    assert!(endless("count(*)").contains("ran for more than 10 s"));
}
