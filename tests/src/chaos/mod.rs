//! Random work under random faults, and a check of what is left.
//!
//! A seed decides what is done and in what order. How that interleaves with the cluster's own work is
//! up to the machine, so a failure may take several runs of its seed to come again.

mod fault;

use std::{collections::VecDeque, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use self::fault::Fault;
use crate::{
    Lab,
    drills::{Drill, HOSTS, items, release, text},
    wait,
};

const MOST_AT_ONCE: usize = 2;
const FAULTS_PER_CHECK: usize = 20;
/// Past the grace period, so that replicas are replaced.
const LONG: Duration = Duration::from_secs(14);
const API_PATIENCE: Duration = Duration::from_secs(3);

struct Chaos {
    drill: Drill,
    rng: StdRng,
    /// The applications' names and uuids.
    apps: Vec<(&'static str, String)>,
    /// What the API said that it had stored.
    variables: Vec<String>,
    deployments: Vec<String>,
}

/// The lab must have been made with [`crate::drills::options`].
pub fn chaos(lab: &Lab, seed: u64, faults: usize) -> Result<()> {
    println!("Chaos with seed {seed}");
    let mut chaos = Chaos::new(lab, seed)?;
    let mut active = VecDeque::<Fault>::new();
    let mut run = || {
        for number in 1..=faults {
            let work = chaos.work();
            thread::sleep(Duration::from_millis(chaos.rng.random_range(0..1500)));
            let fault = Fault::choose(&mut chaos.rng, &active);
            println!("{number:4}  {work}; {fault:?}");
            fault.strike(lab).with_context(|| format!("cannot cause {fault:?}"))?;
            active.push_back(fault);
            let short = Duration::from_millis(chaos.rng.random_range(0..2500));
            thread::sleep(if chaos.rng.random_ratio(1, 12) { LONG } else { short });
            let is_check = number % FAULTS_PER_CHECK == 0 || number == faults;
            let left = if is_check { 0 } else { chaos.rng.random_range(0..MOST_AT_ONCE) };
            while let Some(fault) = (active.len() > left).then(|| active.pop_front()).flatten() {
                fault.mend(lab).with_context(|| format!("cannot mend {fault:?}"))?;
            }
            if is_check {
                chaos.check().with_context(|| format!("after {number} faults"))?;
            }
        }
        anyhow::Ok(())
    };
    run().with_context(|| format!("chaos with seed {seed}"))
}

fn body(name: &str, replicas: usize) -> Value {
    let own = json!({"strategy": "rolling", "volumes": (name == "data").then_some("data:/data")});
    release(name, if name == "data" { 1 } else { replicas }, own)
}

impl Chaos {
    fn new(lab: &Lab, seed: u64) -> Result<Self> {
        let (drill, mut apps) = (Drill::new(lab)?, Vec::new());
        for name in ["api", "data"] {
            drill.succeeds(&drill.manifest.api("/applications/apply", Some(&body(name, 2)))?)?;
        }
        for name in ["web", "api", "data"] {
            apps.push((name, text(&drill.named("/applications", name)?["uuid"]).into()));
        }
        Ok(Self {
            drill,
            rng: StdRng::seed_from_u64(seed),
            apps,
            variables: Vec::new(),
            deployments: Vec::new(),
        })
    }

    /// Two writes at a random control node, which may well be down. Says what they were.
    fn work(&mut self) -> String {
        let Self { drill: Drill { manifest, .. }, rng, apps, variables, deployments } = self;
        let control = manifest.controls.choose(rng).expect("there are control nodes");
        let ((name, uuid), replicas) = (apps.choose(rng).expect("there are apps"), rng.random_range(1..=4));
        let (verb, path, fields) = match rng.random_range(0..5) {
            0 => ("roll back", format!("/applications/{uuid}/rollback"), json!({})),
            1 => ("restart", format!("/applications/{uuid}/restart"), json!({})),
            2 if *name != "data" => {
                ("scale", format!("/applications/{uuid}/scale"), json!({"replicas": replicas}))
            }
            _ => ("deploy", "/applications/apply".into(), body(name, replicas)),
        };
        let key = format!("WRITE_{}", rng.random::<u64>());
        let post = |path: &str, body: &Value| manifest.api_at(control, path, Some(body), API_PATIENCE);
        let queued = post("/team/envs", &json!({"key": key, "value": key})).and_then(|_| {
            variables.push(key);
            post(&path, &fields)
        });
        deployments.extend(queued.iter().filter_map(|it| it["deployment_uuid"].as_str()).map(String::from));
        format!("{verb} {name} at {}{}", control.name, if queued.is_ok() { "" } else { " (not taken)" })
    }

    fn check(&self) -> Result<()> {
        self.drill.roles()?;
        self.drill.settle()?;
        wait::until("the API to answer", Duration::from_secs(60), || self.require_writes())?;
        let has_volume = wait::each(HOSTS, |host| {
            Ok(!self.drill.lines(host, "podman", &["volume", "ls", "--quiet"])?.is_empty())
        })?;
        ensure!(
            has_volume.iter().filter(|has| **has).count() == 1,
            "the replica with a volume has been on several hosts"
        );
        let history = self
            .drill
            .manifest
            .api(&format!("/deployments/applications/{}?take=100", self.apps[0].1), None)?;
        let count = |field: &str, value: &str| {
            items(&history["deployments"]).iter().filter(|it| it[field] == value).count()
        };
        println!(
            "      all is well, with {} acknowledged writes. Of web's latest deployments, {} finished, {} failed, and {} were healings",
            self.variables.len() + self.deployments.len(),
            count("state", "running"),
            count("state", "failed"),
            count("kind", "heal"),
        );
        Ok(())
    }

    fn require_writes(&self) -> Result<()> {
        let stored = self.drill.list("/team/envs")?;
        for key in &self.variables {
            ensure!(
                stored.iter().any(|it| it["key"] == *key && it["value"] == *key),
                "the variable {key} is lost"
            );
        }
        let find = |uuid| {
            self.drill.manifest.api(&format!("/deployments/{uuid}?after={}", u32::MAX), None).map(drop)
        };
        self.deployments
            .iter()
            .try_for_each(|uuid| find(uuid).with_context(|| format!("the deployment {uuid} is lost")))
    }
}
