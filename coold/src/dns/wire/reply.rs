//! Writing a reply.

use std::net::Ipv4Addr;

use hickory_proto::{
    op::{Header, Message, ResponseCode},
    rr::{
        Name, RData, Record,
        rdata::{A, PTR, SOA, SRV},
    },
    serialize::binary::{BinDecodable, BinEncodable, BinEncoder},
};

use super::{HEADER_BYTES, MAX_UDP_BYTES, OPT_BYTES, Question};

/// How long an answer may be cached, in seconds.
pub const TTL: u32 = 5;
/// How long a denial may be. It is shorter, since the name of a new container is asked for at once.
pub const NEGATIVE_TTL: u32 = 1;

/// An A record whose owner is a pointer to the question. No record of ours is smaller.
pub const SMALLEST_RECORD_BYTES: usize = 16;
const TRUNCATED: u8 = 0x02;
const HOSTMASTER: &[u8] = b"hostmaster";
/// Serial, refresh, retry and expiry. No secondary exists to act on them.
const SOA_TIMERS: [u16; 4] = [1, 3600, 600, 3600];

/// What one of our zones says to a question.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer<'a> {
    Addresses(&'a [Ipv4Addr]),
    Services(Vec<Service>),
    Pointer(Name),
    /// The SOA record of the name asked for.
    Apex,
    /// The name exists, with no record of that type. `zone` is where the zone starts in the name.
    Empty {
        zone: usize,
    },
    Missing {
        zone: usize,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Service {
    pub target: Name,
    pub address: Ipv4Addr,
    pub port: u16,
}

/// An authoritative reply, ready to be written.
pub struct Reply<'a> {
    pub question: &'a Question,
    pub answer: &'a Answer<'a>,
    pub recursion_available: bool,
}

impl Reply<'_> {
    /// Replaces `out` with as much of the reply as fits in `limit` bytes.
    pub fn write(&self, limit: u16, out: &mut Vec<u8>) {
        if !self.write_plain(limit, out) {
            write_message(&self.to_message(), limit, out);
        }
    }

    pub fn to_message(&self) -> Message {
        let missing = matches!(self.answer, Answer::Missing { .. });
        let code = if missing { ResponseCode::NXDomain } else { ResponseCode::NoError };
        let mut message = self.question.reply(code, self.recursion_available);
        message.metadata.authoritative = true;
        let owner = self.question.name.suffix(0);
        let record = |data| Record::from_rdata(owner.clone(), TTL, data);
        match self.answer {
            Answer::Addresses(addresses) => {
                message.answers.extend(addresses.iter().map(|&address| record(RData::A(A(address)))));
            }
            Answer::Services(services) => {
                let mut listed = std::collections::HashSet::new();
                for Service { target, address, port } in services {
                    message.answers.push(record(RData::SRV(SRV::new(1, 1, *port, target.clone()))));
                    if listed.insert((target, address)) {
                        message.additionals.push(Record::from_rdata(
                            target.clone(),
                            TTL,
                            RData::A(A(*address)),
                        ));
                    }
                }
            }
            Answer::Pointer(name) => message.answers.push(record(RData::PTR(PTR(name.clone())))),
            Answer::Apex => message.answers.push(soa(owner)),
            Answer::Empty { zone } | Answer::Missing { zone } => {
                message.authorities.push(soa(self.question.name.suffix(*zone)));
            }
        }
        message
    }

    /// Writes addresses or a denial without allocating. Returns false for any other answer.
    pub fn write_plain(&self, limit: u16, out: &mut Vec<u8>) -> bool {
        let question = self.question;
        let (addresses, zone, code) = match *self.answer {
            Answer::Addresses(addresses) => (addresses, None, 0),
            Answer::Empty { zone } => (&[][..], Some(zone), 0),
            Answer::Missing { zone } => (&[][..], Some(zone), 3),
            _ => return false,
        };
        let fixed = HEADER_BYTES + question.name.wire().len() + 4 + question.edns.map_or(0, |_| OPT_BYTES);
        let count = addresses.len().min(usize::from(limit).saturating_sub(fixed) / SMALLEST_RECORD_BYTES);

        out.clear();
        put(out, &[question.id]);
        let truncated = if count < addresses.len() { TRUNCATED } else { 0 };
        out.push(0x84 | truncated | u8::from(question.recursion_desired));
        out.push(u8::from(self.recursion_available) << 7 | u8::from(question.checking_disabled) << 4 | code);
        put(out, &[1, count as u16, zone.is_some().into(), question.edns.is_some().into()]);
        out.extend(question.name.wire());
        put(out, &[question.record.into(), 1]);
        for address in &addresses[..count] {
            put(out, &[pointer(0), 1, 1, 0, TTL as u16, 4]);
            out.extend(address.octets());
        }
        if let Some(zone) = zone.map(pointer) {
            let data_bytes = 2 + 1 + HOSTMASTER.len() as u16 + 2 + 20;
            put(out, &[zone, 6, 1, 0, NEGATIVE_TTL as u16, data_bytes, zone]);
            out.push(HOSTMASTER.len() as u8);
            out.extend(HOSTMASTER);
            let [serial, refresh, retry, expire] = SOA_TIMERS;
            put(out, &[zone, 0, serial, 0, refresh, 0, retry, 0, expire, 0, NEGATIVE_TTL as u16]);
        }
        if let Some(edns) = question.edns {
            out.push(0);
            put(out, &[41, MAX_UDP_BYTES, 0, u16::from(edns.dnssec_ok) << 15, 0]);
        }
        true
    }
}

/// Replaces `out` with as much of `message` as fits in `limit` bytes. Losing only additional records
/// is not truncation (RFC 2181, section 9).
pub fn write_message(message: &Message, limit: u16, out: &mut Vec<u8>) {
    out.clear();
    let mut encoder = BinEncoder::new(out);
    encoder.set_max_size(limit);
    let written = message.emit(&mut encoder);
    encoder.trim();
    match written.ok().and_then(|()| Header::from_bytes(out).ok()) {
        Some(Header { counts, .. }) => {
            if usize::from(counts.answers) == message.answers.len()
                && usize::from(counts.authorities) == message.authorities.len()
            {
                clear_truncated(out);
            }
        }
        // An upstream's record that hickory reads but cannot write.
        None => {
            let mut failure = message.truncate();
            failure.metadata.truncation = false;
            failure.metadata.response_code = ResponseCode::ServFail;
            *out = failure.to_vec().unwrap_or_default();
        }
    }
}

pub fn is_truncated(message: &[u8]) -> bool {
    message.get(2).is_some_and(|flags| flags & TRUNCATED != 0)
}

pub fn clear_truncated(message: &mut [u8]) {
    if let Some(flags) = message.get_mut(2) {
        *flags &= !TRUNCATED;
    }
}

fn soa(zone: Name) -> Record {
    let mailbox = zone.prepend_label(HOSTMASTER).expect("the name of each of our zones is short");
    let [serial, refresh, retry, expire] = SOA_TIMERS;
    let data = SOA::new(
        zone.clone(),
        mailbox,
        serial.into(),
        refresh.into(),
        retry.into(),
        expire.into(),
        NEGATIVE_TTL,
    );
    Record::from_rdata(zone, NEGATIVE_TTL, RData::SOA(data))
}

/// Points at the question's name, from `offset` on.
fn pointer(offset: usize) -> u16 {
    0xC000 | (HEADER_BYTES + offset) as u16
}

fn put(out: &mut Vec<u8>, words: &[u16]) {
    for word in words {
        out.extend(word.to_be_bytes());
    }
}
