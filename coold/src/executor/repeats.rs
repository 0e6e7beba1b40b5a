//! The replies to recent changes, so that a request which is sent again is answered and not redone.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use bytes::Bytes;
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    pki::Fingerprint,
};

const KEPT_FOR: Duration = Duration::from_secs(600);
const MAX_REQUESTS: usize = 4096;
const MAX_BYTES: usize = 4 << 20;
/// Of a larger reply, only the fact that there was one is kept.
const MAX_REPLY_BYTES: usize = 256 << 10;

/// The digests of a request's id and of its command.
type Key = (Fingerprint, Fingerprint);

#[derive(Default)]
pub struct Repeats {
    replies: HashMap<Key, Option<Bytes>>,
    oldest_first: VecDeque<(Instant, Key)>,
    bytes: usize,
}

impl Repeats {
    pub fn recall(&mut self, id: &str, command: Fingerprint, now: Instant) -> Option<Result<Bytes, Failure>> {
        self.trim(now);
        let reply = self.replies.get(&(Fingerprint::of(id.as_bytes()), command))?.clone();
        let message = "this request has been carried out already, and its reply was too large to keep";
        Some(reply.ok_or_else(|| Failure::new(FailureKind::Conflict, message)))
    }

    /// For a request that [`Self::recall`] did not know.
    pub fn remember(&mut self, id: &str, command: Fingerprint, reply: &[u8], now: Instant) {
        let key = (Fingerprint::of(id.as_bytes()), command);
        let reply = (reply.len() <= MAX_REPLY_BYTES).then(|| Bytes::copy_from_slice(reply));
        self.bytes += reply.as_ref().map_or(0, Bytes::len);
        self.replies.insert(key, reply);
        self.oldest_first.push_back((now, key));
        self.trim(now);
    }

    fn trim(&mut self, now: Instant) {
        while let Some((at, key)) = self.oldest_first.front()
            && (now - *at > KEPT_FOR || self.oldest_first.len() > MAX_REQUESTS || self.bytes > MAX_BYTES)
        {
            self.bytes -= self.replies.remove(key).flatten().map_or(0, |reply| reply.len());
            self.oldest_first.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_id_and_command_get_the_same_reply_for_a_while() {
        let (mut repeats, now, command) = (Repeats::default(), Instant::now(), Fingerprint::of(b"a"));
        repeats.remember("1", command, b"reply", now);

        assert_eq!(repeats.recall("1", command, now + KEPT_FOR), Some(Ok("reply".into())));
        assert_eq!(repeats.recall("2", command, now), None);
        assert_eq!(repeats.recall("1", Fingerprint::of(b"b"), now), None);
        assert_eq!(repeats.recall("1", command, now + KEPT_FOR * 2), None);
    }

    #[test]
    fn memory_is_bounded_and_a_large_reply_still_stops_a_repeat() {
        let (mut repeats, now, command) = (Repeats::default(), Instant::now(), Fingerprint::of(b"a"));
        for (size, kept) in [(1, MAX_REQUESTS), (MAX_REPLY_BYTES, MAX_BYTES / MAX_REPLY_BYTES)] {
            (0..kept * 2)
                .for_each(|n| repeats.remember(&format!("{size} {n}"), command, &vec![0; size], now));
            assert_eq!((repeats.replies.len(), repeats.bytes), (kept, kept * size));
        }

        repeats.remember("large", command, &vec![0; MAX_REPLY_BYTES + 1], now);
        assert_eq!(repeats.recall("large", command, now).unwrap().unwrap_err().kind, FailureKind::Conflict);
    }
}
