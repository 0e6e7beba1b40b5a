use std::{
    io::{BufRead, BufReader, Write},
    net::SocketAddr,
    process::{Child, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Host, Lab, NET, Run, WEB_IMAGE, http::Request, wait};
use serde_json::json;

use super::Setup;
use crate::{
    measure::{await_each, percentile},
    report::{Check, Target},
    systems::apps,
};

const PACE: (Duration, Duration) = (Duration::from_millis(5), Duration::from_secs(120));
/// For what one round leaves running, such as Podman's clean-up.
const REST: Duration = Duration::from_secs(1);
const FIRST_PORT: u16 = 9000;

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    let (count, rounds) = (setup.sizes.apps, setup.sizes.startups);
    let [one, bare_one] = setup.hosts(1, |cluster| compare(&cluster.lab, 1, rounds))?;
    let [many, bare_many] = setup.hosts(3, |cluster| compare(&cluster.lab, count, rounds.div_ceil(4)))?;
    Ok(vec![
        Check::at_most(
            "From the API call to the first response, p50",
            one,
            "ms",
            Target::relative((2, 1), "Podman", Some(bare_one)),
        ),
        Check::at_most(
            format!("{count} apps at once on 3 hosts, p50"),
            many,
            "ms",
            Target::relative((3, 2), "Podman", Some(bare_many)),
        ),
    ])
}

/// Milliseconds until all of `count` new web servers answer: deployed, and started by Podman alone. The two take turns.
fn compare(lab: &Lab, count: usize, rounds: usize) -> Result<[f64; 2]> {
    let manifest = lab.manifest()?;
    // It puts the image on every host.
    apps::finish(&manifest, &apps::queue(&manifest, "warm", json!({"replicas": manifest.hosts.len()}))?)?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for round in 0..rounds {
        thread::sleep(REST);
        ours.push(deployed(lab, count, round)?);
        thread::sleep(REST);
        theirs.push(bare(lab, count)?);
    }
    Ok([ours, theirs].map(|samples| percentile(&samples, 50)))
}

fn deployed(lab: &Lab, count: usize, round: usize) -> Result<f64> {
    let manifest = lab.manifest()?;
    let names: Vec<_> = (0..count).map(|index| format!("app-{round}-{index}")).collect();
    let places = names.iter().zip(manifest.hosts.iter().cycle());
    let places: Vec<_> =
        places.map(|(name, host)| (format!("{name}.test"), (host.address, 80).into())).collect();
    let start = Instant::now();
    let queued = wait::each(&names, |name| apps::queue(&manifest, name, json!({"stop_grace_period": 1})))?;
    let took = until_all_answer(lab, &places, start)?;
    wait::each(&queued, |queued| {
        apps::finish(&manifest, queued)?;
        let stop = format!("/applications/{}/stop", queued["uuid"].as_str().context("it has no uuid")?);
        apps::finish(&manifest, &manifest.api(&stop, Some(&json!({})))?)
    })?;
    Ok(took)
}

fn bare(lab: &Lab, count: usize) -> Result<f64> {
    let hosts = lab.manifest()?.hosts;
    let ports = FIRST_PORT..FIRST_PORT + u16::try_from(count / hosts.len())?;
    let mut shells =
        hosts.iter().map(|host| ready_shell(lab, host, ports.clone())).collect::<Result<Vec<_>>>()?;
    let places: Vec<_> = hosts
        .iter()
        .flat_map(|host| ports.clone().map(|port| ("bare".into(), (host.address, port).into())))
        .collect();
    let start = Instant::now();
    shells
        .iter_mut()
        .try_for_each(|shell| anyhow::Ok(shell.stdin.take().context("it has no input")?.write_all(b"\n")?))?;
    let took = until_all_answer(lab, &places, start);
    for (shell, host) in shells.iter_mut().zip(&hosts) {
        let status = wait::until("Podman to end", PACE.1, || shell.try_wait()?.context("it runs"))?;
        ensure!(status.success(), "Podman failed on {}", host.name);
        lab.on(&host.name, "podman")?
            .args(["rm", "--force", "--time=0"])
            .args(ports.clone().map(|port| format!("bare-{port}")))
            .run()?;
    }
    took
}

/// A shell on the host that starts the containers when it is sent a line, so that entering the host is not timed.
fn ready_shell(lab: &Lab, host: &Host, ports: impl Iterator<Item = u16>) -> Result<Child> {
    // With the runtime that coold chose, and limits that hold wherever the lab runs.
    let script = r#"runtime=$(timeout 60 podman inspect --format '{{.OCIRuntime}}' coolify-v5-caddy); echo ready; read -r _
        for port; do podman --runtime "$runtime" run --detach --name "bare-$port" --publish "$port:80" --pull never \
            --pids-limit 0 --ulimit nofile=1024 --ulimit nproc=1024 "$0" >/dev/null & pids="${pids-} $!"; done
        for pid in $pids; do wait "$pid"; done"#;
    let mut command = lab.on(&host.name, "sh")?;
    command.args(["-ec", script, WEB_IMAGE]).args(ports.map(|port| port.to_string()));
    let mut shell = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    BufReader::new(shell.stdout.as_mut().context("it has no output")?).read_line(&mut String::new())?;
    Ok(shell)
}

fn until_all_answer(lab: &Lab, places: &[(String, SocketAddr)], start: Instant) -> Result<f64> {
    lab.in_network(NET, || {
        await_each("an answer", 0..places.len(), PACE, |index| {
            // A request that was sent too soon may wait for a retry, which is no part of starting.
            let request =
                Request { patience: Duration::from_millis(100), ..Request::get(&places[index].0, "/") };
            Ok(request.send(places[index].1).is_ok_and(|reply| reply.status == 200))
        })?;
        Ok(start.elapsed().as_secs_f64() * 1000.0)
    })
}
