//! Whether one application may reach another, judged by the rules that their servers really hold.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use coolmesh_schema::{
    facts::{ContainerFact, ContainerState, EndpointFact},
    names::HostId,
    primitives::{FirewallAllow, FirewallList, RuleProtocol, Selector},
};

use super::ask;
use crate::{
    api::{
        fields::{Fields, required},
        gate::{Call, Rows},
        types::{MatchedRule, Reach},
    },
    error::{Error, Result},
    fleet::{RULE_PREFIX, View},
    store::Application,
};

/// A replica, with all that a rule can name it by.
struct End {
    host: HostId,
    container: ContainerFact,
    endpoints: Vec<EndpointFact>,
}

pub async fn check(call: Call, mut fields: Fields) -> Result<Json<Reach>> {
    let mut rows = call.read().await?;
    let (source, target) = (rows.app().await?, fields.parsed::<String>("target_uuid"));
    fields.finish()?;
    let target = rows.application(&required("target_uuid", target)?).await?;
    if source.cluster_uuid != target.cluster_uuid {
        return Err(Error::invalid("target_uuid", "it is in another cluster, and clusters share no network"));
    }
    let (from, to) = (end(&mut rows, &source).await?, end(&mut rows, &target).await?);
    drop(rows);

    let (view, mut held) = (call.fleet().view(&source.cluster_uuid), Vec::new());
    for host in BTreeSet::from([&from.host, &to.host]) {
        let name = view.read(|view| view.name(host).to_owned());
        let rules = ask(&call, &view, host, &FirewallList::default()).await;
        let mut rules = rules.map_err(|why| Error::Refused(format!("{name} cannot be asked: {why}.")))?;
        rules.retain(|rule| from.is(&rule.src, rule) && to.is(&rule.dst, rule));
        held.push((name, rules));
    }
    let all: BTreeMap<_, _> = held.iter().flat_map(|(_, rules)| rules).map(|it| (&it.id, it)).collect();
    let rules = Vec::from_iter(all.into_values().map(|rule| MatchedRule {
        id: rule.id.to_string(),
        reason: reason(rule),
        protocol: rule.proto,
        ports: to.ports(rule),
        missing_on: held.iter().filter(|(_, own)| !own.contains(rule)).map(|it| it.0.clone()).collect(),
    }));
    Ok(Json(Reach {
        is_allowed: rules.iter().any(|rule| rule.missing_on.is_empty()),
        source: from.container.name,
        target: to.container.name,
        servers: held.into_iter().map(|(name, _)| name).collect(),
        rules,
    }))
}

/// The first replica that runs on a server which answers.
async fn end(rows: &mut Rows, app: &Application) -> Result<End> {
    let plan = rows.serving(app).await?.map(|serving| serving.plan).unwrap_or_default();
    let first = |view: &View| {
        plan.iter().filter(|replica| view.answers(&replica.host)).find_map(|replica| {
            let container = view.container(replica).filter(|it| it.state == ContainerState::Running)?;
            let endpoints = view.facts(&replica.host)?.endpoints.values();
            let own = endpoints.filter(|it| it.container.as_ref() == Some(&container.name));
            Some(End {
                host: replica.host.clone(),
                container: container.clone(),
                endpoints: own.cloned().collect(),
            })
        })
    };
    let idle = || Error::Refused(format!("{} is not running, so no firewall has a rule for it.", app.name));
    rows.call().fleet().view(&app.cluster_uuid).read(first).ok_or_else(idle)
}

impl End {
    fn is(&self, selector: &Selector, rule: &FirewallAllow) -> bool {
        match selector {
            Selector::Addresses(net) => net.contains(&self.container.address),
            Selector::Container(name) => self.container.name == *name,
            Selector::Namespace(namespace) => self.container.namespace.as_ref() == Some(namespace),
            Selector::Service(name) => {
                self.endpoints.iter().any(|it| it.service == *name && it.namespace == rule.namespace)
            }
        }
    }

    fn ports(&self, rule: &FirewallAllow) -> Vec<u16> {
        match (rule.port, &rule.dst) {
            (Some(port), _) => vec![port.get()],
            (None, Selector::Service(name)) if rule.proto != RuleProtocol::Any => {
                self.endpoints.iter().filter(|it| it.service == *name).map(|it| it.port).collect()
            }
            (None, _) => Vec::new(),
        }
    }
}

fn reason(rule: &FirewallAllow) -> String {
    match rule.id.as_str().strip_prefix(RULE_PREFIX).and_then(|rest| rest.split(':').next()) {
        Some("namespace") => format!("Both are in the namespace {}", rule.namespace),
        Some("connection") => "A connection leads from the one to the other".into(),
        _ => format!("It was added on the server, from {} to {}", rule.src, rule.dst),
    }
}
