//! The member list: what hosts' own rows say of them, joined with what SWIM holds.

use std::time::Duration;

use coolmesh_schema::{
    facts::{Member, MemberState},
    names::{HostId, Region},
};

use super::{Output, Overlay};
use crate::protocol::{
    Key, Profile, Time,
    wire::{Reason, Standing},
};

/// How long a host that is known only by its rows counts as alive, so that DNS does not go empty
/// while a restarted host finds its peers.
const PRESUMPTION: Duration = Duration::from_secs(4);

pub struct Peer {
    pub id: HostId,
    pub profile: Profile,
    /// The region of its profile, or the default one.
    pub region: Region,
    /// As last published.
    shown: Option<(MemberState, Option<Duration>)>,
}

impl Overlay {
    pub fn state_of(&self, key: Key) -> Option<MemberState> {
        self.peers.get(&key)?.shown.map(|shown| shown.0)
    }

    pub(super) fn is_alive(&self, key: Key) -> bool {
        self.state_of(key) == Some(MemberState::Alive)
    }

    pub(super) fn region_of(&self, key: Key) -> Option<&Region> {
        self.peers.get(&key).map(|peer| &peer.region)
    }

    pub(super) fn meet(&mut self, key: Key, id: HostId, now: Time) {
        if !self.peers.contains_key(&key) {
            self.peers.insert(
                key,
                Peer { id, profile: Profile::default(), region: self.no_region.clone(), shown: None },
            );
            self.presumed.insert(key, now + PRESUMPTION);
        }
    }

    pub(super) fn handle_profile(&mut self, id: HostId, profile: Profile, now: Time) {
        let key = Key::of(&id);
        if self.evicted.contains(&key) {
            return;
        }
        self.meet(key, id, now);
        if let Some(address) = profile.address {
            if key == self.key && address != self.advertise {
                // Either this host has moved, or it is a copy and the original still answers there.
                self.former_address = Some(address);
            } else if let Some(known) = self.seeds.get_mut(&address) {
                *known = true;
            }
        }
        let Some(peer) = self.peers.get_mut(&key) else { return };
        self.rings.remove(&peer.region, key);
        peer.region = profile.region.clone().unwrap_or_else(|| self.no_region.clone());
        peer.profile = profile;
        peer.shown = None;
        if key == self.key {
            self.region = peer.region.clone();
        }
        self.refresh(key, now);
    }

    pub(super) fn handle_eviction(&mut self, id: HostId, now: Time) {
        let key = Key::of(&id);
        self.evicted.insert(key);
        self.close_where(|link| link.peer == key, Reason::Evicted, now);
        if key == self.key {
            tracing::error!("{}", crate::Error::Evicted);
            return;
        }
        // No generation follows this one, so no gossip can bring the host back.
        self.swim.impose(Standing { key, generation: u64::MAX, down: true }, now);
        self.presumed.remove(&key);
        self.down.remove(&key);
        if let Some(peer) = self.peers.remove(&key) {
            self.rings.remove(&peer.region, key);
            if let Some(address) = peer.profile.address {
                self.seeds.remove(&address);
            }
        }
        self.output.push_back(Output::Forget(id));
        self.review_at(now);
    }

    pub(super) fn end_presumptions(&mut self, now: Time) {
        let over: Vec<_> = self.presumed.iter().map(|(key, until)| (*key, *until)).collect();
        for (key, until) in over {
            if until + self.swim.allowance(key, now) <= now {
                self.presumed.remove(&key);
                self.refresh(key, now);
            }
        }
    }

    /// Publishes a member, and moves it on or off its ring, if it has changed.
    pub(super) fn refresh(&mut self, key: Key, now: Time) {
        let Some(peer) = self.peers.get_mut(&key) else { return };
        let standing = self.swim.standing(key);
        if standing.is_some() || key == self.key {
            self.presumed.remove(&key);
        }
        let state = if key == self.key {
            MemberState::Alive
        } else if peer.profile.left {
            MemberState::Left
        } else if standing.map_or(self.presumed.contains_key(&key), |standing| !standing.down) {
            MemberState::Alive
        } else {
            MemberState::Down
        };
        let round_trip = if key == self.key { Some(Duration::ZERO) } else { self.swim.round_trip(key) };
        let before = peer.shown;
        if before.is_some_and(|(was, shown)| was == state && !differs_enough(shown, round_trip)) {
            return;
        }
        peer.shown = Some((state, round_trip));
        self.output.push_back(Output::Member(Member {
            id: peer.id.clone(),
            state,
            region: peer.profile.region.clone(),
            address: peer.profile.address,
            round_trip_us: round_trip.map(|round_trip| round_trip.as_micros() as u64),
            lag: 0,
        }));
        if before.is_some_and(|(was, _)| was == state) {
            return;
        }

        if state == MemberState::Alive {
            self.rings.insert(&peer.region, key);
            peer.profile.address.inspect(|address| self.dialler.forgive(*address));
        } else {
            self.rings.remove(&peer.region, key);
        }
        if state == MemberState::Down {
            self.down.insert(key);
            self.test_link(key, now);
        } else {
            self.down.remove(&key);
        }
        self.review_at(now);
    }
}

/// Every change of the view wakes its readers, so a round trip's jitter is kept out of it.
fn differs_enough(shown: Option<Duration>, measured: Option<Duration>) -> bool {
    match shown.zip(measured) {
        Some((shown, measured)) => shown.abs_diff(measured) > Duration::from_millis(1).max(shown / 5),
        None => shown != measured,
    }
}
