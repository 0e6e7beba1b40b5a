//! The limits that take too many hosts, or too many bytes, to reach with real keys and disks.

use std::{iter, net::SocketAddr, time::Duration};

use coolmesh_schema::names::HostId;
use rand::{SeedableRng, rngs::SmallRng};

use super::fakes::{Disk, Signer};
use crate::{
    limits::{MAX_HOSTS, MAX_LINKS, MAX_LOG_BYTES, MAX_ROW_BYTES},
    protocol::{
        Key, Time, ToReplica,
        entry::{Entry, Kind, Row},
        history::Dot,
        overlay::{Connected, LinkId, Output, Overlay},
        replica::Replica,
        wire::{Blob, Cargo, Reason},
    },
};

fn id(number: usize) -> HostId {
    format!("h{number}").parse().unwrap()
}

fn address(number: usize) -> SocketAddr {
    SocketAddr::from(([127, 0, 0, 1], 1000 + number as u16))
}

fn replica(number: usize) -> Replica<Disk> {
    let signer = Signer::new(id(number));
    Replica::open(Disk::default(), signer.holder(), signer.into_shared(), SmallRng::seed_from_u64(1)).unwrap()
}

fn first_entry(number: usize) -> Entry {
    let mut origin = replica(number);
    origin.announce(address(number), false).unwrap();
    origin.store().logs[&id(number)][0].clone()
}

fn next_entry(last: &Entry, body: &str) -> Entry {
    let (dot, origin) = (Dot { seq: last.dot().seq + 1, ..last.dot() }, last.origin());
    let row = Row { table: "t", key: "k", body: Some(body), written: None };
    Entry::sign(
        origin,
        dot,
        Kind::Changeset { parent: last.head().digest },
        [row],
        &Signer::new(origin.clone()),
    )
}

/// Gives how many entries the replica has refused so far.
fn offer(replica: &mut Replica<Disk>, entry: &Entry) -> u64 {
    replica.handle(ToReplica::Cargo(Key(0), Cargo::Entry(Blob(entry.raw().clone()))), Time::ZERO);
    replica.flush(Time::ZERO);
    replica.counters().refused_entries
}

#[test]
fn a_full_cluster_refuses_a_new_host_and_still_hears_the_others() {
    let mut reader = replica(MAX_HOSTS + 1);
    for number in 0..MAX_HOSTS {
        assert_eq!(offer(&mut reader, &first_entry(number)), 0);
    }

    assert_eq!(offer(&mut reader, &first_entry(MAX_HOSTS)), 1);

    assert_eq!(offer(&mut reader, &next_entry(&first_entry(0), "1")), 1);
    assert_eq!((reader.store().logs.len(), reader.store().logs[&id(0)].len()), (MAX_HOSTS, 2));
}

#[test]
fn a_host_that_never_checkpoints_is_refused_at_the_size_limit_and_others_are_not() {
    let (mut reader, body) = (replica(0), "x".repeat(MAX_ROW_BYTES));
    let mut log = iter::successors(Some(first_entry(1)), |last| Some(next_entry(last, &body)));

    let refused = log.by_ref().take(2 * MAX_LOG_BYTES / MAX_ROW_BYTES).find(|it| offer(&mut reader, it) > 0);

    let held: usize = reader.store().logs[&id(1)].iter().map(|entry| entry.raw().len()).sum();
    assert!(held <= MAX_LOG_BYTES && held + refused.unwrap().raw().len() > MAX_LOG_BYTES, "{held}");
    assert_eq!(offer(&mut reader, &first_entry(2)), 1);
    assert_eq!(reader.store().logs.len(), 2);
}

#[test]
fn a_link_past_the_limit_is_closed_by_name_until_another_has_gone() {
    let mut overlay = Overlay::new(id(0), address(0), 1, Time::ZERO, SmallRng::seed_from_u64(1));
    let connect = |overlay: &mut Overlay, number: usize| {
        let (link, remote) = (LinkId(number as u64), address(number));
        let made = Connected { link, host: id(number), remote, dialled: None, round_trip: Duration::ZERO };
        overlay.handle_connected(made, Time::ZERO);
        iter::from_fn(|| overlay.poll_output()).find_map(|output| match output {
            Output::Close(closed, reason) if closed == link => Some(reason),
            _ => None,
        })
    };
    for number in 1..=MAX_LINKS {
        assert_eq!(connect(&mut overlay, number), None);
    }

    assert_eq!(connect(&mut overlay, MAX_LINKS + 1), Some(Reason::TooManyLinks));

    overlay.handle_closed(LinkId(1), None, Time::ZERO);
    assert_eq!(connect(&mut overlay, MAX_LINKS + 2), None);
}
