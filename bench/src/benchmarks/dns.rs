use std::{fs, net::SocketAddr, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::Run;
use rand::seq::SliceRandom;

use super::Setup;
use crate::{
    measure::{await_each, percentile},
    report::{Bound, Check, Target},
    systems::{
        COUNT_PACE, Cluster, Endpoint, Replicas,
        coolmesh::Coolmesh,
        nsd::{self, Nsd},
    },
};

const FEW_NAMES: usize = 60;
const ROUNDS: usize = 3;

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    let dnsperf =
        setup.programs.dnsperf.as_ref().context("dnsperf is absent; it is in Debian's package dnsperf")?;
    let compare = |names| setup.coolmesh(1, |cluster| compare(setup, dnsperf, cluster, names));
    [FEW_NAMES, setup.sizes.endpoints].into_iter().map(compare).collect()
}

/// The two servers take turns, so that a change in the machine's speed falls on both.
fn compare(setup: &Setup, dnsperf: &Path, cluster: &Coolmesh, names: usize) -> Result<Check> {
    let mut endpoints: Vec<_> = (0..names).map(Endpoint::new).collect();
    endpoints.chunks(1000).try_for_each(|batch| cluster.register(0, batch))?;
    await_each("every row", [0], COUNT_PACE, |node| Ok(cluster.stored(node)? == names))?;
    let nsd =
        setup.programs.nsd.as_ref().map(|nsd| Nsd::start(nsd, &setup.sandbox, &endpoints)).transpose()?;

    endpoints.shuffle(&mut rand::rng());
    ensure!(cluster.sees(0, endpoints[0])?, "a registered name does not resolve");
    let folder = setup.sandbox.folder()?;
    let queries = folder.path().join("queries");
    fs::write(&queries, endpoints.iter().map(|&one| Coolmesh::dns_name(one) + " A\n").collect::<String>())?;
    let rate = |server: SocketAddr| {
        let mut command = Command::new(dnsperf);
        command.args(["-s", &server.ip().to_string(), "-p", &server.port().to_string(), "-c", "4"]);
        parse_rate(&command.args(["-l", &setup.sizes.dns_seconds.to_string(), "-d"]).arg(&queries).run()?)
    };

    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(rate(cluster.nodes[0].dns)?);
        theirs.extend(nsd.as_ref().map(|_| rate(nsd::ADDRESS).context("NSD")).transpose()?);
    }
    Ok(Check {
        work: format!("DNS queries over {names} names"),
        unit: "q/s",
        measured: percentile(&ours, 50),
        bound: Bound::AtLeast,
        target: Target::relative((4, 5), "NSD", nsd.map(|_| percentile(&theirs, 50))),
    })
}

/// dnsperf counts any reply, so a run with an error among them is refused.
fn parse_rate(output: &str) -> Result<f64> {
    let field = |name: &str| {
        let value = output.lines().find_map(|line| line.trim().strip_prefix(name));
        value.map(str::trim).with_context(|| format!("dnsperf printed no {name:?}"))
    };
    let codes = field("Response codes:")?;
    ensure!(
        codes.starts_with("NOERROR") && !codes.contains(','),
        "the replies were not all NOERROR: {codes}"
    );
    Ok(field("Queries per second:")?.parse()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_counts_only_if_every_reply_was_an_answer() {
        let rate =
            |codes| parse_rate(&format!("  Response codes:  {codes}\n  Queries per second:   1250.5\n"));
        assert_eq!(rate("NOERROR 6000 (100.00%)").unwrap(), 1250.5);
        for codes in ["NOERROR 99999 (100.00%), NXDOMAIN 1 (0.00%)", "REFUSED 5 (100.00%)", ""] {
            assert!(rate(codes).unwrap_err().to_string().contains("not all NOERROR"), "{codes}");
        }
    }
}
