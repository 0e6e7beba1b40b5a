//! Reading a query.

use hickory_proto::{
    op::{Edns, Header, Message, MessageType, Metadata, OpCode, Query, ResponseCode},
    rr::{DNSClass, Name, RecordType},
    serialize::binary::BinDecodable,
};

use super::{HEADER_BYTES, MAX_UDP_BYTES, OPT_BYTES};

const MAX_NAME_BYTES: usize = 255;

/// A well-formed query of class IN.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Question {
    pub id: u16,
    pub recursion_desired: bool,
    pub checking_disabled: bool,
    pub name: QuestionName,
    pub record: RecordType,
    pub edns: Option<Extension>,
}

/// What matters to us in a query's OPT record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Extension {
    pub udp_bytes: u16,
    pub dnssec_ok: bool,
}

/// Why a message is not a [`Question`].
#[derive(Debug, PartialEq, Eq)]
pub enum Rejection {
    /// It is too short to answer, or is itself a reply: answering could start a loop.
    Ignore,
    Reply(Box<Message>),
}

impl Question {
    pub fn read(packet: &[u8]) -> Result<Self, Rejection> {
        Self::read_plain(packet).map_or_else(|| Self::read_any(packet), Ok)
    }

    /// Reads one uncompressed question followed by nothing, or by an OPT record without options.
    pub fn read_plain(packet: &[u8]) -> Option<Self> {
        let (header, rest) = packet.split_first_chunk::<HEADER_BYTES>()?;
        let &[id_high, id_low, flags @ 0..=7, more_flags, 0, 1, 0, 0, 0, 0, 0, additionals] = header else {
            return None;
        };
        let (name, rest) = QuestionName::read(rest)?;
        let (&[type_high, type_low, 0, 1], rest) = rest.split_first_chunk()? else { return None };
        let edns = match (additionals, <&[u8; OPT_BYTES]>::try_from(rest)) {
            (0, _) if rest.is_empty() => None,
            (1, Ok(&[0, 0, 41, size_high, size_low, 0, 0, flags, _, 0, 0])) => {
                Some(Extension::new(u16::from_be_bytes([size_high, size_low]), flags & 0x80 != 0))
            }
            _ => return None,
        };
        Some(Self {
            id: u16::from_be_bytes([id_high, id_low]),
            recursion_desired: flags & 0x01 != 0,
            checking_disabled: more_flags & 0x10 != 0,
            name,
            record: u16::from_be_bytes([type_high, type_low]).into(),
            edns,
        })
    }

    pub fn read_any(packet: &[u8]) -> Result<Self, Rejection> {
        let request = match Header::from_bytes(packet.get(..HEADER_BYTES).ok_or(Rejection::Ignore)?) {
            Ok(header) if header.metadata.message_type == MessageType::Query => header.metadata,
            _ => return Err(Rejection::Ignore),
        };
        let reject = |code, query: Option<&Query>, edns: Option<Extension>| {
            let mut reply = Message::response(request.id, request.op_code);
            reply.metadata = Metadata::response_from_request(&request);
            reply.metadata.response_code = code;
            reply.queries.extend(query.cloned());
            reply.edns = edns.map(Extension::ours);
            Rejection::Reply(Box::new(reply))
        };
        if request.op_code != OpCode::Query {
            return Err(reject(ResponseCode::NotImp, None, None));
        }
        let message = Message::from_vec(packet).map_err(|_| reject(ResponseCode::FormErr, None, None))?;
        let edns =
            message.edns.as_ref().map(|edns| Extension::new(edns.max_payload(), edns.flags().dnssec_ok));
        let [query] = message.queries.as_slice() else {
            return Err(reject(ResponseCode::FormErr, None, edns));
        };
        if message.version() != 0 {
            return Err(reject(ResponseCode::BADVERS, Some(query), edns));
        }
        if query.query_class != DNSClass::IN {
            return Err(reject(ResponseCode::Refused, Some(query), edns));
        }
        Ok(Self {
            id: request.id,
            recursion_desired: request.recursion_desired,
            checking_disabled: request.checking_disabled,
            name: QuestionName::new(&query.name).ok_or_else(|| reject(ResponseCode::FormErr, None, edns))?,
            record: query.query_type,
            edns,
        })
    }

