use hickory_proto::{
    op::{Edns, OpCode, ResponseCode},
    rr::{DNSClass, rdata::opt::EdnsOption},
};
use proptest::{collection::vec, prelude::*, sample::Index};

use super::{agreement::assert_agrees_with_hickory, *};

const WEB: &str = "web.prod.coolify.internal.";
const LOOPBACK: [u8; 4] = [127, 0, 0, 1];

fn with_edns(mut query: Message, udp_bytes: Option<u16>) -> Message {
    query.edns = udp_bytes.map(|bytes| Edns::new().set_max_payload(bytes).clone());
    query
}

#[test]
fn a_reply_fits_its_transport_keeps_an_answer_and_says_when_tcp_has_more() {
    let longest = "s".repeat(63);
    for (count, service) in [(1, "web"), (40, "web"), (5000, "web"), (40, longest.as_str())] {
        let cluster = Cluster::new(&["eu"]);
        cluster.register_many(service, count);
        for record in [RecordType::A, RecordType::SRV] {
            for (transport, edns, limit) in [
                (Transport::Udp, None, 512),
                (Transport::Udp, Some(800), 800),
                (Transport::Udp, Some(4096), 1232),
                (Transport::Tcp, None, 65_535),
            ] {
                let query =
                    with_edns(query(&format!("nearest.{service}.prod.coolify.internal."), record), edns);
                let bytes = cluster.respond(&query.to_vec().unwrap(), LOOPBACK, transport).unwrap();
                let reply = Message::from_vec(&bytes).unwrap();
                let case = format!("{count} {record} in {limit}: {} in {}", reply.answers.len(), bytes.len());
                let is_whole = reply.answers.len() == count as usize;
                assert!(bytes.len() <= limit && !reply.answers.is_empty(), "{case}");
                assert!(is_whole || bytes.len() > limit - 128, "{case}");
                assert_eq!(reply.metadata.truncation, !is_whole && transport == Transport::Udp, "{case}");
                assert_eq!(reply.edns.is_some(), edns.is_some(), "{case}");
                assert!(is_whole || count == 5000 || transport == Transport::Udp, "{case}");
            }
        }
    }
}

#[test]
fn additionals_that_do_not_fit_are_left_out_without_truncation() {
    let cluster = Cluster::new(&["eu"]);
    cluster.register_many("web", 8);
    let bytes = cluster.respond(&query(WEB, RecordType::SRV).to_vec().unwrap(), LOOPBACK, Transport::Udp);
    let reply = Message::from_vec(&bytes.unwrap()).unwrap();
    assert_eq!((reply.answers.len(), reply.metadata.truncation), (8, false));
    assert!(reply.additionals.len() < 8);
    assert_eq!(cluster.responder.stats().truncated, 0);
}

#[test]
fn the_questions_letter_case_is_echoed_with_or_without_edns_options() {
    let cluster = Cluster::new(&["eu"]);
    cluster.run_replica(1, "web");
    for record in [RecordType::A, RecordType::SRV] {
        let plain = query("wEb.PROD.Coolify.internaL.", record);
        let mut with_cookie = with_edns(plain.clone(), Some(1232));
        with_cookie.edns.as_mut().unwrap().options_mut().insert(EdnsOption::Unknown(10, vec![7; 8]));
        for query in [plain, with_cookie] {
            let bytes = cluster.respond(&query.to_vec().unwrap(), LOOPBACK, Transport::Udp).unwrap();
            let reply = Message::from_vec(&bytes).unwrap();
            assert!(reply.queries[0].name.eq_case(&query.queries[0].name));
            assert!(reply.answers[0].name.eq_case(&query.queries[0].name));
            assert!(reply.metadata.authoritative && reply.metadata.recursion_desired);
        }
    }
}

#[test]
fn a_dot_inside_a_label_is_not_a_separator() {
    let cluster = Cluster::new(&["eu"]);
    cluster.run_replica(1, "web");
    let mut query = query(WEB, RecordType::A);
    query.queries[0].name =
        Name::from_labels(["web.prod", "coolify", "internal"].map(str::as_bytes)).unwrap();
    let bytes = cluster.respond(&query.to_vec().unwrap(), LOOPBACK, Transport::Udp).unwrap();
    assert_eq!(summary(&Message::from_vec(&bytes).unwrap()), "NXDomain | coolify.internal.");
}

