use std::collections::BTreeMap;

use coolmesh_schema::{
    facts::{Change, ContainerFact, ContainerState, EndpointFact, Fact, Health, Incarnation, Table},
    names::HostId,
};
use proptest::{collection::vec, prelude::*, test_runner::Config};

use super::{
    cluster::{Cluster, endpoint},
    store::Node,
};
use crate::{
    View, feed,
    protocol::{
        Digest, Key,
        entry::Head,
        history::Dot,
        wire::{self, Blob, Cargo, Datagram, Frame, Hello, Probe, Route, Scope, Standing, Sync},
    },
    sim,
};

fn cases(cases: u32) -> Config {
    Config { cases, failure_persistence: None, ..Config::default() }
}

/// Often the key of one of the hosts that `sim::fuzz` runs.
fn key() -> impl Strategy<Value = Key> {
    prop_oneof![any::<u64>().prop_map(Key), (0..3).prop_map(|n| Key::of(&format!("h{n}-0").parse().unwrap()))]
}

fn number() -> impl Strategy<Value = u64> {
    prop_oneof![0..4u64, any::<u64>(), u64::MAX - 1..=u64::MAX]
}

fn blob() -> impl Strategy<Value = Blob> {
    vec(any::<u8>(), 16..100).prop_map(|bytes| Blob(bytes.into()))
}

fn standing() -> impl Strategy<Value = Standing> {
    (key(), number(), any::<bool>()).prop_map(|(key, generation, down)| Standing { key, generation, down })
}

fn head() -> impl Strategy<Value = Head> {
    (any::<(u32, u32, [u8; 32])>(), number()).prop_map(|((counter, random, digest), seq)| Head {
        dot: Dot { incarnation: Incarnation { counter, random }, seq },
        digest: Digest(digest),
    })
}

fn route() -> impl Strategy<Value = Route> {
    (key(), vec(key(), 0..20)).prop_map(|(target, path)| Route { target, path })
}

fn frame() -> impl Strategy<Value = Frame> {
    let scope = prop_oneof![
        key().prop_map(|end| Scope::Arc { end }),
        route().prop_map(Scope::Region),
        route().prop_map(Scope::Host)
    ];
    let cargo = prop_oneof![
        blob().prop_map(Cargo::Entry),
        vec(blob(), 0..3).prop_map(Cargo::Branch),
        standing().prop_map(Cargo::Standing),
        key().prop_map(Cargo::Restarting),
    ];
    let sync = prop_oneof![
        (number(), number()).prop_map(|(heads, evictions)| Sync::Summary { heads, evictions }),
        (vec(number(), 0..5), any::<bool>()).prop_map(|(digests, reply)| Sync::Buckets { digests, reply }),
        vec((key(), head()), 0..5).prop_map(Sync::Heads),
        (key(), proptest::option::of(head())).prop_map(|(origin, have)| Sync::Want { origin, have }),
        (key(), vec(blob(), 0..3), number()).prop_map(|(origin, entries, newest)| Sync::Page {
            origin,
            entries,
            newest
        }),
        key().prop_map(Sync::Forked),
    ];
    prop_oneof![
        1 => (number(), any::<std::time::Duration>(), number(), number())
            .prop_map(|(boot, uptime, generation, members)| Frame::Hello(Hello { boot, uptime, generation, members })),
        1 => vec(standing(), 0..5).prop_map(Frame::Members),
        3 => (scope, cargo).prop_map(|(scope, cargo)| Frame::Spread(scope, cargo)),
        3 => sync.prop_map(Frame::Sync),
    ]
}

fn datagram() -> impl Strategy<Value = Datagram> {
    let probe = prop_oneof![
        blob().prop_map(Probe::Foca),
        standing().prop_map(Probe::Challenge),
        standing().prop_map(Probe::Answer)
    ];
    (route(), probe).prop_map(|(route, probe)| Datagram::Probe(route, probe))
}

/// Changes to a few rows, which move between services, namespaces and addresses.
fn change() -> impl Strategy<Value = Change> {
    (0..4, 0..5, 0..3u8, 0..2).prop_map(|(kind, row, value, namespace)| {
        let (key, namespace) = (format!("Row{row}"), format!("n{namespace}").parse().unwrap());
        match kind {
            0 => Change::Delete { table: Table::Endpoints, key },
            1 => Change::Delete { table: Table::Containers, key },
            2 => Change::Put(Fact::Endpoint(EndpointFact {
                service: format!("s{value}").parse().unwrap(),
                namespace,
                ..endpoint(&key, 1)
            })),
            _ => Change::Put(Fact::Container(ContainerFact {
                id: "1".into(),
                name: key.parse().unwrap(),
                namespace: Some(namespace),
                address: [10, 210, 0, value].into(),
                image: "image".into(),
                state: ContainerState::Running,
                exit_code: None,
                restarts: 0,
                backing_off: false,
                health: Health::Healthy,
                health_detail: None,
                // Large enough that checkpoints come often.
                labels: [("ballast".into(), "é'\"\0".repeat(400))].into(),
            })),
        }
    })
}

