//! Reads the tables that see IPv4 from the output of `nft --json list ruleset`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Action, Condition, Entry, Field, Hook, Pattern, Rule, Table, Tool};

/// A table's named sets and maps, as `@name`.
type Sets<'a> = BTreeMap<String, &'a Value>;

pub fn parse(json: &str) -> serde_json::Result<Vec<Table>> {
    #[derive(Deserialize)]
    struct Ruleset {
        nftables: Vec<Value>,
    }
    let objects = serde_json::from_str::<Ruleset>(json)?.nftables;
    let is_awake = |header: &&Value| !header["flags"].to_string().contains("dormant");
    let headers = objects.iter().map(|object| &object["table"]).filter(is_awake);
    let sees_ipv4 = |header: &&Value| header["family"] == "ip" || header["family"] == "inet";
    Ok(headers.filter(sees_ipv4).map(|header| table(header, &objects)).collect())
}

fn table(header: &Value, objects: &[Value]) -> Table {
    let all = |kind: &'static str| {
        let is_its = |it: &&Value| it["family"] == header["family"] && it["table"] == header["name"];
        objects.iter().map(move |object| &object[kind]).filter(is_its)
    };
    let mut table = Table::new(Tool::Nft { family: text(&header["family"]), table: text(&header["name"]) });
    for chain in all("chain").filter(|chain| chain["type"] == "filter") {
        let hook = match chain["hook"].as_str() {
            Some("input") => Hook::Input,
            Some("forward") => Hook::Forward,
            _ => continue,
        };
        table.entries.push(Entry {
            chain: text(&chain["name"]),
            hook,
            drops_by_default: chain["policy"] == "drop",
        });
    }
    let named = all("set").chain(all("map"));
    let sets = named.map(|set| (format!("@{}", text(&set["name"])), &set["elem"])).collect();
    for rule in all("rule") {
        table.chains.entry(text(&rule["chain"])).or_default().extend(rules(items(&rule["expr"]), &sets));
    }
    table
}

/// One rule, or one for each key of a verdict map; none if it decides nothing.
fn rules(statements: &[Value], sets: &Sets) -> Vec<Rule> {
    let mut conditions = Vec::new();
    for statement in statements {
        if let Some(action) = action(statement) {
            return vec![Rule { conditions, action }];
        } else if let Some(map) = statement.get("vmap") {
            let case = |pair: &Value| {
                let conditions = [conditions.clone(), comparison(&map["key"], "==", &pair[0], sets)].concat();
                Some(Rule { conditions, action: action(&pair[1])? })
            };
            return elements(&map["data"], sets).iter().filter_map(case).collect();
        } else if let Some(it) = statement.get("match") {
            conditions.extend(comparison(
                &it["left"],
                it["op"].as_str().unwrap_or_default(),
                &it["right"],
                sets,
            ));
        } else if !lets_pass(statement) {
            conditions.push(Condition::UNKNOWN);
        }
    }
    Vec::new()
}

fn lets_pass(statement: &Value) -> bool {
    let is_under_limit = statement.get("limit").is_some_and(|limit| limit["inv"] != true);
    is_under_limit || ["counter", "log", "mangle"].iter().any(|kind| statement.get(kind).is_some())
}

fn action(statement: &Value) -> Option<Action> {
    let (kind, body) = statement.as_object()?.iter().next()?;
    Some(match kind.as_str() {
        "accept" => Action::Accept,
        "drop" | "reject" => Action::Drop,
        "xt" if body["name"] == "REJECT" => Action::Drop,
        "return" => Action::Return,
        "jump" => Action::Jump(text(&body["target"])),
        "goto" => Action::Goto(text(&body["target"])),
        _ => return None,
    })
}

fn comparison(left: &Value, operator: &str, right: &Value, sets: &Sets) -> Vec<Condition> {
    let protocol = left["payload"]["protocol"].as_str();
    let key = [&left["meta"]["key"], &left["ct"]["key"], &left["payload"]["field"], &left["fib"]["result"]];
    let field = match (key.iter().find_map(|key| key.as_str()).unwrap_or_default(), protocol) {
        ("iifname" | "iif", None) => Field::Input,
        ("oifname" | "oif", None) => Field::Output,
        ("nfproto", None) => Field::Family,
        ("l4proto", None) | ("protocol", Some("ip")) => Field::Protocol,
        ("state" | "status", None) => Field::State,
        ("type", None) if left["fib"]["flags"][0] == "daddr" => Field::DestinationType,
        ("saddr", Some("ip")) => Field::Source,
        ("daddr", Some("ip")) => Field::Destination,
        ("dport", Some(_)) => Field::Port,
        _ => Field::Unknown,
    };
    let any_of = elements(right, sets).iter().map(pattern).collect::<Option<_>>();
    let condition = match (any_of, operator) {
        (Some(any_of), "==" | "in" | "!=") => Condition { field, is_negated: operator == "!=", any_of },
        _ => Condition::UNKNOWN,
    };
    // To name a header's field is to ask for that header.
    let header = match protocol {
        None | Some("ip" | "th" | "ether") => None,
        Some("ip6") => Some(Condition::is(Field::Family, "ipv6")),
        Some(protocol) => Some(Condition::is(Field::Protocol, protocol)),
    };
    header.into_iter().chain([condition]).collect()
}

