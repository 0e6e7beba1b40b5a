use base64::{Engine, engine::general_purpose::STANDARD};
use coolmesh_mesh::View;
use coolmesh_schema::names::HostId;
use serde_json::{Value, json};

use super::{nat::Site, peers};

const OWN: &str = "192.168.1.2";
const TRANSLATED: &str = "198.51.100.7";

fn id(n: u8) -> HostId {
    format!("h{n}").parse().unwrap()
}

fn put_with_key(view: &mut View, n: u8, key: String, nat: Value) {
    let wireguard = json!({"public_key": key, "endpoint": "192.0.2.1:51820", "nat": nat});
    let body = json!({"name": "h", "region": "eu", "subnet": format!("10.210.{n}.0/24"),
        "mesh_address": "192.0.2.1:1", "version": "1", "wireguard": wireguard});
    view.apply(&id(n), serde_json::from_value(json!({"put": {"table": "hosts", "body": body}})).unwrap());
    set_state(view, n, "alive");
}

fn set_state(view: &mut View, n: u8, state: &str) {
    view.set_member(
        serde_json::from_value(json!({"id": id(n), "state": state, "round_trip_us": n})).unwrap(),
    );
}

/// Host `n` is `h<n>`, counted from 1, with this NAT fact, and is `n` microseconds away.
fn cluster(facts: &[Value]) -> View {
    let mut view = View::default();
    for (n, nat) in (1..).zip(facts) {
        put_with_key(&mut view, n, STANDARD.encode([n; 32]), nat.clone());
    }
    view
}

/// Each peer, with the third octets of the subnets that are sent to it.
fn routes(view: &View, own: u8) -> String {
    let route = |(id, peer): (HostId, peers::Peer)| {
        format!("{id}{:?}", peer.allowed().map(|net| net.addr().octets()[2]).collect::<Vec<_>>())
    };
    peers::wanted(view, &id(own)).into_iter().map(route).collect::<Vec<_>>().join(" ")
}

fn standing(view: &View, setting: Option<bool>, is_relay_silent: bool) -> Value {
    json!(Site { host: id(1), advertised: OWN.parse().unwrap(), setting }.standing(view, is_relay_silent))
}

fn via(relay: &str, beside: &[&str]) -> Value {
    json!({"relay": relay, "beside": beside})
}

#[test]
fn every_other_host_with_a_key_of_its_own_is_a_peer() {
    let mut view = cluster(&[Value::Null, Value::Null]);
    put_with_key(&mut view, 3, "?".into(), Value::Null);
    put_with_key(&mut view, 4, STANDARD.encode([1; 32]), Value::Null);
    set_state(&mut view, 2, "down");
    assert_eq!(routes(&view, 1), "h2[2]");
}

#[test]
fn two_hosts_behind_nat_agree_on_a_relay_though_each_chose_another() {
    let view = cluster(&[via("h4", &[]), via("h3", &["h1"]), Value::Null, Value::Null]);
    assert_eq!(routes(&view, 1), "h3[3] h4[4, 2]");
    assert_eq!(routes(&view, 2), "h3[3] h4[4, 1]");
    assert_eq!(routes(&view, 4), "h1[1] h2[2] h3[3]");
}

#[test]
fn hosts_behind_one_nat_or_with_no_relay_talk_directly() {
    assert_eq!(routes(&cluster(&[via("h3", &["h2"]), via("h3", &["h1"]), Value::Null]), 1), "h2[2] h3[3]");
    assert_eq!(routes(&cluster(&[via("gone", &[]), via("h1", &[])]), 1), "h2[2]");
}

#[test]
fn a_host_is_behind_nat_if_a_peer_sees_another_address_and_the_setting_wins() {
    let mut view = cluster(&[Value::Null, via("h3", &[]), Value::Null]);
    assert_eq!(standing(&view, None, false), Value::Null);
    assert_eq!(standing(&view, Some(true), false), via("h3", &[]));
    view.set_seen_at(id(2), OWN.parse().unwrap());
    view.set_seen_at(id(3), TRANSLATED.parse().unwrap());
    assert_eq!(standing(&view, None, false), via("h3", &["h2"]));
    assert_eq!(standing(&view, Some(false), false), Value::Null);
}

#[test]
fn a_restart_changes_nothing_until_a_public_host_says_otherwise() {
    let mut view = cluster(&[via("h4", &["h2"]), via("h3", &["h1"]), Value::Null, Value::Null]);
    assert_eq!(standing(&view, None, false), via("h4", &["h2"]));
    view.set_seen_at(id(2), OWN.parse().unwrap());
    assert_eq!(standing(&view, None, false), via("h4", &["h2"]));
    view.set_seen_at(id(3), OWN.parse().unwrap());
    assert_eq!(standing(&view, None, false), Value::Null);
}

#[test]
fn a_relay_is_kept_while_its_tunnel_answers_or_there_is_no_other() {
    let mut view = cluster(&[via("h2", &[]), Value::Null, Value::Null, Value::Null]);
    set_state(&mut view, 2, "down");
    assert_eq!(standing(&view, None, false), via("h2", &[]));
    assert_eq!(standing(&view, None, true), via("h3", &[]));
    [3, 4].into_iter().for_each(|n| set_state(&mut view, n, "down"));
    assert_eq!(standing(&view, None, true), via("h2", &[]));
    set_state(&mut view, 2, "left");
    set_state(&mut view, 4, "alive");
    assert_eq!(standing(&view, None, false), via("h4", &[]));
}

#[test]
fn only_a_host_behind_nat_starts_afresh_with_a_peer_whose_device_is_new() {
    let old = peers::wanted(&cluster(&[Value::Null, Value::Null]), &id(1)).remove(&id(2)).unwrap();
    let rebooted = peers::Peer { device: old.device + 1, ..old.clone() };
    assert!(old.serves_as(&rebooted, false) && !old.serves_as(&rebooted, true));
}
