//! A cluster's container addresses, and how they are shared out among its hosts.

use std::{net::Ipv4Addr, ops::RangeInclusive};

use ipnet::Ipv4Net;

use crate::primitives::FieldError;

pub const DEFAULT_POOL: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 210, 0, 0), 16);
pub const DEFAULT_SUBNET_PREFIX: u8 = 24;

const SUBNET_PREFIXES: RangeInclusive<u8> = 16..=28;
const PRIVATE: [&str; 4] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"];

/// Whether `pool` can be cut into subnets of this size.
pub fn check(pool: Ipv4Net, subnet_prefix: u8) -> Result<(), FieldError> {
    let refuse = |field: &str, problem| Err(FieldError { field: field.into(), problem });
    let is_private =
        PRIVATE.iter().any(|range| range.parse().is_ok_and(|range: Ipv4Net| range.contains(&pool)));
    if pool != pool.trunc() || !is_private {
        refuse("pool", format!("give a whole network inside one of {}", PRIVATE.join(", ")))
    } else if !SUBNET_PREFIXES.contains(&subnet_prefix) {
        refuse("subnet_prefix", format!("give {} to {}", SUBNET_PREFIXES.start(), SUBNET_PREFIXES.end()))
    } else if subnet_prefix < pool.prefix_len() {
        refuse("subnet_prefix", format!("a /{subnet_prefix} does not fit in {pool}"))
    } else {
        Ok(())
    }
}
