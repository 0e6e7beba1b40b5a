//! What an operator can set: by flag, else by variable, else in `config.toml`.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    num::{NonZeroU8, NonZeroU16, NonZeroU32},
    path::PathBuf,
};

use anyhow::{Context, Result};
use coolmesh_schema::{
    image::ImageRef,
    names::HostId,
    network::{MESH_PORT, WIREGUARD_PORT, gateway},
};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::{
    data_dir::{self, DataDir, Entry},
    link::{Address, FluxUrl},
    runtime::Capacity,
};

#[derive(Debug, Clone, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The address at which other hosts reach this one [default: found when joining]
    #[arg(long, env = "COOLIFY_COOLD_ADVERTISE", value_name = "IP")]
    pub advertise: Option<IpAddr>,
    /// Serve only the mesh, discovery and DNS, with no Podman and no need for root
    #[arg(long, env = "COOLIFY_COOLD_NO_RUNTIME", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = clap::builder::BoolishValueParser::new())]
    no_runtime: Option<bool>,
    /// The mesh's UDP port [default: 8787]
    #[arg(long, env = "COOLIFY_COOLD_MESH_PORT", value_name = "PORT")]
    pub mesh_port: Option<NonZeroU16>,
    /// WireGuard's UDP port [default: 51820]
    #[arg(long, env = "COOLIFY_COOLD_WIREGUARD_PORT", value_name = "PORT")]
    wireguard_port: Option<NonZeroU16>,
    /// The host's port for HTTP ingress [default: 80]
    #[arg(long, env = "COOLIFY_COOLD_INGRESS_PORT", value_name = "PORT")]
    ingress_port: Option<NonZeroU16>,
    /// The host's port for HTTPS ingress [default: 443]
    #[arg(long, env = "COOLIFY_COOLD_INGRESS_TLS_PORT", value_name = "PORT")]
    ingress_tls_port: Option<NonZeroU16>,
    /// Caddy's image [default: docker.io/library/caddy:2-alpine]
    #[arg(long, env = "COOLIFY_COOLD_INGRESS_IMAGE", value_name = "IMAGE")]
    ingress_image: Option<ImageRef>,
    /// Offer to build images
    #[arg(long, env = "COOLIFY_COOLD_BUILDER", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = clap::builder::BoolishValueParser::new())]
    builder: Option<bool>,
    /// How many builds run at once [default: 1]
    #[arg(long, env = "COOLIFY_COOLD_BUILD_CONCURRENCY", value_name = "N")]
    build_concurrency: Option<NonZeroU8>,
    /// The most memory for one build [default: half of the host's, shared between those that run at once]
    #[arg(long, env = "COOLIFY_COOLD_BUILD_MEMORY_MIB", value_name = "MIB")]
    build_memory_mib: Option<NonZeroU32>,
    /// The most processor time for one build, in thousandths of a core [default: three quarters of the host's]
    #[arg(long, env = "COOLIFY_COOLD_BUILD_CPU_MILLIS", value_name = "N")]
    build_cpu_millis: Option<NonZeroU32>,
    /// Where DNS listens [default: the bridge's gateway, port 53; with --no-runtime, 127.0.0.1:8600]
    #[arg(long, env = "COOLIFY_COOLD_DNS_BIND", value_name = "IP:PORT")]
    dns_bind: Option<SocketAddr>,
    /// Podman's API socket [default: /run/podman/podman.sock]
    #[arg(long, env = "COOLIFY_COOLD_PODMAN_SOCKET", value_name = "PATH")]
    podman_socket: Option<PathBuf>,
    /// Whether other hosts cannot dial this one [default: found out from its peers]
    #[arg(long, env = "COOLIFY_COOLD_BEHIND_NAT", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = clap::builder::BoolishValueParser::new())]
    pub behind_nat: Option<bool>,
    /// The MTU of the path to other hosts [default: that of the route to them]
    #[arg(long, env = "COOLIFY_COOLD_MTU", value_name = "BYTES")]
    pub mtu: Option<u16>,
    /// The resolvers for other zones [default: those in /etc/resolv.conf]
    #[arg(long, env = "COOLIFY_COOLD_DNS_UPSTREAM", value_name = "IP:PORT", value_delimiter = ',')]
    pub dns_upstream: Option<Vec<SocketAddr>>,
    /// Let containers be privileged
    #[arg(long, env = "COOLIFY_COOLD_ALLOW_PRIVILEGED", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = clap::builder::BoolishValueParser::new())]
    pub allow_privileged: Option<bool>,
    /// The capabilities that containers may add
    #[arg(long, env = "COOLIFY_COOLD_ALLOWED_CAPABILITIES", value_name = "NAME", value_delimiter = ',')]
    pub allowed_capabilities: Option<Vec<String>>,
    /// The devices that containers may be given
    #[arg(long, env = "COOLIFY_COOLD_ALLOWED_DEVICES", value_name = "PATH", value_delimiter = ',')]
    pub allowed_devices: Option<Vec<PathBuf>>,
    /// The host's namespaces that containers may share, such as network or pid
    #[arg(long, env = "COOLIFY_COOLD_ALLOWED_HOST_NAMESPACES", value_name = "KIND", value_delimiter = ',')]
    pub allowed_host_namespaces: Option<Vec<String>>,
    /// The host's folders and files that containers may mount, with all that is in them
    #[arg(long, env = "COOLIFY_COOLD_ALLOWED_MOUNT_SOURCES", value_name = "PATH", value_delimiter = ',')]
    pub allowed_mount_sources: Option<Vec<PathBuf>>,
    /// Every Flux to dial [default: those that the control plane names]
    #[arg(long, env = "COOLIFY_COOLD_FLUX_URL", value_name = "URL", value_delimiter = ',')]
    flux_url: Option<Vec<FluxUrl>>,
    /// The certificate of a Flux at an https URL, or of its CA [default: /etc/coolify/flux.pin]
    #[arg(long, env = "COOLIFY_COOLD_FLUX_TLS_PIN_PATH", value_name = "PATH")]
    flux_tls_pin_path: Option<PathBuf>,
    /// The token for Flux [default: in the data folder; with --identity, /etc/coolify/host-jwt]
    #[arg(long, env = "COOLIFY_COOLD_HOST_JWT_PATH", value_name = "PATH")]
    pub host_jwt_path: Option<PathBuf>,
    /// Refuse to run unless this is the id that the host joined with
    #[arg(long, env = "COOLIFY_COOLD_HOST_ID", value_name = "ID")]
    pub host_id: Option<HostId>,
    /// Serve /metrics and /health on this address too, besides the agent's socket
    #[arg(long, env = "COOLIFY_COOLD_METRICS_BIND", value_name = "IP:PORT")]
    pub metrics_bind: Option<SocketAddr>,
    /// The least severe events to log [default: info]
    #[arg(long, env = "COOLIFY_COOLD_LOG_LEVEL", value_name = "LEVEL")]
    log_level: Option<LogLevel>,
    /// How events are written [default: text]
    #[arg(long, env = "COOLIFY_COOLD_LOG_FORMAT", value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

