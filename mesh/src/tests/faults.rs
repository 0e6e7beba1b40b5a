//! Disks that go back in time or bad, and copies of hosts.

use std::{fs, path::Path};

use coolmesh_schema::facts::MemberState;

use super::cluster::{Cluster, DEADLINE, Host, loopback, until};
use crate::{Config, Departure, Error, Mesh};

fn copy(from: &Path, to: &Path) {
    if to.exists() {
        fs::remove_dir_all(to).unwrap();
    }
    fs::create_dir(to).unwrap();
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

#[tokio::test]
async fn a_restored_snapshot_that_forks_loses_no_write_and_revives_no_row() {
    let cluster = Cluster::new();
    let [a, b] = cluster.hosts().await;
    a.put("kept", 1).await;
    a.put("deleted", 1).await;
    a.put("asserted", 1).await;
    a.shutdown(Departure::Restart).await;
    copy(&a.config.data_dir, &cluster.path("snapshot"));
    let a = a.again().await;
    a.delete("deleted").await;
    a.delete("asserted").await;
    a.put("both", 1).await;
    let lost = a.put("lost", 1).await;
    b.reach(&lost).await;
    a.crash().await;
    b.crash().await;

    copy(&cluster.path("snapshot"), &a.config.data_dir);
    let a = a.again().await;
    let mut recoveries = a.recoveries();
    a.put("asserted", 1).await;
    let forked = a.put("both", 2).await;
    let b = b.again().await;

    tokio::time::timeout(DEADLINE, recoveries.changed()).await.unwrap().unwrap();
    for host in [&a, &b] {
        host.reach(&lost).await;
        host.reach(&forked).await;
        host.holds(&["h0/asserted:1", "h0/both:2", "h0/kept:1", "h0/lost:1"]).await;
    }
    assert!(a.put("after", 1).await.incarnation > lost.incarnation.max(forked.incarnation));
}

#[tokio::test]
async fn a_wiped_host_gets_its_rows_back_and_its_new_writes_win() {
    let cluster = Cluster::new();
    let [a, b] = cluster.hosts().await;
    for port in 1..=5 {
        b.put("x", port).await;
    }
    a.reach(&b.put("y", 1).await).await;
    b.crash().await;
    a.crash().await;
    fs::remove_dir_all(&b.config.data_dir).unwrap();

    let b = b.again().await;
    let position = b.put("x", 9).await;
    let a = a.again().await;

    a.reach(&position).await;
    assert_eq!(a.endpoints(), ["h1/x:9", "h1/y:1"]);
    b.holds(&["h1/x:9", "h1/y:1"]).await;
}

#[tokio::test]
async fn a_host_that_was_away_across_checkpoints_brings_no_deleted_row_back() {
    let cluster = Cluster::new();
    let [a, b, away] = cluster.hosts().await;
    away.reach(&a.put("deleted", 1).await).await;
    away.crash().await;
    a.delete("deleted").await;
    for port in 1..200 {
        a.put("busy", port).await;
    }
    b.reach(&a.put("busy", 200).await).await;
    assert!(b.sql("SELECT min(seq) FROM log WHERE origin = 'h0'")[0][0].as_u64().unwrap() > 3);
    a.crash().await;

    let away = away.again().await;

    away.holds(&["h0/busy:200"]).await;
    b.holds(&["h0/busy:200"]).await;
}

#[tokio::test]
async fn a_corrupt_replica_is_set_aside_and_rebuilt_from_remembered_peers() {
    let damages: [fn(&Path); 3] = [
        |file| fs::write(file, "not a database").unwrap(),
        |file| {
            let mut bytes = fs::read(file).unwrap();
            bytes[4096..3 * 4096].fill(0xff);
            fs::write(file, bytes).unwrap();
        },
        |file| {
            let flip = "UPDATE log SET entry = CAST(replace(entry, '192.0.2.1', '192.0.2.9') AS BLOB)";
            rusqlite::Connection::open(file).unwrap().execute(flip, []).unwrap();
        },
    ];
    let cluster = Cluster::new();
    let [a, mut b] = cluster.hosts().await;
    a.put("x", 1).await;
    a.reach(&b.put("y", 2).await).await;
    for damage in damages {
        b.holds(&["h0/x:1", "h1/y:2"]).await;
        b.shutdown(Departure::Restart).await;
        damage(&b.config.data_dir.join("replica.db"));

        // At a new address, so that it is not simply dialled.
        let bind = loopback();
        b = Host::start(Config { bind, advertise: bind, seeds: Vec::new(), ..b.config.clone() }).await;

        assert_eq!(b.stats().rebuilds, 1);
        assert!(b.config.data_dir.join("replica.db.corrupt").exists());
    }
    b.holds(&["h0/x:1", "h1/y:2"]).await;
}

#[tokio::test]
async fn corruption_found_while_running_is_mended_without_a_restart() {
    let cluster = Cluster::new();
    let [a, b] = cluster.hosts().await;
    b.put("y", 2).await;
    b.reach(&a.put("x", 1).await).await;
    a.shutdown(Departure::Restart).await;
    let db = rusqlite::Connection::open(b.config.data_dir.join("replica.db")).unwrap();
    db.execute("UPDATE log SET entry = x'00'", []).unwrap();
    drop(db);

    let c = cluster.start(2, &[&b]).await;

    until("the replica is rebuilt", || b.stats().rebuilds == 1).await;
    assert_eq!(b.endpoints(), ["h0/x:1", "h1/y:2"]);
    let a = a.again().await;
    a.put("z", 3).await;
    a.delete("x").await;
    b.holds(&["h0/z:3", "h1/y:2"]).await;
    c.holds(&["h0/z:3", "h1/y:2"]).await;
}

#[tokio::test]
async fn a_live_clone_is_refused_and_the_original_goes_on() {
    let cluster = Cluster::new();
    let [a, b] = cluster.hosts().await;
    a.reach(&b.put("x", 1).await).await;
    b.shutdown(Departure::Restart).await;
    copy(&b.config.data_dir, &cluster.path("clone"));
    let b = b.again().await;
    a.reach(&b.put("x", 2).await).await;

    let bind = loopback();
    let clone =
        Host::start(Config { data_dir: cluster.path("clone"), bind, advertise: bind, ..b.config.clone() })
            .await;

    let refused = async {
        while !matches!(clone.write(Vec::new()).await, Err(Error::Duplicate)) {
            tokio::time::sleep(DEADLINE / 1000).await;
        }
    };
    tokio::time::timeout(DEADLINE, refused).await.unwrap();
    a.reach(&b.put("x", 3).await).await;
    a.holds(&["h1/x:3"]).await;
    a.sees(&b, MemberState::Alive).await;
    until("the original's address stands", || {
        a.view().read().member(b.id()).unwrap().address == Some(b.address())
    })
    .await;
}

#[tokio::test]
async fn a_second_process_cannot_use_a_replica_or_a_port_that_is_in_use() {
    let cluster = Cluster::new();
    let a = cluster.start(0, &[]).await;

    let same_folder = Mesh::start(Config { bind: loopback(), ..a.config.clone() }).await;
    let same_port = Mesh::start(Config { data_dir: cluster.path("other"), ..a.config.clone() }).await;

    assert!(same_folder.err().unwrap().to_string().contains("another process is using this replica"));
    assert!(matches!(same_port, Err(Error::Listen { .. })));
}
