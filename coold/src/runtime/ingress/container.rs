//! The container that Caddy runs in.

use std::{num::NonZeroU16, path::PathBuf, sync::Arc};

use anyhow::{Result, bail};
use coolmesh_schema::{
    image::ImageRef,
    names::ContainerName,
    network::OPEN_INGRESS_LABEL,
    primitives::{
        ContainersCreate, ContainersDelete, ContainersLogs, ContainersRestart, EnvVar, INGRESS_FILES,
        IngressApply, IngressFormat, PortMapping, PortProtocol, RestartPolicy, Written,
    },
};

use super::{
    admin::{self, Admin},
    config::SOCKET_FOLDER,
    files, image, served,
};
use crate::{
    call::Call,
    podman::{Mount, optional},
    runtime::{containers::Containers, images::Images, own_image, spec},
    settings::{HTTP_PORT, HTTPS_PORT},
    wait,
};

/// The parts of the ingress's folder, and where and how the container has each.
pub const PARTS: [(&str, &str, &str); 4] = [
    ("config", files::MOUNT, "ro"),
    (served::FOLDER, INGRESS_FILES, "ro"),
    ("run", SOCKET_FOLDER, "rw"),
    ("data", "/data", "rw"),
];

pub struct Container {
    pub folder: PathBuf,
    pub image: ImageRef,
    pub port: NonZeroU16,
    pub tls_port: NonZeroU16,
    pub containers: Arc<Containers>,
    pub images: Images,
}

/// Caddy was started, but ended or hangs.
#[derive(Debug, thiserror::Error)]
#[error("it does not answer, and its log ends:\n{0}")]
pub struct Silent(String);

impl Container {
    /// Runs it as this request and today's settings want it, and returns once Caddy answers.
    pub async fn run(&self, apply: &IngressApply, admin: &Admin) -> Result<Written> {
        if !self.is_current(apply).await? {
            let image = image::obtain(&self.images.podman, &self.image).await?;
            let request = self.request(image, apply)?;
            self.await_new_ports(&request).await?;
            self.remove().await?;
            self.containers.create_with(&request, self.mounts()).await?;
        }
        self.start(admin).await
    }

    /// So that a Caddy which serves is not removed for one that cannot start.
    async fn await_new_ports(&self, request: &ContainersCreate) -> Result<()> {
        let Some(found) = self.containers.find(&ContainerName::ingress()).await? else { return Ok(()) };
        let mut new = request.ports.clone();
        new.retain(|port| found.record.ports.iter().all(|held| held.host_port != port.host_port));
        Ok(crate::runtime::containers::ports::await_free(&new).await?)
    }

    /// Starts it as it is.
    pub async fn start(&self, admin: &Admin) -> Result<Written> {
        let written = self.containers.start(&ContainerName::ingress()).await?;
        self.await_answer(admin).await?;
        Ok(written)
    }

    pub async fn restart(&self, admin: &Admin) -> Result<()> {
        self.containers
            .restart(&ContainersRestart { id: ContainerName::ingress(), timeout_seconds: 2 })
            .await?;
        self.await_answer(admin).await
    }

    pub async fn remove(&self) -> Result<()> {
        let request = ContainersDelete { id: ContainerName::ingress(), force: true };
        optional(self.containers.delete(&request).await).map(drop)
    }

    async fn await_answer(&self, admin: &Admin) -> Result<()> {
        let name = ContainerName::ingress();
        if admin.answers().await {
            return Ok(());
        }
        // Podman restarts a Caddy that ends, which shows in the count long before the wait is over.
        let restarts = async || Some(self.containers.find(&name).await.ok()??.inspected.restart_count);
        let before = restarts().await;
        wait::until(admin::LIMIT, async || admin.answers().await || restarts().await > before).await;
        if !admin.answers().await {
            let logs = ContainersLogs::new(name, 5);
            bail!(Silent(self.containers.logs(&logs, &Call::plain()).await?.output));
        }
        Ok(())
    }

    async fn is_current(&self, apply: &IngressApply) -> Result<bool> {
        let Some(found) = self.containers.find(&ContainerName::ingress()).await? else { return Ok(false) };
        let made_from = if own_image::is_made_here(&found.inspected.image_name) {
            found.inspected.image_name.parse()?
        } else {
            self.image.clone()
        };
        Ok(found.record.fingerprint == spec::fingerprint(&self.request(made_from, apply)?)?)
    }

    fn request(&self, image: ImageRef, apply: &IngressApply) -> Result<ContainersCreate> {
        let mut request = ContainersCreate::new(ContainerName::ingress(), image);
        let config = format!("{}/{}", files::MOUNT, files::SAVED);
        request.command = ["caddy", "run", "--config", &config].map(String::from).into();
        request.env = vec![EnvVar::new("XDG_DATA_HOME", "/data")?, EnvVar::new("XDG_CONFIG_HOME", "/data")?];
        // At boot, podman-restart.service would start an `always` container before there is a firewall.
        request.restart_policy = RestartPolicy::UnlessStopped;
        request.labels.insert("io.coolmesh.ingress.image".into(), self.image.to_string());
        for (host_port, container_port) in
            [(self.port, HTTP_PORT)].into_iter().chain(apply.tls.then_some((self.tls_port, HTTPS_PORT)))
        {
            request.ports.push(PortMapping {
                host_ip: "".parse()?,
                host_port,
                container_port,
                protocol: PortProtocol::Tcp,
            });
        }
        if apply.format == IngressFormat::Caddyfile {
            request.networks.push(apply.mesh_network.clone());
            request.labels.insert(OPEN_INGRESS_LABEL.into(), "true".into());
        }
        Ok(request)
    }

    fn mounts(&self) -> Vec<Mount> {
        // `Z` lets the container in where SELinux is on.
        let mount = |(part, destination, mode)| Mount::new(self.folder.join(part), destination, &["Z", mode]);
        PARTS.map(mount).into()
    }
}
