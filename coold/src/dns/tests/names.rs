use std::{collections::HashSet, time::Instant};

use MemberState::{Alive, Down, Left};
use RecordType::{A, AAAA, PTR, SOA, SRV, TXT};
use coolmesh_schema::{failure::FailureKind, names::HostId, primitives::DnsLookup};

use super::*;
use crate::dns::sight::{AT_ONCE, Sight};

const EMPTY: &str = "NoError | coolify.internal.";
const MISSING: &str = "NXDomain | coolify.internal.";

#[test]
fn a_service_is_its_serving_endpoints_on_live_hosts() {
    let cluster = Cluster::new(&["eu"; 5]);
    let replicas = [1, 2, 3, 4, 5].map(|host| cluster.run_replica(host, "my_web").1);
    cluster.put(1, Fact::Endpoint(endpoint("my_web", replicas[0].address, 443)));
    cluster.put(3, Fact::Endpoint(EndpointFact { healthy: false, ..replicas[2].clone() }));
    cluster.put(4, Fact::Endpoint(EndpointFact { draining: true, ..replicas[3].clone() }));
    cluster.set_member(5, Down, None);
    assert_eq!(cluster.ask("my_web.prod", A), "10.210.1.10 | 10.210.2.10");
    assert_eq!(cluster.ask("my_web.test", A), MISSING);

    cluster.set_member(5, Alive, None);
    cluster.set_member(2, Left, None);
    assert_eq!(cluster.ask("my_web.prod", A), "10.210.1.10 | 10.210.5.10");
}

#[test]
fn other_types_and_parents_are_empty_and_a_missing_name_is_missing_for_every_type() {
    let cluster = Cluster::new(&["eu"]);
    cluster.run_replica(1, "web");
    for record in [AAAA, TXT, SOA, PTR] {
        for name in ["web.prod", "web-1.prod", "nearest.web.prod", "eu.web.prod", "prod", "addr"] {
            assert_eq!(cluster.ask(name, record), EMPTY, "{name} {record}");
        }
    }
    assert_eq!(cluster.ask("prod", A), EMPTY);
    for record in [A, AAAA, SRV] {
        for name in ["db.prod", "test", "us.web.prod", "a.eu.web.prod", "nearest.db.prod", "1-2-3.addr"] {
            assert_eq!(cluster.ask(name, record), MISSING, "{name} {record}");
        }
    }
    let apex = |record| cluster.ask_from([127, 0, 0, 1], "coolify.internal.", record).unwrap();
    assert_eq!(summary(&apex(A)), EMPTY);
    assert_eq!(apex(SOA).answers[0].record_type(), SOA);
    assert_eq!(cluster.ask_from([127, 0, 0, 1], "web.prod.notcoolify.internal.", A), None);
}

#[test]
fn a_container_has_its_name_while_it_runs_in_a_namespace_on_a_live_host() {
    let cluster = Cluster::new(&["eu"; 3]);
    let (web, registered) = cluster.run_replica(2, "web");
    cluster.put(2, Fact::Endpoint(EndpointFact { draining: true, ..registered }));
    assert_eq!(cluster.ask("web.prod", A), MISSING);
    assert_eq!(cluster.ask("web-2.prod", A), "10.210.2.10");
    assert_eq!(cluster.ask("web-2.test", A), MISSING);

    for nameless in [
        ContainerFact { state: ContainerState::Exited, ..web.clone() },
        ContainerFact { namespace: None, ..web.clone() },
    ] {
        cluster.put(2, Fact::Container(nameless));
        assert_eq!(cluster.ask("web-2.prod", A), MISSING);
    }
    cluster.put(2, Fact::Container(web));
    cluster.set_member(2, Down, None);
    assert_eq!(cluster.ask("web-2.prod", A), MISSING);
}

#[test]
fn of_containers_with_one_name_the_healthy_are_preferred() {
    let cluster = Cluster::new(&["eu"; 2]);
    cluster.put(
        1,
        Fact::Container(ContainerFact { health: Health::Starting, ..container("db", [10, 210, 1, 3]) }),
    );
    assert_eq!(cluster.ask("db.prod", A), "10.210.1.3");
    cluster.put(2, Fact::Container(container("db", [10, 210, 2, 3])));
    assert_eq!(cluster.ask("db.prod", A), "10.210.2.3");
}

