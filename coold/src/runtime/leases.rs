//! Which container has which address, and which must run again after a reboot.

use std::{collections::BTreeMap, net::Ipv4Addr, time::SystemTime};

use coolmesh_schema::{
    failure::{Failure, FailureKind},
    names::ContainerName,
    network::{container_addresses, ingress_address},
    primitives::RestartPolicy,
};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

/// A freed address rests this long, so that a stale cache or rule cannot lead to its next holder.
const REST_SECS: u64 = 120;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Leases {
    held: BTreeMap<ContainerName, Lease>,
    /// When each address was let go, in Unix seconds.
    freed: BTreeMap<Ipv4Addr, u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Lease {
    address: Ipv4Addr,
    resume: Resume,
}

/// Whether coold, as it starts, starts the container too.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resume {
    No,
    /// It was stopped, and its policy is `always`.
    AfterReboot,
    Yes,
}

impl Resume {
    pub fn once_started(policy: RestartPolicy) -> Self {
        if matches!(policy, RestartPolicy::Always | RestartPolicy::UnlessStopped) {
            Self::Yes
        } else {
            Self::No
        }
    }
}

pub fn unix_now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Leases {
    /// The container's address: the one it has, or one never used, or the one that has rested longest.
    pub fn acquire(&mut self, name: &ContainerName, subnet: Ipv4Net, now: u64) -> Result<Ipv4Addr, Failure> {
        let address = match self.held.get(name) {
            Some(lease) => lease.address,
            None if *name == ContainerName::ingress() => ingress_address(subnet),
            None => container_addresses(subnet)
                .filter(|address| self.held.values().all(|lease| lease.address != *address))
                .min_by_key(|address| self.freed.get(address))
                // A clock that was set far back does not hold the address for ever.
                .filter(|address| self.freed.get(address).is_none_or(|&at| now.abs_diff(at) >= REST_SECS))
                .ok_or_else(|| {
                    let message =
                        format!("every address of {subnet} is in use, or was within {REST_SECS} seconds");
                    Failure::new(FailureKind::Unavailable, message)
                })?,
        };
        self.hold(name, address);
        Ok(address)
    }

    /// Records an address that a container is seen to have.
    pub fn hold(&mut self, name: &ContainerName, address: Ipv4Addr) {
        self.freed.remove(&address);
        self.held.entry(name.clone()).or_insert(Lease { address, resume: Resume::No }).address = address;
    }

    pub fn release(&mut self, name: &ContainerName, now: u64) {
        if let Some(lease) = self.held.remove(name) {
            self.freed.insert(lease.address, now);
        }
    }

    /// Gives what it was before.
    pub fn set_resume(&mut self, name: &ContainerName, resume: Resume) -> Resume {
        self.held.get_mut(name).map_or(Resume::No, |lease| std::mem::replace(&mut lease.resume, resume))
    }

    pub fn note_stop(&mut self, name: &ContainerName, policy: RestartPolicy) {
        if self.set_resume(name, Resume::No) != Resume::No && policy == RestartPolicy::Always {
            self.set_resume(name, Resume::AfterReboot);
        }
    }

    pub fn holders(&self) -> impl Iterator<Item = &ContainerName> {
        self.held.keys()
    }

    pub fn to_resume(&self, has_rebooted: bool) -> Vec<ContainerName> {
        let is_due = |resume| resume == Resume::Yes || (resume == Resume::AfterReboot && has_rebooted);
        self.held.iter().filter(|(_, lease)| is_due(lease.resume)).map(|(name, _)| name.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last octet, in a subnet with room for four containers.
    fn acquire(leases: &mut Leases, name: &str, now: u64) -> Option<u8> {
        leases
            .acquire(&name.parse().unwrap(), "10.210.1.0/29".parse().unwrap(), now)
            .ok()
            .map(|ip| ip.octets()[3])
    }

    #[test]
    fn asking_twice_gives_one_address() {
        let mut leases = Leases::default();
        let got = ["a", "b", "a", "coolify-v5-caddy"].map(|name| acquire(&mut leases, name, 0));
        assert_eq!(got, [3, 4, 3, 2].map(Some));
    }

    #[test]
    fn a_freed_address_is_used_last_and_only_after_its_rest() {
        let mut leases = Leases::default();
        acquire(&mut leases, "a", 0);
        leases.release(&"a".parse().unwrap(), 1000);

        assert_eq!(["b", "c", "d"].map(|name| acquire(&mut leases, name, 1000)), [4, 5, 6].map(Some));
        assert_eq!(acquire(&mut leases, "e", 1000 + REST_SECS - 1), None);
        assert_eq!(acquire(&mut leases, "e", 1000 + REST_SECS), Some(3));
    }
}
