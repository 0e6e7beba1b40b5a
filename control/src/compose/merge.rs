//! One file over another, and a service over the one that it extends, by the Compose specification's rules.

use std::collections::HashMap;

use super::yaml::{Node, Value};

/// Either may be written as a list of `KEY=value`.
const KEYED: [&str; 6] = ["environment", "labels", "args", "sysctls", "depends_on", "networks"];
/// Their lists are one value, and not several.
const WHOLE: [&str; 3] = ["command", "entrypoint", "test"];
/// Each may be one item in place of a list.
const LISTS: [&str; 4] = ["env_file", "tmpfs", "dns", "dns_search"];

pub fn merge(under: Node, over: Node) -> Node {
    let key = &*over.key;
    let value = match (&under.value, &over.value) {
        _ if over.replaces || WHOLE.contains(&key) && !over.is_map() => return over,
        (_, Value::Null) => return under,
        _ if key == "build" && under.is_map() != over.is_map() => {
            return merge(long_build(under), long_build(over));
        }
        _ if KEYED.contains(&key) => Value::Map(entries(under.entries(), over.entries())),
        _ if LISTS.contains(&key) => {
            Value::List(under.items().into_iter().chain(over.items()).cloned().collect())
        }
        (Value::Map(below), Value::Map(above)) => Value::Map(entries(below.clone(), above.clone())),
        (Value::List(below), Value::List(above)) => Value::List([&below[..], above].concat()),
        _ => return over,
    };
    under.with(value)
}

fn entries(mut below: Vec<Node>, above: Vec<Node>) -> Vec<Node> {
    let places: HashMap<_, _> = below.iter().map(|it| it.key.clone()).zip(0..).collect();
    for entry in above {
        match places.get(&entry.key) {
            Some(&place) => {
                below[place] = merge(std::mem::replace(&mut below[place], entry.with(Value::Null)), entry)
            }
            None => below.push(entry),
        }
    }
    below.retain(|entry| !(entry.replaces && matches!(entry.value, Value::Null)));
    below
}

pub fn long_build(build: Node) -> Node {
    match build.raw() {
        Some(_) => build.with(Value::Map(vec![Node { key: "context".into(), ..build.clone() }])),
        None => build,
    }
}
