//! Measures coolmesh and its peers in one run, and holds the figures against the targets.

mod benchmarks;
mod chart;
mod daemon;
mod load;
mod measure;
mod process;
mod report;
mod sandbox;
mod systems;

use std::{fs, num::NonZeroUsize, path::PathBuf, process::ExitCode, time::Instant};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use crate::{
    benchmarks::{Benchmark, Setup, Sizes},
    report::{Failure, Report},
    sandbox::Sandbox,
    systems::Programs,
};

/// Measures coolmesh and its peers in one run, in a network namespace with only loopback.
#[derive(Parser)]
#[command(name = "bench", version)]
struct Arguments {
    /// Which to run [default: all]
    benchmarks: Vec<Benchmark>,
    /// Consul's binary [default: from PATH]
    #[arg(long, value_name = "PATH")]
    consul: Option<PathBuf>,
    /// Corrosion's binary [default: from PATH]
    #[arg(long, value_name = "PATH")]
    corrosion: Option<PathBuf>,
    /// Use small sizes, to check that the benchmarks work; no target is judged
    #[arg(long)]
    quick: bool,
    /// How many agents a quick run of `agents` has
    #[arg(long, value_name = "N", requires = "quick")]
    agents: Option<NonZeroUsize>,
    /// Print JSON instead of the table
    #[arg(long)]
    json: bool,
    /// Also draw the results as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Be the server that `calls` compares with
    #[arg(long, hide = true)]
    serve_echo: bool,
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let outcome = if arguments.serve_echo {
        systems::echo::serve().map(|()| ExitCode::SUCCESS)
    } else if sandbox::is_inside() {
        run(&arguments)
    } else {
        sandbox::run_inside()
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("bench: {error:#}");
        ExitCode::FAILURE
    })
}

/// A missed target is a result; only a benchmark that could not run is a failure.
fn run(arguments: &Arguments) -> Result<ExitCode> {
    let programs = Programs::find(arguments.consul.as_deref(), arguments.corrosion.as_deref())?;
    let mut sizes = if arguments.quick { Sizes::QUICK } else { Sizes::FULL };
    sizes.agents = arguments.agents.map_or(sizes.agents, usize::from);
    let setup = Setup { sandbox: Sandbox::prepare()?, programs, sizes };
    let mut report = Report::new(arguments.quick, setup.programs.versions());

    let chosen = |one: &&Benchmark| arguments.benchmarks.is_empty() || arguments.benchmarks.contains(one);
    for &benchmark in Benchmark::value_variants().iter().filter(chosen) {
        eprintln!("{benchmark}: running");
        let start = Instant::now();
        match benchmark.run(&setup) {
            Ok(checks) => {
                // A full run is long, and one that is cut short prints no table.
                checks
                    .iter()
                    .for_each(|check| eprintln!("  {}: {}", check.work, check.amount(check.measured)));
                report.add(benchmark, checks);
            }
            Err(error) => {
                eprintln!("{benchmark}: {error:#}");
                report.failures.push(Failure { benchmark, error: format!("{error:#}") });
            }
        }
        eprintln!("{benchmark}: took {} s", start.elapsed().as_secs());
    }

    println!("{}", if arguments.json { serde_json::to_string_pretty(&report)? } else { report.table() });
    setup.sandbox.clear()?;
    if let Some(path) = &arguments.chart {
        fs::write(path, chart::draw(&report)).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(if report.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
