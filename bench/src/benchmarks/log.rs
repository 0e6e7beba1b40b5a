use std::{
    panic::resume_unwind,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Call, Service, WEB_IMAGE, wait};
use coolmesh_schema::{primitives::DnsStats, stream::Item};
use nix::unistd::Pid;
use serde_json::json;

use super::{Setup, Sizes};
use crate::{
    measure::percentile,
    process::resident_mib,
    report::{Check, Target},
    systems::{Cluster, coolmesh::Coolmesh},
};

const CONTAINER: &str = "talker";
const LINE_BYTES: usize = 1024;
const MIB: usize = 1 << 20;
/// How fast the reader is, at most.
const MIB_PER_SECOND: f64 = 32.0;
/// Growth within this counts as flat: it is under 1% of the full log.
const FLAT_MIB: f64 = 8.0;
/// Between one of the other calls and the next.
const PAUSE: Duration = Duration::from_millis(10);

/// Taken with each of the other calls.
struct Sample {
    took_ms: f64,
    /// Of Flux and of coold.
    resident_mib: [f64; 2],
}

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    let sizes = &setup.sizes;
    let (before, during, took) = setup.hosts(1, |cluster| {
        write_log(cluster, sizes.log_mib)?;
        let start = Instant::now();
        let before = sample(cluster, || start.elapsed() >= sizes.stall)?;
        thread::scope(|scope| {
            let reader = scope.spawn(|| read_slowly(cluster, sizes));
            let during = sample(cluster, || reader.is_finished());
            let took = reader.join().unwrap_or_else(|panic| resume_unwind(panic))?;
            Ok((before, during?, took))
        })
    })?;

    let log = format!("a {} MiB log", sizes.log_mib);
    let mut checks = Vec::new();
    for (index, program) in ["Flux", "coold"].into_iter().enumerate() {
        let peak = |samples: &[Sample]| samples.iter().map(|one| one.resident_mib[index]).fold(0.0, f64::max);
        let tenths = during.chunks(during.len().div_ceil(10)).map(|tenth| format!("{:.1}", peak(tenth)));
        let tenths = tenths.collect::<Vec<_>>().join(" ");
        eprintln!("  MiB of {program}: {:.1} before, and in each tenth of the time {tenths}", peak(&before));
        let (work, growth) = (format!("Growth of {program} under {log}"), peak(&during) - peak(&before));
        checks.push(Check::at_most(work, growth.max(0.0), "MiB", Target::Fixed(FLAT_MIB)));
    }
    let latency = |samples: &[Sample], percent| {
        percentile(&samples.iter().map(|one| one.took_ms).collect::<Vec<_>>(), percent)
    };
    let (calls, quiet) = ("Other calls to that host meanwhile", "those with no log");
    let twice = Target::relative((2, 1), quiet, Some(latency(&before, 50)));
    checks.extend([
        Check::at_most(format!("{calls}, p50"), latency(&during, 50), "ms", twice),
        Check::noted(format!("{calls}, p99"), latency(&during, 99), "ms").beside(quiet, latency(&before, 99)),
        Check::noted(format!("Reading {log}, with its stall"), took.as_secs_f64(), "s"),
    ]);
    Ok(checks)
}

fn write_log(cluster: &Coolmesh, mib: usize) -> Result<()> {
    let script = format!("yes {} | head -c {}", "x".repeat(LINE_BYTES - 1), mib * MIB);
    cluster.call(json!({"type": "images.pull", "reference": WEB_IMAGE}))?;
    cluster.call(json!({
        "type": "containers.create", "name": CONTAINER, "image": WEB_IMAGE, "command": ["sh", "-c", script],
        "max_log_bytes": 2 * mib * MIB,
    }))?;
    cluster.call(json!({"type": "containers.start", "id": CONTAINER}))?;
    wait::until("the log to be written", Duration::from_secs(600), || {
        let state = cluster.call(json!({"type": "containers.inspect", "id": CONTAINER}))?["State"].take();
        ensure!(state["Running"] == false, "{state}");
        Ok(())
    })?;
    // Or the disk would still be busy with it.
    nix::unistd::sync();
    Ok(())
}

/// Reads at a steady pace, but for one stall half way, and gives the time that it all took.
fn read_slowly(cluster: &Coolmesh, sizes: &Sizes) -> Result<Duration> {
    let (start, total) = (Instant::now(), sizes.log_mib * MIB);
    let logs = json!({"type": "containers.logs", "id": CONTAINER});
    let mut stream = cluster.flux.stream(&Call::new(&cluster.nodes[0].id, logs))?;
    let (mut read, mut due) = (0, start);
    while let Some(item) = stream.skim()? {
        let Item::Stdout(data) = item else { continue };
        let is_half_way = (read..read + data.0.len()).contains(&(total / 2));
        read += data.0.len();
        if is_half_way {
            due = Instant::now() + sizes.stall;
        }
        due += Duration::from_secs_f64(data.0.len() as f64 / MIB as f64 / MIB_PER_SECOND);
        thread::sleep(due.saturating_duration_since(Instant::now()));
    }
    stream.finish()?.answer.data()?;
    ensure!(read == total, "{read} bytes of the log came, not {total}");
    Ok(start.elapsed())
}

fn sample(cluster: &Coolmesh, is_over: impl Fn() -> bool) -> Result<Vec<Sample>> {
    let flux = Pid::from_raw(cluster.lab.pid(Service::Flux)?.context("Flux has ended")?);
    let (coold, mut samples) = (cluster.pids()[0], Vec::new());
    loop {
        let start = Instant::now();
        cluster.flux.dispatch(&cluster.nodes[0].id, &DnsStats {})?;
        let took_ms = start.elapsed().as_secs_f64() * 1000.0;
        samples.push(Sample { took_ms, resident_mib: [resident_mib(flux)?, resident_mib(coold)?] });
        if is_over() {
            return Ok(samples);
        }
        thread::sleep(PAUSE);
    }
}
