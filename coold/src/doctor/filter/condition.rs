//! One thing that a rule asks of a packet.

use std::{net::Ipv4Addr, ops::RangeInclusive};

use ipnet::Ipv4Net;

use super::Packet;

#[derive(Debug, Clone)]
pub struct Condition {
    pub field: Field,
    pub is_negated: bool,
    pub any_of: Vec<Pattern>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Field {
    Input,
    Output,
    Source,
    Destination,
    DestinationType,
    Family,
    Protocol,
    Port,
    State,
    Unknown,
}

#[derive(Debug, Clone)]
pub enum Pattern {
    Word(String),
    Prefix(String),
    Range(RangeInclusive<u32>),
}

impl Condition {
    pub const UNKNOWN: Self = Self { field: Field::Unknown, is_negated: false, any_of: Vec::new() };

    pub fn is(field: Field, word: &str) -> Self {
        Self { field, is_negated: false, any_of: vec![Pattern::Word(word.into())] }
    }

    /// None if it cannot be told.
    pub fn holds(&self, packet: &Packet) -> Option<bool> {
        let has_word = |word: &str| self.any_of.iter().any(|pattern| pattern.fits_word(word));
        let has_number = |number: u32| self.any_of.iter().any(|pattern| pattern.fits_number(number));
        let fits = match self.field {
            Field::Input => has_word(packet.input),
            Field::Output => has_word(packet.output.unwrap_or_default()),
            Field::Source => has_number(packet.source?.to_bits()),
            Field::Destination => has_number(packet.destination?.to_bits()),
            Field::DestinationType => has_word(if packet.output.is_none() { "local" } else { "unicast" }),
            Field::Family => has_word("ipv4"),
            Field::Protocol => has_word(packet.protocol),
            Field::Port => has_number(packet.port.into()),
            Field::State => packet.states.iter().any(|state| has_word(state)),
            Field::Unknown => return None,
        };
        Some(fits != self.is_negated)
    }
}

impl Pattern {
    /// A number, an address, a CIDR, or a name that may end in the tool's wildcard.
    pub fn parse(text: &str, wildcard: char) -> Self {
        if let Ok(number) = text.parse() {
            Self::Range(number..=number)
        } else if let Ok(net) = text.parse().or_else(|_| text.parse::<Ipv4Addr>().map(Ipv4Net::from)) {
            Self::Range(net.network().to_bits()..=net.broadcast().to_bits())
        } else {
            text.strip_suffix(wildcard)
                .map_or_else(|| Self::Word(text.into()), |start| Self::Prefix(start.into()))
        }
    }

    pub fn between(first: Self, last: Self) -> Option<Self> {
        let (Self::Range(first), Self::Range(last)) = (first, last) else { return None };
        Some(Self::Range(*first.start()..=*last.end()))
    }

    fn fits_word(&self, word: &str) -> bool {
        match self {
            Self::Word(whole) => word.eq_ignore_ascii_case(whole),
            Self::Prefix(start) => word.starts_with(start),
            Self::Range(_) => false,
        }
    }

    fn fits_number(&self, number: u32) -> bool {
        matches!(self, Self::Range(range) if range.contains(&number))
    }
}
