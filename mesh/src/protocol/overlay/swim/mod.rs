//! Failure detection. foca probes, gossips and suspects; this module sets its pace and gives verdicts.
//!
//! foca's timings are fixed, so each timer that it asks for is set by the measured round trip instead.
//! Nobody is held to be down before being asked directly, again and again, for a time that grows with
//! the round trip and with how late this host's own timers have been running.

mod doubts;
mod identity;

use std::{
    collections::{BTreeMap, VecDeque},
    num::{NonZeroU8, NonZeroUsize},
    time::Duration,
};

use foca::{
    AccumulatingRuntime, Foca, Header, Member, Message, NoCustomBroadcast, OwnedNotification, PostcardCodec,
    State, Timer,
};
use rand::rngs::SmallRng;

use self::{
    doubts::{Doubts, Step},
    identity::Identity,
};
use crate::{
    limits::MAX_HOSTS,
    protocol::{
        Key, Time,
        wire::{Blob, Probe, Standing},
    },
};

const PROBE_PERIOD: Duration = Duration::from_millis(250);
/// Up to twice this many hosts, the period is not stretched.
const SMALL_CLUSTER: usize = 32;
const ACK_WAIT: Duration = Duration::from_millis(100);
/// How long a host has to answer after a failed probe.
const SUSPICION: Duration = Duration::from_millis(1400);
/// How long another host's verdict is held back, so that a mistaken one is refuted unseen.
const APPEAL: Duration = Duration::from_millis(150);
const MAX_LATENESS: Duration = Duration::from_secs(1);
const LATENESS_HALF_LIFE: Duration = Duration::from_secs(5);
const MAX_ROUND_TRIP: Duration = Duration::from_secs(2);
/// With its route and QUIC's own header, a packet stays under 1,200 bytes.
const PACKET_BYTES: NonZeroUsize = NonZeroUsize::new(960).expect("it is not zero");

#[derive(Debug)]
pub enum Event {
    /// With `detour`, by way of some other host, in case it is the usual path that is broken.
    Send {
        to: Key,
        probe: Probe,
        detour: bool,
    },
    /// Everyone should hear this at once.
    Announce(Standing),
    Changed(Key),
    /// This host is the one to find out whether that one lives.
    Accused(Key),
}

/// Where a claim comes from, which decides how long a claim of death is doubted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// A verdict that another host has just reached. `neighbour`: we have a link to the accused.
    Verdict { neighbour: bool },
    /// A list of any age, perhaps from the other side of a partition.
    List,
}

struct Known {
    generation: u64,
    down: bool,
    round_trip: Option<Duration>,
}

pub struct Swim {
    foca: Foca<Identity, PostcardCodec, SmallRng, NoCustomBroadcast>,
    runtime: AccumulatingRuntime<Identity>,
    known: BTreeMap<Key, Known>,
    /// Of `known`, without this host.
    digest: u64,
    doubts: Doubts,
    probing: Option<(Key, Time)>,
    indirect: Option<(Time, Timer<Identity>)>,
    next_probe: Option<(Time, Timer<Identity>)>,
    /// The longest round trip of late.
    widest: Duration,
    lateness: (Duration, Time),
    events: VecDeque<Event>,
}

impl Swim {
    pub fn new(key: Key, generation: u64, rng: SmallRng) -> Self {
        let config = foca::Config {
            max_transmissions: NonZeroU8::new(6).expect("it is not zero"),
            max_packet_size: PACKET_BYTES,
            notify_down_members: true,
            remove_down_after: None,
            ..foca::Config::simple()
        };
        Self {
            foca: Foca::new(Identity { key, generation }, config, rng, PostcardCodec),
            runtime: AccumulatingRuntime::new(),
            known: BTreeMap::new(),
            digest: 0,
            doubts: Doubts::default(),
            probing: None,
            indirect: None,
            next_probe: None,
            widest: Duration::ZERO,
            lateness: (Duration::ZERO, Time::ZERO),
            events: VecDeque::new(),
        }
    }

    pub fn me(&self) -> Standing {
        let Identity { key, generation } = *self.foca.identity();
        Standing { key, generation, down: false }
    }

    pub fn standing(&self, key: Key) -> Option<Standing> {
        self.known.get(&key).map(|known| known.standing(key))
    }

    pub fn standings(&self) -> Vec<Standing> {
        self.known.iter().map(|(key, known)| known.standing(*key)).chain([self.me()]).collect()
    }

    /// Equal on two hosts whose [`Self::standings`] are.
    pub fn digest(&self) -> u64 {
        self.digest ^ mix(self.me())
    }

    pub fn round_trip(&self, key: Key) -> Option<Duration> {
        self.known.get(&key)?.round_trip
    }

    pub fn is_doubted(&self, key: Key) -> bool {
        self.doubts.contains(key)
    }

    pub fn accused(&self) -> impl Iterator<Item = Key> {
        self.doubts.accused()
    }

