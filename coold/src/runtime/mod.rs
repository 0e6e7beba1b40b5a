//! Everything that needs Podman and root.

mod builder;
mod containers;
mod gate;
mod guarded_pull;
mod images;
mod ingress;
mod leases;
mod logs;
mod observer;
mod own_image;
mod policy;
mod record;
mod sink;
mod spec;
mod transfer;
mod volume_archive;
mod volumes;

use std::{
    net::{Ipv4Addr, TcpListener, UdpSocket},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use coolmesh_schema::{enrolment::Enrolment, primitives::SearchDomain};
use tokio::{sync::OnceCell, task::JoinSet};

pub use self::builder::{Capacity, sandbox};
use self::{
    builder::Builder,
    containers::Containers,
    gate::Gate,
    images::Images,
    ingress::Ingress,
    transfer::{Receiver, Shares},
    volumes::Volumes,
};
use crate::{
    data_dir::{self, DataDir, Entry},
    discovery::Registry,
    network::{self, Network},
    podman::{HostQuirks, Podman, Service, optional},
    process,
    settings::Settings,
};

pub struct Runtime {
    pub images: Images,
    pub shares: Arc<Shares>,
    pub receiver: Receiver,
    /// Only on a host whose settings offer it.
    pub builder: Option<Builder>,
    pub containers: Arc<Containers>,
    pub network: Arc<Network>,
    pub ingress: Ingress,
    pub volumes: Arc<Volumes>,
    podman: Podman,
    storage_path: OnceCell<PathBuf>,
}

impl Runtime {
    /// Brings the host to the state that it last had, with no word from the control plane.
    pub async fn start(
        dir: &DataDir,
        settings: &Settings,
        enrolment: &Enrolment,
        registry: &Arc<Registry>,
        host_search: Vec<SearchDomain>,
        tasks: &mut JoinSet<()>,
    ) -> Result<Arc<Self>> {
        check_host()?;
        let has_rebooted = !network::has_bridge();
        if has_rebooted {
            // Peers must not wait for Podman to learn that nothing serves here.
            registry.withdraw_containers().await;
        }
        let folder = dir.path(Entry::Runtime);
        data_dir::make_dir(&folder)?;
        let service = Service::new(settings.podman_socket(), &folder)?;
        service.ensure().await?;
        let podman = service.podman.clone();

        let network = Network::start(&folder, settings, enrolment, registry.mesh().clone(), &podman).await?;
        let site = spec::Site { subnet: enrolment.subnet, host_search, quirks: HostQuirks::detect()? };
        let gate = Arc::new(Gate::new(settings));
        let volumes = Volumes::new(podman.clone(), gate.clone());
        let containers = Containers::open(
            &folder,
            podman.clone(),
            registry.clone(),
            network.clone(),
            volumes.clone(),
            gate,
            site,
        )?;
        // Even with a full disk the agent must run, for its DNS; the observer tries this again.
        if let Err(error) = containers.refresh_all().await {
            tracing::warn!("cannot publish this host's containers: {error:#}");
        }
        let images = Images::new(podman.clone());
        let ingress = Ingress::open(folder.join("ingress"), settings, containers.clone(), images.clone())?;
        let shares = Shares::open(folder.join("shares"), podman.clone())?;
        let receiver = Receiver { podman: podman.clone(), mesh: registry.mesh().clone() };

        tasks.spawn(shares.clone().serve(registry.mesh().clone()));
        tasks.spawn(network.clone().keep_up());
        tasks.spawn(observer::run(service, containers.clone(), registry.mesh().recoveries()));
        containers.resume(has_rebooted).await;
        let builder = match settings.build_capacity()? {
            Some(capacity) => Some(
                Builder::open(folder.join("builds"), capacity, podman.clone(), containers.clone()).await?,
            ),
            None => None,
        };
        Ok(Arc::new(Self {
            images,
            shares,
            receiver,
            builder,
            containers,
            network,
            ingress,
            volumes,
            podman,
            storage_path: OnceCell::new(),
        }))
    }

    /// For `host.info`.
    pub async fn podman_version(&self) -> Result<String> {
        self.podman.version().await
    }

    /// The folder under which Podman keeps images and volumes, for `host.stats`.
    pub async fn storage_path(&self) -> Result<PathBuf> {
        self.storage_path.get_or_try_init(|| self.podman.storage_path()).await.cloned()
    }
}

/// Fails with all that this host lacks.
pub fn check_host() -> Result<()> {
    let instead = "with --no-runtime it serves discovery and DNS alone";
    ensure!(nix::unistd::geteuid().is_root(), "coold needs root to run containers; {instead}");
    let missing: Vec<_> =
        [("podman", "podman netavark catatonit"), ("nft", "nftables"), ("iptables", "iptables")]
            .into_iter()
            .filter_map(|(program, packages)| process::find(program).is_none().then_some(packages))
            .collect();
    ensure!(
        missing.is_empty(),
        "coold needs these packages to run containers: {}; {instead}",
        missing.join(" ")
    );
    Ok(())
}

/// Fails if a port that the host will need is taken, which would otherwise show only in a deployment.
pub fn check_ports(settings: &Settings) -> Result<()> {
    let any = Ipv4Addr::UNSPECIFIED;
    let taken =
        |what: &str, port: u16, flag: &str| format!("cannot use {what} port {port}; {flag} sets another");
    let (ingress, mesh, tunnel) =
        (settings.ingress_port().get(), settings.mesh_port(), settings.wireguard_port());
    TcpListener::bind((any, ingress)).with_context(|| taken("TCP", ingress, "--ingress-port"))?;
    let tls = settings.ingress_tls_port().get();
    TcpListener::bind((any, tls)).with_context(|| taken("TCP", tls, "--ingress-tls-port"))?;
    UdpSocket::bind((any, mesh)).with_context(|| taken("UDP", mesh, "--mesh-port"))?;
    UdpSocket::bind((any, tunnel)).with_context(|| taken("UDP", tunnel, "--wireguard-port"))?;
    Ok(())
}

/// Takes away all that [`Runtime::start`] and the primitives added to the host, but pulled images and volumes.
pub async fn remove(dir: &DataDir, settings: &Settings) -> Result<()> {
    let folder = dir.path(Entry::Runtime);
    if !folder.exists() {
        return Ok(());
    }
    let service = Service::new(settings.podman_socket(), &folder)?;
    service.ensure().await?;
    // Netavark clears its own rules along with the bridge, when the last container leaves it.
    network::release_bridge().await?;
    for container in service.podman.containers_labelled(record::LABEL).await? {
        optional(service.podman.remove_container(&container.id.parse()?, true).await)?;
    }
    own_image::remove_all(&service.podman).await?;
    network::remove(&folder, &service.podman).await?;
    service.stop().await
}
