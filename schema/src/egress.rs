//! Which addresses a URL from a user may lead to.

use std::{net::IpAddr, sync::LazyLock};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// Loopback, private, link-local and reserved networks, and the tunnels that lead to an IPv4 address inside them.
pub static INNER: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let v4 = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.168.0.0/16 \
        198.18.0.0/15 224.0.0.0/3";
    let v6 = "::/3 4000::/2 8000::/1 2001::/32 2002::/16";
    v4.split(' ').chain(v6.split(' ')).map(|text| text.parse().expect("it is a network")).collect()
});

/// The internet, and the networks that an administrator has allowed beside it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Egress {
    pub allowed: Vec<IpNet>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0} is not a public address, and is in none of the installation's allowed_networks")]
pub struct Barred(pub IpAddr);

impl Egress {
    pub fn check(&self, address: IpAddr) -> Result<(), Barred> {
        let address = match address {
            // NAT64 is how a host with only IPv6 reaches the rest.
            IpAddr::V6(address) if address.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
                IpAddr::V4((address.to_bits() as u32).into())
            }
            address => address.to_canonical(),
        };
        let is_in = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&address));
        let is_fine = !is_in(&INNER) || is_in(&self.allowed);
        if is_fine { Ok(()) } else { Err(Barred(address)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inner_address_is_barred_in_every_spelling_unless_it_is_allowed() {
        let passes = |egress: &Egress, text: &str| egress.check(text.parse().unwrap()).is_ok();
        let inner = "127.0.0.1 0.0.0.0 10.1.2.3 172.31.0.1 192.168.1.1 169.254.169.254 100.100.100.200 224.0.0.1 \
            255.255.255.255 :: ::1 fe80::1 fd00:ec2::254 ::ffff:10.1.2.3 ::10.1.2.3 64:ff9b::a01:203 2002:a01:203::";
        assert_eq!(inner.split(' ').find(|it| passes(&Egress::default(), it)), None);
        for public in ["203.0.113.7", "172.32.0.1", "2001:db8::1", "64:ff9b::cb00:7107"] {
            assert!(passes(&Egress::default(), public), "{public}");
        }
        let egress = Egress { allowed: vec!["10.1.0.0/16".parse().unwrap()] };
        assert_eq!(
            ["10.1.2.3", "::ffff:10.1.2.3", "10.2.0.1"].map(|it| passes(&egress, it)),
            [true, true, false]
        );
    }
}
