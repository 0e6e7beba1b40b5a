//! OpenTelemetry spans, sent as OTLP over HTTP. With no endpoint set, none is made.
//!
//! They are made by hand and not from the log, so a span holds only what its maker names, and never a secret.

use std::{collections::HashMap, env, sync::OnceLock, time::Duration};

use anyhow::Context as _;
pub use opentelemetry::trace::SpanKind as Kind;
use opentelemetry::{
    Context, KeyValue,
    context::FutureExt,
    propagation::TextMapPropagator,
    trace::{Status, TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{SdkTracer, SdkTracerProvider},
};

/// W3C's name for a span's identity, wherever it travels.
pub const TRACEPARENT: &str = "traceparent";
const TRACEPARENT_BYTES: usize = 55;
const ENDPOINTS: [&str; 2] = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"];
/// How long the last spans may hold up an exit.
const LAST_EXPORT: Duration = Duration::from_secs(1);

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Sends what is left when it is dropped.
pub struct Exporter(SdkTracerProvider);

/// For the whole process. The queue is bounded, and spans are dropped rather than waited for.
pub fn start(program: &'static str) -> anyhow::Result<Option<Exporter>> {
    if !ENDPOINTS.iter().any(|name| env::var_os(name).is_some_and(|value| !value.is_empty())) {
        return Ok(None);
    }
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build();
    let exporter = exporter.context("cannot use the OTEL_EXPORTER_OTLP variables")?;
    let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
    let name = env::var("OTEL_SERVICE_NAME").ok().filter(|name| !name.is_empty()).unwrap_or(program.into());
    let resource = Resource::builder().with_service_name(name).with_attribute(version).build();
    let provider = SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build();
    TRACER.get_or_init(|| provider.tracer("coolmesh"));
    Ok(Some(Exporter(provider)))
}

impl Drop for Exporter {
    fn drop(&mut self) {
        let _ = self.0.shutdown_with_timeout(LAST_EXPORT);
    }
}

/// It ends when it is dropped.
pub struct Span(Option<Context>);

impl Span {
    /// Begins a trace, unless `parent` is a valid `traceparent`.
    pub fn root(name: &'static str, kind: Kind, parent: Option<&str>) -> Self {
        Self(TRACER.get().map(|tracer| {
            let carrier =
                HashMap::<_, _>::from_iter(parent.map(|it| (TRACEPARENT.to_owned(), it.to_owned())));
            let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier);
            parent.with_span(tracer.span_builder(name).with_kind(kind).start_with_context(tracer, &parent))
        }))
    }

    /// With no parent it is no span, so that loops which poll make no traces.
    pub fn child(name: &'static str, kind: Kind, parent: Option<&str>) -> Self {
        if parent.is_some_and(is_traceparent) { Self::root(name, kind, parent) } else { Self(None) }
    }

    pub fn with(self, key: &'static str, value: impl ToString) -> Self {
        if let Some(context) = &self.0 {
            context.span().set_attribute(KeyValue::new(key, value.to_string()));
        }
        self
    }

    /// `kind` is a fixed word, since a message may quote a secret.
    pub fn fail(&self, kind: &'static str) {
        if let Some(context) = &self.0 {
            context.span().set_status(Status::error(kind));
        }
    }

    pub fn traceparent(&self) -> Option<String> {
        self.0.as_ref().and_then(traceparent)
    }

    /// Within `work`, this is the [`current`] span.
    pub fn around<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        work.with_context(self.0.clone().unwrap_or_default())
    }
}

/// The `traceparent` of the span that this task works in.
pub fn current() -> Option<String> {
    Context::map_current(traceparent)
}

/// Whether it is worth passing on.
pub fn is_traceparent(text: &str) -> bool {
    text.len() == TRACEPARENT_BYTES && text.bytes().all(|b| b == b'-' || b.is_ascii_hexdigit())
}

fn traceparent(context: &Context) -> Option<String> {
    let mut carrier = HashMap::<String, String>::new();
    TraceContextPropagator::new().inject_context(context, &mut carrier);
    carrier.remove(TRACEPARENT)
}