fn apply<K: Ord>(model: &mut BTreeMap<(Table, K, String), Fact>, owner: K, change: Change) {
    match change {
        Change::Put(fact) => model.insert((fact.table(), owner, fact.key().into()), fact),
        Change::Delete { table, key } => model.remove(&(table, owner, key)),
    };
}

fn facts(view: &View) -> Vec<Change> {
    feed::snapshot(view).into_iter().map(|row| row.change).collect()
}

proptest! {
    #![proptest_config(cases(256))]

    #[test]
    fn a_frame_reads_back_and_no_value_in_it_upsets_a_host(frame in frame(), extra in vec(any::<u8>(), 0..4)) {
        let bytes = wire::encode(&frame);
        prop_assert_eq!(Frame::decode(&[&bytes[..], &extra].concat()), Ok(frame));
        prop_assert!(Frame::decode(&bytes[..bytes.len() - 1]).is_err());
        sim::fuzz(&bytes);
    }

    #[test]
    fn a_datagram_reads_back_and_no_value_in_it_upsets_a_host(datagram in datagram()) {
        let bytes = wire::encode(&datagram);
        prop_assert_eq!(Datagram::decode(&bytes), Ok(datagram));
        sim::fuzz(&bytes);
    }

    #[test]
    fn a_damaged_frame_upsets_no_host(frame in frame(), damage in vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let mut bytes = wire::encode(&frame).to_vec();
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
        sim::fuzz(&bytes);
    }

    #[test]
    fn every_index_of_the_view_agrees_with_a_plain_map(changes in vec((0..2, change()), 0..60)) {
        let (mut view, mut model) = (View::default(), BTreeMap::new());
        for (owner, change) in changes {
            let owner: HostId = format!("h{owner}").parse().unwrap();
            view.apply(&owner, change.clone());
            apply(&mut model, owner, change);
        }

        prop_assert_eq!(facts(&view), model.values().cloned().map(Change::Put).collect::<Vec<_>>());
        for (namespace, value) in ["n0", "n1"].into_iter().flat_map(|namespace| (0..3).map(move |value| (namespace, value))) {
            let (service, address, name) = (format!("s{value}"), [10, 210, 0, value].into(), format!("Row{value}"));
            let mut found: Vec<_> = view.service(namespace, &service).collect();
            found.sort_by_key(|(owner, row)| (*owner, &row.id));
            let in_namespace = || view.endpoints().filter(|(_, row)| row.namespace.as_str() == namespace);
            prop_assert_eq!(found, in_namespace().filter(|(_, row)| row.service.as_str() == service).collect::<Vec<_>>());

            let containers = || view.containers().map(|(_, row)| row);
            prop_assert_eq!(view.container_at(address).map(|(_, row)| row.address), containers().map(|row| row.address).find(|at| *at == address));
            prop_assert_eq!(view.containers_named(&name.to_lowercase()).count(), containers().filter(|row| row.name.as_str() == name).count());
            let used = in_namespace().count() > 0 || containers().any(|row| row.namespace.as_ref().unwrap().as_str() == namespace);
            prop_assert_eq!(view.has_namespace(namespace), used);
        }
    }
}

proptest! {
    #![proptest_config(cases(12))]

    #[test]
    fn sqlite_and_the_view_agree_with_a_plain_map_however_seldom_a_reader_catches_up(
        writes in vec((vec(change(), 1..6), any::<bool>()), 1..30),
    ) {
        let cluster = Cluster::new();
        let [mut owner, mut reader] = [0, 1].map(|n| Node::new(&cluster, n));
        let (mut followed, mut model) = (View::default(), BTreeMap::new());
        for (changes, catch_up) in writes {
            owner.replica.write(&changes).unwrap();
            changes.into_iter().for_each(|change| apply(&mut model, (), change));
            if catch_up {
                reader.take(&owner.log_of(&owner));
                reader.replica.store_mut().take_changes().into_iter().for_each(|row| feed::apply(&mut followed, row));
                let mut loaded = View::default();
                reader.replica.store().load(|row| feed::apply(&mut loaded, row)).unwrap();

                let expected: Vec<_> = model.values().cloned().map(Change::Put).collect();
                prop_assert_eq!(&facts(&followed), &expected);
                prop_assert_eq!(&facts(&loaded), &expected);
            }
        }
    }
}

#[test]
fn the_wire_format_is_fixed() {
    let page = |bytes: usize| {
        Frame::Sync(Sync::Page { origin: Key(1), entries: vec![Blob(vec![7; bytes].into())], newest: 300 })
    };
    assert_eq!(
        hex::encode(wire::encode(&page(16))),
        format!("030501000000000000000110{}ac02", "07".repeat(16))
    );

    let huge = 9 << 20;
    let push = Frame::Spread(Scope::Arc { end: Key(1) }, Cargo::Entry(Blob(vec![7; huge].into())));
    assert!([page(huge), push].iter().all(|frame| Frame::decode(&wire::encode(frame)).is_ok()));
    assert!(Frame::decode(&[&[3, 2][..], &vec![0; huge]].concat()).is_err());
    assert!(Frame::decode(&wire::encode(&page(15))).is_err());
}
