//! Hosts that may be dead, and the time that they are given to say otherwise.

use std::{collections::BTreeMap, time::Duration};

use crate::protocol::{Key, Time, wire::Standing};

const CHALLENGE_PERIOD: Duration = Duration::from_millis(150);
/// The silence that is excused after a host says that it restarts.
const RESTART: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Doubts {
    open: BTreeMap<Key, Doubt>,
    excused: BTreeMap<Key, Time>,
}

struct Doubt {
    /// Alive for this host's own suspicion, down for another's verdict.
    claim: Standing,
    deadline: Time,
    next_challenge: Option<Time>,
    challenges: u32,
}

pub enum Step {
    Challenge { claim: Standing, detour: bool },
    Verdict { verdict: Standing, ours: bool },
}

impl Doubts {
    /// With no `next_challenge`, it is left to other hosts to ask.
    pub fn raise(&mut self, claim: Standing, deadline: Time, next_challenge: Option<Time>) {
        let doubt =
            self.open.entry(claim.key).or_insert(Doubt { claim, deadline, next_challenge, challenges: 0 });
        if (claim.generation, claim.down) > (doubt.claim.generation, doubt.claim.down) {
            doubt.claim = claim;
        }
        doubt.deadline = doubt.deadline.min(deadline);
        doubt.next_challenge = doubt.next_challenge.or(next_challenge);
    }

    /// Any sign of life ends a suspicion. Only a new generation ends another host's verdict.
    pub fn acquit(&mut self, key: Key, generation: u64) {
        if self
            .open
            .get(&key)
            .is_some_and(|doubt| (generation, false) >= (doubt.claim.generation, doubt.claim.down))
        {
            self.open.remove(&key);
        }
    }

    /// The host is known to be down, or to be in a new generation.
    pub fn settle(&mut self, standing: Standing) {
        self.excused.remove(&standing.key);
        if standing.down {
            self.open.remove(&standing.key);
        }
        self.acquit(standing.key, standing.generation);
    }

    pub fn excuse(&mut self, key: Key, now: Time) {
        self.excused.insert(key, now + RESTART);
    }

    pub fn postpone(&mut self, by: Duration) {
        self.open.values_mut().for_each(|doubt| doubt.deadline += by);
    }

    pub fn contains(&self, key: Key) -> bool {
        self.open.contains_key(&key)
    }

    /// Those on which the verdict would be this host's own.
    pub fn accused(&self) -> impl Iterator<Item = Key> {
        self.open.iter().filter(|(_, doubt)| !doubt.claim.down).map(|(key, _)| *key)
    }

    /// What is due.
    pub fn steps(&mut self, now: Time) -> Vec<Step> {
        self.excused.retain(|_, until| now < *until);
        let mut steps = Vec::new();
        for (key, doubt) in &mut self.open {
            doubt.deadline = doubt.deadline.max(self.excused.get(key).copied().unwrap_or_default());
            if doubt.deadline <= now {
                steps.push(Step::Verdict {
                    verdict: Standing { down: true, ..doubt.claim },
                    ours: !doubt.claim.down,
                });
            } else if doubt.next_challenge.is_some_and(|at| at <= now) {
                steps.push(Step::Challenge { claim: doubt.claim, detour: doubt.challenges % 2 == 1 });
                doubt.challenges += 1;
                doubt.next_challenge = Some(now + CHALLENGE_PERIOD);
            }
        }
        self.open.retain(|_, doubt| now < doubt.deadline);
        steps
    }

    pub fn deadline(&self) -> Option<Time> {
        self.open.values().map(|doubt| doubt.next_challenge.unwrap_or(Time::MAX).min(doubt.deadline)).min()
    }
}
