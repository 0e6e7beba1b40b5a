//! A limit on concurrent work that one asker cannot use up alone.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use parking_lot::Mutex;

pub struct Quota {
    total: usize,
    each: usize,
    used: Arc<Mutex<Used>>,
}

#[derive(Default)]
struct Used {
    total: usize,
    by_source: HashMap<IpAddr, usize>,
}

/// One unit of a quota, given back when dropped.
pub struct Permit {
    source: IpAddr,
    used: Arc<Mutex<Used>>,
}

impl Quota {
    pub fn new(total: usize, each: usize) -> Self {
        Self { total, each, used: Arc::default() }
    }

    pub fn is_used(&self) -> bool {
        self.used.lock().total > 0
    }

    pub fn take(&self, source: IpAddr) -> Option<Permit> {
        let mut used = self.used.lock();
        if used.total >= self.total || used.by_source.get(&source).is_some_and(|&held| held >= self.each) {
            return None;
        }
        used.total += 1;
        *used.by_source.entry(source).or_default() += 1;
        Some(Permit { source, used: self.used.clone() })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut used = self.used.lock();
        used.total -= 1;
        if let Some(held @ 2..) = used.by_source.remove(&self.source) {
            used.by_source.insert(self.source, held - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_source_leaves_room_for_others_and_a_dropped_permit_comes_back() {
        let [a, b, c] = [1, 2, 3].map(|n| IpAddr::from([10, 0, 0, n]));
        let quota = Quota::new(3, 2);
        let held = [quota.take(a).unwrap(), quota.take(a).unwrap()];
        assert!(quota.take(a).is_none());
        let other = quota.take(b).unwrap();
        assert!(quota.take(c).is_none());

        drop((held, other));
        assert!(quota.used.lock().by_source.is_empty());
        assert!(quota.take(a).is_some());
    }
}
