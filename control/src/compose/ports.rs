//! `ports` and `expose`.

use std::{net::Ipv4Addr, num::NonZeroU16};

use super::{
    reader::{Keys, Reader},
    service::Draft,
    yaml::Node,
};
use crate::model::PublishedPort;

const MAX_PORTS: usize = 256;

struct Mapping {
    /// Absent for one of IPv6.
    address: Option<Ipv4Addr>,
    /// With none, Docker would choose.
    outside: Vec<NonZeroU16>,
    inside: Vec<NonZeroU16>,
    is_udp: bool,
}

pub fn read(reader: &mut Reader, keys: &mut Keys, draft: &mut Draft) {
    for item in reader.items(keys, "expose") {
        let exposed = reader.parse(&item, |text| short(text.trim())).filter(|it| !it.is_udp);
        draft.listens.extend(exposed.and_then(|it| it.inside.first().copied()));
    }
    for item in reader.items(keys, "ports") {
        let mapping =
            if item.is_map() { long(reader, &item) } else { reader.parse(&item, |text| short(text.trim())) };
        if let Some(mapping) = mapping {
            publish(reader, &item, &mapping, draft);
        }
    }
}

fn publish(reader: &mut Reader, node: &Node, mapping: &Mapping, draft: &mut Draft) {
    let Mapping { address, outside, inside, is_udp } = mapping;
    draft.listens.extend(inside.first().filter(|_| !is_udp));
    let address = match address {
        _ if draft.stacked.is_on_host_network => {
            return reader.note(node, "it has no effect on the server's own network");
        }
        _ if outside.is_empty() => {
            return reader.note(node, "with no port of the server named, it is open only within the stack");
        }
        _ if inside.len() != 1 && inside.len() != outside.len() => {
            return reader.refuse(node, "its two ranges differ in length");
        }
        None => return reader.note(node, "it has no effect: ports are published on IPv4"),
        Some(address) => *address,
    };
    for (&host_port, &container_port) in outside.iter().zip(inside) {
        let port = PublishedPort { address, host_port, container_port, is_udp: *is_udp };
        match (host_port.get(), is_udp) {
            (80, false) if address.is_loopback() => {
                return reader.refuse(node, "port 80 is the ingress's; give another");
            }
            (80, false) => {
                draft.web_port = Some(container_port);
                reader.note(node, "port 80 is the ingress's, so the service is given a domain instead");
            }
            (443, _) => {
                reader.note(node, "it has no effect: port 443 is the ingress's, which has the certificates")
            }
            _ if draft.spec.published.len() == MAX_PORTS => {
                return reader.refuse(node, format!("give at most {MAX_PORTS}"));
            }
            _ if draft.spec.published.contains(&port) => {}
            _ => draft.spec.published.push(port),
        }
    }
}

/// `[[ADDRESS:]OUTSIDE:]INSIDE[/PROTOCOL]`.
fn short(text: &str) -> Result<Mapping, String> {
    let (ports, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    let mut parts = ports.rsplitn(3, ':');
    let (inside, outside) = (range(parts.next().unwrap_or_default())?, parts.next());
    let (address, is_udp) = (address(parts.next().unwrap_or_default())?, is_udp(protocol)?);
    let is_left_open = |outside: &&str| outside.is_empty() && ports.matches(':').count() > 1;
    Ok(Mapping {
        address,
        outside: outside.filter(|it| !is_left_open(it)).map_or(Ok(Vec::new()), range)?,
        inside,
        is_udp,
    })
}

fn long(reader: &mut Reader, node: &Node) -> Option<Mapping> {
    let mut keys = reader.keys(node);
    let target = reader.check(node, keys.take("target").ok_or("give its `target`"));
    let outside = reader.with(&mut keys, "published", range).unwrap_or_default();
    let address = reader.with(&mut keys, "host_ip", address).unwrap_or(Some(Ipv4Addr::UNSPECIFIED));
    let is_udp = reader.with(&mut keys, "protocol", is_udp).unwrap_or(false);
    reader.finish(
        keys,
        &[
            ("mode", "a port is opened on the server that has the container"),
            ("name app_protocol", "it is only a description"),
        ],
    );
    Some(Mapping { address, outside, inside: reader.parse(&target?, range)?, is_udp })
}

fn range(text: &str) -> Result<Vec<NonZeroU16>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse::<NonZeroU16>(), last.parse::<NonZeroU16>()) {
        (Ok(first), Ok(last)) if (1..=MAX_PORTS).contains(&(first.get()..=last.get()).len()) => {
            Ok((first.get()..=last.get()).filter_map(NonZeroU16::new).collect())
        }
        _ => Err(format!("give a port from 1 to 65535, or a range of at most {MAX_PORTS}")),
    }
}

fn address(text: &str) -> Result<Option<Ipv4Addr>, &'static str> {
    match text.trim_matches(['[', ']']).parse() {
        _ if text.is_empty() => Ok(Some(Ipv4Addr::UNSPECIFIED)),
        Ok(std::net::IpAddr::V4(address)) => Ok(Some(address)),
        Ok(_) => Ok(None),
        Err(_) => Err("what stands before the ports must be an IP address"),
    }
}

fn is_udp(protocol: &str) -> Result<bool, &'static str> {
    let known = ["tcp", "udp"].iter().position(|name| protocol.eq_ignore_ascii_case(name));
    known.map(|place| place == 1).ok_or("the protocols are tcp and udp")
}