#[test]
fn a_container_name_may_have_capitals_and_dots_but_cannot_take_over_a_service() {
    let cluster = Cluster::new(&["eu"]);
    cluster.run_replica(1, "web");
    for (name, last) in [("Shop.API.v2", 3), ("nearest.web", 4), ("web", 5)] {
        cluster.put(1, Fact::Container(container(name, [10, 210, 1, last])));
    }
    cluster.responder.follow_view();
    assert_eq!(cluster.ask("shop.api.v2.prod", A), "10.210.1.3");
    assert_eq!([cluster.ask("api.v2.prod", A), cluster.ask("v2.prod", A)], [EMPTY, EMPTY]);
    assert_eq!([cluster.ask("nearest.web.prod", A), cluster.ask("web.prod", A)], ["10.210.1.10"; 2]);
}

#[test]
fn nearest_is_the_askers_region_or_else_the_quickest() {
    let cluster = Cluster::new(&["eu", "eu", "us", "us", "ap", "af"]);
    for (host, round_trip) in [(2, Some(900)), (3, Some(200)), (4, Some(80)), (5, Some(100)), (6, None)] {
        cluster.run_replica(host, "web");
        cluster.set_member(host, Alive, round_trip);
    }
    assert_eq!(cluster.ask("nearest.web.prod", A), "10.210.2.10");
    assert_eq!(cluster.ask("us.web.prod", A), "10.210.3.10 | 10.210.4.10");
    let from_ap = cluster.ask_from([10, 210, 5, 10], "nearest.web.prod.coolify.internal.", A).unwrap();
    assert_eq!(summary(&from_ap), "10.210.5.10");

    cluster.set_member(2, Down, None);
    assert_eq!(cluster.ask("nearest.web.prod", A), "10.210.3.10 | 10.210.4.10");
    assert_eq!(cluster.ask("eu.web.prod", A), MISSING);
    cluster.set_member(4, Down, Some(80));
    assert_eq!(cluster.ask("nearest.web.prod", SRV), "1 1 80 web-5.prod.coolify.internal.");
}

#[test]
fn every_srv_target_resolves_to_its_endpoint_alone_even_while_it_drains() {
    let cluster = Cluster::new(&["eu"; 2]);
    let mut endpoints =
        vec![(1, cluster.run_replica(1, "web").1), (1, endpoint("web", [192, 0, 2, 7].into(), 81))];
    let long = "x".repeat(64);
    let awkward = [(1, "twin"), (2, "twin"), (1, "web"), (1, long.as_str()), (1, "eu.web")];
    for (port, (host, name)) in (82..).zip(awkward) {
        let container = container(name, [10, 210, host, port]);
        let endpoint = endpoint("web", container.address, port.into());
        endpoints.push((host, EndpointFact { container: Some(container.name.clone()), ..endpoint }));
        cluster.put(host, Fact::Container(container));
    }
    for (host, endpoint) in &endpoints {
        cluster.put(*host, Fact::Endpoint(endpoint.clone()));
    }

    let reply = cluster.ask_from([127, 0, 0, 1], "web.prod.coolify.internal.", SRV).unwrap();
    assert_eq!(reply.answers.len(), endpoints.len());
    assert_eq!(cluster.ask("web-1.prod", SRV), "1 1 80 web-1.prod.coolify.internal.");
    for record in &reply.answers {
        let hickory_proto::rr::RData::SRV(srv) = &record.data else { panic!("{record}") };
        let (host, endpoint) = endpoints.iter().find(|(_, endpoint)| endpoint.port == srv.port).unwrap();
        let additional = reply.additionals.iter().find(|record| record.name == srv.target).unwrap();
        assert_eq!(additional.data.to_string(), endpoint.address.to_string());

        cluster.put(*host, Fact::Endpoint(EndpointFact { draining: true, ..endpoint.clone() }));
        let resolved = cluster.ask_from([127, 0, 0, 1], &srv.target.to_ascii(), A).unwrap();
        assert_eq!(summary(&resolved), endpoint.address.to_string(), "{}", srv.target);
    }
}

