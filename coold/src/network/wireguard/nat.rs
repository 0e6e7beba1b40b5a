//! Whether this host is behind NAT, and through whom two such hosts talk. No I/O.
//!
//! WireGuard takes a subnet's packets from one peer alone, so both ends must choose the same relay.
//! They go by published facts only, never by who seems alive to each.

use std::net::IpAddr;

use coolmesh_mesh::View;
use coolmesh_schema::{
    facts::{MemberState, NatFact},
    names::HostId,
};

pub struct Site {
    pub host: HostId,
    pub advertised: IpAddr,
    /// The operator's word on whether it is behind NAT.
    pub setting: Option<bool>,
}

impl Site {
    /// What this host should publish. Until its peers say otherwise, that is what it last did.
    pub fn standing(&self, view: &View, is_relay_silent: bool) -> Option<NatFact> {
        let before = published(view, &self.host);
        if !self.setting.or_else(|| self.is_translated(view)).unwrap_or(before.is_some()) {
            return None;
        }
        let before = before.cloned().unwrap_or_default();
        let is_beside = |id: &&HostId| {
            let is_seen = view.seen_at(id).map_or(before.beside.contains(*id), |at| at == self.advertised);
            is_seen && published(view, id).is_some()
        };
        let beside = self.others(view).filter(is_beside).cloned().collect();
        Some(NatFact { relay: self.relay(view, before.relay.as_ref(), is_relay_silent).cloned(), beside })
    }

    /// `None` while only hosts that may be behind the same NAT have said where they see this one.
    fn is_translated(&self, view: &View) -> Option<bool> {
        let sightings = || self.others(view).filter_map(|id| Some((id, view.seen_at(id)?)));
        let is_translated = sightings().any(|(_, at)| at != self.advertised);
        (is_translated || sightings().any(|(id, _)| is_public(view, id))).then_some(is_translated)
    }

    /// A change of relay loses packets, so one is kept for as long as it works, with or without its agent.
    fn relay<'a>(
        &'a self,
        view: &'a View,
        before: Option<&'a HostId>,
        is_silent: bool,
    ) -> Option<&'a HostId> {
        let has_left = |id| view.member(id).is_some_and(|member| member.state == MemberState::Left);
        let before = before.filter(|id| is_public(view, id) && !has_left(id));
        let round_trip = |id: &&HostId| view.member(id).and_then(|it| it.round_trip_us).unwrap_or(u64::MAX);
        let nearest =
            || self.others(view).filter(|id| is_public(view, id) && view.is_alive(id)).min_by_key(round_trip);
        before.filter(|_| !is_silent).or_else(nearest).or(before)
    }

    fn others<'a>(&'a self, view: &'a View) -> impl Iterator<Item = &'a HostId> {
        view.hosts().map(|(id, _)| id).filter(|id| **id != self.host)
    }
}

/// The same for both hosts. `None` if they talk directly, or must try to.
pub fn relay_between<'v>(view: &'v View, one: &HostId, other: &HostId) -> Option<&'v HostId> {
    let (low, high) = (one.min(other), one.max(other));
    let (first, second) = (published(view, low)?, published(view, high)?);
    if first.beside.contains(high) && second.beside.contains(low) {
        return None;
    }
    first.relay.iter().chain(&second.relay).find(|relay| is_public(view, relay))
}

pub fn published<'v>(view: &'v View, id: &HostId) -> Option<&'v NatFact> {
    view.host(id)?.wireguard.as_ref()?.nat.as_ref()
}

fn is_public(view: &View, id: &HostId) -> bool {
    view.host(id).and_then(|host| host.wireguard.as_ref()).is_some_and(|fact| fact.nat.is_none())
}
