use std::collections::{BTreeMap, HashMap, hash_map::Entry};

use coolmesh_schema::{
    facts::EndpointFact,
    names::{EndpointId, HostId, Namespace, ServiceName},
};

/// Endpoints by owner and by service. There may be very many, so each is stored once, the indexes
/// hold slot numbers, and the rows of a service share one copy of its name.
#[derive(Default)]
pub(super) struct Endpoints {
    slots: Vec<Option<Slot>>,
    free: Vec<u32>,
    by_owner: BTreeMap<HostId, BTreeMap<EndpointId, u32>>,
    by_service: HashMap<Namespace, HashMap<ServiceName, Vec<u32>>>,
}

struct Slot {
    owner: HostId,
    endpoint: EndpointFact,
    /// Where it stands in its service's list, so that it can leave in constant time.
    rank: u32,
}

impl Endpoints {
    pub fn put(&mut self, owner: &HostId, mut endpoint: EndpointFact) {
        self.delete(owner, endpoint.id.as_str());
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            (self.slots.len() - 1) as u32
        });

        let services = self.by_service.entry(endpoint.namespace.clone());
        if let Entry::Occupied(known) = &services {
            endpoint.namespace = known.key().clone();
        }
        let list = services.or_default().entry(endpoint.service.clone());
        if let Entry::Occupied(known) = &list {
            endpoint.service = known.key().clone();
        }
        let list = list.or_default();
        let rank = list.len() as u32;
        list.push(slot);

        self.by_owner.entry(owner.clone()).or_default().insert(endpoint.id.clone(), slot);
        self.slots[slot as usize] = Some(Slot { owner: owner.clone(), endpoint, rank });
    }

    pub fn delete(&mut self, owner: &HostId, id: &str) {
        let Some(rows) = self.by_owner.get_mut(owner) else { return };
        let Some(slot) = rows.remove(id) else { return };
        if rows.is_empty() {
            self.by_owner.remove(owner);
        }
        let Some(Slot { endpoint, rank, .. }) = self.slots[slot as usize].take() else { return };
        self.free.push(slot);

        let Some(services) = self.by_service.get_mut(&endpoint.namespace) else { return };
        let Some(list) = services.get_mut(&endpoint.service) else { return };
        list.swap_remove(rank as usize);
        if let Some(moved) = list.get(rank as usize).and_then(|&moved| self.slots[moved as usize].as_mut()) {
            moved.rank = rank;
        }
        if list.is_empty() {
            services.remove(&endpoint.service);
        }
        if services.is_empty() {
            self.by_service.remove(&endpoint.namespace);
        }
    }

    pub fn get(&self, owner: &HostId, id: &str) -> Option<&EndpointFact> {
        Some(self.slot(self.by_owner.get(owner)?.get(id)?)?.1)
    }

    pub fn all(&self) -> impl Iterator<Item = (&HostId, &EndpointFact)> {
        self.by_owner.values().flat_map(BTreeMap::values).filter_map(|slot| self.slot(slot))
    }

    pub fn of<'a>(&'a self, owner: &HostId) -> impl Iterator<Item = &'a EndpointFact> + use<'a> {
        let slots = self.by_owner.get(owner).into_iter().flat_map(BTreeMap::values);
        slots.filter_map(|slot| Some(self.slot(slot)?.1))
    }

    pub fn service<'a>(
        &'a self,
        namespace: &str,
        service: &str,
    ) -> impl Iterator<Item = (&'a HostId, &'a EndpointFact)> + use<'a> {
        let list = self.by_service.get(namespace).and_then(|services| services.get(service));
        list.into_iter().flatten().filter_map(|slot| self.slot(slot))
    }

    pub fn has_namespace(&self, namespace: &str) -> bool {
        self.by_service.contains_key(namespace)
    }

    fn slot(&self, slot: &u32) -> Option<(&HostId, &EndpointFact)> {
        self.slots[*slot as usize].as_ref().map(|slot| (&slot.owner, &slot.endpoint))
    }
}
