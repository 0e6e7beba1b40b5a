//! Telling "they died" from "this host was cut off", and from "only their agent is away".
//!
//! When most members vanish together, the fault is more likely in our link or our failure detector
//! than in all of them. And a host whose agent was killed goes on serving until it is started again.
//! Either way, their endpoints are a better answer than none.

use std::{
    collections::{HashMap, HashSet},
    net::Ipv4Addr,
    time::{Duration, Instant},
};

use coolmesh_mesh::View;
use coolmesh_schema::{facts::MemberState, names::HostId, network::gateway};

/// Members that go down within this time count as lost at once. An agent may be away for as long.
pub const AT_ONCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Sight {
    has_overlay: bool,
    down_since: HashMap<HostId, Instant>,
    lost: HashSet<HostId>,
    /// Hosts that fell lately and whose tunnels have not been found silent, with their gateways.
    standing: HashMap<HostId, Ipv4Addr>,
}

impl Sight {
    pub fn new(has_overlay: bool) -> Self {
        Self { has_overlay, ..Self::default() }
    }

    /// Takes in the members' states. A member's fall is dated by the first call that sees it.
    pub fn observe(&mut self, view: &View, now: Instant) {
        let is_down = |id: &HostId| view.member(id).is_some_and(|member| member.state == MemberState::Down);
        self.down_since.retain(|id, _| is_down(id));
        self.lost.retain(is_down);
        self.standing.retain(|id, _| is_down(id));

        let mut alive = 0;
        for member in view.members() {
            match member.state {
                MemberState::Alive => alive += 1,
                MemberState::Left => {}
                MemberState::Down => self.observe_down(view, &member.id, now),
            }
        }
        if self.lost.len() <= alive {
            self.lost.clear();
        }
    }

    fn observe_down(&mut self, view: &View, id: &HostId, now: Instant) {
        let since = *self.down_since.entry(id.clone()).or_insert_with(|| {
            let reachable = view.host(id).filter(|host| self.has_overlay && host.wireguard.is_some());
            self.standing.extend(reachable.map(|host| (id.clone(), gateway(host.subnet))));
            now
        });
        if now.duration_since(since) <= AT_ONCE {
            self.lost.insert(id.clone());
        } else {
            self.standing.remove(id);
        }
    }

    /// Whether a host that is down is one of a majority that vanished together, or still answers in the overlay.
    pub fn may_serve(&self, host: &HostId) -> bool {
        self.lost.contains(host) || self.standing.contains_key(host)
    }

    /// The hosts that are taken to serve without their agents, and where to check that.
    pub fn standing(&self) -> Vec<(HostId, Ipv4Addr)> {
        self.standing.iter().map(|(id, gateway)| (id.clone(), *gateway)).collect()
    }

    pub fn found_silent(&mut self, host: &HostId) {
        self.standing.remove(host);
    }
}