    /// How large a reply the asker takes over UDP.
    pub fn udp_limit(&self) -> u16 {
        self.edns.map_or(512, |edns| edns.udp_bytes)
    }

    pub fn dnssec_ok(&self) -> bool {
        self.edns.is_some_and(|edns| edns.dnssec_ok)
    }

    /// A reply that echoes the question, letter case included, and holds no records yet.
    pub fn reply(&self, code: ResponseCode, recursion_available: bool) -> Message {
        let mut reply = Message::response(self.id, OpCode::Query);
        reply.metadata.recursion_desired = self.recursion_desired;
        reply.metadata.recursion_available = recursion_available;
        reply.metadata.checking_disabled = self.checking_disabled;
        reply.metadata.response_code = code;
        reply.queries.push(Query::query(self.name.suffix(0), self.record));
        reply.edns = self.edns.map(Extension::ours);
        reply
    }
}

impl Extension {
    fn new(udp_bytes: u16, dnssec_ok: bool) -> Self {
        Self { udp_bytes: udp_bytes.clamp(512, MAX_UDP_BYTES), dnssec_ok }
    }

    /// The OPT record that we send in turn.
    fn ours(self) -> Edns {
        let mut edns = Edns::new();
        edns.set_max_payload(MAX_UDP_BYTES).set_dnssec_ok(self.dnssec_ok);
        edns
    }
}

/// A name in two spellings, in both of which a label starts at the same offset.
#[derive(Clone, PartialEq, Eq)]
pub struct QuestionName {
    wire: [u8; MAX_NAME_BYTES],
    text: [u8; MAX_NAME_BYTES],
    wire_len: usize,
}

impl QuestionName {
    pub fn new(name: &Name) -> Option<Self> {
        let mut wire = Vec::new();
        for label in name.iter() {
            wire.push(u8::try_from(label.len()).ok()?);
            wire.extend(label);
        }
        wire.push(0);
        Some(Self::read(&wire)?.0)
    }

    fn read(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let mut name = Self { wire: [0; MAX_NAME_BYTES], text: [0; MAX_NAME_BYTES], wire_len: 0 };
        let mut at = 0;
        while let len @ 1.. = usize::from(*bytes.get(at)?) {
            let end = at + 1 + len;
            if len > 63 || end >= MAX_NAME_BYTES {
                return None;
            }
            for (letter, &byte) in name.text[at..].iter_mut().zip(bytes.get(at + 1..end)?) {
                *letter =
                    if byte.is_ascii_graphic() && byte != b'.' { byte.to_ascii_lowercase() } else { b'?' };
            }
            name.text[end - 1] = b'.';
            at = end;
        }
        name.wire_len = at + 1;
        let (wire, rest) = bytes.split_at(name.wire_len);
        name.wire[..wire.len()].copy_from_slice(wire);
        Some((name, rest))
    }

    /// As it was sent, without compression.
    pub fn wire(&self) -> &[u8] {
        &self.wire[..self.wire_len]
    }

    /// In lower case with no final dot. A byte that no name of ours holds, such as a dot inside a
    /// label, reads as `?`.
    pub fn text(&self) -> &str {
        str::from_utf8(&self.text[..self.wire_len.saturating_sub(2)]).expect("only ASCII is stored")
    }

    /// The name from the label at `offset` on.
    pub fn suffix(&self, offset: usize) -> Name {
        Name::from_bytes(&self.wire()[offset..]).expect("the labels were checked when they were read")
    }
}

impl std::fmt::Debug for QuestionName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.wire().escape_ascii())
    }
}