impl Settings {
    /// These settings, with the saved ones filling in what was not given.
    pub fn over_saved(self, dir: &DataDir) -> Result<Self> {
        let path = dir.path(Entry::Settings);
        let text = data_dir::read(&path)?.unwrap_or_default();
        let saved: Self = toml::from_str(&text).with_context(|| format!("cannot use {}", path.display()))?;
        let mut merged = toml::Table::try_from(saved)?;
        merged.extend(toml::Table::try_from(self)?);
        Ok(merged.try_into()?)
    }

    /// Less those that are saved just so. A flag splits a list at commas, which a saved path may hold.
    pub fn beyond_saved(&self, dir: &DataDir) -> Result<Self> {
        let (saved, mut own) =
            (toml::Table::try_from(Self::default().over_saved(dir)?)?, toml::Table::try_from(self)?);
        own.retain(|key, value| saved.get(key) != Some(value));
        Ok(own.try_into()?)
    }

    pub fn save(&self, dir: &DataDir) -> Result<()> {
        data_dir::write(&dir.path(Entry::Settings), toml::to_string(self)?.as_bytes())
    }

    /// The flags that give another process these settings.
    pub fn to_flags(&self) -> Result<Vec<String>> {
        let text = |value: &toml::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let flags = |(key, value): (String, toml::Value)| {
            let values = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
            values
                .iter()
                .map(|value| format!("--{}={}", key.replace('_', "-"), text(value)))
                .collect::<Vec<_>>()
        };
        Ok(toml::Table::try_from(self)?.into_iter().flat_map(flags).collect())
    }

    pub fn has_runtime(&self) -> bool {
        self.no_runtime != Some(true)
    }

    pub fn mesh_address(&self) -> Result<SocketAddr> {
        let ip = self.advertise.context("no address to advertise: set `advertise` in config.toml")?;
        Ok(SocketAddr::new(ip, self.mesh_port()))
    }

    pub fn mesh_port(&self) -> u16 {
        self.mesh_port.map_or(MESH_PORT, NonZeroU16::get)
    }

