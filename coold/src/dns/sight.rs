//! Telling "they died" from "this host was cut off".
//!
//! When most members vanish together, the fault is more likely in our link or our failure detector
//! than in all of them, so their endpoints are a better answer than none.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use coolmesh_mesh::View;
use coolmesh_schema::{facts::MemberState, names::HostId};

/// Members that go down within this time count as lost at once.
pub const AT_ONCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Sight {
    down_since: HashMap<HostId, Instant>,
    lost: HashSet<HostId>,
}

impl Sight {
    /// Takes in the members' states. A member's fall is dated by the first call that sees it.
    pub fn observe(&mut self, view: &View, now: Instant) {
        let is_down = |id: &HostId| view.member(id).is_some_and(|member| member.state == MemberState::Down);
        self.down_since.retain(|id, _| is_down(id));
        self.lost.retain(is_down);

        let mut alive = 0;
        for member in view.members() {
            match member.state {
                MemberState::Alive => alive += 1,
                MemberState::Left => {}
                MemberState::Down => {
                    let since = *self.down_since.entry(member.id.clone()).or_insert(now);
                    if now.duration_since(since) <= AT_ONCE {
                        self.lost.insert(member.id.clone());
                    }
                }
            }
        }
        if self.lost.len() <= alive {
            self.lost.clear();
        }
    }

    /// Whether `host` is one of a majority that vanished together and has not returned.
    pub fn has_lost(&self, host: &HostId) -> bool {
        self.lost.contains(host)
    }
}
