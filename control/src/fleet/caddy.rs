//! The ingress's configuration, in JSON that Caddy 2.6 and later read.
//!
//! A reload drops requests, so it names no address and no port, and the same routes give the same bytes.

use coolmesh_schema::network::ZONE;
use serde_json::{Value, json};

use super::wanted::Routes;

pub fn config(routes: &Routes) -> String {
    let apps = routes.iter().map(|((namespace, service), domains)| {
        let handler = proxy(&format!("nearest.{service}.{namespace}.{ZONE}."));
        json!({"match": [{"host": domains}], "handle": [handler], "terminal": true})
    });
    let unmatched = [
        json!({"match": [{"path": ["/coolify-health"]}], "handle": [respond(200)], "terminal": true}),
        json!({"handle": [respond(404)]}),
    ];
    let routes: Vec<_> = apps.chain(unmatched).collect();
    let server = json!({"listen": [":80"], "automatic_https": {"disable": true}, "routes": routes});
    json!({"apps": {"http": {"servers": {"ingress": server}}}}).to_string()
}

fn proxy(name: &str) -> Value {
    json!({
        "handler": "reverse_proxy",
        "dynamic_upstreams": {"source": "srv", "name": name, "refresh": "200ms"},
        // Long enough for the mesh to take a dead host out of DNS. Caddy also repeats a GET whose
        // connection broke, so the count is bounded for one that crashes the app.
        "load_balancing": {"try_duration": "10s", "try_interval": "100ms", "retries": 12},
        // A request on a kept connection to a dead host would hang; a failed dial is tried elsewhere.
        "transport": {"protocol": "http", "dial_timeout": "1s", "keep_alive": {"enabled": false}},
    })
}

fn respond(status: u16) -> Value {
    json!({"handler": "static_response", "status_code": status})
}
