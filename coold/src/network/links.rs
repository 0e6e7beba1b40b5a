//! Links, addresses and routes, by rtnetlink. Every change is safe to repeat.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};
use futures_util::{TryStream, TryStreamExt};
use ipnet::Ipv4Net;
use nix::errno::Errno;
use rtnetlink::{
    Handle, LinkBridge, LinkGetRequest, LinkUnspec, LinkVeth, LinkWireguard, RouteMessageBuilder,
    packet_route::{
        address::AddressAttribute,
        link::{LinkAttribute, LinkFlags, LinkMessage},
        route::{RouteAddress, RouteAttribute, RouteMessage, RouteScope},
    },
};
use tokio_util::task::AbortOnDropHandle;

use super::routes::Route;

#[derive(Debug, Default)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub alias: String,
    is_up: bool,
    mtu: Option<u32>,
    mac: Vec<u8>,
    bridge: Option<u32>,
    /// The other end of a veth pair, and the id of its namespace if that is not ours.
    peer: Option<u32>,
    peer_namespace: Option<i32>,
}

impl From<LinkMessage> for Link {
    fn from(message: LinkMessage) -> Self {
        let is_up = message.header.flags.contains(LinkFlags::Up);
        let mut link = Self { index: message.header.index, is_up, ..Self::default() };
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name = name,
                LinkAttribute::IfAlias(alias) => link.alias = alias,
                LinkAttribute::Mtu(mtu) => link.mtu = Some(mtu),
                LinkAttribute::Address(mac) => link.mac = mac,
                LinkAttribute::Controller(index) => link.bridge = Some(index),
                LinkAttribute::Link(index) => link.peer = Some(index),
                LinkAttribute::LinkNetNsId(id) => link.peer_namespace = Some(id),
                _ => {}
            }
        }
        link
    }
}

pub struct Links {
    handle: Handle,
    _connection: AbortOnDropHandle<()>,
}

