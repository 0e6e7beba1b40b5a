//! What every program gives its operator. It knows no layer.

pub mod manual;
pub mod trace;

/// The content type of every `/metrics`.
pub const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
