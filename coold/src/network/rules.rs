//! What the firewall and DNS share: the host's rules, and what a container's name in one stands for.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use coolmesh_mesh::View;
use coolmesh_schema::{
    facts::ContainerFact,
    names::{ContainerName, Namespace, RuleId},
    primitives::{FirewallAllow, Selector},
};
use parking_lot::RwLock;

use crate::data_dir;

pub(super) type Rules = BTreeMap<RuleId, FirewallAllow>;

pub(super) fn file(folder: &Path) -> PathBuf {
    folder.join("firewall.json")
}

/// The rules, for readers that must not wait on the firewall.
#[derive(Debug, Clone, Default)]
pub struct SharedRules(Arc<RwLock<Arc<RuleIndex>>>);

/// Rules by the namespace that they lead into, so that a query does not pay for every tenant's.
#[derive(Debug, Default)]
pub struct RuleIndex {
    by_namespace: HashMap<Namespace, Vec<FirewallAllow>>,
    to_addresses: Vec<FirewallAllow>,
}

impl RuleIndex {
    /// Those whose destination may be in the namespace.
    pub fn towards(&self, namespace: &Namespace) -> impl Iterator<Item = &FirewallAllow> {
        self.by_namespace.get(namespace).into_iter().flatten().chain(&self.to_addresses)
    }
}

impl SharedRules {
    /// Those that were last saved in the runtime's folder.
    pub fn read(folder: &Path) -> Result<Self> {
        let shared = Self::default();
        shared.set(data_dir::read_json::<Rules>(&file(folder))?.unwrap_or_default().into_values());
        Ok(shared)
    }

    pub fn set(&self, rules: impl IntoIterator<Item = FirewallAllow>) {
        let mut index = RuleIndex::default();
        for rule in rules {
            let list = match &rule.dst {
                Selector::Addresses(_) => &mut index.to_addresses,
                Selector::Namespace(name) => index.by_namespace.entry(name.clone()).or_default(),
                _ => index.by_namespace.entry(rule.namespace.clone()).or_default(),
            };
            list.push(rule);
        }
        *self.0.write() = Arc::new(index);
    }

    pub fn get(&self) -> Arc<RuleIndex> {
        self.0.read().clone()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Source,
    Destination,
}

impl End {
    pub fn of(self, rule: &FirewallAllow) -> &Selector {
        match self {
            Self::Source => &rule.src,
            Self::Destination => &rule.dst,
        }
    }
}

/// The containers, on any host, that a name at one end of a rule stands for.
///
/// A name is unique only on its host, so a namesake in another namespace must gain nothing by it. The
/// rule's namespace is its destination's. A source may be in any, as long as that is beyond doubt.
pub fn bearers<'v>(
    view: &'v View,
    rule: &FirewallAllow,
    end: End,
    name: &ContainerName,
) -> Vec<&'v ContainerFact> {
    let named = view.containers_named(&name.as_str().to_ascii_lowercase()).map(|(_, container)| container);
    let mut all: Vec<_> = named.filter(|container| container.name == *name).collect();
    let Some(first) = all.first().filter(|first| !first.is_ingress()).map(|first| first.namespace.as_ref())
    else {
        return all;
    };
    let namespace = if all.iter().any(|it| it.namespace.as_ref() == Some(&rule.namespace)) {
        Some(&rule.namespace)
    } else {
        first.filter(|_| end == End::Source && all.iter().all(|it| it.namespace.as_ref() == first))
    };
    all.retain(|container| container.namespace.as_ref() == namespace);
    all
}
