use std::{
    collections::{BTreeMap, HashMap},
    net::Ipv4Addr,
    sync::Arc,
};

use coolmesh_schema::{
    facts::ContainerFact,
    names::{ContainerName, HostId, Namespace},
};

use super::unlist;

type Row = Arc<(HostId, ContainerFact)>;

/// Containers by owner, by name and by address.
#[derive(Default)]
pub(super) struct Containers {
    by_owner: BTreeMap<HostId, BTreeMap<ContainerName, Row>>,
    by_lower_name: HashMap<String, Vec<Row>>,
    by_address: HashMap<Ipv4Addr, Vec<Row>>,
    per_namespace: HashMap<Namespace, usize>,
}

impl Containers {
    pub fn put(&mut self, owner: &HostId, container: ContainerFact) {
        self.delete(owner, container.name.as_str());
        let row = Arc::new((owner.clone(), container));
        let container = &row.1;
        if let Some(namespace) = &container.namespace {
            *self.per_namespace.entry(namespace.clone()).or_default() += 1;
        }
        self.by_lower_name.entry(container.name.as_str().to_ascii_lowercase()).or_default().push(row.clone());
        self.by_address.entry(container.address).or_default().push(row.clone());
        self.by_owner.entry(owner.clone()).or_default().insert(container.name.clone(), row);
    }

    pub fn delete(&mut self, owner: &HostId, name: &str) {
        let Some(rows) = self.by_owner.get_mut(owner) else { return };
        let Some(row) = rows.remove(name) else { return };
        if rows.is_empty() {
            self.by_owner.remove(owner);
        }
        unlist(&mut self.by_lower_name, &name.to_ascii_lowercase(), |other| Arc::ptr_eq(other, &row));
        unlist(&mut self.by_address, &row.1.address, |other| Arc::ptr_eq(other, &row));
        if let Some(namespace) = &row.1.namespace
            && let Some(count) = self.per_namespace.get_mut(namespace)
        {
            *count -= 1;
            if *count == 0 {
                self.per_namespace.remove(namespace);
            }
        }
    }

    pub fn get(&self, owner: &HostId, name: &str) -> Option<&ContainerFact> {
        Some(&self.by_owner.get(owner)?.get(name)?.1)
    }

    pub fn all(&self) -> impl Iterator<Item = (&HostId, &ContainerFact)> {
        self.by_owner.values().flat_map(BTreeMap::values).map(parts)
    }

    pub fn of<'a>(&'a self, owner: &HostId) -> impl Iterator<Item = &'a ContainerFact> + use<'a> {
        self.by_owner.get(owner).into_iter().flat_map(BTreeMap::values).map(|row| &row.1)
    }

    pub fn named<'a>(
        &'a self,
        name: &str,
    ) -> impl Iterator<Item = (&'a HostId, &'a ContainerFact)> + use<'a> {
        self.by_lower_name.get(name).into_iter().flatten().map(parts)
    }

    pub fn at(&self, address: Ipv4Addr) -> Option<(&HostId, &ContainerFact)> {
        self.by_address.get(&address)?.last().map(parts)
    }

    pub fn has_namespace(&self, namespace: &str) -> bool {
        self.per_namespace.contains_key(namespace)
    }
}

fn parts(row: &Row) -> (&HostId, &ContainerFact) {
    (&row.0, &row.1)
}
