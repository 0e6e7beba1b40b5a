//! Charts of what is in use, as SVG.

use std::{collections::BTreeMap, time::SystemTime};

use coolmesh_control::types::Usage;
use coolmesh_schema::primitives::Sample;
use maud::{Markup, html};

use super::text;

const WIDTH: f64 = 600.0;
const HEIGHT: f64 = 120.0;
/// A shorter history is drawn at the right of this much.
const LEAST_SECONDS: u64 = 300;

#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    Cpu,
    Memory,
    Disk,
}

impl Measure {
    pub fn name(self) -> &'static str {
        ["CPU", "Memory", "Disk"][self as usize]
    }

    pub fn say(self, value: u64) -> String {
        match self {
            Self::Cpu if (995..1005).contains(&value) => "1 core".into(),
            Self::Cpu if value < 10 => format!("{} cores", value as f64 / 1000.0),
            Self::Cpu => format!("{} cores", (value as f64 / 10.0).round() / 100.0),
            _ => text::bytes(value),
        }
    }

    fn of(self, sample: &Sample) -> u64 {
        [sample.cpu_millis.into(), sample.memory_bytes, sample.disk_bytes][self as usize]
    }

    /// A round figure a little above the peak.
    fn ceiling(self, peak: u64) -> u64 {
        let steps = (1..8).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_u64.pow(power)));
        match self {
            Self::Cpu => steps.into_iter().find(|step| *step > peak).unwrap_or(peak),
            _ => (peak + peak / 8).max(1 << 20).checked_next_power_of_two().unwrap_or(peak),
        }
    }
}

/// The sum over the servers. `usage` is absent until they have been asked; `capacity` is the top of the scale.
pub fn chart(measure: Measure, usage: Option<&[Usage]>, capacity: Option<u64>) -> Markup {
    let (points, step) = total(measure, usage.unwrap_or_default());
    let silent =
        Vec::from_iter(usage.into_iter().flatten().filter(|it| it.error.is_some()).map(|it| &it.server_name));
    let peak = points.values().copied().max().unwrap_or(0);
    let silence = points.keys().last().map_or(0, |last| silence(*last, step, SystemTime::now()));
    let top = capacity.unwrap_or_else(|| measure.ceiling(peak)).max(peak).max(1);
    html! {
        figure.card.chart data-measure=(measure.name()) {
            figcaption {
                span.faint { (measure.name()) }
                strong { (points.values().last().filter(|_| silence == 0).map_or("–".into(), |now| measure.say(*now))) }
            }
            @if let (Some(first), Some(last)) = (points.keys().next(), points.keys().last()) {
                @let span = (last - first).max(LEAST_SECONDS);
                small.top { (measure.say(top)) }
                (plot(measure, &points, step, span, top, silence))
                div.spread {
                    small { ((span + silence).div_ceil(60)) " min ago" }
                    small { @if silence == 0 { "now" } @else { (silence.div_ceil(60)) " min ago" } }
                }
                @if !silent.is_empty() { small { "Without " (text::some_of(&silent)) ", which cannot be asked." } }
            } @else {
                p.blank { @match usage {
                    None => "Asking…",
                    Some([]) => "Nothing runs.",
                    Some(_) if silent.is_empty() => "The first figures come within half a minute.",
                    Some(_) => { (text::some_of(&silent)) " cannot be asked." }
                } }
            }
        }
    }
}

/// The seconds since the last sample, if they are too many for it to stand for the present.
fn silence(last: u64, step: u64, now: SystemTime) -> u64 {
    let age = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs().saturating_sub(last);
    if age > step.saturating_mul(4) { age } else { 0 }
}

/// By time, with the seconds between samples. The last moment counts once every server has it.
fn total(measure: Measure, usage: &[Usage]) -> (BTreeMap<u64, u64>, u64) {
    let step = usage.iter().map(|it| it.step_seconds).max().unwrap_or(1);
    let ends = || usage.iter().filter_map(|it| Some(it.samples.last()?.at));
    let latest = ends().max().unwrap_or(0);
    let end = ends().filter(|end| end.saturating_add(step) >= latest).min().unwrap_or(0);
    let mut points = BTreeMap::<u64, u64>::new();
    for sample in usage.iter().flat_map(|it| &it.samples).filter(|it| it.at <= end) {
        let sum = points.entry(sample.at).or_default();
        *sum = sum.saturating_add(measure.of(sample));
    }
    (points, step)
}

fn plot(
    measure: Measure,
    points: &BTreeMap<u64, u64>,
    step: u64,
    span: u64,
    top: u64,
    silence: u64,
) -> Markup {
    let end = points.keys().last().copied().unwrap_or(0);
    let x = |at: u64| WIDTH - (end - at) as f64 / span as f64 * WIDTH;
    let y = |value: u64| HEIGHT - value as f64 / top as f64 * (HEIGHT - 2.0) - 1.0;
    let width = step as f64 / span as f64 * WIDTH;
    let all = Vec::from_iter(points.iter().map(|(at, value)| (*at, *value)));
    let peak = measure.say(points.values().copied().max().unwrap_or(0));
    html! {
        svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img"
            aria-label={ (measure.name()) ", at most " (peak) } {
            path.grid d={ "M0 1H" (WIDTH) "M0 " (HEIGHT / 2.0) "H" (WIDTH) "M0 " (HEIGHT - 1.0) "H" (WIDTH) } {}
            // A gap in the history is left as one. A sample stands for the step that led up to it.
            @for run in all.chunk_by(|a, b| b.0 - a.0 <= step.saturating_mul(2)) {
                @let start = format!("M{:.1} {:.1}", x(run[0].0) - width, y(run[0].1));
                @let line = run.iter().fold(start, |line, it| line + &format!("L{:.1} {:.1}", x(it.0), y(it.1)));
                path.area d={ (line) "V" (HEIGHT) "H" (format!("{:.1}", x(run[0].0) - width)) "z" } {}
                path.line d=(line) {}
            }
            @for (at, value) in &all {
                rect x=(format!("{:.1}", x(*at) - width)) width=(format!("{width:.1}")) height=(HEIGHT) {
                    title { (measure.say(*value)) ", " (text::duration((end - at + silence).saturating_mul(1000))) " ago" }
                }
            }
        }
    }
}

/// A small bar of how full something is.
pub fn meter(measure: Measure, whole: u64, free: u64) -> Markup {
    let percent = (whole.saturating_sub(free) as f64 / whole.max(1) as f64 * 100.0).round();
    html! {
        span.meter.full[percent >= 90.0] title={ (percent) "% of " (measure.say(whole)) } {
            small { (measure.name()) }
            svg role="img" aria-label={ (percent) "%" } { rect width={ (percent) "%" } height="100%" {} }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_of_what_has_since_stopped_is_not_the_present() {
        let at = |seconds| SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
        assert_eq!([90, 130, 2500].map(|now| silence(100, 15, at(now))), [0, 0, 2400]);
    }

    #[test]
    fn the_sum_does_not_dip_for_a_server_that_has_yet_to_sample_nor_wait_for_one_that_stopped() {
        let usage = |times: &[u64]| Usage {
            server_name: String::new(),
            step_seconds: 15,
            samples: times.iter().map(|&at| Sample { at, cpu_millis: 1, ..Sample::default() }).collect(),
            error: None,
        };
        let (points, _) = total(Measure::Cpu, &[usage(&[15, 30, 45, 60]), usage(&[30, 45]), usage(&[15])]);
        assert_eq!(Vec::from_iter(points), [(15, 2), (30, 2), (45, 2)]);
    }
}
