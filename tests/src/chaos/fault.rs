//! The faults, and how each is mended.

use std::collections::VecDeque;

use anyhow::Result;
use rand::{Rng, RngExt, seq::IndexedRandom};

use crate::{DATABASE, Lab, Run, Service, Signal, drills::HOSTS};

const CONTROLS: [&str; 2] = ["control1", "control2"];

#[derive(Debug)]
pub struct Fault(Kind, &'static str);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    PowerCut,
    Pause,
    Kill,
    KillFlux,
    Isolate,
    /// The node is one of those that are cut off.
    PartRegions,
    RemoveContainer,
    KillContainer,
}

impl Fault {
    /// No node has two at once, and there is one cut at most.
    pub fn choose(rng: &mut impl Rng, active: &VecDeque<Self>) -> Self {
        use Kind::*;
        loop {
            let (nodes, kinds): (&[_], &[_]) = match rng.random_range(0..10) {
                0 => (&[DATABASE], &[PowerCut, Isolate]),
                1..=4 => (&CONTROLS, &[PowerCut, Pause, Kill, KillFlux, Isolate]),
                _ => (
                    &HOSTS,
                    &[PowerCut, PowerCut, Pause, Kill, Isolate, PartRegions, RemoveContainer, KillContainer],
                ),
            };
            let fault = Self(
                *kinds.choose(rng).expect("there are kinds"),
                nodes.choose(rng).expect("there are nodes"),
            );
            if active.iter().all(|other| other.1 != fault.1 && !(other.is_cut() && fault.is_cut())) {
                return fault;
            }
        }
    }

    fn is_cut(&self) -> bool {
        matches!(self.0, Kind::Isolate | Kind::PartRegions)
    }

    pub fn strike(&self, lab: &Lab) -> Result<()> {
        let Self(kind, node) = *self;
        // A deployment may have taken the container meanwhile.
        let by_hand = |verb: &str| {
            let script =
                format!("podman ps -q --filter label=io.coolmesh.app | head -1 | xargs -r podman {verb}");
            lab.on(node, "sh")?.args(["-c", &script]).finish().map(drop)
        };
        match kind {
            Kind::PowerCut => lab.off(node),
            Kind::Pause => lab.pause(node),
            Kind::Kill if HOSTS.contains(&node) => lab.stop_coold(node, Signal::SIGKILL),
            Kind::Kill => lab.stop_daemon(node, Service::ControlPlane.name(), Signal::SIGKILL),
            Kind::KillFlux => lab.stop_daemon(node, Service::Flux.name(), Signal::SIGKILL),
            Kind::Isolate => lab.cut(&[node]),
            Kind::PartRegions => lab.cut(&[HOSTS[2], HOSTS[3], CONTROLS[1]]),
            Kind::RemoveContainer => by_hand("rm --force --time 0"),
            Kind::KillContainer => by_hand("kill"),
        }
    }

    pub fn mend(&self, lab: &Lab) -> Result<()> {
        match self.0 {
            Kind::PowerCut | Kind::Kill | Kind::KillFlux => lab.boot(self.1),
            Kind::Pause => lab.resume(self.1),
            Kind::Isolate | Kind::PartRegions => lab.heal(),
            Kind::RemoveContainer | Kind::KillContainer => Ok(()),
        }
    }
}
