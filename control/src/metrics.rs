//! What the control plane tells Prometheus. No label names a team, an app or a server.

use std::{collections::BTreeMap, time::Duration};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use coolmesh_ops::OPEN_METRICS;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
        info::Info,
    },
    registry::Registry,
};

use crate::{api, error::Result, serve::Context};

pub struct Metrics {
    requests: Family<[(&'static str, String); 2], Counter>,
    seconds: Family<[(&'static str, &'static str); 1], Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 8));
        Self { requests: Family::default(), seconds: Family::new_with_constructor(histogram) }
    }
}

impl Metrics {
    pub fn answered(&self, route: &'static str, status: StatusCode, took: Duration) {
        self.requests.get_or_create(&[("route", route.into()), ("status", status.as_str().into())]).inc();
        self.seconds.get_or_create(&[("route", route)]).observe(took.as_secs_f64());
    }
}

pub fn router(context: Context) -> Router {
    let health = async |State(context)| api::health(&context);
    Router::new().route("/metrics", get(scrape)).route("/health", get(health)).with_state(context)
}

async fn scrape(State(context): State<Context>) -> impl IntoResponse {
    let mut all = Registry::with_prefix("coolmesh");
    all.register("build", "This node's version", Info::new([("version", coolmesh_schema::VERSION)]));
    all.register("requests", "Requests to the API", context.metrics.requests.clone());
    all.register("request_seconds", "How long they took", context.metrics.seconds.clone());
    let is_up = add_stored(&context, &mut all).await.is_ok();
    let leads = is_up && context.roll.borrow().leader().is_some_and(|node| node.is_self);
    all.register("database_up", "Whether the database answers", ConstGauge::new(i64::from(is_up)));
    all.register("leader", "Whether this node leads", ConstGauge::new(i64::from(leads)));
    let mut text = String::new();
    encode(&mut text, &all).expect("a string takes any text");
    ([(CONTENT_TYPE, OPEN_METRICS)], text)
}

async fn add_stored(context: &Context, all: &mut Registry) -> Result<()> {
    let mut tx = context.store.read().await?;
    let mut standings = BTreeMap::from([("present".to_owned(), 0), ("lost".to_owned(), 0)]);
    for server in tx.joined_servers().await? {
        let standing = context.fleet.view(&server.cluster_uuid).read(|view| view.standing(&server.uuid));
        *standings.entry(standing.name().into()).or_default() += 1;
    }
    all.register("servers", "Servers that have joined", gauges("standing", standings));
    all.register(
        "deployments",
        "Deployments that have not ended",
        gauges("state", tx.deployments_by_state().await?),
    );
    all.register(
        "cloud_servers",
        "Servers at cloud providers",
        gauges("phase", tx.machines_by_phase().await?),
    );
    all.register(
        "alarms",
        "Problems that have been reported, and still hold",
        ConstGauge::new(tx.alarm_count().await?),
    );
    all.register(
        "queued_notifications",
        "Those not yet delivered",
        ConstGauge::new(tx.outbox_count().await?),
    );
    let failing = tx.orders().await?.iter().filter(|order| order.failures > 0).count();
    all.register("failing_certificates", "Domains whose last order failed", ConstGauge::new(failing as i64));
    Ok(())
}

fn gauges(label: &'static str, counts: BTreeMap<String, i64>) -> Family<[(&'static str, String); 1], Gauge> {
    let family = Family::<_, Gauge>::default();
    for (value, count) in counts {
        family.get_or_create(&[(label, value)]).set(count);
    }
    family
}
