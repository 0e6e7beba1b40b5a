//! A cluster's authority, and what it has given to each host.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use coolmesh_schema::{
    enrolment::Enrolment,
    eviction::Eviction,
    names::{HostId, Region},
    pki::{self, Authority, Csr, HostBinding},
    pool,
    secret::Secret,
};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

const MAX_SEEDS: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct Ledger {
    authority: Authority,
    pool: Ipv4Net,
    subnet_prefix: u8,
    /// Oldest first.
    hosts: Vec<Host>,
}

#[derive(Serialize, Deserialize)]
struct Host {
    id: HostId,
    /// Kept so that a renewal certifies the key that signed the host's rows.
    key: Secret,
    subnet: Ipv4Net,
    address: SocketAddr,
    region: Region,
    is_evicted: bool,
}

/// All that a host needs in order to join the mesh. Its enrolment names no Flux and has no token.
#[derive(Serialize, Deserialize)]
pub struct Identity {
    pub key: Secret,
    pub address: SocketAddr,
    pub enrolment: Enrolment,
}

impl Ledger {
    pub fn new(pool: Ipv4Net, subnet_prefix: u8, now: OffsetDateTime) -> Result<Self> {
        pool::check(pool, subnet_prefix)?;
        Ok(Self {
            authority: Authority::generate("coolmesh cluster", now)?,
            pool,
            subnet_prefix,
            hosts: Vec::new(),
        })
    }

    pub fn issue(
        &mut self,
        id: HostId,
        address: SocketAddr,
        region: Option<Region>,
        now: OffsetDateTime,
    ) -> Result<Identity> {
        let ip = address.ip();
        ensure!(!ip.is_unspecified() && !ip.is_multicast(), "other hosts cannot dial the address {ip}");
        let others = self.hosts.iter().filter(|other| other.id != id && !other.is_evicted);
        let seeds = others.map(|other| other.address).take(MAX_SEEDS).collect();
        let index =
            self.hosts.iter().position(|host| host.id == id).map_or_else(|| self.add(&id, address), Ok)?;

        let host = &mut self.hosts[index];
        ensure!(!host.is_evicted, "{id} was evicted, and that id can never join again");
        host.address = address;
        host.region = region.unwrap_or(host.region.clone());
        let csr = Csr::parse(&pki::signing_request(&host.key)?)?;
        let enrolment = Enrolment {
            name: id.to_string(),
            host_id: id.clone(),
            region: host.region.clone(),
            pool: self.pool,
            subnet: host.subnet,
            ca: self.authority.certificate().into(),
            certificate: self.authority.issue_host(&csr, &HostBinding { id, subnet: host.subnet }, now)?,
            seeds,
            jwt: String::new().into(),
            flux: Vec::new(),
            listeners: Vec::new(),
            flux_ca: String::new(),
        };
        Ok(Identity { key: host.key.clone(), address, enrolment })
    }

    /// Its subnet is not given out again: its certificate still claims it.
    pub fn evict(&mut self, id: HostId) -> Result<Eviction> {
        let host = self.hosts.iter_mut().find(|host| host.id == id);
        host.with_context(|| format!("this cluster has no host {id}"))?.is_evicted = true;
        Ok(Eviction::sign(&self.authority, id)?)
    }

    fn add(&mut self, id: &HostId, address: SocketAddr) -> Result<usize> {
        let (pool, prefix, index) = (self.pool, self.subnet_prefix, self.hosts.len());
        let subnet = pool
            .subnets(prefix)?
            .nth(index)
            .with_context(|| format!("the pool {pool} has no /{prefix} left"))?;
        let (key, region) = (pki::generate_host_key()?, "default".parse()?);
        self.hosts.push(Host { id: id.clone(), key, subnet, address, region, is_evicted: false });
        Ok(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: OffsetDateTime = OffsetDateTime::UNIX_EPOCH.saturating_add(time::Duration::days(20_000));

    fn issue(ledger: &mut Ledger, id: &str, last: u8, region: Option<&str>) -> Result<Identity> {
        let region = region.map(|name| name.parse().unwrap());
        ledger.issue(id.parse().unwrap(), ([192, 0, 2, last], 8787).into(), region, NOW)
    }

    #[test]
    fn a_renewal_keeps_the_key_subnet_and_region_and_learns_of_newer_hosts() {
        let mut ledger = Ledger::new(pool::DEFAULT_POOL, 24, NOW).unwrap();
        let first = issue(&mut ledger, "a", 1, Some("eu")).unwrap();
        let second = issue(&mut ledger, "b", 2, None).unwrap();
        let again = issue(&mut ledger, "a", 1, None).unwrap();

        assert_eq!((&again.key, again.enrolment.subnet), (&first.key, first.enrolment.subnet));
        assert_eq!((again.enrolment.region.as_str(), again.enrolment.seeds), ("eu", vec![second.address]));
        assert_eq!(second.enrolment.subnet.to_string(), "10.210.1.0/24");
    }

    #[test]
    fn an_evicted_host_gets_nothing_more_and_keeps_its_subnet_from_others() {
        let mut ledger = Ledger::new("10.9.0.0/24".parse().unwrap(), 25, NOW).unwrap();
        issue(&mut ledger, "a", 1, None).unwrap();
        ledger.evict("a".parse().unwrap()).unwrap();
        let refusal = |ledger: &mut Ledger, id| issue(ledger, id, 3, None).err().unwrap().to_string();

        assert!(refusal(&mut ledger, "a").contains("evicted"));
        assert!(issue(&mut ledger, "b", 2, None).unwrap().enrolment.seeds.is_empty());
        assert_eq!(refusal(&mut ledger, "c"), "the pool 10.9.0.0/24 has no /25 left");
    }
}