    /// What to add to any wait for `key`, for its distance and for this host's own overload.
    pub fn allowance(&self, key: Key, now: Time) -> Duration {
        4 * (self.distance(key) + self.lateness(now))
    }

    /// Whether the claim changed what this host believes.
    pub fn hear(&mut self, claim: Standing, source: Source, now: Time) -> bool {
        if claim.key == self.me().key {
            self.refute(claim, now);
            return false;
        }
        match self.standing(claim.key) {
            None if self.known.len() >= MAX_HOSTS => return false,
            Some(known) if (claim.generation, claim.down) <= (known.generation, known.down) => return false,
            Some(known) if claim.down && !known.down => {
                let (wait, challenge) = match source {
                    Source::Verdict { neighbour } => (APPEAL + 2 * self.distance(claim.key), neighbour),
                    Source::List => (SUSPICION + self.allowance(claim.key, now), true),
                };
                self.doubts.raise(claim, now + wait, challenge.then_some(now));
                return false;
            }
            _ => self.impose(claim, now),
        }
        true
    }

    /// Takes a claim as settled.
    pub fn impose(&mut self, claim: Standing, now: Time) {
        let identity = Identity { key: claim.key, generation: claim.generation };
        let member = if claim.down { Member::down(identity) } else { Member::alive(identity) };
        // Not gossiped: foca would pass a verdict on long after it was reached, to be believed unasked.
        report(self.foca.apply_many([member].into_iter(), false, &mut self.runtime));
        self.record(claim);
        self.drain(now);
    }

    pub fn excuse(&mut self, key: Key, now: Time) {
        if self.known.contains_key(&key) {
            self.doubts.excuse(key, now);
        }
    }

    /// A sample may be long for reasons that pass, but never too short.
    pub fn measure(&mut self, key: Key, sample: Duration) {
        let sample = sample.min(MAX_ROUND_TRIP);
        self.widest = sample.max(self.widest - self.widest / 16);
        if let Some(known) = self.known.get_mut(&key) {
            known.round_trip =
                Some(known.round_trip.map_or(sample, |old| sample.min((old * 7 + sample) / 8)));
            self.events.push_back(Event::Changed(key));
        }
    }

    pub fn handle_probe(&mut self, from: Key, probe: Probe, detour: bool, now: Time) {
        match probe {
            Probe::Foca(packet) => self.handle_packet(&packet.0, now),
            Probe::Challenge(claim) if claim.key == self.me().key => {
                self.refute(claim, now);
                self.events.push_back(Event::Send { to: from, probe: Probe::Answer(self.me()), detour });
            }
            Probe::Answer(answer) if !answer.down => {
                self.hear(answer, Source::List, now);
                self.doubts.acquit(answer.key, answer.generation);
            }
            Probe::Challenge(_) | Probe::Answer(_) => {}
        }
    }

    /// This host was to wake at some time and woke `late`: the silence it heard may be its own.
    pub fn note_lateness(&mut self, late: Duration, now: Time) {
        if late >= ACK_WAIT / 5 {
            self.lateness = (self.lateness(now).max(late.min(MAX_LATENESS)), now);
            self.doubts.postpone(late + late.min(MAX_LATENESS));
        }
    }