#[test]
fn the_pools_addresses_point_to_their_containers() {
    let cluster = Cluster::new(&["eu"; 3]);
    cluster.run_replica(2, "web");
    cluster
        .put(1, Fact::Container(ContainerFact { namespace: None, ..container("ingress", [10, 210, 1, 2]) }));
    let ask = |name, record| {
        cluster
            .ask_from([127, 0, 0, 1], &format!("{name}.in-addr.arpa."), record)
            .map(|reply| summary(&reply))
    };
    assert_eq!(ask("10.2.210.10", PTR).unwrap(), "web-2.prod.coolify.internal.");
    for (name, record) in [("10.2.210.10", A), ("2.210.10", PTR), ("210.10", PTR)] {
        assert_eq!(ask(name, record).unwrap(), "NoError | 210.10.in-addr.arpa.", "{name}");
    }
    for name in ["2.1.210.10", "11.2.210.10", "010.2.210.10", "x.2.210.10", "1.10.2.210.10"] {
        assert_eq!(ask(name, PTR).unwrap(), "NXDomain | 210.10.in-addr.arpa.", "{name}");
    }
    assert_eq!([ask("10.2.211.10", PTR), ask("10", PTR)], [None, None]);

    cluster.set_member(2, Down, None);
    assert_eq!(ask("10.2.210.10", PTR).unwrap(), "NXDomain | 210.10.in-addr.arpa.");
}

#[test]
fn a_bare_name_is_looked_up_in_the_askers_namespace_only() {
    let cluster = Cluster::new(&["eu"]);
    cluster.run_replica(1, "db");
    let namespace = Some("other".parse().unwrap());
    for (name, last) in [("db", 20), ("app", 21)] {
        let container = ContainerFact { namespace: namespace.clone(), ..container(name, [10, 210, 1, last]) };
        cluster.put(1, Fact::Container(container));
    }
    let ask =
        |last, name, record| cluster.ask_from([10, 210, 1, last], name, record).map(|reply| summary(&reply));
    assert_eq!(ask(10, "db.", A).unwrap(), "10.210.1.10");
    assert_eq!(ask(21, "DB.", A).unwrap(), "10.210.1.20");
    assert_eq!(ask(21, "db.", AAAA).unwrap(), "NoError | db.");
    assert_eq!([ask(10, "app.", A), ask(99, "db.", A), ask(21, "db.prod.", A)], [None, None, None]);
    assert_eq!(ask(10, "db.prod.", A).unwrap(), "10.210.1.10");
}

#[test]
fn answers_come_in_every_order() {
    let cluster = Cluster::new(&["eu"]);
    cluster.register_many("web", 3);
    for record in [A, SRV] {
        let order = |_| {
            let reply = cluster.ask_from([127, 0, 0, 1], "web.prod.coolify.internal.", record).unwrap();
            assert!(reply.answers.iter().all(|record| record.ttl == 5));
            reply.answers.iter().map(|record| record.data.to_string()).collect::<Vec<_>>()
        };
        // The chance of missing an order is below 1 in 10^22.
        assert_eq!((0..300).map(order).collect::<HashSet<_>>().len(), 6);
    }
}

#[test]
fn a_host_that_loses_most_members_at_once_keeps_names_that_would_be_empty() {
    let cluster = Cluster::new(&["eu", "us", "us", "us", "us"]);
    for (host, service) in [(1, "web"), (2, "web"), (3, "db"), (4, "cache")] {
        cluster.run_replica(host, service);
    }
    cluster.put(
        4,
        Fact::Endpoint(EndpointFact { healthy: false, ..endpoint("cache", [10, 210, 4, 10].into(), 80) }),
    );
    cluster.set_member(2, Down, None);
    cluster.set_member(3, Down, None);
    assert_eq!(cluster.ask("db.prod", A), MISSING);

    cluster.set_member(4, Down, None);
    for name in ["db.prod", "db-3.prod", "nearest.db.prod", "us.db.prod"] {
        assert_eq!(cluster.ask(name, A), "10.210.3.10", "{name}");
    }
    assert_eq!(cluster.ask("web.prod", A), "10.210.1.10");
    assert_eq!(cluster.ask("us.web.prod", A), "10.210.2.10");
    assert_eq!(cluster.ask("cache.prod", A), MISSING);

    cluster.set_member(2, Alive, None);
    assert_eq!(cluster.ask("db.prod", A), MISSING);
}