impl Links {
    pub fn open() -> Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection().context("cannot open a netlink socket")?;
        Ok(Self { handle, _connection: AbortOnDropHandle::new(tokio::spawn(connection)) })
    }

    /// A socket serves one list at a time, and refuses a second with EBUSY, so each has its own.
    async fn list<S: TryStream<Error = rtnetlink::Error>>(
        what: &str,
        ask: impl FnOnce(&Handle) -> S,
    ) -> Result<Vec<S::Ok>> {
        let own = Self::open()?;
        ask(&own.handle).try_collect().await.with_context(|| format!("cannot list the {what}"))
    }

    pub async fn all(&self) -> Result<Vec<Link>> {
        Self::list("links", |handle| handle.link().get().execute().map_ok(Link::from)).await
    }

    pub async fn ports_of(&self, bridge: &str) -> Result<Vec<Link>> {
        let all = self.all().await?;
        let Some(bridge) = all.iter().find(|link| link.name == bridge).map(|link| link.index) else {
            return Ok(Vec::new());
        };
        Ok(all.into_iter().filter(|link| link.bridge == Some(bridge)).collect())
    }

    pub async fn index(&self, name: &str) -> Result<Option<u32>> {
        Ok(self.named(name).await?.map(|link| link.index))
    }

    pub async fn is_up(&self, name: &str) -> Result<bool> {
        Ok(self.named(name).await?.is_some_and(|link| link.is_up))
    }

    /// The MAC of a veth's other end, if that is in another namespace.
    pub async fn peer_mac(&self, link: &Link) -> Result<Option<Vec<u8>>> {
        let Some((peer, namespace)) = link.peer.zip(link.peer_namespace) else { return Ok(None) };
        let mut request = self.handle.link().get().match_index(peer);
        request.message_mut().attributes.push(LinkAttribute::IfNetnsId(namespace));
        match one(request).await {
            // The namespace has just gone.
            Err(error) if is(&error, Errno::EINVAL) => Ok(None),
            found => Ok(found
                .with_context(|| format!("cannot look up the peer of {}", link.name))?
                .map(|it| it.mac)),
        }
    }

    pub async fn set_alias(&self, link: &Link, alias: String) -> Result<()> {
        let set = self.handle.link().set(LinkUnspec::new_with_index(link.index).alias(alias).build());
        unless(Errno::ENODEV, set.execute().await).with_context(|| format!("cannot label {}", link.name))
    }

    async fn named(&self, name: &str) -> Result<Option<Link>> {
        one(self.handle.link().get().match_name(name)).await.with_context(|| format!("cannot look up {name}"))
    }

    async fn require(&self, name: &str) -> Result<u32> {
        self.index(name).await?.with_context(|| format!("there is no link {name}"))
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        let Some(index) = self.index(name).await? else { return Ok(()) };
        unless(Errno::ENODEV, self.handle.link().del(index).execute().await)
            .with_context(|| format!("cannot remove {name}"))
    }

    /// Left to itself, a bridge takes a port's MAC, which changes as containers come and go.
    pub async fn ensure_bridge(&self, name: &str, address: Ipv4Net, mac: [u8; 6], mtu: u32) -> Result<()> {
        let bridge = || LinkBridge::new(name).nf_call_iptables(true).nf_call_ip6tables(true).mtu(mtu).up();
        let made = unless(Errno::EEXIST, self.handle.link().add(bridge().build()).execute().await);
        made.with_context(|| format!("cannot make {name}"))?;
        self.handle.link().change(bridge().address(mac.into()).build()).execute().await?;
        let index = self.require(name).await?;
        let add = self.handle.address().add(index, address.addr().into(), address.prefix_len());
        unless(Errno::EEXIST, add.execute().await).with_context(|| format!("cannot give {name} its address"))
    }

    pub async fn ensure_idle_port(&self, bridge: &str, [port, peer]: [&str; 2], mtu: u32) -> Result<()> {
        let made =
            unless(Errno::EEXIST, self.handle.link().add(LinkVeth::new(port, peer).build()).execute().await);
        made.with_context(|| format!("cannot make {port}"))?;
        let attached = LinkUnspec::new_with_name(port).mtu(mtu).controller(self.require(bridge).await?);
        Ok(self.handle.link().set(attached.build()).execute().await?)
    }

    /// False if the kernel has no WireGuard.
    pub async fn add_wireguard(&self, name: &str) -> Result<bool> {
        match self.handle.link().add(LinkWireguard::new(name).build()).execute().await {
            Err(error) if is(&error, Errno::EOPNOTSUPP) => Ok(false),
            made => made.map(|()| true).with_context(|| format!("cannot make {name}")),
        }
    }

    /// Brings a link up, and sends all of `to` through it, but for more specific routes.
    pub async fn route_through(&self, name: &str, mtu: u32, to: Ipv4Net, source: Ipv4Addr) -> Result<()> {
        let index = self.require(name).await?;
        self.handle.link().set(LinkUnspec::new_with_index(index).mtu(mtu).up().build()).execute().await?;
        let route = RouteMessageBuilder::<Ipv4Addr>::new()
            .destination_prefix(to.network(), to.prefix_len())
            .output_interface(index)
            .pref_source(source)
            .scope(RouteScope::Link);
        let added = unless(Errno::EEXIST, self.handle.route().add(route.build()).execute().await);
        added.with_context(|| format!("cannot route {to} through {name}"))
    }

    /// The MTU of the link that has this address.
    pub async fn mtu_at(&self, address: IpAddr) -> Result<Option<u32>> {
        let addresses = Self::list("addresses", |handle| handle.address().get().execute()).await?;
        let holder = addresses.iter().find(|it| it.attributes.contains(&AddressAttribute::Address(address)));
        let Some(index) = holder.map(|it| it.header.index) else { return Ok(None) };
        Ok(one(self.handle.link().get().match_index(index)).await?.and_then(|link| link.mtu))
    }

    /// Those of every table, and so the host's own addresses too.
    pub async fn routes(&self) -> Result<Vec<Route>> {
        let links = self.all().await?;
        let describe = |message: RouteMessage| {
            let (mut to, mut link) = (Ipv4Addr::UNSPECIFIED, None);
            for attribute in message.attributes {
                match attribute {
                    RouteAttribute::Destination(RouteAddress::Inet(address)) => to = address,
                    RouteAttribute::Oif(index) => link = links.iter().find(|link| link.index == index),
                    _ => {}
                }
            }
            let to = Ipv4Net::new(to, message.header.destination_prefix_length).ok()?;
            Some(Route { to, link: link.map_or("no link", |link| &link.name).into() })
        };
        let any = RouteMessageBuilder::<Ipv4Addr>::new().build();
        let all = Self::list("routes", |handle| handle.route().get(any).execute()).await?;
        Ok(all.into_iter().filter_map(describe).collect())
    }
}

async fn one(request: LinkGetRequest) -> Result<Option<Link>, rtnetlink::Error> {
    match request.execute().try_next().await {
        Err(error) if is(&error, Errno::ENODEV) => Ok(None),
        found => Ok(found?.map(Link::from)),
    }
}

fn is(error: &rtnetlink::Error, errno: Errno) -> bool {
    matches!(error, rtnetlink::Error::NetlinkError(message) if message.raw_code().abs() == errno as i32)
}

fn unless(harmless: Errno, result: Result<(), rtnetlink::Error>) -> Result<(), rtnetlink::Error> {
    result.or_else(|error| if is(&error, harmless) { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn lists_that_are_asked_for_at_once_are_all_given() {
        let links = Links::open().unwrap();
        for _ in 0..20 {
            let (all, routes, mtu) =
                tokio::try_join!(links.all(), links.routes(), links.mtu_at(Ipv4Addr::LOCALHOST.into()))
                    .unwrap();
            assert!(
                all.iter().any(|it| it.name == "lo")
                    && routes.iter().any(|it| it.link == "lo")
                    && mtu.is_some()
            );
        }
    }
}
