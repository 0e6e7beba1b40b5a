//! The one way that the view changes, and the record of recent changes that watchers resume from.

use std::{collections::VecDeque, net::IpAddr, time::Duration};

use coolmesh_schema::{
    facts::{Change, Fact, Member, MemberState},
    names::HostId,
    primitives::{Cursor, OwnedChange, WatchPage},
};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{SharedView, View};

/// How many changes a watcher may fall behind before it is sent a snapshot.
const BACKLOG: usize = 8192;

pub struct Feed {
    view: SharedView,
    /// Tells this run's cursors from any other's.
    run: u64,
    /// `None` stands for a change of membership. Held while the view changes, so that the two agree.
    recent: Mutex<VecDeque<Option<OwnedChange>>>,
    /// How many changes there have been.
    count: watch::Sender<u64>,
}

impl Feed {
    pub fn new(run: u64) -> Self {
        Self { view: SharedView::default(), run, recent: Mutex::default(), count: watch::Sender::new(0) }
    }

    pub fn view(&self) -> &SharedView {
        &self.view
    }

    /// Applies changes as one. A new owner counts as alive until the failure detector says otherwise.
    pub fn apply(&self, changes: Vec<OwnedChange>) {
        if changes.is_empty() {
            return;
        }
        let mut recent = self.recent.lock();
        let count = changes.len();
        remember(&mut recent, changes[count.saturating_sub(BACKLOG)..].iter().cloned().map(Some));
        self.view.update(|view| changes.into_iter().for_each(|change| apply(view, change)));
        self.count.send_modify(|total| *total += count as u64);
    }

    pub fn set_member(&self, member: Member) {
        let mut recent = self.recent.lock();
        let (id, state) = (member.id.clone(), member.state);
        let before = self.view.update(|view| {
            let before = view.member(&id).map(|old| old.state);
            view.set_member(member);
            before
        });
        if before != Some(state) {
            tracing::info!(host = %id, ?state, "a member's state changed");
            remember(&mut recent, [None].into_iter());
            self.count.send_modify(|total| *total += 1);
        }
    }

    /// Watchers are not told: it is no fact of the cluster's.
    pub fn set_seen_at(&self, by: HostId, address: IpAddr) {
        if self.view.read().seen_at(&by) != Some(address) {
            self.view.update(|view| view.set_seen_at(by, address));
        }
    }

    pub fn remove_member(&self, id: &HostId) {
        let mut recent = self.recent.lock();
        self.view.update(|view| view.remove_member(id));
        remember(&mut recent, [None].into_iter());
        self.count.send_modify(|total| *total += 1);
    }

    pub async fn watch(&self, cursor: Option<Cursor>, wait: Duration) -> WatchPage {
        let seen = cursor.as_ref().and_then(|cursor| self.count_at(cursor));
        if let Some(seen) = seen {
            // Running out of time is an answer too: a page with no changes.
            let _ = tokio::time::timeout(wait, self.count.subscribe().wait_for(|count| *count != seen)).await;
        }

        let recent = self.recent.lock();
        let (view, count) = (self.view.read(), *self.count.borrow());
        let start =
            seen.and_then(|seen| recent.len().checked_sub(usize::try_from(count.checked_sub(seen)?).ok()?));
        WatchPage {
            cursor: Cursor(format!("{:x}-{count}", self.run)),
            snapshot: start.is_none(),
            gap: start.is_none() && cursor.is_some(),
            changes: match start {
                Some(start) => recent.range(start..).flatten().cloned().collect(),
                None => snapshot(&view),
            },
            members: view.members().cloned().collect(),
        }
    }

    fn count_at(&self, cursor: &Cursor) -> Option<u64> {
        cursor.0.strip_prefix(&format!("{:x}-", self.run))?.parse().ok()
    }
}

pub fn apply(view: &mut View, OwnedChange { owner, change }: OwnedChange) {
    // The member's id is the copy that all of its rows share.
    let owner = match view.member(&owner) {
        Some(member) => member.id.clone(),
        None => {
            let id = owner.clone();
            view.set_member(Member {
                id,
                state: MemberState::Alive,
                region: None,
                address: None,
                round_trip_us: None,
                lag: 0,
            });
            owner
        }
    };
    view.apply(&owner, change);
}

/// Every row, as a change that puts it.
pub fn snapshot(view: &View) -> Vec<OwnedChange> {
    let hosts = view.hosts().map(|(owner, fact)| (owner, Fact::Host(fact.clone())));
    let containers = view.containers().map(|(owner, fact)| (owner, Fact::Container(fact.clone())));
    let endpoints = view.endpoints().map(|(owner, fact)| (owner, Fact::Endpoint(fact.clone())));
    let rows = hosts.chain(containers).chain(endpoints);
    rows.map(|(owner, fact)| OwnedChange { owner: owner.clone(), change: Change::Put(fact) }).collect()
}

fn remember(
    recent: &mut VecDeque<Option<OwnedChange>>,
    changes: impl ExactSizeIterator<Item = Option<OwnedChange>>,
) {
    recent.drain(..(recent.len() + changes.len()).saturating_sub(BACKLOG));
    recent.extend(changes);
}
