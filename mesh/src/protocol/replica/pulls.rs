//! What a replica has heard of and lacks, and whom it is asking.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    limits::MAX_HOSTS,
    protocol::{Key, Time},
};

/// Each answer is one page, so this also bounds the memory that catching up takes.
const MAX_ASKED: usize = 16;
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Pulls {
    behind: BTreeMap<Key, Lead>,
    /// By origin: the neighbour that was asked, and until when. One at a time, so nothing comes twice.
    asked: BTreeMap<Key, (Key, Time)>,
}

struct Lead {
    seq: u64,
    source: Option<Key>,
}

impl Pulls {
    pub fn hear(&mut self, origin: Key, source: Key, seq: u64) {
        let full = self.behind.len() >= MAX_HOSTS;
        match self.behind.get_mut(&origin) {
            Some(lead) if lead.source.is_some() && lead.seq > seq => {}
            None if full => {}
            _ => drop(self.behind.insert(origin, Lead { seq, source: Some(source) })),
        }
    }

    pub fn reached(&mut self, origin: Key, seq: u64) {
        if self.behind.get(&origin).is_some_and(|lead| lead.seq <= seq) {
            self.behind.remove(&origin);
        }
    }

    /// A source that did not help is not asked again until it makes a new claim.
    pub fn answered(&mut self, origin: Key, source: Key, helped: bool) {
        if self.asked.get(&origin).is_some_and(|asked| asked.0 == source) {
            self.asked.remove(&origin);
        }
        if !helped && self.behind.get(&origin).is_some_and(|lead| lead.source == Some(source)) {
            self.behind.remove(&origin);
        }
    }

    pub fn forget_source(&mut self, source: Key) {
        self.asked.retain(|_, asked| asked.0 != source);
        self.behind.retain(|_, lead| lead.source != Some(source));
    }

    /// Stops asking, as nothing can be stored, but goes on showing the lag.
    pub fn pause(&mut self) {
        self.behind.values_mut().for_each(|lead| lead.source = None);
    }

    /// An origin to ask for now, and whom to ask.
    pub fn start_next(&mut self, now: Time) -> Option<(Key, Key)> {
        while let Some((&origin, &(source, _))) = self.asked.iter().find(|(_, asked)| asked.1 <= now) {
            self.answered(origin, source, false);
        }
        if self.asked.len() >= MAX_ASKED {
            return None;
        }
        let mut idle = self.behind.iter().filter(|(origin, _)| !self.asked.contains_key(origin));
        let (origin, source) = idle.find_map(|(origin, lead)| Some((*origin, lead.source?)))?;
        self.asked.insert(origin, (source, now + PATIENCE));
        Some((origin, source))
    }

    pub fn heard(&self) -> impl Iterator<Item = (Key, u64)> {
        self.behind.iter().map(|(origin, lead)| (*origin, lead.seq))
    }
}
