//! Sets of verbs, a bit each, so that a host's capabilities take no allocation.

use coolmesh_schema::primitives::VERBS;

const _: () = assert!(VERBS.len() <= u128::BITS as usize);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Verbs(u128);

impl Verbs {
    pub const ALL: Self = Self(u128::MAX);

    /// Names that this Flux does not know are left out: it could not dispatch them.
    pub fn named(names: &[impl AsRef<str>]) -> Self {
        Self(names.iter().fold(0, |bits, name| bits | bit(name.as_ref())))
    }

    pub fn contains(self, verb: &str) -> bool {
        self.0 & bit(verb) != 0
    }

    pub fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn sorted_names(self) -> Vec<String> {
        let held = VERBS.iter().enumerate().filter(|(index, _)| self.0 >> index & 1 == 1);
        let mut names: Vec<_> = held.map(|(_, &verb)| verb.to_owned()).collect();
        names.sort_unstable();
        names
    }
}

fn bit(verb: &str) -> u128 {
    VERBS.iter().position(|known| *known == verb).map_or(0, |index| 1 << index)
}
