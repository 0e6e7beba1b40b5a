//! Caddy, in a container that coold manages.

mod image;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    image::ImageRef,
    names::ContainerName,
    primitives::{
        ContainersCreate, ContainersDelete, ContainersLogs, EnvVar, IngressApply, PortMapping, PortProtocol,
        RestartPolicy, Written,
    },
};
pub use image::remove_made_images;
use serde_json::{Map, Value, json};
use tokio::sync::Mutex;

use super::{containers::Containers, images::Images, spec};
use crate::{
    data_dir::{self, SocketPath},
    local::unix_client,
    podman::{Mount, optional},
    settings::{HTTP_PORT, Settings},
    wait,
};

const ADMIN_LIMIT: Duration = Duration::from_secs(30);
const CONFIG_FILE: &str = "caddy.json";

pub struct Ingress {
    folder: PathBuf,
    image: ImageRef,
    port: std::num::NonZeroU16,
    containers: Arc<Containers>,
    images: Images,
    turn: Mutex<()>,
}

impl Ingress {
    pub fn open(
        folder: PathBuf,
        settings: &Settings,
        containers: Arc<Containers>,
        images: Images,
    ) -> Result<Self> {
        for part in ["config", "run", "data"] {
            data_dir::make_dir(&folder.join(part))?;
        }
        let (image, port) = (settings.ingress_image(), settings.ingress_port());
        Ok(Self { folder, image, port, containers, images, turn: Mutex::new(()) })
    }

    pub async fn apply(&self, request: &IngressApply) -> Result<Written> {
        let _turn = self.turn.lock().await;
        let config = with_admin(serde_json::from_str(&request.config)?);
        // The file holds only what Caddy has accepted, so that Caddy can always start from it.
        let file = self.folder.join("config").join(CONFIG_FILE);
        if !file.exists() {
            data_dir::write(&file, with_admin(Map::new()).as_bytes())?;
        }
        let admin = Admin::new(&self.folder)?;
        let written = self.run(&admin).await.context("cannot start Caddy ingress")?;
        // Caddy itself passes over a configuration that it already runs.
        admin.load(config.clone()).await.context("cannot reload Caddy ingress")?;
        if data_dir::read(&file)?.as_ref() != Some(&config) {
            data_dir::write(&file, config.as_bytes())?;
        }
        Ok(written)
    }

    pub async fn stop(&self) -> Result<Written> {
        let _turn = self.turn.lock().await;
        self.remove_container().await?;
        data_dir::remove(&self.folder.join("config").join(CONFIG_FILE))?;
        Ok(Written {
            output: String::new(),
            position: self.containers.settle(&ContainerName::ingress()).await?,
        })
    }

    async fn run(&self, admin: &Admin) -> Result<Written> {
        let name = ContainerName::ingress();
        if !self.is_current().await? {
            let image = image::obtain(&self.images.0, &self.image).await?;
            self.remove_container().await?;
            self.containers.create_with(&self.request(image)?, self.mounts()).await?;
        }
        let written = self.containers.start(&name).await?;
        if !wait::until(ADMIN_LIMIT, || admin.answers()).await {
            let logs = ContainersLogs { id: name, tail: 5, stdout: true, stderr: true, timestamps: false };
            bail!(
                "it does not answer, and its log ends:\n{}",
                self.containers.logs(&logs, &crate::call::Call::plain()).await?.output
            );
        }
        Ok(written)
    }

    /// Whether the container exists, and was made with today's settings.
    async fn is_current(&self) -> Result<bool> {
        let Some(found) = self.containers.find(&ContainerName::ingress()).await? else { return Ok(false) };
        let made_from = if image::is_made_here(&found.inspected.image_name) {
            found.inspected.image_name.parse()?
        } else {
            self.image.clone()
        };
        Ok(found.record.fingerprint == spec::fingerprint(&self.request(made_from)?)?)
    }

    async fn remove_container(&self) -> Result<()> {
        let request = ContainersDelete { id: ContainerName::ingress(), force: true };
        optional(self.containers.delete(&request).await).map(drop)
    }

    fn request(&self, image: ImageRef) -> Result<ContainersCreate> {
        let mut request = ContainersCreate::new(ContainerName::ingress(), image);
        request.command =
            ["caddy", "run", "--config", &format!("/etc/caddy/{CONFIG_FILE}")].map(String::from).into();
        request.env = vec![EnvVar::new("XDG_DATA_HOME", "/data")?, EnvVar::new("XDG_CONFIG_HOME", "/data")?];
        // At boot, podman-restart.service would start an `always` container before there is a firewall.
        request.restart_policy = RestartPolicy::UnlessStopped;
        request.labels.insert("io.coolmesh.ingress.image".into(), self.image.to_string());
        request.ports.push(PortMapping {
            host_ip: "".parse()?,
            host_port: self.port,
            container_port: HTTP_PORT,
            protocol: PortProtocol::Tcp,
        });
        Ok(request)
    }

    fn mounts(&self) -> Vec<Mount> {
        [("config", "/etc/caddy", "ro"), ("run", "/run/caddy", "rw"), ("data", "/data", "rw")]
            .map(|(part, destination, mode)| Mount {
                source: self.folder.join(part),
                destination,
                // `Z` lets the container in where SELinux is on.
                options: vec!["rbind", "Z", mode],
            })
            .into()
    }
}

/// The configuration, with the admin API on a socket that only this host can reach.
fn with_admin(mut config: Map<String, Value>) -> String {
    let admin = json!({"listen": "unix//run/caddy/admin.sock", "origins": ["localhost"], "config": {"persist": false}});
    config.insert("admin".into(), admin);
    Value::Object(config).to_string()
}

/// Caddy's admin API.
struct Admin {
    http: reqwest::Client,
    _socket: SocketPath,
}

impl Admin {
    fn new(folder: &std::path::Path) -> Result<Self> {
        let socket = SocketPath::new(&folder.join("run"), "admin.sock")?;
        Ok(Self { http: unix_client(socket.get())?, _socket: socket })
    }

    async fn answers(&self) -> bool {
        self.http.get("http://localhost/config/admin").timeout(ADMIN_LIMIT).send().await.is_ok()
    }

    async fn load(&self, config: String) -> Result<()> {
        let request = self.http.post("http://localhost/load").header("content-type", "application/json");
        let response = request.body(config).timeout(ADMIN_LIMIT).send().await?;
        if response.status().is_success() {
            return Ok(());
        }
        let refusal: Value = response.json().await?;
        Err(Failure::new(FailureKind::Invalid, refusal["error"].as_str().unwrap_or("Caddy refused it"))
            .into())
    }
}
