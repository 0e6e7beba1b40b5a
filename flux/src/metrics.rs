//! Flux's Prometheus metrics. No label names a host, so their number does not grow with the fleet.

use std::time::Duration;

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use crate::routing::{End, Load};

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    registry: Registry,
    hosts: Gauge,
    pending: Gauge,
    late: Gauge,
    revocations: Gauge,
    requests: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    streams_ended: Family<Labels<1>, Counter>,
    reports: Family<Labels<1>, Counter>,
    pub reports_queued: Gauge,
    pub streamed_bytes: Counter,
    pub tokens_refused: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        let mut all = Registry::with_prefix("flux");
        // From a quarter of a millisecond to a minute.
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.000_25, 4.0, 10));
        let durations = Family::new_with_constructor(histogram);
        all.register("request_duration_seconds", "How long callers waited", durations.clone());
        Self {
            durations,
            hosts: add(&mut all, "hosts", "Hosts that are connected"),
            pending: add(&mut all, "pending_requests", "Requests whose callers wait"),
            late: add(&mut all, "late_results", "Requests that are kept for callers who have gone"),
            revocations: add(&mut all, "revocations", "Tokens and hosts that are revoked"),
            requests: add(&mut all, "requests", "Requests that have ended"),
            streams_ended: add(&mut all, "streams_ended", "Hosts' streams that have ended"),
            reports: add(&mut all, "reports", "What became of reports to Laravel"),
            reports_queued: add(&mut all, "queued_reports", "Reports that Laravel has yet to take"),
            streamed_bytes: add(&mut all, "streamed_bytes", "Bytes of items passed to callers"),
            tokens_refused: add(&mut all, "tokens_refused", "Tokens refused, at connect or at renewal"),
            registry: all,
        }
    }

    pub fn request_ended(&self, verb: &'static str, outcome: &'static str, took: Duration) {
        self.requests.get_or_create(&[("verb", verb), ("outcome", outcome)]).inc();
        self.durations.get_or_create(&[("verb", verb)]).observe(took.as_secs_f64());
    }

    pub fn stream_ended(&self, end: End) {
        self.streams_ended.get_or_create(&[("reason", end.name())]).inc();
    }

    pub fn report(&self, outcome: &'static str) {
        self.reports.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn render(&self, load: &Load, revocations: usize) -> String {
        for (gauge, count) in [
            (&self.hosts, load.hosts),
            (&self.pending, load.pending),
            (&self.late, load.late),
            (&self.revocations, revocations),
        ] {
            gauge.set(count.try_into().unwrap_or(i64::MAX));
        }
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("a string takes any text");
        text
    }
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}
