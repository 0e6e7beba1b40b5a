//! The order in which a rollout swaps replicas. It follows from the two stored plans, so it is not stored.

use std::collections::{HashMap, HashSet, VecDeque};

use super::{Placement, Strategy};

/// Replicas that start together, and those that they take the place of.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Batch {
    pub new: Vec<Placement>,
    pub old: Vec<Placement>,
    /// The old ones must have stopped before the new ones start.
    pub stops_first: bool,
}

/// There is always at least one. Replicas that are in both plans are in none.
///
/// With `clashes`, an old and a new replica cannot run on one host together.
pub fn batches(strategy: Strategy, clashes: bool, old: &[Placement], new: &[Placement]) -> Vec<Batch> {
    let (old, new) = (without(old, new), without(new, old));
    let size = if old.is_empty() { new.len() } else { strategy.batch_size(new.len()) }.max(1);

    // Each new replica takes the place of one on its own host, or else of any that is left.
    let mut by_host: HashMap<_, VecDeque<_>> = HashMap::new();
    old.iter().for_each(|replica| by_host.entry(&replica.host).or_default().push_back(replica));
    let neighbours: Vec<_> = new.iter().map(|replica| by_host.get_mut(&replica.host)?.pop_front()).collect();
    let paired: HashSet<_> = neighbours.iter().flatten().collect();
    let mut left = old.iter().filter(|replica| !paired.contains(replica));

    let mut batches = vec![Batch::default(); new.len().div_ceil(size).max(1)];
    for (index, (replica, neighbour)) in new.iter().zip(&neighbours).enumerate() {
        let batch = &mut batches[index / size];
        batch.new.push(replica.clone());
        batch.old.extend(neighbour.or_else(|| left.next()).cloned());
        batch.stops_first |= strategy == Strategy::StopFirst || clashes && neighbour.is_some();
    }
    batches.last_mut().expect("there is at least one").old.extend(left.cloned());
    batches
}

fn without(replicas: &[Placement], others: &[Placement]) -> Vec<Placement> {
    let others: HashSet<_> = others.iter().collect();
    replicas.iter().filter(|replica| !others.contains(replica)).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A replica is its host's letter and a digit. A batch is `new>old`, with `!` if it stops first.
    fn order(strategy: Strategy, clashes: bool, old: &str, new: &str) -> Vec<String> {
        let plan = |names: &str| -> Vec<_> {
            let place =
                |name: &str| Placement { host: name[..1].parse().unwrap(), container: name.parse().unwrap() };
            names.split_whitespace().map(place).collect()
        };
        let names = |plan: &[Placement]| plan.iter().map(|it| it.container.as_str()).collect::<String>();
        let show = |batch: Batch| {
            format!("{}>{}{}", names(&batch.new), names(&batch.old), if batch.stops_first { "!" } else { "" })
        };
        batches(strategy, clashes, &plan(old), &plan(new)).into_iter().map(show).collect()
    }

    #[test]
    fn rolling_swaps_a_quarter_at_a_time_on_the_same_host_where_it_can() {
        assert_eq!(order(Strategy::Rolling, false, "a1 b1 c1", "d2 a2 b2"), ["d2>c1", "a2>a1", "b2>b1"]);
        assert_eq!(order(Strategy::Rolling, false, "a1", "a2 b2 c2 d2 e2"), ["a2b2>a1", "c2d2>", "e2>"]);
        assert_eq!(order(Strategy::Rolling, false, "a1 b1 c1", "b2"), ["b2>b1a1c1"]);
    }

    #[test]
    fn the_other_strategies_and_a_first_deployment_are_one_batch() {
        assert_eq!(order(Strategy::BlueGreen, false, "a1 b1", "a2 b2"), ["a2b2>a1b1"]);
        assert_eq!(order(Strategy::StopFirst, false, "a1 b1", "c2 a2"), ["c2a2>b1a1!"]);
        assert_eq!(order(Strategy::Rolling, false, "", "a1 b1 c1"), ["a1b1c1>"]);
    }

    #[test]
    fn a_replica_that_holds_what_its_successor_needs_stops_first() {
        assert_eq!(order(Strategy::Rolling, true, "a1 b1", "a2 c2"), ["a2>a1!", "c2>b1"]);
    }

    #[test]
    fn replicas_that_stay_are_not_touched() {
        assert_eq!(order(Strategy::BlueGreen, false, "a1 b1", "a1 b1 c2"), ["c2>"]);
        assert_eq!(order(Strategy::BlueGreen, false, "a1 b1", "a1"), [">b1"]);
        assert_eq!(order(Strategy::Rolling, false, "a1 b1", ""), [">a1b1"]);
    }
}
