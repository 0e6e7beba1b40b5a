//! The flags of `up`, and the record that keeps them from one run to the next.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use clap::value_parser;
use coolmesh_schema::envelope::DEFAULT_SOCKET_PATH;
use serde::{Deserialize, Serialize};

use super::layout::DEFAULT_DATA_DIR;

pub const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;

#[derive(Default, clap::Args)]
#[command(after_help = "Settings are remembered. Once this machine has joined, only --listen can change.")]
pub struct UpArgs {
    /// Where the data, logs and pids live
    #[arg(long, default_value = DEFAULT_DATA_DIR, value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Where the API listens, in plain HTTP [default: 127.0.0.1:8000]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// The address that other hosts reach this one by [default: its address on the default route]
    #[arg(long, value_name = "IPV4")]
    advertise: Option<Ipv4Addr>,
    /// Where apps are served [default: 80, or if that is taken, the first free port from 8080]
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    ingress_port: Option<u16>,
    /// Where apps are served by HTTPS [default: 443, or if that is taken, the first free port from 8443]
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    ingress_tls_port: Option<u16>,
    /// Where hosts reach Flux [default: 6443]
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    flux_port: Option<u16>,
    /// Where hosts join [default: 6444]
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    enrolment_port: Option<u16>,
    /// Where hosts gossip, over UDP [default: 8787]
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    mesh_port: Option<u16>,
    /// Where containers' traffic between hosts arrives, over UDP [default: 51820]
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    wireguard_port: Option<u16>,
    /// Flux's socket [default: /run/coolify/flux.sock]
    #[arg(long, value_name = "PATH")]
    flux_socket: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub listen: SocketAddr,
    pub advertise: Ipv4Addr,
    pub ingress_port: u16,
    pub ingress_tls_port: u16,
    pub flux_port: u16,
    pub enrolment_port: u16,
    pub mesh_port: u16,
    pub wireguard_port: u16,
    pub flux_socket: PathBuf,
}

/// What `up` has done, for its next run and for `down`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub settings: Settings,
    /// The control plane's data was there before `up`, so `down` leaves it.
    pub adopted_control: bool,
    /// Each file that a login was saved to.
    pub logins: Vec<PathBuf>,
}

impl UpArgs {
    /// The flags, over the `saved` settings, over the defaults.
    pub fn settings(
        &self,
        saved: Option<&Settings>,
        own_address: Ipv4Addr,
        is_free: impl Fn(u16) -> bool,
    ) -> anyhow::Result<Settings> {
        let base = saved.cloned().unwrap_or_else(|| Settings {
            listen: (Ipv4Addr::LOCALHOST, 8000).into(),
            advertise: own_address,
            ingress_port: HTTP_PORT,
            ingress_tls_port: HTTPS_PORT,
            flux_port: 6443,
            enrolment_port: 6444,
            mesh_port: 8787,
            wireguard_port: 51820,
            flux_socket: DEFAULT_SOCKET_PATH.into(),
        });
        let mut settings = Settings {
            listen: self.listen.unwrap_or(base.listen),
            advertise: self.advertise.unwrap_or(base.advertise),
            ingress_port: self.ingress_port.unwrap_or(base.ingress_port),
            ingress_tls_port: self.ingress_tls_port.unwrap_or(base.ingress_tls_port),
            flux_port: self.flux_port.unwrap_or(base.flux_port),
            enrolment_port: self.enrolment_port.unwrap_or(base.enrolment_port),
            mesh_port: self.mesh_port.unwrap_or(base.mesh_port),
            wireguard_port: self.wireguard_port.unwrap_or(base.wireguard_port),
            flux_socket: std::path::absolute(self.flux_socket.as_ref().unwrap_or(&base.flux_socket))?,
        };
        let others = [settings.listen.port(), settings.flux_port, settings.enrolment_port];
        let free = |usual: u16, first: u16, flag: &str| {
            let mut candidates =
                [usual].into_iter().chain(first..first + 20).filter(|port| !others.contains(port));
            let taken =
                || format!("ports {usual} and {first} to {} are taken: choose one with {flag}", first + 19);
            candidates.find(|port| is_free(*port)).with_context(taken)
        };
        if saved.is_none() && self.ingress_port.is_none() {
            settings.ingress_port = free(HTTP_PORT, 8080, "--ingress-port")?;
        }
        if saved.is_none() && self.ingress_tls_port.is_none() {
            settings.ingress_tls_port = free(HTTPS_PORT, 8443, "--ingress-tls-port")?;
        }
        settings.check()?;
        Ok(settings)
    }

