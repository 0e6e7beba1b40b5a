//! Upstreams' replies, kept as bytes within a fixed budget.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use hickory_proto::{
    op::{Message, ResponseCode},
    rr::{RData, RecordType},
};

use crate::dns::wire::Question;

const BUDGET_BYTES: usize = 1 << 20;
/// What a map slot and two allocations add to an entry.
const OVERHEAD_BYTES: usize = 160;
const MAX_REPLY_BYTES: usize = 4096;
const MAX_TTL: u32 = 3600;
const MAX_NEGATIVE_TTL: u32 = 30;

/// Two generations: when the young one fills half of the budget, the old one is dropped whole. A hit
/// in the old one moves the entry to the young one, so names in use outlast a flood of others.
#[derive(Default)]
pub struct Cache {
    young: HashMap<Key, Entry>,
    old: HashMap<Key, Entry>,
    young_bytes: usize,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    name: Vec<u8>,
    record: RecordType,
    dnssec_ok: bool,
    checking_disabled: bool,
}

struct Entry {
    reply: Box<[u8]>,
    stored: Instant,
    lifetime: Duration,
}

impl Cache {
    /// The reply to `question`, with its TTLs lowered by its age.
    pub fn get(&mut self, question: &Question, now: Instant) -> Option<Message> {
        let key = Key::new(question);
        if let Some((key, entry)) = self.old.remove_entry(&key).filter(|(_, entry)| entry.is_fresh(now)) {
            self.keep(key, entry);
        }
        let entry = self.young.get(&key).filter(|entry| entry.is_fresh(now))?;
        let age = now.duration_since(entry.stored).as_secs() as u32;
        let mut reply = Message::from_vec(&entry.reply).ok()?;
        for record in reply.answers.iter_mut().chain(&mut reply.authorities).chain(&mut reply.additionals) {
            record.decrement_ttl(age);
        }
        Some(reply)
    }

    pub fn put(&mut self, question: &Question, reply: &Message, now: Instant) {
        let Some(seconds @ 1..) = lifetime(reply) else { return };
        let Some(bytes) = reply.to_vec().ok().filter(|bytes| bytes.len() <= MAX_REPLY_BYTES) else { return };
        let key = Key::new(question);
        self.old.remove(&key);
        self.keep(
            key,
            Entry { reply: bytes.into(), stored: now, lifetime: Duration::from_secs(seconds.into()) },
        );
    }

    fn keep(&mut self, key: Key, entry: Entry) {
        let bytes = key.name.len() + entry.reply.len() + OVERHEAD_BYTES;
        if self.young_bytes + bytes > BUDGET_BYTES / 2 {
            self.old = std::mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        self.young_bytes += bytes;
        self.young.insert(key, entry);
    }
}

impl Key {
    fn new(question: &Question) -> Self {
        Self {
            // A label's length is at most 63, so it is never taken for a letter.
            name: question.name.wire().to_ascii_lowercase(),
            record: question.record,
            dnssec_ok: question.dnssec_ok(),
            checking_disabled: question.checking_disabled,
        }
    }
}

impl Entry {
    fn is_fresh(&self, now: Instant) -> bool {
        now.duration_since(self.stored) < self.lifetime
    }
}

/// In seconds. A denial without a SOA record is not kept (RFC 2308, section 5).
fn lifetime(reply: &Message) -> Option<u32> {
    let negative = reply.authorities.iter().find_map(|record| match &record.data {
        RData::SOA(soa) => Some(soa.minimum.min(MAX_NEGATIVE_TTL)),
        _ => None,
    });
    let cap = match reply.metadata.response_code {
        ResponseCode::NoError if !reply.answers.is_empty() => negative.unwrap_or(MAX_TTL),
        ResponseCode::NoError | ResponseCode::NXDomain => negative?,
        _ => return None,
    };
    Some(reply.all_sections().map(|record| record.ttl).fold(cap, u32::min))
}

#[cfg(test)]
mod tests {
    use hickory_proto::rr::{
        Name, Record,
        rdata::{A, SOA},
    };

    use super::*;
    use crate::dns::tests::query;

    fn question(name: &str) -> Question {
        Question::read(&query(name, RecordType::A).to_vec().unwrap()).unwrap()
    }

    fn found(question: &Question, ttl: u32) -> Message {
        let mut reply = question.reply(ResponseCode::NoError, true);
        reply.add_answer(Record::from_rdata(question.name.suffix(0), ttl, RData::A(A::new(192, 0, 2, 1))));
        reply
    }

    fn after(start: Instant, seconds: u64) -> Instant {
        start + Duration::from_secs(seconds)
    }

    #[test]
    fn a_reply_ages_and_expires_whatever_the_letter_case() {
        let (mut cache, now, asked) = (Cache::default(), Instant::now(), question("a.example."));
        cache.put(&asked, &found(&asked, 10), now);
        assert_eq!(cache.get(&question("A.Example."), after(now, 4)).unwrap().answers[0].ttl, 6);
        assert_eq!(cache.get(&Question { record: RecordType::AAAA, ..asked.clone() }, now), None);
        assert_eq!(cache.get(&Question { checking_disabled: true, ..asked.clone() }, now), None);
        assert_eq!(cache.get(&asked, after(now, 10)), None);
    }

    #[test]
    fn a_denial_is_kept_briefly_and_only_with_a_soa() {
        let (mut cache, now, asked) = (Cache::default(), Instant::now(), question("a.example."));
        let mut denial = asked.reply(ResponseCode::NXDomain, true);
        for unkept in [&denial, &found(&asked, 0), &asked.reply(ResponseCode::ServFail, true)] {
            cache.put(&asked, unkept, now);
            assert_eq!(cache.get(&asked, now), None);
        }

        let soa = SOA::new(Name::root(), Name::root(), 1, 1, 1, 1, 86_400);
        denial.add_authority(Record::from_rdata(Name::root(), 86_400, RData::SOA(soa)));
        cache.put(&asked, &denial, now);
        assert_eq!(cache.get(&asked, after(now, 29)).unwrap().metadata.response_code, ResponseCode::NXDomain);
        assert_eq!(cache.get(&asked, after(now, 30)), None);
    }

    #[test]
    fn a_flood_stays_within_the_budget_and_spares_a_name_in_use() {
        let (mut cache, now, popular) = (Cache::default(), Instant::now(), question("popular.example."));
        cache.put(&popular, &found(&popular, 60), now);
        for n in 0..10_000 {
            let asked = question(&format!("n{n}.example."));
            cache.put(&asked, &found(&asked, 60), now);
            assert!(n % 500 != 0 || cache.get(&popular, now).is_some());
        }
        let entries = cache.young.values().chain(cache.old.values());
        assert!(entries.map(|entry| entry.reply.len() + OVERHEAD_BYTES).sum::<usize>() <= BUDGET_BYTES);
        assert_eq!(cache.get(&question("n0.example."), now), None);
    }
}
