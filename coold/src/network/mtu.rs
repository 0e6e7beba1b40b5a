//! How large a packet the tunnel can carry whole.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket},
    ops::RangeInclusive,
};

use anyhow::{Result, ensure};
use coolmesh_mesh::SharedView;
use coolmesh_schema::enrolment::Enrolment;
use nix::sys::socket::{getsockopt, sockopt::IpMtu};

use super::links::Links;
use crate::settings::Settings;

/// What WireGuard adds to a packet over IPv6, the worse case.
const OVERHEAD: u32 = 80;
const ETHERNET: u32 = 1500;
/// From what the mesh's QUIC needs to jumbo frames.
const USABLE: RangeInclusive<u32> = 1280..=9000;
/// Stands for the default route. It is only looked up: nothing is sent there.
const ELSEWHERE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 9);

/// The network that the tunnel runs over.
pub struct Underlay {
    setting: Option<u32>,
    own: IpAddr,
    seeds: Vec<SocketAddr>,
    view: SharedView,
}

impl Underlay {
    pub fn new(settings: &Settings, enrolment: &Enrolment, view: SharedView) -> Result<Self> {
        let setting = settings.mtu.map(u32::from);
        let (least, most) = USABLE.into_inner();
        ensure!(setting.is_none_or(|mtu| USABLE.contains(&mtu)), "`mtu` must be from {least} to {most}");
        Ok(Self { setting, own: settings.mesh_address()?.ip(), seeds: enrolment.seeds.clone(), view })
    }

    pub async fn tunnel_mtu(&self, links: &Links) -> Result<u32> {
        // Behind one-to-one NAT the advertised address is on no link.
        let own_link = links.mtu_at(self.own).await?.or_else(|| route_mtu(ELSEWHERE));
        let hosts: Vec<_> = self.view.read().hosts().map(|(_, host)| host.mesh_address).collect();
        let routes = hosts.iter().chain(&self.seeds).copied().filter_map(route_mtu);
        Ok(inner(self.setting, routes.chain(own_link)))
    }
}

/// A link's jumbo frames say nothing of the path beyond it, so only the setting goes past Ethernet's size.
fn inner(setting: Option<u32>, found: impl Iterator<Item = u32>) -> u32 {
    setting.unwrap_or_else(|| found.fold(ETHERNET, u32::min).max(*USABLE.start())) - OVERHEAD
}

/// That of the link, the route, or the path as far as the kernel has learned it.
fn route_mtu(to: SocketAddr) -> Option<u32> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    socket.connect(to).ok()?;
    getsockopt(&socket, IpMtu).ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_narrowest_path_decides_unless_the_operator_does() {
        for (setting, found, mtu) in [
            (None, &[][..], 1420),
            (None, &[65536, 1460, 1500], 1380),
            (None, &[9000], 1420),
            (None, &[552], 1200),
            (Some(9000), &[1500], 8920),
        ] {
            assert_eq!(inner(setting, found.iter().copied()), mtu, "{setting:?}, {found:?}");
        }
    }
}
