//! Chooses hosts for replicas. It is pure, and the same input gives the same plan.
//!
//! Each replica goes to the first host by this order:
//! 1. one that has a claim to it, such as its volume;
//! 2. the fewest replicas so far, on the host and then in its region;
//! 3. the least busy.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    fmt,
};

use coolmesh_schema::names::{HostId, Region};

use crate::model::{Cpus, Labels, PublishedPort};
pub use crate::model::{Scale, Source, Spec};

/// How busy a replica is taken to make its host, in thousandths, so that those which have yet to start count.
const WEIGHT_OF_A_REPLICA: u64 = 20;
/// How many hosts a [`Misfit`] names.
const NAMED: usize = 20;

#[derive(Debug, Clone)]
pub struct Host {
    pub id: HostId,
    pub name: String,
    pub region: Region,
    pub labels: Labels,
    /// Why it can be given nothing more than it keeps.
    pub absence: Option<&'static str>,
    /// Absent until the host has published them.
    pub resources: Option<Resources>,
    /// How many more containers its subnet has addresses for.
    pub addresses: usize,
    /// How many replicas of other applications it has.
    pub load: usize,
    /// What other applications publish on it.
    pub published: Vec<PublishedPort>,
    /// How many of the application's replicas on it can stay as they are, and so need no room.
    pub kept: usize,
    /// A lower claim is a stronger one. It covers the replicas that are kept, or else one.
    pub claim: Option<i64>,
    /// It holds the application's volumes, so no host with a weaker claim may take its place.
    pub has_data: bool,
}

#[derive(Debug, Clone)]
pub struct Resources {
    pub architecture: String,
    pub free_memory_bytes: u64,
    pub free_cpu_millis: u64,
    /// Thousandths of its memory or of its processors, whichever is more in use.
    pub usage: u64,
}

/// What a plan makes of one host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    pub replicas: usize,
    /// Why it can take no more than that; absent while it has room.
    pub obstacle: Option<String>,
}

#[derive(Debug)]
pub struct Plan {
    /// For each replica, the index of its host.
    pub replicas: Vec<usize>,
    /// For each host.
    pub verdicts: Vec<Verdict>,
    /// Why the plan cannot be used.
    pub misfit: Option<Misfit>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Misfit {
    summary: String,
    /// `<host>: <obstacle>`.
    reasons: Vec<String>,
}

impl Host {
    /// One that is there, empty, and has not said what it has.
    pub fn new(id: HostId, region: Region, addresses: usize) -> Self {
        Self {
            name: id.to_string(),
            id,
            region,
            labels: Labels::new(),
            absence: None,
            resources: None,
            addresses,
            load: 0,
            published: Vec::new(),
            kept: 0,
            claim: None,
            has_data: false,
        }
    }

    /// Why it can run no replica, however empty it is.
    fn unfitness(&self, spec: &Spec) -> Option<String> {
        if spec.server.as_ref().is_some_and(|pinned| *pinned != self.id) {
            return Some("the application is pinned to another server".into());
        }
        if spec.scale.regions().is_some_and(|regions| !regions.contains_key(&self.region)) {
            return Some(format!("no replica is asked for in its region, {}", self.region));
        }
        if let Some((key, value)) =
            spec.server_labels.iter().find(|(key, value)| self.labels.get(*key) != Some(value))
        {
            return Some(format!("it lacks the label {key}={value}"));
        }
        if let Some(absence) = self.absence {
            return Some(absence.into());
        }
        if let Some(port) =
            self.published.iter().find(|port| spec.published.iter().any(|own| own.clashes_with(port)))
        {
            return Some(format!("another application publishes its port {}", port.host_port));
        }
        match (&self.resources, &spec.architecture) {
            (Some(has), Some(needed)) if has.architecture != needed.as_str() => {
                Some(format!("it is {}, not {needed}", has.architecture))
            }
            (None, needed) if needed.is_some() || spec.limits != Default::default() => {
                Some("it has not reported its memory and processors".into())
            }
            _ => None,
        }
    }

    /// How many replicas it can have, and why no more.
    fn room(&self, spec: &Spec) -> (usize, String) {
        let is_asked_for = spec.scale.regions().is_none_or(|regions| regions.contains_key(&self.region));
        if let Some(absence) = self.absence.filter(|_| self.kept > 0 && is_asked_for) {
            return (self.kept, absence.into());
        }
        if let Some(why) = self.unfitness(spec) {
            return (0, why);
        }
        let mut bounds = vec![(self.kept + self.addresses, "its subnet has no more addresses".to_owned())];
        if spec.is_solitary() {
            bounds.insert(0, (1, "it can have only one replica with a volume or a published port".into()));
        }
        if let Some(Resources { free_memory_bytes: memory, free_cpu_millis: cpu, .. }) = self.resources {
            if let Some(more) = memory.checked_div(spec.limits.memory.0) {
                let (free, each) = (memory >> 20, spec.limits.memory.0.div_ceil(1 << 20));
                let why = format!("it has {free} MiB of memory free, and a replica needs {each} MiB");
                bounds.push((self.kept + more as usize, why));
            }
            if let Some(more) = cpu.checked_div(spec.limits.cpus.0.into()) {
                let why = format!(
                    "it has {} cores free, and a replica needs {}",
                    Cpus(cpu as u32),
                    spec.limits.cpus
                );
                bounds.push((self.kept + more as usize, why));
            }
        }
        bounds.into_iter().min_by_key(|(room, _)| *room).expect("there is always the bound of addresses")
    }