#[test]
fn hosts_that_die_one_by_one_or_leave_are_not_lost_at_once() {
    let cluster = Cluster::new(&["eu"; 6]);
    let (mut sight, mut now) = (Sight::default(), Instant::now());
    let mut after = |changes: &[(u8, MemberState)]| {
        now += AT_ONCE * 2;
        changes.iter().for_each(|&(host, state)| cluster.set_member(host, state, None));
        sight.observe(&cluster.view.read(), now);
        (1..=6).filter(|n| sight.may_serve(&format!("h{n}").parse().unwrap())).collect::<Vec<u8>>()
    };
    assert_eq!(after(&[(2, Down), (3, Down), (4, Down)]), [0; 0], "half is not over half");
    assert_eq!(after(&[(5, Down)]), [0; 0]);
    assert_eq!(after(&[(5, Alive)]), [0; 0]);
    assert_eq!(after(&[(5, Down), (6, Down)]), [5, 6], "the long dead stay dead");
    assert_eq!(after(&[]), [5, 6], "it lasts as long as the cut");
    assert_eq!(after(&[(5, Left), (6, Left)]), [0; 0]);
}

#[test]
fn a_host_without_its_agent_may_serve_for_a_while_unless_its_tunnel_is_silent() {
    let cluster = Cluster::new(&["eu"; 6]);
    let hosts: [HostId; 2] = ["h2", "h3"].map(|id| id.parse().unwrap());
    for (n, id) in (2..).zip(&hosts) {
        let mut host = cluster.view.read().host(id).unwrap().clone();
        host.wireguard = serde_json::from_str(r#"{"public_key": "", "endpoint": "192.0.2.1:1"}"#).unwrap();
        cluster.put(n, Fact::Host(host));
        cluster.set_member(n, Down, None);
    }
    let (mut sight, start) = (Sight::new(true), Instant::now());
    let serving = |sight: &mut Sight, after| {
        sight.observe(&cluster.view.read(), start + after);
        hosts.each_ref().map(|id| sight.may_serve(id))
    };
    assert_eq!(serving(&mut sight, Duration::ZERO), [true, true]);
    sight.found_silent(&hosts[0]);
    assert_eq!(serving(&mut sight, AT_ONCE), [false, true]);
    assert_eq!(sight.standing(), [(hosts[1].clone(), [10, 210, 3, 1].into())]);
    assert_eq!(serving(&mut sight, AT_ONCE * 2), [false, false]);
}

#[test]
fn lookup_gives_zone_file_data_and_names_what_is_wrong() {
    let cluster = Cluster::new(&["eu"; 2]);
    cluster.run_replica(2, "web");
    cluster.run_replica(1, "web");
    let lookup = |name: &str, record: Option<&str>| {
        let request = DnsLookup { name: name.into(), record: record.map(Into::into) };
        cluster.responder.lookup(&request).map(|answer| format!("{} {:?}", answer.status, answer.records))
    };
    assert_eq!(
        lookup("Web.prod.coolify.internal", None).unwrap(),
        r#"NOERROR ["10.210.1.10", "10.210.2.10"]"#
    );
    assert_eq!(
        lookup("web-1.prod.coolify.internal.", Some("srv")).unwrap(),
        r#"NOERROR ["1 1 80 web-1.prod.coolify.internal."]"#
    );
    assert_eq!(lookup("10.210.2.10", Some("PTR")).unwrap(), r#"NOERROR ["web-2.prod.coolify.internal."]"#);
    assert_eq!(lookup("db.prod.coolify.internal", None).unwrap(), "NXDOMAIN []");
    assert_eq!(lookup("example.com", None).unwrap(), "REFUSED []");
    for (name, record, field) in
        [("a..b", "A", "name"), (&"a.".repeat(9999), "A", "name"), ("a", "é!", "record")]
    {
        let failure = lookup(name, Some(record)).unwrap_err();
        assert_eq!(failure.kind, FailureKind::Invalid);
        assert!(failure.message.starts_with(field) && failure.message.len() < 200, "{failure}");
    }
    assert_eq!(cluster.responder.stats().queries, 0);
}
