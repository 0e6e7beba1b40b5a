//! Stopping, starting and configuring the programs on a node, while the node itself stays on.

use std::{fs, io, os::unix::fs::DirBuilderExt, process::Stdio};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    Lab,
    cluster::{self, Service},
    node::{COOLD_DATA, Node},
    state::{CONTROL, Role},
};

impl Lab {
    /// Starts one of the control node's programs, unless it runs, and returns once it answers.
    pub fn start(&self, service: Service) -> Result<()> {
        self.with_node(CONTROL, |control| cluster::start(control, service))
    }

    /// Sends it the signal, and returns once it has ended.
    pub fn stop(&self, service: Service, signal: Signal) -> Result<()> {
        self.stop_daemon(CONTROL, service.name(), signal)
    }

    /// Its pid, as seen outside the lab, while it runs.
    pub fn pid(&self, service: Service) -> Result<Option<i32>> {
        self.with_node(CONTROL, |control| Ok(control.daemon(service.name()).map(|found| found.pid)))
    }

    /// Starts any program in the background, unless one of this name runs. The lab keeps its log.
    pub fn start_daemon(&self, node: &str, name: &str, words: &[&str]) -> Result<()> {
        self.with_node(node, |node| node.start_daemon(name, words, Stdio::null()))
    }

    pub fn stop_daemon(&self, node: &str, name: &str, signal: Signal) -> Result<()> {
        self.with_node(node, |node| node.daemon(name).map_or(Ok(()), |found| found.end(signal)))
    }

    /// Freezes `coolmesh serve` on a control node, or coold on a host, until [`Lab::resume`].
    pub fn pause(&self, node: &str) -> Result<()> {
        self.signal(node, Signal::SIGSTOP)
    }

    pub fn resume(&self, node: &str) -> Result<()> {
        self.signal(node, Signal::SIGCONT)
    }

    fn signal(&self, name: &str, signal: Signal) -> Result<()> {
        self.with_node(name, |node| {
            let found = node.daemon(Service::ControlPlane.name()).or_else(|| node.coold());
            let found =
                found.with_context(|| format!("neither the control plane nor coold runs on {name}"))?;
            Ok(kill(Pid::from_raw(found.pid), signal)?)
        })
    }

    /// Signals coold alone, and returns once it has ended.
    pub fn stop_coold(&self, host: &str, signal: Signal) -> Result<()> {
        self.with_host(host, |host| {
            host.coold().with_context(|| format!("coold does not run on {}", host.name()))?.end(signal)
        })?;
        self.manifest().map(drop)
    }

    /// Returns once it answers through the lab's Flux, if that runs and can be reached.
    pub fn start_coold(&self, host: &str) -> Result<()> {
        self.with_host(host, |host| {
            cluster::start_agent(host)?;
            cluster::await_connected(host)
        })?;
        self.manifest().map(drop)
    }

    pub fn restart_coold(&self, host: &str, signal: Signal) -> Result<()> {
        self.stop_coold(host, signal)?;
        self.start_coold(host)
    }

    /// Gives whatever starts on the node from now on these variables, each as `NAME=value`.
    pub fn set_variables(&self, node: &str, variables: &[&str]) -> Result<()> {
        self.with_node(node, |node| {
            Ok(fs::write(node.dir().join(crate::node::VARIABLES), variables.join("\n"))?)
        })
    }

    /// Sets these keys in the host's `config.toml`, which coold reads as it starts.
    pub fn configure(&self, host: &str, settings: &str) -> Result<()> {
        let given: toml::Table = settings.parse().with_context(|| format!("the settings for {host}"))?;
        self.with_host(host, |host| {
            let folder = host.outside(COOLD_DATA);
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            let path = folder.join("config.toml");
            let mut all = match fs::read_to_string(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => toml::Table::new(),
                saved => saved?.parse().with_context(|| format!("cannot use {}", path.display()))?,
            };
            all.extend(given);
            Ok(fs::write(path, all.to_string())?)
        })
    }

    fn with_host<T>(&self, name: &str, work: impl FnOnce(Node) -> Result<T>) -> Result<T> {
        self.with_node(name, |node| {
            ensure!(node.record.role == Role::Host, "{name} is not a host");
            work(node)
        })
    }
}
