//! Who should be whose neighbour. The live hosts of each region stand on a ring, in order of key.
//!
//! Every host works this out alone, from the member list, so there is no tree to build or repair.

use std::collections::{BTreeMap, BTreeSet};

use coolmesh_schema::names::Region;

use crate::protocol::Key;

/// Up to this many hosts, every host links to every other.
pub const FULL_MESH_HOSTS: usize = 24;
/// How many hosts of each other region link to one host.
const GATEWAYS: usize = 3;
/// How many unreachable hosts in a row are passed over in search of one that answers.
const MAX_SKIPPED: usize = 12;

#[derive(Default)]
pub struct Rings {
    regions: BTreeMap<Region, BTreeSet<Key>>,
    len: usize,
}

/// How far `to` lies after `from`.
pub fn clockwise(from: Key, to: Key) -> u64 {
    to.0.wrapping_sub(from.0)
}

pub fn distance(a: Key, b: Key) -> u64 {
    clockwise(a, b).min(clockwise(b, a))
}

impl Rings {
    pub fn insert(&mut self, region: &Region, key: Key) {
        self.len += usize::from(self.regions.entry(region.clone()).or_default().insert(key));
    }

    pub fn remove(&mut self, region: &Region, key: Key) {
        let Some(ring) = self.regions.get_mut(region) else { return };
        self.len -= usize::from(ring.remove(&key));
        if ring.is_empty() {
            self.regions.remove(region);
        }
    }

    pub fn regions(&self) -> impl Iterator<Item = &Region> {
        self.regions.keys()
    }

    /// A region's hosts, once round from just after `start`, without `start`.
    pub fn after(&self, region: &Region, start: Key) -> impl DoubleEndedIterator<Item = Key> + use<'_> {
        let ring = self.regions.get(region).into_iter();
        ring.flat_map(move |ring| ring.range(start..).chain(ring.range(..start)))
            .copied()
            .filter(move |key| *key != start)
    }

    /// The hosts that `me` should dial: those beside it, those a half, a quarter and so on round its
    /// ring, and one in each other region. A host that `answers` no dial, as behind NAT, stays wanted,
    /// but the next one is wanted too.
    pub fn neighbours(&self, region: &Region, me: Key, answers: impl Fn(Key) -> bool) -> BTreeSet<Key> {
        if self.len <= FULL_MESH_HOSTS {
            return self.regions.values().flatten().copied().filter(|key| *key != me).collect();
        }
        let mut wanted = BTreeSet::new();
        let mut want = |candidates: &mut dyn Iterator<Item = Key>| {
            for key in candidates.filter(|key| *key != me).take(MAX_SKIPPED) {
                wanted.insert(key);
                if answers(key) {
                    break;
                }
            }
        };
        want(&mut self.after(region, me));
        want(&mut self.after(region, me).rev());
        let size = self.regions.get(region).map_or(1, BTreeSet::len);
        for halving in 1..=size.ilog2() {
            want(&mut self.after(region, Key(me.0.wrapping_add(u64::MAX >> halving))));
        }

        let alone = !self.after(region, me).take(MAX_SKIPPED).any(&answers);
        for other in self.regions().filter(|other| *other != region) {
            let Some(far) = self.after(other, me).next() else { continue };
            // Only the nearest few link to it, or a small region would have a link from every host.
            let mut nearest =
                self.after(region, far).rev().filter(|key| *key == me || answers(*key)).take(GATEWAYS);
            if alone || nearest.any(|key| key == me) {
                want(&mut self.after(other, me));
            }
        }
        wanted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_stay_few_even_beside_a_region_of_one() {
        let (big, small): (Region, Region) = ("big".parse().unwrap(), "small".parse().unwrap());
        let keys: Vec<_> = (0..1000).map(|n| Key::of(&format!("h{n}").parse().unwrap())).collect();
        let region = |key: Key| if key == keys[0] { &small } else { &big };
        let mut rings = Rings::default();
        keys.iter().for_each(|key| rings.insert(region(*key), *key));

        let mut links = BTreeMap::<Key, BTreeSet<Key>>::new();
        for &key in &keys {
            for peer in rings.neighbours(region(key), key, |_| true) {
                links.entry(key).or_default().insert(peer);
                links.entry(peer).or_default().insert(key);
            }
        }

        assert!(links[&keys[0]].len() <= GATEWAYS + 1);
        assert!(links.values().map(BTreeSet::len).sum::<usize>() <= 1000 * 22);
        assert!(links.values().all(|peers| peers.len() < 100));
    }
}