/// The members of a set, named or not, or the one value.
fn elements<'a>(value: &'a Value, sets: &Sets<'a>) -> &'a [Value] {
    let named = value.as_str().and_then(|name| sets.get(name).copied());
    items(named.or(value.get("set")).unwrap_or(value))
}

fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

fn pattern(value: &Value) -> Option<Pattern> {
    if let Some(prefix) = value.get("prefix") {
        Some(Pattern::parse(&format!("{}/{}", text(&prefix["addr"]), prefix["len"]), '*'))
    } else if let Some(ends) = value.get("range") {
        Pattern::between(pattern(&ends[0])?, pattern(&ends[1])?)
    } else if let Some(annotated) = value.get("elem") {
        pattern(&annotated["val"])
    } else {
        (value.is_string() || value.is_number()).then(|| Pattern::parse(&text(value), '*'))
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{
        super::{Dropped, Packet, fixtures::*},
        *,
    };

    /// The fate of a packet in an input chain that ends in a reject, after this rule.
    fn judged(rule: Value, packet: Packet) -> Option<Dropped> {
        let own = |kind: &str, mut body: Value| {
            (body["family"], body["table"]) = ("inet".into(), "wall".into());
            json!({kind: body})
        };
        let ruleset = json!({"nftables": [
            {"metainfo": {}},
            {"table": {"family": "ip6", "name": "wall"}},
            {"table": {"family": "ip", "name": "wall", "flags": "dormant"}},
            {"table": {"family": "inet", "name": "wall"}},
            own("set", json!({"name": "open", "elem": [22, {"range": [8000, 9000]}]})),
            own("chain", json!({"name": "in", "type": "filter", "hook": "input", "policy": "accept"})),
            own("rule", json!({"chain": "in", "expr": rule})),
            own("rule", json!({"chain": "in", "expr": [{"counter": {}}, {"reject": {"type": "icmpx"}}]})),
            own("rule", json!({"chain": "trusted", "expr": [{"accept": null}]})),
        ]});
        let tables = parse(&ruleset.to_string()).unwrap();
        assert_eq!(tables.len(), 1);
        fate(&tables[0], packet)
    }

    fn accept_if(left: Value, op: &str, right: Value) -> Value {
        json!([{"match": {"left": left, "op": op, "right": right}}, {"log": null}, {"accept": null}])
    }

    fn payload(protocol: &str, field: &str) -> Value {
        json!({"payload": {"protocol": protocol, "field": field}})
    }

    #[test]
    fn a_rule_that_fits_lets_the_packet_through() {
        for rule in [
            accept_if(payload("udp", "dport"), "==", json!("@open")),
            accept_if(payload("th", "dport"), "==", json!({"set": [53, 8787]})),
            accept_if(payload("ip", "daddr"), "==", json!({"prefix": {"addr": "192.0.2.0", "len": 24}})),
            accept_if(json!({"meta": {"key": "iifname"}}), "==", json!("eth*")),
            accept_if(json!({"ct": {"key": "state"}}), "!=", json!("invalid")),
            accept_if(json!({"fib": {"result": "type", "flags": ["daddr"]}}), "==", json!("local")),
        ] {
            assert_eq!(judged(rule.clone(), TO_HOST), None, "{rule}");
        }
    }

    #[test]
    fn a_rule_for_other_traffic_does_not() {
        for rule in [
            accept_if(payload("tcp", "dport"), "==", json!(8787)),
            accept_if(payload("icmp", "type"), "==", json!("echo-request")),
            accept_if(payload("ip6", "saddr"), "!=", json!("::1")),
            accept_if(json!({"ct": {"key": "state"}}), "in", json!(["established", "related"])),
            accept_if(json!({"ct": {"key": "status"}}), "in", json!("dnat")),
        ] {
            assert_eq!(judged(rule.clone(), TO_HOST), DROPPED, "{rule}");
        }
        let marked = accept_if(json!({"meta": {"key": "mark"}}), "==", json!(1));
        assert_eq!(judged(marked, TO_HOST), MAYBE_DROPPED);
        assert_eq!(judged(json!([]), THROUGH), None);
    }

    #[test]
    fn a_verdict_map_is_a_rule_for_each_key() {
        let cases = json!([["lo", {"drop": null}], ["eth0", {"goto": {"target": "trusted"}}]]);
        let rule = json!([{"vmap": {"key": {"meta": {"key": "iifname"}}, "data": {"set": cases}}}]);
        assert_eq!(judged(rule.clone(), TO_HOST), None);
        assert_eq!(judged(rule, Packet { input: "eth1", ..TO_HOST }), DROPPED);
    }
}
