//! Figures, their targets, and the table.

use std::{collections::BTreeMap, fmt::Write, fs, thread};

use serde::Serialize;

use crate::benchmarks::Benchmark;

#[derive(Debug, Serialize)]
pub struct Report {
    pub machine: String,
    /// Why no target is judged, if none is.
    pub trial: Option<&'static str>,
    /// Each program's version; `None` if it is absent.
    pub versions: BTreeMap<&'static str, Option<String>>,
    pub rows: Vec<Row>,
    pub failures: Vec<Failure>,
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub benchmark: Benchmark,
    #[serde(flatten)]
    pub check: Check,
    pub limit: Option<f64>,
    pub verdict: Verdict,
}

#[derive(Debug, Serialize)]
pub struct Failure {
    pub benchmark: Benchmark,
    pub error: String,
}

/// One figure of ours, and one target for it.
#[derive(Debug, Clone, Serialize)]
pub struct Check {
    pub work: String,
    pub unit: &'static str,
    pub measured: f64,
    pub bound: Bound,
    pub target: Target,
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    AtMost,
    AtLeast,
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Fixed(f64),
    /// A fraction of another figure of the same run, which is `None` if that peer is absent.
    Relative {
        to: &'static str,
        measured: Option<f64>,
        fraction: (u32, u32),
    },
    /// The figure is only for the record, perhaps beside another of the same run.
    None {
        beside: Option<(&'static str, f64)>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Met,
    Missed,
    PeerAbsent,
    NotJudged,
    NoTarget,
}

impl Check {
    pub fn at_most(work: impl Into<String>, measured: f64, unit: &'static str, target: Target) -> Self {
        Self { work: work.into(), unit, measured, bound: Bound::AtMost, target }
    }

    pub fn noted(work: impl Into<String>, measured: f64, unit: &'static str) -> Self {
        Self::at_most(work, measured, unit, Target::None { beside: None })
    }

    pub fn beside(self, other: &'static str, measured: f64) -> Self {
        Self { target: Target::None { beside: Some((other, measured)) }, ..self }
    }

    pub fn amount(&self, value: f64) -> String {
        let decimals = match value {
            _ if value >= 100.0 || value.fract() == 0.0 => 0,
            10.0.. => 1,
            1.0.. => 2,
            _ => 3,
        };
        format!("{value:.decimals$} {}", self.unit).trim_end().into()
    }

    pub fn describe_target(&self) -> String {
        let bound = match self.bound {
            Bound::AtMost => "at most",
            Bound::AtLeast => "at least",
        };
        match self.target {
            Target::Fixed(limit) => format!("{bound} {}", self.amount(limit)),
            Target::Relative { to, fraction: (1, 1), .. } => format!("{bound} that of {to}"),
            Target::Relative { to, fraction: (times, 1), .. } => format!("{bound} {times} times {to}"),
            Target::Relative { to, fraction: (above, below), .. } => {
                format!("{bound} {above}/{below} of {to}")
            }
            Target::None { beside } => beside.map(|(other, _)| format!("beside {other}")).unwrap_or_default(),
        }
    }
}

impl Target {
    pub fn relative(fraction: (u32, u32), to: &'static str, measured: Option<f64>) -> Self {
        Self::Relative { to, measured, fraction }
    }

    /// What ours is compared with, and its figure unless it is absent.
    pub fn reference(self) -> Option<(&'static str, Option<f64>)> {
        match self {
            Self::Fixed(_) => None,
            Self::Relative { to, measured, .. } => Some((to, measured)),
            Self::None { beside } => beside.map(|(other, measured)| (other, Some(measured))),
        }
    }

    fn limit(self) -> Option<f64> {
        match self {
            Self::None { .. } => None,
            Self::Fixed(limit) => Some(limit),
            Self::Relative { measured, fraction: (above, below), .. } => {
                Some(measured? * f64::from(above) / f64::from(below))
            }
        }
    }
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Met => "met",
            Self::Missed => "missed",
            Self::PeerAbsent => "peer absent",
            Self::NotJudged => "not judged",
            Self::NoTarget => "no target",
        }
    }
}

impl Report {
    pub fn new(quick: bool, versions: BTreeMap<&'static str, Option<String>>) -> Self {
        let trial = quick.then_some("reduced sizes").or(cfg!(debug_assertions).then_some("a debug build"));
        Self { machine: describe_machine(), trial, versions, rows: Vec::new(), failures: Vec::new() }
    }

    pub fn add(&mut self, benchmark: Benchmark, checks: Vec<Check>) {
        for check in checks {
            let limit = check.target.limit();
            let verdict = match (limit, check.bound) {
                _ if matches!(check.target, Target::None { .. }) => Verdict::NoTarget,
                (None, _) => Verdict::PeerAbsent,
                _ if self.trial.is_some() => Verdict::NotJudged,
                (Some(limit), Bound::AtMost) if check.measured <= limit => Verdict::Met,
                (Some(limit), Bound::AtLeast) if check.measured >= limit => Verdict::Met,
                _ => Verdict::Missed,
            };
            self.rows.push(Row { benchmark, check, limit, verdict });
        }
    }

