//! What every host of a cluster should have, worked out from its intent.

use std::{collections::BTreeMap, sync::Arc};

use coolmesh_schema::{
    names::{ContainerName, Namespace, RelativePath, RuleId, ServiceName},
    primitives::{FirewallAllow, Registration, RuleProtocol, Selector},
    stream::Data,
};

use super::caddy;
use crate::{
    model::Placement,
    store::{Connection, Deployment, Intent, Tls},
    types::Kind,
};

pub const APP_LABEL: &str = "io.coolmesh.app";
pub const DEPLOYMENT_LABEL: &str = "io.coolmesh.deployment";
/// Seconds. On the container, since its application may be gone by the time that it is stopped.
pub const GRACE_LABEL: &str = "io.coolmesh.stop-grace";
/// Rules with other ids are someone else's, and are left alone.
pub const RULE_PREFIX: &str = "coolmesh:";

pub type WantedNow = tokio::sync::watch::Receiver<Arc<Wanted>>;

pub struct Wanted {
    pub intent: Intent,
    pub rules: BTreeMap<RuleId, FirewallAllow>,
    /// The ingress's.
    pub files: BTreeMap<RelativePath, Data>,
}

impl Wanted {
    pub fn new(intent: Intent, tls: Tls) -> Self {
        let (mut rules, mut routes) = (Vec::new(), BTreeMap::new());
        for deployment @ Deployment { namespace, service, spec, .. } in &intent.deployments {
            rules.push(within(namespace));
            // A rule outlasts its route, as revoking it would cut the requests that are still draining.
            rules.extend(
                spec.routing
                    .routes
                    .iter()
                    .map(|it| from_ingress(namespace, it.service.as_ref().unwrap_or(service))),
            );
            let is_coming =
                deployment.is_exposed && !deployment.state.is_final() && deployment.error.is_none();
            if deployment.kind != Kind::Stop && (deployment.is_serving() || is_coming) {
                // They are in order, so where two releases have a route, the newer says what it does.
                for (route, action) in spec.routing.actions() {
                    routes.insert(
                        (&route.host, &route.path),
                        caddy::route_file(
                            route,
                            &action,
                            route.service.as_ref().unwrap_or(service),
                            namespace,
                        ),
                    );
                }
            }
        }
        for (app, container) in intent.containers().filter(|_| !intent.connections.is_empty()) {
            let own = intent.connections.iter().filter(|connection| connection.source_uuid == *app);
            rules.extend(own.map(|connection| connected(&container, connection)));
        }
        let mut files: BTreeMap<_, _> = routes.into_values().map(|file| (file, Data::default())).collect();
        files.extend(
            tls.bundles
                .iter()
                .map(|(domain, pem)| (caddy::certificate_file(domain), Data(pem.expose().into()))),
        );
        files.extend(
            tls.challenges
                .into_iter()
                .map(|(token, answer)| (caddy::challenge_file(&token), Data(answer.into()))),
        );
        Self { rules: rules.into_iter().map(|rule| (rule.id.clone(), rule)).collect(), files, intent }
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
fn from_ingress(namespace: &Namespace, service: &ServiceName) -> FirewallAllow {
    FirewallAllow {
        id: rule_id(format!("ingress:{namespace}:{service}")),
        namespace: namespace.clone(),
        src: Selector::Container(ContainerName::ingress()),
        dst: Selector::Service(service.clone()),
        proto: RuleProtocol::Tcp,
        port: None,
    }
}

/// The source is named by its containers, which need it before they have endpoints, and may never have any.
fn connected(source: &Placement, connection: &Connection) -> FirewallAllow {
    FirewallAllow {
        id: rule_id(format!("connection:{}:{}", connection.uuid, source.container)),
        namespace: connection.namespace.clone(),
        src: Selector::Container(source.container.clone()),
        dst: Selector::Service(connection.service.clone()),
        proto: connection.protocol,
        port: connection.port,
    }
}

fn rule_id(name: String) -> RuleId {
    format!("{RULE_PREFIX}{name}").parse().expect("labels joined by colons are a rule id")
}

/// A replica's endpoint, and one for each alias. An application with no port has none.
pub fn registrations(deployment: &Deployment, replica: &Placement) -> Vec<Registration> {
    let Some(port) = deployment.spec.endpoint_port() else { return Vec::new() };
    let own = Registration {
        id: replica.endpoint(),
        service: deployment.service.clone(),
        namespace: deployment.namespace.clone(),
        port,
        container: Some(replica.container.clone()),
        address: None,
        probe: None,
        release: u64::try_from(deployment.generation).ok(),
    };
    let aliases = deployment.spec.stacked.iter().flat_map(|it| &it.aliases).map(|alias| Registration {
        id: format!("{}:{}", own.id, alias.name).parse().expect("two names and a colon are an id"),
        service: alias.name.clone(),
        port: alias.port.unwrap_or(port),
        ..own.clone()
    });
    aliases.chain([own.clone()]).collect()
}