    pub fn handle_timeout(&mut self, now: Time) {
        if let Some((_, timer)) = self.indirect.take_if(|(at, _)| *at <= now) {
            report(self.foca.handle_timer(timer, &mut self.runtime));
            self.drain(now);
        }
        if let Some((_, timer)) = self.next_probe.take_if(|(at, _)| *at <= now) {
            self.probing = None;
            report(self.foca.handle_timer(timer, &mut self.runtime));
            self.drain(now);
        }

        for step in self.doubts.steps(now) {
            match step {
                Step::Challenge { claim, detour } => {
                    self.events.push_back(Event::Send {
                        to: claim.key,
                        probe: Probe::Challenge(claim),
                        detour,
                    });
                }
                Step::Verdict { verdict, ours } => {
                    self.impose(verdict, now);
                    self.events.extend(ours.then_some(Event::Announce(verdict)));
                }
            }
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        let timers = [&self.indirect, &self.next_probe].into_iter().flatten().map(|timer| timer.0);
        timers.chain(self.doubts.deadline()).min()
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn handle_packet(&mut self, packet: &[u8], now: Time) {
        let Some(header) = header(packet) else { return };
        if self.known.len() >= MAX_HOSTS && !self.known.contains_key(&header.src.key) {
            return;
        }
        report(self.foca.handle_data(packet, &mut self.runtime));
        self.doubts.acquit(header.src.key, header.src.generation);
        if let Message::Ack(_) = header.message
            && let Some((key, sent)) = self.probing.take_if(|probing| probing.0 == header.src.key)
        {
            self.measure(key, now.saturating_sub(sent));
            // foca wants this timer even after an answer. Firing it now saves waking up for it.
            if let Some((_, timer)) = self.indirect.take() {
                report(self.foca.handle_timer(timer, &mut self.runtime));
            }
            let period = self.probe_period();
            if let Some((at, _)) = &mut self.next_probe {
                *at = now.max(sent + period);
            }
        }
        self.drain(now);
    }

    /// Answers a claim about this host with a generation that it does not touch.
    fn refute(&mut self, claim: Standing, now: Time) {
        let me = self.me();
        if (claim.generation, claim.down) > (me.generation, false)
            && let Some(generation) = claim.generation.checked_add(1)
        {
            report(self.foca.change_identity(Identity { key: me.key, generation }, &mut self.runtime));
            self.renewed();
            self.drain(now);
        }
    }

    fn renewed(&mut self) {
        // After a change of identity foca probes again only once it is given news, even none.
        report(self.foca.apply_many(std::iter::empty(), false, &mut self.runtime));
        self.events.push_back(Event::Announce(self.me()));
    }

    fn record(&mut self, standing: Standing) {
        let Standing { key, generation, down } = standing;
        let old = self.standing(key);
        if key == self.me().key || old.is_some_and(|old| (old.generation, old.down) >= (generation, down)) {
            return;
        }
        self.digest ^= mix(standing) ^ old.map_or(0, mix);
        self.known.insert(key, Known { generation, down, round_trip: self.round_trip(key) });
        self.doubts.settle(standing);
        self.events.push_back(Event::Changed(key));
    }

    /// A relayed probe takes about log n hops and grows with each. Probing that much less often in a
    /// large cluster keeps a host's traffic within log n.
    fn probe_period(&self) -> Duration {
        PROBE_PERIOD * self.known.len().max(SMALL_CLUSTER).ilog2() / SMALL_CLUSTER.ilog2()
    }

    /// The round trip, or a cautious guess at it.
    fn distance(&self, key: Key) -> Duration {
        self.round_trip(key).unwrap_or(self.widest)
    }

    fn lateness(&self, now: Time) -> Duration {
        let halvings = now.saturating_sub(self.lateness.1).as_millis() / LATENESS_HALF_LIFE.as_millis();
        self.lateness.0 / (1 << halvings.min(30))
    }

    fn drain(&mut self, now: Time) {
        while let Some(notification) = self.runtime.to_notify() {
            let (identity, down) = match notification {
                OwnedNotification::MemberUp(identity) => (identity, false),
                OwnedNotification::MemberDown(identity) => (identity, true),
                OwnedNotification::Rename(_, new) => {
                    let mut members = self.foca.iter_membership_state();
                    (new, members.any(|member| *member.id() == new && member.state() == State::Down))
                }
                OwnedNotification::Rejoin(_) => {
                    self.renewed();
                    continue;
                }
                _ => continue,
            };
            self.record(Standing { key: identity.key, generation: identity.generation, down });
        }
        while let Some((to, packet)) = self.runtime.to_send() {
            self.events.push_back(Event::Send {
                to: to.key,
                probe: Probe::Foca(Blob(packet)),
                detour: false,
            });
        }
        while let Some((_, timer)) = self.runtime.to_schedule() {
            self.schedule(timer, now);
        }
    }

    fn schedule(&mut self, timer: Timer<Identity>, now: Time) {
        match timer {
            Timer::SendIndirectProbe { probed_id, .. } => {
                self.probing = Some((probed_id.key, now));
                self.indirect = Some((now + ACK_WAIT + self.allowance(probed_id.key, now) / 3, timer));
            }
            Timer::ProbeRandomMember(_) => {
                let allowance =
                    self.probing.map(|probing| self.allowance(probing.0, now)).unwrap_or_default();
                self.next_probe = Some((now + self.probe_period() + allowance, timer));
            }
            Timer::ChangeSuspectToDown { member_id: Identity { key, generation }, .. } => {
                let claim = Standing { key, generation, down: false };
                if self.standing(key) == Some(claim) {
                    self.doubts.raise(claim, now + SUSPICION + self.allowance(key, now), Some(now));
                    self.events.push_back(Event::Accused(key));
                }
            }
            // The configuration asks for no others.
            _ => {}
        }
    }
}

impl Known {
    fn standing(&self, key: Key) -> Standing {
        Standing { key, generation: self.generation, down: self.down }
    }
}

fn header(packet: &[u8]) -> Option<Header<Identity>> {
    postcard::from_bytes(packet).ok()
}

/// The key is already a hash; an odd multiplier spreads the rest over it.
fn mix(standing: Standing) -> u64 {
    let state = standing.generation.wrapping_mul(2) | u64::from(standing.down);
    (standing.key.0 ^ state.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29))
        .wrapping_mul(standing.key.0 | 1)
}

fn report(result: Result<(), foca::Error>) {
    if let Err(error) = result {
        tracing::debug!("foca passed over an input: {error}");
    }
}