    pub fn wireguard_port(&self) -> u16 {
        self.wireguard_port.map_or(WIREGUARD_PORT, NonZeroU16::get)
    }

    pub fn ingress_port(&self) -> NonZeroU16 {
        self.ingress_port.unwrap_or(HTTP_PORT)
    }

    pub fn ingress_tls_port(&self) -> NonZeroU16 {
        self.ingress_tls_port.unwrap_or(HTTPS_PORT)
    }

    /// Absent unless this host is a builder.
    pub fn build_capacity(&self) -> Result<Option<Capacity>> {
        if self.builder != Some(true) {
            return Ok(None);
        }
        let concurrency = self.build_concurrency.map_or(1, NonZeroU8::get);
        let given = |value: Option<NonZeroU32>| value.map(|value| u64::from(value.get()));
        let memory = nix::sys::sysinfo::sysinfo()?.ram_total() / 2 / u64::from(concurrency);
        let cores = std::thread::available_parallelism()?.get() as u64;
        Ok(Some(Capacity {
            concurrency: concurrency.into(),
            memory_bytes: given(self.build_memory_mib).map_or(memory, |mib| mib << 20),
            cpu_millis: given(self.build_cpu_millis).unwrap_or(cores * 750),
        }))
    }

    pub fn ingress_image(&self) -> ImageRef {
        self.ingress_image.clone().unwrap_or_else(|| "caddy:2-alpine".parse().expect("a valid reference"))
    }

    pub fn dns_bind(&self, subnet: Ipv4Net) -> SocketAddr {
        let default = if self.has_runtime() { (gateway(subnet), 53) } else { (Ipv4Addr::LOCALHOST, 8600) };
        self.dns_bind.unwrap_or(default.into())
    }

    pub fn podman_socket(&self) -> PathBuf {
        self.podman_socket.clone().unwrap_or_else(|| "/run/podman/podman.sock".into())
    }

    pub fn fluxes(&self) -> Vec<Address> {
        let pin_file = self.flux_tls_pin_path.as_deref().unwrap_or("/etc/coolify/flux.pin".as_ref());
        self.flux_url.iter().flatten().map(|url| Address::given(url, pin_file)).collect()
    }

    pub fn log_level(&self) -> tracing::Level {
        match self.log_level.unwrap_or(LogLevel::Info) {
            LogLevel::Error => tracing::Level::ERROR,
            LogLevel::Warn => tracing::Level::WARN,
            LogLevel::Info => tracing::Level::INFO,
            LogLevel::Debug => tracing::Level::DEBUG,
            LogLevel::Trace => tracing::Level::TRACE,
        }
    }
}

pub const HTTP_PORT: NonZeroU16 = NonZeroU16::new(80).expect("not zero");
pub const HTTPS_PORT: NonZeroU16 = NonZeroU16::new(443).expect("not zero");

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        settings: Settings,
    }

    fn load(file: &str, flags: &[&str]) -> Result<Settings> {
        let temp = tempfile::tempdir().unwrap();
        std::fs::write(temp.path().join("config.toml"), file).unwrap();
        Flags::parse_from([&["coold"], flags].concat()).settings.over_saved(&DataDir::new(temp.path())?)
    }

    #[test]
    fn a_flag_wins_over_the_file_and_the_file_over_the_default() {
        let settings = load("advertise = '192.0.2.7'\nmesh_port = 1\n", &["--mesh-port=2"]).unwrap();
        assert_eq!(settings.mesh_address().unwrap().to_string(), "192.0.2.7:2");
        assert_eq!(settings.wireguard_port(), 51820);
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let clean = load("ingress_port = 8080\n", &[]).unwrap();
        assert_eq!(load("\u{feff}# ours\r\ningress_port = 8080\r\n", &[]).unwrap(), clean);
    }

    #[test]
    fn a_misspelt_key_is_named_with_its_line() {
        let error = format!("{:#}", load("\ningres_port = 80", &[]).unwrap_err());
        assert!(error.contains("line 2") && error.contains("ingres_port"), "{error}");
    }

    #[test]
    fn settings_reach_a_child_process_unchanged() {
        let flags = [
            "--no-runtime",
            "--dns-bind=[::1]:53",
            "--mesh-port=9",
            "--podman-socket=/a b",
            "--log-level=warn",
            "--allowed-mount-sources=/srv,/a b",
        ];
        let given = load("", &flags).unwrap();
        let again = given.to_flags().unwrap();
        assert_eq!(load("", &again.iter().map(String::as_str).collect::<Vec<_>>()).unwrap(), given);
    }
}