    /// Its place in line once it has `replicas`.
    fn turn(&self, replicas: usize, index: usize) -> Turn<'_> {
        let usage = self.resources.as_ref().map_or(0, |resources| resources.usage);
        Turn {
            claim: self.claim.filter(|_| replicas < self.kept.max(1)).unwrap_or(i64::MAX),
            on_host: replicas,
            in_region: 0,
            busyness: usage + self.load as u64 * WEIGHT_OF_A_REPLICA,
            id: &self.id,
            index,
        }
    }
}

/// Compared field by field; the least is next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn<'a> {
    claim: i64,
    on_host: usize,
    in_region: usize,
    busyness: u64,
    id: &'a HostId,
    index: usize,
}

/// One region's hosts that have room. Each region puts its first in the line of all regions, so that
/// a replica costs two heap operations however many hosts share its region's count.
#[derive(Default)]
struct Line<'a> {
    hosts: BinaryHeap<Reverse<Turn<'a>>>,
    replicas: usize,
    quota: usize,
}

impl<'a> Line<'a> {
    fn next(&mut self) -> Option<Reverse<Turn<'a>>> {
        let Reverse(turn) = self.hosts.pop().filter(|_| self.replicas < self.quota)?;
        Some(Reverse(Turn { in_region: self.replicas, ..turn }))
    }
}

pub fn plan(hosts: &[Host], spec: &Spec) -> Plan {
    let wanted = spec.scale.replicas() as usize;
    let rooms: Vec<_> = hosts.iter().map(|host| host.room(spec)).collect();
    let mut lines: BTreeMap<&Region, Line> = BTreeMap::new();
    for (index, host) in hosts.iter().enumerate().filter(|(index, _)| rooms[*index].0 > 0) {
        let line = lines.entry(&host.region).or_default();
        line.quota = spec.scale.regions().map_or(wanted, |regions| regions[&host.region] as usize);
        line.hosts.push(Reverse(host.turn(0, index)));
    }

    let mut firsts: BinaryHeap<_> = lines.values_mut().filter_map(Line::next).collect();
    let (mut replicas, mut counts) = (Vec::with_capacity(wanted), vec![0; hosts.len()]);
    while replicas.len() < wanted
        && let Some(Reverse(Turn { index, .. })) = firsts.pop()
    {
        replicas.push(index);
        counts[index] += 1;
        let line = lines.entry(&hosts[index].region).or_default();
        line.replicas += 1;
        if counts[index] < rooms[index].0 {
            line.hosts.push(Reverse(hosts[index].turn(counts[index], index)));
        }
        firsts.extend(line.next());
    }

    let judge = |(replicas, (room, why))| Verdict { replicas, obstacle: (replicas == room).then_some(why) };
    let verdicts: Vec<_> = counts.into_iter().zip(rooms).map(judge).collect();
    let misfit = stranded_data(hosts, &verdicts).or_else(|| shortfall(hosts, &verdicts, &spec.scale));
    Plan { replicas, verdicts, misfit }
}

/// A replica must not start on empty or older volumes because the host with its own cannot run it.
fn stranded_data(hosts: &[Host], verdicts: &[Verdict]) -> Option<Misfit> {
    let claim = |host: &Host| host.claim.unwrap_or(i64::MAX);
    let judged = || hosts.iter().zip(verdicts);
    let weakest = judged().filter(|(_, verdict)| verdict.replicas > 0).map(|(host, _)| claim(host)).max()?;
    let passed_over =
        judged().filter(|(host, verdict)| host.has_data && verdict.replicas == 0 && claim(host) < weakest);
    let reasons = reasons(passed_over);
    let summary = "the application's volumes are on a server that cannot run it".into();
    (!reasons.is_empty()).then_some(Misfit { summary, reasons })
}

fn shortfall(hosts: &[Host], verdicts: &[Verdict], scale: &Scale) -> Option<Misfit> {
    let quotas = match scale.regions() {
        Some(regions) => regions.iter().map(|(region, wanted)| (Some(region), *wanted)).collect(),
        None => vec![(None, scale.replicas())],
    };
    quotas.into_iter().find_map(|(region, wanted)| {
        let judged =
            || hosts.iter().zip(verdicts).filter(|(host, _)| region.is_none_or(|it| *it == host.region));
        let placed: usize = judged().map(|(_, verdict)| verdict.replicas).sum();
        let summary = match region {
            _ if placed == wanted as usize => return None,
            Some(region) if judged().next().is_none() => format!("no server is in the region {region}"),
            Some(region) => format!("there is room for {placed} of {} in {region}", Scale::Anywhere(wanted)),
            None => format!("there is room for {placed} of {scale}"),
        };
        Some(Misfit { summary, reasons: reasons(judged()) })
    })
}

fn reasons<'a>(judged: impl Iterator<Item = (&'a Host, &'a Verdict)>) -> Vec<String> {
    judged
        .filter_map(|(host, verdict)| Some(format!("{}: {}", host.name, verdict.obstacle.as_ref()?)))
        .collect()
}

impl Misfit {
    pub fn new(summary: &str) -> Self {
        Self { summary: summary.into(), reasons: Vec::new() }
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)?;
        self.reasons.iter().take(NAMED).try_for_each(|reason| write!(f, "\n{reason}"))?;
        match self.reasons.len().saturating_sub(NAMED) {
            0 => Ok(()),
            more => write!(f, "\nand {more} more servers, which a dry run lists"),
        }
    }
}

#[cfg(test)]
mod tests;
