//! The `lab` command.

use std::{ffi::OsString, net::SocketAddr, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::{Args, Parser};
use coolmesh_schema::names::Region;

use crate::{
    Kind, Lab, Layout, Options, Signal, chaos, cluster, door, drills,
    node::{enter, init},
    relay::{self, Impairment},
    state::Store,
};

/// Real coolmesh hosts on one machine, out of namespaces, with no route out.
#[derive(Parser)]
#[command(name = "lab", version)]
enum Command {
    /// Make a lab, and return when all is ready
    Up(Up),
    /// Join one more host, and print its name
    Add {
        #[command(flatten)]
        dir: Dir,
        /// Put it behind a NAT of its own
        #[arg(long)]
        nat: bool,
    },
    /// Run a command on a node
    On(On),
    /// Cut a node's power
    Off(OneNode),
    /// Boot a node with the same disk
    Boot(OneNode),
    /// Restart a host's coold, and nothing else
    Restart {
        #[command(flatten)]
        at: OneNode,
        /// With SIGKILL instead of SIGTERM
        #[arg(long)]
        kill: bool,
    },
    /// Freeze a control node's control plane, or a host's coold
    Pause(OneNode),
    /// Undo `pause`
    Resume(OneNode),
    /// Part these nodes from the rest
    Cut {
        #[command(flatten)]
        dir: Dir,
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<String>,
    },
    /// End every cut
    Heal(Dir),
    /// Delay, and lose some of, the packets between two regions
    Link {
        #[command(flatten)]
        dir: Dir,
        #[arg(value_name = "R1")]
        one: Region,
        #[arg(value_name = "R2")]
        other: Region,
        #[command(flatten)]
        impairment: Impairment,
    },
    /// Make a lab, do random work in it under random faults, check what is left, and remove it
    Chaos {
        #[command(flatten)]
        dir: Dir,
        /// Decides the work and the faults [default: a random one]
        #[arg(long)]
        seed: Option<u64>,
        #[arg(long, default_value_t = 200)]
        faults: usize,
    },
    /// Remove everything, even after a crash
    Down(Dir),

    // The lab runs these itself, where it needs a process with one thread or one that stays behind.
    #[command(hide = true)]
    Enter(On),
    #[command(hide = true)]
    PowerOn(OneNode),
    #[command(hide = true)]
    Init(OneNode),
    #[command(hide = true)]
    Door { target: SocketAddr },
    #[command(hide = true)]
    Relay {
        device: String,
        #[command(flatten)]
        impairment: Impairment,
    },
}

#[derive(Args)]
struct Dir {
    /// The lab's folder
    #[arg(long)]
    dir: PathBuf,
}

#[derive(Args)]
struct OneNode {
    #[command(flatten)]
    dir: Dir,
    /// host1, host2, ..., control1, ... or db
    node: String,
}

#[derive(Args)]
struct On {
    #[command(flatten)]
    at: OneNode,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(Args)]
struct Up {
    #[command(flatten)]
    dir: Dir,
    /// How many hosts
    #[arg(long, default_value_t = 3)]
    hosts: usize,
    /// How many of them, the last ones, are each behind a NAT of their own
    #[arg(long, default_value_t = 0, value_name = "N")]
    nat: usize,
    /// Hosts take these in turn
    #[arg(long, value_delimiter = ',', default_value = "default")]
    regions: Vec<Region>,
    /// How many control nodes; with several, PostgreSQL runs on the node `db`
    #[arg(long, default_value_t = 1)]
    controls: usize,
    /// Run only Flux and `coold --no-runtime`, on loopback
    #[arg(long)]
    mesh_only: bool,
    /// Start nothing of coolmesh: only the hosts, their network and the registry
    #[arg(long, conflicts_with = "mesh_only")]
    bare: bool,
    /// The cgroups that nodes see [default: the machine's]
    #[arg(long)]
    cgroups: Option<Layout>,
    /// The MTU of every link between nodes [default: 1500]
    #[arg(long)]
    mtu: Option<u16>,
    /// Run the Podman in this conda-forge prefix [default: the machine's]
    #[arg(long, value_name = "PREFIX")]
    podman: Option<PathBuf>,
    /// A line for a host's config.toml, such as 'host1:ingress_port=8080'; may be repeated
    #[arg(long = "set", value_name = "HOST:TOML", value_parser = host_setting)]
    settings: Vec<(String, String)>,
}

fn host_setting(text: &str) -> Result<(String, String), &'static str> {
    let (host, setting) = text.split_once(':').ok_or("expected a host, a colon and a line of TOML")?;
    Ok((host.into(), setting.into()))
}

