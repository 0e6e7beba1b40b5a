//! Links, addresses and routes, by rtnetlink. Every change is safe to repeat.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use ipnet::Ipv4Net;
use nix::errno::Errno;
use rtnetlink::{
    Handle, LinkBridge, LinkUnspec, LinkVeth, LinkWireguard, RouteMessageBuilder,
    packet_route::{
        address::AddressAttribute,
        link::{LinkAttribute, LinkMessage},
        route::{RouteAddress, RouteAttribute, RouteScope},
    },
};
use tokio_util::task::AbortOnDropHandle;

pub struct Links {
    handle: Handle,
    _connection: AbortOnDropHandle<()>,
}

impl Links {
    pub fn open() -> Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection().context("cannot open a netlink socket")?;
        Ok(Self { handle, _connection: AbortOnDropHandle::new(tokio::spawn(connection)) })
    }

    pub async fn index(&self, name: &str) -> Result<Option<u32>> {
        match self.handle.link().get().match_name(name).execute().try_next().await {
            Err(error) if is(&error, Errno::ENODEV) => Ok(None),
            found => {
                Ok(found.with_context(|| format!("cannot look up {name}"))?.map(|link| link.header.index))
            }
        }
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
        let addresses: Vec<_> = self.handle.address().get().execute().try_collect().await?;
        let holder = addresses.iter().find(|it| it.attributes.contains(&AddressAttribute::Address(address)));
        let Some(index) = holder.map(|it| it.header.index) else { return Ok(None) };
        let link = self.handle.link().get().match_index(index).execute().try_next().await?;
        Ok(link.into_iter().flat_map(|link| link.attributes).find_map(|attribute| match attribute {
            LinkAttribute::Mtu(mtu) => Some(mtu),
            _ => None,
        }))
    }

    /// A route into `pool` that goes through none of `ours`.
    pub async fn route_within(&self, pool: Ipv4Net, ours: &[&str]) -> Result<Option<Ipv4Net>> {
        let mut own = Vec::new();
        for name in ours {
            own.extend(self.index(name).await?.map(RouteAttribute::Oif));
        }
        let all = RouteMessageBuilder::<Ipv4Addr>::new().build();
        let routes: Vec<_> = self.handle.route().get(all).execute().try_collect().await?;
        let foreign =
            routes.iter().filter(|route| !route.attributes.iter().any(|attribute| own.contains(attribute)));
        let mut destinations = foreign.flat_map(|route| {
            route.attributes.iter().filter_map(|attribute| match attribute {
                RouteAttribute::Destination(RouteAddress::Inet(ip)) => {
                    Ipv4Net::new(*ip, route.header.destination_prefix_length).ok()
                }
                _ => None,
            })
        });
        Ok(destinations.find(|destination| pool.contains(destination)))
    }

    /// Whether any container engine has a bridge up, by the names that they give them.
    pub async fn has_container_bridge(&self) -> Result<bool> {
        let links: Vec<LinkMessage> = self.handle.link().get().execute().try_collect().await?;
        let is_engines =
            |name: &str| ["podman", "cni-podman", "docker"].iter().any(|start| name.starts_with(start));
        let mut attributes = links.iter().flat_map(|link| &link.attributes);
        Ok(attributes.any(|attribute| matches!(attribute, LinkAttribute::IfName(name) if is_engines(name))))
    }
}

fn is(error: &rtnetlink::Error, errno: Errno) -> bool {
    matches!(error, rtnetlink::Error::NetlinkError(message) if message.raw_code().abs() == errno as i32)
}

fn unless(harmless: Errno, result: Result<(), rtnetlink::Error>) -> Result<(), rtnetlink::Error> {
    result.or_else(|error| if is(&error, harmless) { Ok(()) } else { Err(error) })
}
