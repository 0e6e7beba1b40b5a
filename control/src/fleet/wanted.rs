//! What every host of a cluster should have, worked out from its intent.

use std::collections::{BTreeMap, BTreeSet};

use coolmesh_schema::{
    names::{ContainerName, Namespace, RuleId, ServiceName},
    primitives::{FirewallAllow, Registration, RuleProtocol, Selector},
};

use super::caddy;
use crate::{
    api::types::State,
    model::{Domain, Placement},
    store::{Deployment, Intent},
};

pub const APP_LABEL: &str = "io.coolmesh.app";
pub const DEPLOYMENT_LABEL: &str = "io.coolmesh.deployment";
/// Seconds. On the container, since its application may be gone by the time that it is stopped.
pub const GRACE_LABEL: &str = "io.coolmesh.stop-grace";
/// Rules with other ids are someone else's, and are left alone.
pub const RULE_PREFIX: &str = "coolmesh:";

pub type Routes = BTreeMap<(Namespace, ServiceName), BTreeSet<Domain>>;

pub struct Wanted {
    pub intent: Intent,
    pub rules: BTreeMap<RuleId, FirewallAllow>,
    pub ingress: String,
}

impl Wanted {
    pub fn new(intent: Intent) -> Self {
        let (mut namespaces, mut routes) = (BTreeSet::new(), Routes::new());
        for deployment in &intent.deployments {
            let Deployment { namespace, service, spec, .. } = deployment;
            namespaces.insert(namespace);
            if (deployment.is_serving() || deployment.state == State::Cutover) && !spec.domains.is_empty() {
                routes.entry((namespace.clone(), service.clone())).or_default().extend(spec.domains.clone());
            }
        }
        let rules = namespaces.into_iter().map(within).chain(routes.keys().map(from_ingress));
        let rules = rules.map(|rule| (rule.id.clone(), rule)).collect();
        Self { rules, ingress: caddy::config(&routes), intent }
    }
}

fn within(namespace: &Namespace) -> FirewallAllow {
    FirewallAllow {
        id: rule_id(format!("namespace:{namespace}")),
        namespace: namespace.clone(),
        src: Selector::Namespace(namespace.clone()),
        dst: Selector::Namespace(namespace.clone()),
        proto: RuleProtocol::Any,
        port: None,
    }
}

/// With no port, the rule follows each endpoint's own.
fn from_ingress((namespace, service): &(Namespace, ServiceName)) -> FirewallAllow {
    FirewallAllow {
        id: rule_id(format!("ingress:{namespace}:{service}")),
        namespace: namespace.clone(),
        src: Selector::Container(ContainerName::ingress()),
        dst: Selector::Service(service.clone()),
        proto: RuleProtocol::Tcp,
        port: None,
    }
}

fn rule_id(name: String) -> RuleId {
    format!("{RULE_PREFIX}{name}").parse().expect("labels joined by colons are a rule id")
}

/// A replica's endpoint. An application with no port has none.
pub fn registration(deployment: &Deployment, replica: &Placement) -> Option<Registration> {
    Some(Registration {
        id: replica.endpoint(),
        service: deployment.service.clone(),
        namespace: deployment.namespace.clone(),
        port: deployment.spec.port()?,
        container: Some(replica.container.clone()),
        address: None,
        probe: None,
        release: u64::try_from(deployment.number).ok(),
    })
}
