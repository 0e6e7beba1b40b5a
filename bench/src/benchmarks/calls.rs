use std::{iter::repeat_n, path::Path, time::Duration};

use anyhow::{Context, Result};
use coolmesh_schema::names::HostId;

use super::Setup;
use crate::{
    load::{Figures, drive},
    measure::percentile,
    report::{Bound, Check, Target},
    systems::{
        echo::Echo,
        socket::{Connections, Dispatcher},
    },
};

const IN_FLIGHT: usize = 256;
const ROUNDS: usize = 5;
const ROUND_LIMIT: Duration = Duration::from_secs(120);
const ECHO: &str = "a tonic echo";
const OPEN_STREAM: &str = "an echo on an open stream";

/// The same number of callers on each.
struct Round {
    kept_alive: Figures,
    reconnecting: Figures,
    echo: Figures,
    open_stream: Figures,
}

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    let echo = Echo::start(&setup.sandbox)?;
    // All callers share one thread, for both systems, which leaves the other cores to the servers.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (one, many) = setup.coolmesh(1, |cluster| {
        let socket = cluster.lab.manifest()?.controls.remove(0).flux_socket;
        let rounds = |callers| {
            let round = async || {
                let round = round(&socket, &cluster.nodes[0].id, &echo, callers, setup.sizes.calling);
                tokio::time::timeout(ROUND_LIMIT, round).await.context("a round of calls hangs")?
            };
            (0..ROUNDS).map(|_| runtime.block_on(round())).collect::<Result<Vec<_>>>()
        };
        Ok((rounds(1)?, rounds(IN_FLIGHT)?))
    })?;

    let median = |samples: Vec<f64>| percentile(&samples, 50);
    let time = |of: fn(&Round) -> Figures| median(one.iter().map(|round| of(round).median_us).collect());
    let rate = |of: fn(&Round) -> Figures| median(many.iter().map(|round| of(round).per_second).collect());
    let (trip, load) = ("Round trip to coold, 1 in flight", format!("Calls to coold, {IN_FLIGHT} in flight"));
    let (our_time, our_rate) = (time(|round| round.kept_alive), rate(|round| round.kept_alive));
    let (echo_time, echo_rate) = (time(|round| round.echo), rate(|round| round.echo));
    let anew = "The same, on a new connection each";
    Ok(vec![
        Check::at_most(trip, our_time, "us", Target::relative((5, 2), ECHO, Some(echo_time))),
        Check::noted(trip, our_time, "us").beside(OPEN_STREAM, time(|round| round.open_stream)),
        Check::noted(anew, time(|round| round.reconnecting), "us").beside(ECHO, echo_time),
        Check {
            bound: Bound::AtLeast,
            ..Check::at_most(&load, our_rate, "/s", Target::relative((2, 5), ECHO, Some(echo_rate)))
        },
        Check::noted(&load, our_rate, "/s").beside(OPEN_STREAM, rate(|round| round.open_stream)),
        Check::noted(anew, rate(|round| round.reconnecting), "/s").beside(ECHO, echo_rate),
    ])
}

/// The systems take turns, so that a change in the machine's speed falls on all.
async fn round(socket: &Path, host: &HostId, echo: &Echo, callers: usize, span: Duration) -> Result<Round> {
    let dispatchers = |connections| (0..callers).map(move |_| Dispatcher::new(socket, host, connections));
    // An outcome is a little longer than its dispatch, and the echo carries it both ways.
    let payload = Dispatcher::new(socket, host, Connections::OneForEachCall).dispatch().await?;
    let unary = echo.connect(payload).await.context(ECHO)?;
    let mut streams = Vec::new();
    for _ in 0..callers {
        streams.push(unary.clone().open_stream().await?);
    }
    Ok(Round {
        open_stream: drive(streams, span / 2).await.context(OPEN_STREAM)?,
        echo: drive(repeat_n(unary, callers), span).await.context(ECHO)?,
        kept_alive: drive(dispatchers(Connections::KeptAlive), span).await?,
        reconnecting: drive(dispatchers(Connections::OneForEachCall), span / 2).await?,
    })
}
