//! Asks every server about a name, and explains each answer from that server's own replica.

use std::{cmp::Reverse, collections::BTreeMap};

use axum::Json;
use coolmesh_schema::{
    facts::ContainerState,
    names::{HostId, Namespace, ServiceName},
    network::ZONE,
    primitives::{DnsAnswer, DnsLookup, HostedEndpoint, ServicesEndpoints},
};
use futures_util::{StreamExt, stream};

use super::{ASKED_AT_ONCE, ask};
use crate::{
    api::{
        clusters,
        fields::{Fields, required},
        gate::Call,
        types::{Candidate, Lookup, LookupAnswer},
    },
    error::Result,
    fleet::{SharedView, View},
};

const MAX_CANDIDATES: usize = 100;
const HOST_DOWN: &str = "its server is down";

/// `[<scope>.]<label>.<namespace>`, in which the scope is `nearest` or a region.
#[derive(Debug, PartialEq)]
struct Name {
    scope: Option<String>,
    label: ServiceName,
    namespace: Namespace,
}

/// A status, addresses, candidates, and why there are none of these.
type Found = (String, Vec<String>, Vec<Candidate>, Option<String>);

/// A host sees every namespace, so this is for the cluster's owner alone.
pub async fn lookup(call: Call, mut fields: Fields) -> Result<Json<Lookup>> {
    let cluster = clusters::own(&mut call.read().await?, call.param("cluster")).await?;
    let name = fields.parsed::<Name>("name");
    fields.finish()?;
    let (name, view) = (required("name", name)?, call.fleet().view(&cluster.uuid));
    let hosts: Vec<_> = view.read(|view| view.servers.keys().cloned().collect());
    let asked = Vec::from_iter(hosts.iter().map(|host| answer_of(&call, &view, host, &name)));
    let found: Vec<_> = stream::iter(asked).buffered(ASKED_AT_ONCE).collect().await;

    let mut alike = BTreeMap::<Found, Vec<String>>::new();
    for (host, found) in hosts.iter().zip(found) {
        let found = found.unwrap_or_else(|error| ("UNKNOWN".into(), Vec::new(), Vec::new(), Some(error)));
        alike.entry(found).or_default().push(view.read(|view| view.name(host).into()));
    }
    let mut answers = Vec::new();
    for ((status, addresses, candidates, error), mut servers) in alike {
        servers.sort();
        answers.push(LookupAnswer { servers, status, addresses, candidates, error });
    }
    answers.sort_by_key(|it| (it.error.is_some(), Reverse(it.servers.len())));
    Ok(Json(Lookup { name: name.to_string(), answers }))
}

async fn answer_of(call: &Call, view: &SharedView, host: &HostId, name: &Name) -> Result<Found, String> {
    let question = DnsLookup { name: name.to_string(), record: None };
    let service =
        ServicesEndpoints { namespace: Some(name.namespace.clone()), service: Some(name.label.clone()) };
    let (DnsAnswer { status, records }, endpoints) =
        tokio::try_join!(ask(call, view, host, &question), ask(call, view, host, &service))?;
    let mut candidates = view.read(|view| {
        let endpoints = endpoints.iter().map(|it| of_endpoint(view, name, it, &records));
        Vec::from_iter(endpoints.chain(containers(view, name, &records)))
    });
    candidates.sort();
    candidates.truncate(MAX_CANDIDATES);
    Ok((status, records, candidates, None))
}

fn of_endpoint(view: &View, name: &Name, hosted: &HostedEndpoint, records: &[String]) -> Candidate {
    let HostedEndpoint { host_id, host_alive, endpoint } = hosted;
    let address = endpoint.address.to_string();
    let is_given = endpoint.is_serving() && records.contains(&address);
    let reason = match (is_given, host_alive) {
        (true, true) => "it is healthy, and its server is alive".into(),
        (true, false) => format!("{HOST_DOWN}, but there is no other, and it may still be reachable"),
        (false, false) => HOST_DOWN.into(),
        _ if endpoint.draining => "it is draining, or has yet to take traffic".into(),
        _ if !endpoint.healthy => "it is not healthy".into(),
        _ => elsewhere(view, name, host_id),
    };
    let own = endpoint.container.as_ref().map_or_else(|| endpoint.id.to_string(), ToString::to_string);
    Candidate { name: own, address, server_name: view.name(host_id).into(), is_given, reason }
}

/// Those that have the name as their own.
fn containers<'a>(view: &'a View, name: &'a Name, records: &'a [String]) -> impl Iterator<Item = Candidate> {
    view.servers.keys().filter_map(move |host| {
        let fact = view.facts(host)?.containers.get(name.label.as_str())?;
        let (address, server_name) = (fact.address.to_string(), view.name(host).into());
        let is_given = records.contains(&address);
        let reason = match is_given {
            true => "it is a running container of that name".into(),
            false if view.witness(host).is_none() => HOST_DOWN.into(),
            false if fact.state != ContainerState::Running => "it is not running".into(),
            false => elsewhere(view, name, host),
        };
        let candidate = Candidate { name: fact.name.to_string(), address, server_name, is_given, reason };
        (fact.namespace.as_ref() == Some(&name.namespace)).then_some(candidate)
    })
}

/// Why something that works is left out.
fn elsewhere(view: &View, name: &Name, host: &HostId) -> String {
    let region = view.servers.get(host).map_or("another region", |server| server.region.as_str());
    match name.scope.as_deref() {
        Some("nearest") => format!("it is in {region}, and others are nearer"),
        Some(asked) => format!("it is in {region}, not in {asked}"),
        None => "others of this name come first".into(),
    }
}

impl std::str::FromStr for Name {
    type Err = &'static str;

    /// The zone may be left out, and with it the default namespace.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "give a name such as web, web.default or nearest.web.default.coolify.internal";
        let text = text.trim_end_matches('.').to_ascii_lowercase();
        let labels = text.strip_suffix(ZONE).and_then(|rest| rest.strip_suffix('.')).unwrap_or(&text);
        let (scope, label, namespace) = match Vec::from_iter(labels.splitn(4, '.'))[..] {
            [label] => (None, label, Ok(Namespace::default())),
            [label, namespace] => (None, label, namespace.parse()),
            [scope, label, namespace] => (Some(scope), label, namespace.parse()),
            _ => return Err(FORM),
        };
        let scope = scope.map(|it| it.parse::<Namespace>().map(|it| it.to_string())).transpose();
        Ok(Self {
            scope: scope.or(Err(FORM))?,
            label: label.parse().or(Err(FORM))?,
            namespace: namespace.or(Err(FORM))?,
        })
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.scope.iter().try_for_each(|scope| write!(f, "{scope}."))?;
        write!(f, "{}.{}.{ZONE}", self.label, self.namespace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_completed_however_it_is_typed() {
        let full = |text: &str| text.parse::<Name>().map(|name| name.to_string()).ok();
        for text in ["web", "Web.default", "web.default.coolify.internal."] {
            assert_eq!(full(text).as_deref(), Some("web.default.coolify.internal"), "{text}");
        }
        assert_eq!(full("eu.web.shop").as_deref(), Some("eu.web.shop.coolify.internal"));
        assert_eq!([full("a.b.c.d"), full("web..shop"), full("a b")], [None, None, None]);
    }
}