pub fn main() -> ExitCode {
    execute(Command::parse()).unwrap_or_else(|error| {
        eprintln!("lab: {}", format!("{error:#}").trim_end());
        ExitCode::FAILURE
    })
}

fn execute(command: Command) -> Result<ExitCode> {
    match command {
        Command::Up(up) => up.run()?,
        Command::Add { dir, nat: false } => println!("{}", dir.open()?.add()?),
        Command::Add { dir, nat: true } => println!("{}", dir.open()?.add_behind_nat()?),
        Command::On(on) => {
            let (lab, code) = on.run()?;
            // The command may have started or stopped coold, or the lab may have gone meanwhile.
            let _ = lab.manifest();
            return Ok(code);
        }
        Command::Off(at) => at.dir.open()?.off(&at.node)?,
        Command::Boot(at) => at.dir.open()?.boot(&at.node)?,
        Command::Restart { at, kill } => {
            at.dir.open()?.restart_coold(&at.node, if kill { Signal::SIGKILL } else { Signal::SIGTERM })?;
        }
        Command::Pause(at) => at.dir.open()?.pause(&at.node)?,
        Command::Resume(at) => at.dir.open()?.resume(&at.node)?,
        Command::Chaos { dir, seed, faults } => {
            let lab = Lab::up(&dir.dir, &drills::options())?;
            let outcome = chaos(&lab, seed.unwrap_or_else(rand::random), faults);
            outcome.with_context(|| format!("the lab in {} is left as it is", dir.dir.display()))?;
            lab.down()?;
        }
        Command::Cut { dir, nodes } => dir.open()?.cut(&nodes)?,
        Command::Heal(dir) => dir.open()?.heal()?,
        Command::Link { dir, one, other, impairment } => dir.open()?.link(&one, &other, impairment)?,
        Command::Down(dir) => {
            if (Store { dir: dir.dir.clone() }).state_file().try_exists()? {
                dir.open()?.down()?;
            }
        }
        Command::Enter(on) => return Ok(on.run()?.1),
        Command::PowerOn(at) => at.dir.open()?.with_node(&at.node, init::power_on)?,
        Command::Init(at) => at.dir.open()?.with_node(&at.node, init::init)?,
        Command::Door { target } => door::serve(target)?,
        Command::Relay { device, impairment } => relay::serve(&device, impairment)?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Dir {
    fn open(&self) -> Result<Lab> {
        Lab::open(&self.dir)
    }
}

impl On {
    fn run(&self) -> Result<(Lab, ExitCode)> {
        let lab = self.at.dir.open()?;
        let code =
            lab.with_node(&self.at.node, |node| enter::run(node, &self.command, cluster::variables(node)))?;
        Ok((lab, code.into()))
    }
}

impl Up {
    fn run(self) -> Result<()> {
        let Self { dir, hosts, nat, regions, controls, mesh_only, bare, cgroups, mtu, podman, settings } =
            self;
        let kind = match (mesh_only, bare) {
            (true, _) => Kind::MeshOnly,
            (_, true) => Kind::Bare,
            _ => Kind::Cluster,
        };
        let options =
            Options { kind, hosts, nat, regions, controls, cgroups, mtu, podman, settings, binaries: None };
        let lab = Lab::up(&dir.dir, &options)?;
        println!("The lab is up; {} describes it.", lab.store.manifest().display());
        Ok(())
    }
}
