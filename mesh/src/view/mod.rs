//! The replica in memory: typed, indexed, and read by DNS, the firewall and WireGuard.

mod containers;
mod endpoints;

use std::{
    collections::{BTreeMap, HashMap},
    net::{IpAddr, Ipv4Addr},
    ops::Deref,
    sync::Arc,
};

use coolmesh_schema::{
    facts::{Change, ContainerFact, EndpointFact, Fact, HostFact, Member, MemberState, Table},
    names::HostId,
};
use parking_lot::RwLock;
use tokio::sync::watch;

use self::{containers::Containers, endpoints::Endpoints};

/// A [`View`] that many tasks read and one writes.
#[derive(Clone, Default)]
pub struct SharedView(Arc<Shared>);

#[derive(Default)]
struct Shared {
    view: RwLock<View>,
    generation: watch::Sender<u64>,
}

impl SharedView {
    /// The guard holds replication up: keep it briefly, never across an `await`, and never two at once.
    pub fn read(&self) -> impl Deref<Target = View> + '_ {
        self.0.view.read()
    }

    /// Counts the updates. It moves after each one can be read.
    pub fn changed(&self) -> watch::Receiver<u64> {
        self.0.generation.subscribe()
    }

    /// Readers see all of `edit` or none of it.
    pub fn update<T>(&self, edit: impl FnOnce(&mut View) -> T) -> T {
        let mut view = self.0.view.write();
        let result = edit(&mut view);
        view.generation += 1;
        let generation = view.generation;
        drop(view);
        self.0.generation.send_modify(|latest| *latest = generation.max(*latest));
        result
    }
}

/// Every host's rows, those of hosts that are down included: readers apply [`Self::is_alive`].
#[derive(Default)]
pub struct View {
    generation: u64,
    members: BTreeMap<HostId, Member>,
    seen_at: BTreeMap<HostId, IpAddr>,
    hosts: BTreeMap<HostId, HostFact>,
    containers: Containers,
    endpoints: Endpoints,
}

impl View {
    pub fn apply(&mut self, owner: &HostId, change: Change) {
        match change {
            Change::Put(Fact::Host(host)) => drop(self.hosts.insert(owner.clone(), host)),
            Change::Put(Fact::Container(container)) => self.containers.put(owner, container),
            Change::Put(Fact::Endpoint(endpoint)) => self.endpoints.put(owner, endpoint),
            Change::Delete { table: Table::Hosts, .. } => drop(self.hosts.remove(owner)),
            Change::Delete { table: Table::Containers, key } => self.containers.delete(owner, &key),
            Change::Delete { table: Table::Endpoints, key } => self.endpoints.delete(owner, &key),
        }
    }

    pub fn set_member(&mut self, member: Member) {
        self.members.insert(member.id.clone(), member);
    }

    /// Forgets that a host is a member. Its rows go by [`Self::apply`].
    pub fn remove_member(&mut self, id: &HostId) {
        self.members.remove(id);
        self.seen_at.remove(id);
    }

    pub fn set_seen_at(&mut self, by: HostId, address: IpAddr) {
        self.seen_at.insert(by, address);
    }

    /// The address at which that host last saw this one, if the two have had a link since this one started.
    pub fn seen_at(&self, by: &HostId) -> Option<IpAddr> {
        self.seen_at.get(by).copied()
    }

    /// The number of the last [`SharedView::update`]: what was derived at another number may be stale.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// False for a host that is not a member.
    pub fn is_alive(&self, id: &HostId) -> bool {
        self.member(id).is_some_and(|member| member.state == MemberState::Alive)
    }

    pub fn member(&self, id: &HostId) -> Option<&Member> {
        self.members.get(id)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    pub fn host(&self, id: &HostId) -> Option<&HostFact> {
        self.hosts.get(id)
    }

    pub fn hosts(&self) -> impl Iterator<Item = (&HostId, &HostFact)> {
        self.hosts.iter()
    }

    pub fn containers(&self) -> impl Iterator<Item = (&HostId, &ContainerFact)> {
        self.containers.all()
    }

    pub fn containers_of<'a>(&'a self, owner: &HostId) -> impl Iterator<Item = &'a ContainerFact> + use<'a> {
        self.containers.of(owner)
    }

    pub fn container(&self, owner: &HostId, name: &str) -> Option<&ContainerFact> {
        self.containers.get(owner, name)
    }

    /// `name` is in lower case, and matches a container's name in any case.
    pub fn containers_named<'a>(
        &'a self,
        name: &str,
    ) -> impl Iterator<Item = (&'a HostId, &'a ContainerFact)> + use<'a> {
        self.containers.named(name)
    }

    /// The container that was last published with this address.
    pub fn container_at(&self, address: Ipv4Addr) -> Option<(&HostId, &ContainerFact)> {
        self.containers.at(address)
    }

    /// In order of owner, then of id.
    pub fn endpoints(&self) -> impl Iterator<Item = (&HostId, &EndpointFact)> {
        self.endpoints.all()
    }

    pub fn endpoints_of<'a>(&'a self, owner: &HostId) -> impl Iterator<Item = &'a EndpointFact> + use<'a> {
        self.endpoints.of(owner)
    }

    pub fn endpoint(&self, owner: &HostId, id: &str) -> Option<&EndpointFact> {
        self.endpoints.get(owner, id)
    }

    /// Every endpoint of a service, serving or not, in no particular order.
    pub fn service<'a>(
        &'a self,
        namespace: &str,
        service: &str,
    ) -> impl Iterator<Item = (&'a HostId, &'a EndpointFact)> + use<'a> {
        self.endpoints.service(namespace, service)
    }

    /// Whether any container or endpoint is in the namespace.
    pub fn has_namespace(&self, namespace: &str) -> bool {
        self.endpoints.has_namespace(namespace) || self.containers.has_namespace(namespace)
    }
}

/// Takes what `gone` picks out of a key's list, and the key with its last entry.
fn unlist<K, Q, V>(index: &mut HashMap<K, Vec<V>>, key: &Q, gone: impl Fn(&V) -> bool)
where
    K: std::borrow::Borrow<Q> + std::hash::Hash + Eq,
    Q: std::hash::Hash + Eq + ?Sized,
{
    let Some(list) = index.get_mut(key) else { return };
    list.retain(|entry| !gone(entry));
    if list.is_empty() {
        index.remove(key);
    }
}
