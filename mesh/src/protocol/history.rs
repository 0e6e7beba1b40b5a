//! Which of an origin's writes a log stands for.

use coolmesh_schema::facts::Incarnation;
use serde::{Deserialize, Serialize};

/// The most incarnations that are remembered. Older ones count as wholly known.
const MAX_INCARNATIONS: usize = 4096;

/// Names one write. A host takes a new incarnation whenever it starts, since it cannot know whether
/// its disk went back in time; so no two writes share a dot, even across a restored snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dot {
    pub incarnation: Incarnation,
    pub seq: u64,
}

/// A version vector: the last write of each incarnation, in order of incarnation.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History(Vec<Dot>);

impl History {
    pub fn covers(&self, dot: Dot) -> bool {
        match self.find(dot) {
            Ok(index) => self.0[index].seq >= dot.seq,
            Err(index) => index == 0 && self.0.len() == MAX_INCARNATIONS,
        }
    }

    pub fn record(&mut self, dot: Dot) {
        match self.find(dot) {
            Ok(index) => self.0[index].seq = self.0[index].seq.max(dot.seq),
            Err(index) => self.0.insert(index, dot),
        }
        if self.0.len() > MAX_INCARNATIONS {
            self.0.remove(0);
        }
    }

    /// As it was just before its incarnation wrote `dot`.
    pub fn before(&self, dot: Dot) -> Self {
        let mut earlier = self.clone();
        if let Ok(index) = self.find(dot) {
            earlier.0[index].seq = earlier.0[index].seq.min(dot.seq.saturating_sub(1));
        }
        earlier
    }

    pub fn absorb(&mut self, other: &Self) {
        other.0.iter().for_each(|dot| self.record(*dot));
    }

    pub fn next_counter(&self) -> u32 {
        self.0.last().map_or(1, |dot| dot.incarnation.counter.saturating_add(1))
    }

    pub fn is_well_formed(&self) -> bool {
        self.0.len() <= MAX_INCARNATIONS && self.0.is_sorted_by(|a, b| a.incarnation < b.incarnation)
    }

    /// About its size in a checkpoint.
    pub fn bytes(&self) -> usize {
        self.0.len() * size_of::<Dot>()
    }

    fn find(&self, dot: Dot) -> Result<usize, usize> {
        self.0.binary_search_by_key(&dot.incarnation, |known| known.incarnation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dot(counter: u32, seq: u64) -> Dot {
        Dot { incarnation: Incarnation { counter, random: 7 }, seq }
    }

    #[test]
    fn a_later_incarnation_does_not_cover_what_it_never_saw() {
        let mut history = History::default();
        history.record(dot(1, 100));
        history.record(dot(2, 500));
        assert!(history.covers(dot(1, 100)) && history.covers(dot(2, 101)));
        assert!(!history.covers(dot(1, 101)) && !history.covers(dot(3, 1)));
    }

    #[test]
    fn forgotten_incarnations_stay_covered() {
        let mut history = History::default();
        (1..=5000).for_each(|n| history.record(dot(n, n.into())));
        assert!(history.is_well_formed() && history.covers(dot(1, 1)));
        assert_eq!(history.next_counter(), 5001);
    }
}