    pub fn chooses_ingress_port(&self) -> bool {
        self.ingress_port.is_some()
    }
}

impl Settings {
    fn check(&self) -> anyhow::Result<()> {
        ensure!(self.listen.port() != 0, "--listen needs a port other than 0");
        let address = self.advertise;
        ensure!(
            !(address.is_unspecified() || address.is_multicast() || address.is_broadcast()),
            "--advertise {address} is not an address that a host can be reached at"
        );
        let tcp = [
            self.listen.port(),
            self.ingress_port,
            self.ingress_tls_port,
            self.flux_port,
            self.enrolment_port,
        ];
        let repeated = tcp.iter().enumerate().find(|(index, port)| tcp[..*index].contains(port));
        let repeated = repeated.map(|(_, port)| *port);
        match repeated.or(Some(self.mesh_port).filter(|port| *port == self.wireguard_port)) {
            Some(port) => anyhow::bail!("port {port} is given to two listeners"),
            None => Ok(()),
        }
    }

    /// Refuses a change to what this machine, and any other host, was told when it joined.
    pub fn check_unchanged(&self, joined: &Self) -> anyhow::Result<()> {
        let fixed = |settings: &Self| {
            [
                ("--advertise", settings.advertise.to_string()),
                ("--ingress-port", settings.ingress_port.to_string()),
                ("--ingress-tls-port", settings.ingress_tls_port.to_string()),
                ("--flux-port", settings.flux_port.to_string()),
                ("--enrolment-port", settings.enrolment_port.to_string()),
                ("--mesh-port", settings.mesh_port.to_string()),
                ("--wireguard-port", settings.wireguard_port.to_string()),
                ("--flux-socket", settings.flux_socket.display().to_string()),
            ]
        };
        for ((flag, wanted), (_, was)) in fixed(self).into_iter().zip(fixed(joined)) {
            ensure!(
                wanted == was,
                "this machine joined with {flag} {was}; to change that, start afresh with `coolmesh down`"
            );
        }
        Ok(())
    }

    /// Where a listener for hosts binds. With a loopback address advertised, no other host can use it.
    pub fn for_hosts(&self, port: u16) -> SocketAddr {
        (if self.advertise.is_loopback() { self.advertise } else { Ipv4Addr::UNSPECIFIED }, port).into()
    }

    pub fn api_url(&self) -> String {
        let address = match self.listen.ip() {
            IpAddr::V4(address) if address.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(address) if address.is_unspecified() => std::net::Ipv6Addr::LOCALHOST.into(),
            address => address,
        };
        format!("http://{}", SocketAddr::new(address, self.listen.port()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 7);

    #[test]
    fn ingress_moves_off_a_taken_port_80_only_by_default_and_only_once() {
        let port = |args: UpArgs, saved, is_free: fn(u16) -> bool| {
            args.settings(saved, OWN, is_free).map(|settings| settings.ingress_port).ok()
        };
        assert_eq!(port(UpArgs::default(), None, |_| true), Some(80));
        let api_on_8080 = UpArgs { listen: "127.0.0.1:8080".parse().ok(), ..UpArgs::default() };
        assert_eq!(port(api_on_8080, None, |port| port != 80), Some(8081));
        assert_eq!(port(UpArgs::default(), None, |_| false), None);
        assert_eq!(
            port(UpArgs { ingress_port: Some(80), ..UpArgs::default() }, None, |port| port == 443),
            Some(80)
        );

        // On a second run, what holds the port is our own ingress.
        let saved = UpArgs::default().settings(None, OWN, |_| true).unwrap();
        assert_eq!(port(UpArgs::default(), Some(&saved), |_| false), Some(80));
    }

    #[test]
    fn after_joining_only_the_api_may_move() {
        let joined = UpArgs::default().settings(None, OWN, |_| true).unwrap();
        let again = |args: UpArgs| {
            args.settings(Some(&joined), Ipv4Addr::LOCALHOST, |_| true).unwrap().check_unchanged(&joined)
        };
        assert!(again(UpArgs { listen: "0.0.0.0:9000".parse().ok(), ..UpArgs::default() }).is_ok());
        let error = again(UpArgs { flux_port: Some(7000), ..UpArgs::default() }).unwrap_err();
        assert!(error.to_string().contains("--flux-port 6443"), "{error}");
    }

    #[test]
    fn two_listeners_cannot_share_a_port() {
        let error = UpArgs { flux_port: Some(8000), ..UpArgs::default() }.settings(None, OWN, |_| true);
        assert_eq!(error.unwrap_err().to_string(), "port 8000 is given to two listeners");
    }
}
