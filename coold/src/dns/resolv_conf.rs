//! The host's own resolvers.

use std::{
    io::ErrorKind,
    net::{IpAddr, SocketAddr, SocketAddrV6},
    path::Path,
};

use coolmesh_schema::primitives::SearchDomain;

pub const PATH: &str = "/etc/resolv.conf";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HostResolvers {
    pub upstreams: Vec<SocketAddr>,
    pub search: Vec<SearchDomain>,
}

impl HostResolvers {
    /// Reads `/etc/resolv.conf`. A host without one has no resolvers.
    pub fn read() -> Self {
        Self::parse(&String::from_utf8_lossy(&contents(PATH.as_ref())))
    }

    pub(super) fn parse(text: &str) -> Self {
        let mut resolvers = Self::default();
        for line in text.trim_start_matches('\u{feff}').split(['\n', '\r']) {
            let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace();
            match (words.next(), words) {
                (Some("nameserver"), mut words) => match words.next().and_then(parse_server) {
                    Some(server) => push_new(&mut resolvers.upstreams, server),
                    None => tracing::warn!("{PATH}: passing over {line:?}, which holds no usable address"),
                },
                // As in the C library, the last of these lines wins.
                (Some(keyword @ ("search" | "domain")), words) => {
                    resolvers.search.clear();
                    let words = words.take(if keyword == "domain" { 1 } else { usize::MAX });
                    for word in words.map(|word| word.trim_end_matches('.')).filter(|word| !word.is_empty()) {
                        match word.parse() {
                            Ok(domain) => push_new(&mut resolvers.search, domain),
                            Err(error) => tracing::warn!("{PATH}: {error}"),
                        }
                    }
                }
                _ => {}
            }
        }
        resolvers
    }
}

pub fn contents(path: &Path) -> Vec<u8> {
    std::fs::read(path).unwrap_or_else(|error| {
        if error.kind() != ErrorKind::NotFound {
            tracing::warn!("cannot read {}, so outside names will not resolve: {error}", path.display());
        }
        Vec::new()
    })
}

fn parse_server(word: &str) -> Option<SocketAddr> {
    let Some((address, scope)) = word.split_once('%') else {
        return Some((word.parse::<IpAddr>().ok()?, 53).into());
    };
    let scope = scope.parse().ok().or_else(|| nix::net::if_::if_nametoindex(scope).ok())?;
    Some(SocketAddrV6::new(address.parse().ok()?, 53, 0, scope).into())
}

fn push_new<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolvers(upstreams: &[&str], search: &[&str]) -> HostResolvers {
        HostResolvers {
            upstreams: upstreams.iter().map(|text| text.parse().unwrap()).collect(),
            search: search.iter().map(|text| text.parse().unwrap()).collect(),
        }
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let expected = resolvers(&["192.0.2.1:53", "[2001:db8::1]:53"], &["corp.example", "vpn.example"]);
        for text in [
            "nameserver 192.0.2.1\nnameserver 2001:db8::1\nsearch corp.example vpn.example\n",
            "\u{feff}nameserver 192.0.2.1\r\nnameserver 2001:db8::1\r\nsearch corp.example. vpn.example",
            "# by hand\n; nameserver 192.0.2.9\n\n  nameserver\t192.0.2.1 # office\noptions ndots:2 edns0\n\
             nameserver 192.0.2.1\nnameserver 2001:db8::1;lab\nsearch corp.example\tvpn.example . # both\n",
        ] {
            assert_eq!(HostResolvers::parse(text), expected, "{text:?}");
        }
    }

    #[test]
    fn the_last_search_or_domain_line_wins() {
        assert_eq!(HostResolvers::parse("search a b\ndomain c d"), resolvers(&[], &["c"]));
        assert_eq!(HostResolvers::parse("domain c\nsearch a b"), resolvers(&[], &["a", "b"]));
        assert_eq!(HostResolvers::parse("domain c\nsearch ."), resolvers(&[], &[]));
    }

    #[test]
    fn a_scope_is_a_number_or_a_link() {
        let text = "nameserver fe80::1%7\nnameserver fe80::2%lo\nnameserver fe80::3%no-such-link";
        assert_eq!(HostResolvers::parse(text), resolvers(&["[fe80::1%7]:53", "[fe80::2%1]:53"], &[]));
    }

    #[test]
    fn a_bad_entry_costs_only_itself() {
        let text = "nameserver\nnameserver dns.example\nnameserver 192.0.2.1\nsearch a$b good";
        assert_eq!(HostResolvers::parse(text), resolvers(&["192.0.2.1:53"], &["good"]));
    }
}