    /// What a reader needs beside the figures.
    pub fn caption(&self) -> String {
        let versions = (self.versions.iter())
            .map(|(name, version)| format!("{name} {}", version.as_deref().unwrap_or("absent")));
        let trial = self.trial.map(|reason| format!(" A trial, with {reason}: these figures mean nothing."));
        format!("{}. {}.{}", self.machine, versions.collect::<Vec<_>>().join(", "), trial.unwrap_or_default())
    }

    /// Markdown, aligned for a terminal.
    pub fn table(&self) -> String {
        let mut lines = vec![["Work", "coolmesh", "Compared with", "Target", "Result"].map(String::from)];
        for Row { check, verdict, .. } in &self.rows {
            let reference = check.target.reference().map_or_else(String::new, |(_, measured)| {
                measured.map_or("absent".into(), |value| check.amount(value))
            });
            let (ours, target) = (check.amount(check.measured), check.describe_target());
            lines.push([check.work.clone(), ours, reference, target, verdict.name().into()]);
        }
        let widths: [_; 5] =
            std::array::from_fn(|column| lines.iter().map(|line| line[column].len()).max().unwrap_or(0));
        lines.insert(1, widths.map(|width| "-".repeat(width)));

        let mut text = String::new();
        for line in lines {
            for (cell, width) in line.iter().zip(widths) {
                let _ = write!(text, "| {cell:width$} ");
            }
            text += "|\n";
        }
        for Failure { benchmark, error } in &self.failures {
            let _ = write!(text, "\n`{benchmark}` failed: {}\n", error.lines().next().unwrap_or_default());
        }
        text + "\n" + &self.caption()
    }
}

fn describe_machine() -> String {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let cpus = read("/proc/cpuinfo");
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    format!(
        "{} cores ({}), Linux {}",
        thread::available_parallelism().map_or(1, usize::from),
        model.map_or(std::env::consts::ARCH, |(_, model)| model),
        read("/proc/sys/kernel/osrelease").trim()
    )
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn example(trial: Option<&'static str>) -> Report {
        let versions = [("Consul", Some("1.7".into())), ("Corrosion", None)].into();
        let mut report = Report { machine: "A <machine>".into(), trial, ..Report::new(false, versions) };
        let rate = |measured| Check {
            bound: Bound::AtLeast,
            ..Check::at_most("Rate", measured, "q/s", Target::relative((4, 5), "NSD", Some(1000.0)))
        };
        let checks = vec![
            Check::at_most("Quick", 12.5, "ms", Target::relative((1, 8), "Consul", Some(100.0))),
            Check::at_most("Slow", 12.6, "ms", Target::relative((1, 8), "Consul", Some(100.0))),
            Check::at_most("Alone", 0.5, "s", Target::relative((1, 3), "Corrosion", None)),
            Check::at_most("Deaths", 0.0, "", Target::Fixed(0.0)),
            rate(800.0),
            rate(799.0),
            Check::noted("Tail", 3.0, "ms").beside("idle", 2.0),
        ];
        report.add(Benchmark::Propagation, checks);
        report
    }

    #[test]
    fn the_table_reports_a_miss_as_missed_and_a_missing_peer_as_absent() {
        let mut report = example(None);
        report.failures.push(Failure { benchmark: Benchmark::Dns, error: "no dnsperf\nat all".into() });
        assert_eq!(
            report.table(),
            "\
| Work   | coolmesh | Compared with | Target                   | Result      |
| ------ | -------- | ------------- | ------------------------ | ----------- |
| Quick  | 12.5 ms  | 100 ms        | at most 1/8 of Consul    | met         |
| Slow   | 12.6 ms  | 100 ms        | at most 1/8 of Consul    | missed      |
| Alone  | 0.500 s  | absent        | at most 1/3 of Corrosion | peer absent |
| Deaths | 0        |               | at most 0                | met         |
| Rate   | 800 q/s  | 1000 q/s      | at least 4/5 of NSD      | met         |
| Rate   | 799 q/s  | 1000 q/s      | at least 4/5 of NSD      | missed      |
| Tail   | 3 ms     | 2 ms          | beside idle              | no target   |

`dns` failed: no dnsperf

A <machine>. Consul 1.7, Corrosion absent."
        );
    }

    #[test]
    fn a_trial_neither_meets_nor_misses_a_target() {
        let report = example(Some("reduced sizes"));
        assert!(!report.rows.iter().any(|row| matches!(row.verdict, Verdict::Met | Verdict::Missed)));
        assert!(report.caption().contains("reduced sizes"));
    }
}