#[test]
fn what_is_not_a_plain_question_gets_the_matching_error() {
    let cluster = Cluster::new(&["eu"]);
    let code = |packet: &[u8]| {
        let reply = cluster.respond(packet, LOOPBACK, Transport::Udp)?;
        Some(u16::from(Message::from_vec(&reply).unwrap().metadata.response_code))
    };
    let edited = |edit: fn(&mut Message)| {
        let mut query = with_edns(query(WEB, RecordType::A), Some(1232));
        edit(&mut query);
        code(&query.to_vec().unwrap())
    };
    let is = |code: ResponseCode| Some(code.into());
    assert_eq!(edited(|query| query.metadata.op_code = OpCode::Update), is(ResponseCode::NotImp));
    assert_eq!(edited(|query| query.queries.clear()), is(ResponseCode::FormErr));
    assert_eq!(edited(|query| query.queries.push(query.queries[0].clone())), is(ResponseCode::FormErr));
    assert_eq!(edited(|query| query.queries[0].query_class = DNSClass::CH), is(ResponseCode::Refused));
    assert_eq!(edited(|query| query.queries[0].query_type = RecordType::AXFR), is(ResponseCode::Refused));
    assert_eq!(edited(|query| _ = query.edns.as_mut().unwrap().set_version(1)), is(ResponseCode::BADVERS));
    assert_eq!(edited(|query| *query = query.clone().into_response()), None);
    let whole = query(WEB, RecordType::A).to_vec().unwrap();
    assert_eq!([code(&whole[..20]), code(&whole[..11])], [is(ResponseCode::FormErr), None]);
    assert_eq!(cluster.responder.stats().malformed, 8);
}

#[test]
fn only_this_host_and_its_containers_may_ask_about_other_zones() {
    let cluster = Cluster::new(&["eu"; 2]);
    cluster.run_replica(1, "web");
    for local in [LOOPBACK, [10, 210, 1, 77]] {
        assert_eq!(cluster.ask_from(local, "example.com.", RecordType::A), None);
    }
    for stranger in [[10, 210, 2, 77], [192, 0, 2, 1]] {
        assert_eq!(summary(&cluster.ask_from(stranger, "example.com.", RecordType::A).unwrap()), "Refused");
        let internal = cluster.ask_from(stranger, WEB, RecordType::A).unwrap();
        assert_eq!(
            (summary(&internal).as_str(), internal.metadata.recursion_available),
            ("10.210.1.10", false)
        );
    }
}

/// A query that the plain reader should take, with labels of any bytes under one of several zones.
fn plain_query() -> impl Strategy<Value = Vec<u8>> {
    let known =
        prop::sample::select(vec!["web", "prod", "nearest", "EU", "addr", "1-2-3-4", "10", "210", "1"]);
    let label = prop_oneof![4 => known.prop_map(Vec::from), 1 => vec(any::<u8>(), 1..=56)];
    let zone = prop::sample::select(vec!["", "coolify.INTERNAL", "in-addr.arpa", "210.10.in-addr.arpa"]);
    let record = prop_oneof![Just(1), Just(12), Just(33), any::<u16>()];
    (vec(label, 0..=4), zone, record, any::<(u16, [bool; 3], Option<u16>)>()).prop_map(
        |(labels, zone, record, (id, flags, edns))| {
            let labels =
                labels.iter().map(Vec::as_slice).chain(zone.split_terminator('.').map(str::as_bytes));
            let mut query = with_edns(query("", record.into()), edns);
            query.queries[0].name = Name::from_labels(labels).unwrap();
            query.metadata.id = id;
            query.metadata.recursion_desired = flags[0];
            query.metadata.checking_disabled = flags[1];
            query.edns.iter_mut().for_each(|edns| _ = edns.set_dnssec_ok(flags[2]));
            query.to_vec().unwrap()
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_plain_query_takes_the_plain_path_and_agrees_with_hickory(packet in plain_query()) {
        prop_assert!(wire::Question::read_plain(&packet).is_some());
        assert_agrees_with_hickory(&packet);
    }

    #[test]
    fn a_damaged_query_agrees_with_hickory_and_gets_a_well_formed_reply_or_none(
        mut packet in plain_query(),
        edits in vec(any::<(Index, u8)>(), 0..3),
        cut in prop::option::weighted(0.2, any::<Index>()),
    ) {
        for (at, byte) in edits {
            *at.get_mut(&mut packet) = byte;
        }
        packet.truncate(cut.map_or(usize::MAX, |cut| cut.index(packet.len())));
        assert_agrees_with_hickory(&packet);

        let cluster = Cluster::new(&["eu"]);
        cluster.run_replica(1, "web");
        if let Some(reply) = cluster.respond(&packet, [10, 210, 1, 10], Transport::Udp) {
            prop_assert_eq!(&reply[..2], &packet[..2]);
            prop_assert!(Message::from_vec(&reply).is_ok());
        }
    }
}
