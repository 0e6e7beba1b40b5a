//! What the agent tells Prometheus.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use coolmesh_mesh::Mesh;
use coolmesh_ops::OPEN_METRICS;
use coolmesh_schema::{
    VERSION,
    enrolment::Enrolment,
    facts::{ContainerState, MemberState},
    failure::FailureKind,
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
        info::Info,
    },
    registry::Registry,
};
use serde::Serialize;
use tokio::{net::TcpListener, sync::watch, task::JoinSet};

use crate::{dns::Dns, enrol::certificate_expiry, executor::Executor, table::word};

const MAX_SCRAPES: usize = 16;
const SCRAPE_LIMIT: Duration = Duration::from_secs(10);

type Labels<const N: usize> = [(&'static str, &'static str); N];

#[derive(Clone)]
pub struct Requests {
    ended: Family<Labels<2>, Counter>,
    refused: Family<Labels<1>, Counter>,
    seconds: Family<Labels<1>, Histogram>,
}

impl Default for Requests {
    fn default() -> Self {
        let seconds =
            Family::<_, _>::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 10)));
        Self { ended: Family::default(), refused: Family::default(), seconds }
    }
}

impl Requests {
    pub fn ended(&self, verb: &'static str, failure: Option<FailureKind>, took: Duration) {
        self.ended
            .get_or_create(&[("verb", verb), ("outcome", failure.map_or("ok", FailureKind::name))])
            .inc();
        self.seconds.get_or_create(&[("verb", verb)]).observe(took.as_secs_f64());
    }

    pub fn refused(&self, kind: FailureKind) {
        self.refused.get_or_create(&[("kind", kind.name())]).inc();
    }
}

/// Where each figure is read from, at each scrape.
pub struct Sources {
    pub requests: Requests,
    pub executor: Arc<Executor>,
    pub open_streams: Gauge,
    pub mesh: Mesh,
    pub dns: Arc<Dns>,
    pub enrolment: watch::Receiver<Enrolment>,
}

impl Sources {
    pub fn router(self) -> Router {
        let sources = Arc::new(self);
        Router::new()
            .route("/metrics", get(move || async move { ([(CONTENT_TYPE, OPEN_METRICS)], sources.render()) }))
            // The agent ends when any part of it does, so one that answers is whole.
            .route("/health", get(async || "OK"))
    }

    fn render(&self) -> String {
        let mut all = Registry::with_prefix("coold");
        all.register("build", "The agent's version", Info::new([("version", VERSION)]));
        all.register("requests", "Requests that ran", self.requests.ended.clone());
        all.register("requests_refused", "Requests that never ran", self.requests.refused.clone());
        all.register("request_seconds", "How long requests ran", self.requests.seconds.clone());
        all.register("requests_in_flight", "Requests under way", gauge(self.executor.in_flight()));
        all.register("flux_streams", "Open streams to Flux", self.open_streams.clone());
        if let Ok(end) = certificate_expiry(&self.enrolment.borrow()) {
            let help = "When this host's certificate ends, in Unix time";
            all.register("certificate_expiry_seconds", help, ConstGauge::new(end.unix_timestamp()));
        }
        self.add_facts(&mut all);
        let stats = self.mesh.stats();
        all.register("mesh_neighbours", "Hosts that this one has a link to", gauge(stats.neighbours));
        add_counters(&mut all, "mesh", &stats, "neighbours");
        add_counters(&mut all, "dns", &self.dns.stats(), "");

        let mut text = String::new();
        encode(&mut text, &all).expect("a string takes any text");
        text
    }

    fn add_facts(&self, all: &mut Registry) {
        let members = self.mesh.members();
        let lag = members.iter().map(|member| member.lag).sum::<u64>();
        all.register("mesh_lag", "Writes heard of and not yet applied", gauge(lag as usize));
        let states = members.iter().map(|member| member.state);
        all.register("members", "Hosts, by state", tally([MemberState::Alive, MemberState::Down], states));
        let view = self.mesh.view().read();
        let states = view.containers_of(self.mesh.id()).map(|container| container.state);
        let containers = tally([ContainerState::Running, ContainerState::Exited], states);
        all.register("containers", "This host's containers, by state", containers);
    }
}

fn gauge(count: usize) -> ConstGauge {
    ConstGauge::new(count as i64)
}

/// The `usual` states are shown even at zero, so that an alert on them always has a series.
fn tally<S: Serialize>(
    usual: [S; 2],
    states: impl Iterator<Item = S>,
) -> Family<[(&'static str, String); 1], Gauge> {
    let family = Family::<_, Gauge>::default();
    for (state, count) in usual.into_iter().map(|state| (state, 0)).chain(states.map(|state| (state, 1))) {
        family.get_or_create(&[("state", word(&state))]).inc_by(count);
    }
    family
}

/// One counter for each field of `counts`.
fn add_counters(all: &mut Registry, part: &str, counts: &impl Serialize, except: &str) {
    let Ok(serde_json::Value::Object(counts)) = serde_json::to_value(counts) else { return };
    for (name, count) in counts.iter().filter(|(name, _)| *name != except) {
        let help = format!("{} since the agent started", name.replace('_', " "));
        all.register(format!("{part}_{name}"), help, ConstCounter::new(count.as_u64().unwrap_or(0)));
    }
}

/// Binds `address`. Anyone who reaches it may scrape, so connections are few and short.
pub async fn serve(address: SocketAddr, router: Router) -> Result<impl Future<Output = ()>> {
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot serve metrics on {address}"))?;
    Ok(async move {
        let mut scrapes = JoinSet::new();
        loop {
            while scrapes.try_join_next().is_some() {}
            match listener.accept().await {
                Ok((stream, _)) if scrapes.len() < MAX_SCRAPES => {
                    let scrape = hyper::server::conn::http1::Builder::new()
                        .keep_alive(false)
                        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
                    scrapes.spawn(tokio::time::timeout(SCRAPE_LIMIT, scrape));
                }
                Ok(_) => {}
                // Out of descriptors, most likely.
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    })
}
