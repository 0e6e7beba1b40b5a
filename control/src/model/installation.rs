//! What administrators set for every team and every control node.

use std::net::IpAddr;

use coolmesh_schema::{egress::Egress, secret::Secret};
use ipnet::IpNet;
use reqwest::Url;
use serde::{Deserialize, Serialize};

use super::{Domain, Email};
use crate::types::BillingPlan;

#[derive(Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct Installation {
    /// Where browsers reach the API, with no final slash.
    pub public_url: Option<String>,
    /// Of audit rows and events.
    pub retention_days: u32,
    /// For each user, on each node.
    pub requests_per_minute: u32,
    pub egress: Egress,
    pub trusted_proxies: Vec<IpNet>,
    pub mailer: Option<Mailer>,
    /// Stacks that ask for a domain are given one below this.
    pub wildcard_domain: Option<super::Route>,
    /// With none, billing is off.
    pub stripe: Option<StripeKeys>,
    pub plans: Vec<BillingPlan>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Mailer {
    pub url: Secret,
    pub from: Email,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StripeKeys {
    pub secret_key: Secret,
    pub webhook_secret: Secret,
}

impl Default for Installation {
    fn default() -> Self {
        Self {
            public_url: None,
            retention_days: 365,
            requests_per_minute: 3000,
            egress: Egress::default(),
            trusted_proxies: Vec::new(),
            mailer: None,
            wildcard_domain: None,
            stripe: None,
            plans: Vec::new(),
        }
    }
}

impl Installation {
    /// That of an `https` public URL.
    pub fn domain(&self) -> Option<Domain> {
        let url = Url::parse(self.public_url.as_ref()?).ok().filter(|url| url.scheme() == "https")?;
        url.domain()?.parse().ok()
    }

    /// Each proxy adds its own peer at the end, so an entry counts only if a trusted one wrote it.
    pub fn client<'a>(&self, peer: IpAddr, forwarded: impl DoubleEndedIterator<Item = &'a str>) -> IpAddr {
        let (mut client, mut hops) = (peer, forwarded.flat_map(|line| line.split(',')).rev());
        while self.trusted_proxies.iter().any(|network| network.contains(&client))
            && let Some(Ok(before)) = hops.next().map(|hop| hop.trim().parse::<IpAddr>())
        {
            client = before.to_canonical();
        }
        client
    }
}

pub fn web_url(text: &str) -> Result<Url, &'static str> {
    let url =
        Url::parse(text).ok().filter(|url| text.len() <= 2048 && matches!(url.scheme(), "http" | "https"));
    url.ok_or("give an http:// or https:// URL of at most 2,048 bytes")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forwarded_address_is_believed_only_from_a_trusted_proxy() {
        let settings =
            Installation { trusted_proxies: vec!["10.0.0.0/8".parse().unwrap()], ..Default::default() };
        let client =
            |peer: &str, line| settings.client(peer.parse().unwrap(), [line].into_iter()).to_string();
        assert_eq!(client("192.0.2.1", "203.0.113.9"), "192.0.2.1");
        assert_eq!(client("10.0.0.1", "198.51.100.1, 203.0.113.9, 10.0.0.2"), "203.0.113.9");
        assert_eq!(client("10.0.0.1", "nonsense"), "10.0.0.1");
    }
}
