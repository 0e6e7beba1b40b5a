//! The ingress, as Caddy 2.6 and later read it: one configuration that never changes, and the files that steer it.
//!
//! A reload drops requests and closes WebSockets, so nothing of any application is in the configuration.
//! For each request Caddy looks for a file, whose name says what to do:
//!
//! ```text
//! routes/shop.example/@proxy,https,0,web.default        redirect HTTP to HTTPS, strip nothing, then proxy
//! routes/shop.example/_api/_v1/@proxy,any,2,api.default
//! routes/old.example/@redirect,https,shop.example
//! certificates/shop.example.pem
//! challenges/<token>
//! ```
//!
//! The `_` keeps a request's `..` from leading to another domain's folder.

use coolmesh_schema::{
    names::{Namespace, RelativePath, ServiceName},
    network::ZONE,
    primitives::INGRESS_FILES,
};
use serde_json::{Value, json};

use crate::model::{Action, Domain, MAX_PATH_DEPTH, Route};

/// The file that was found.
const FOUND: &str = "{http.matchers.file.relative}";
const HOST: &str = "{http.request.host}";
/// Within the container, where Caddy asks itself for each handshake's certificate.
const CERTIFICATES: &str = "127.0.0.1:2020";

pub fn route_file(
    route: &Route,
    action: &Action,
    service: &ServiceName,
    namespace: &Namespace,
) -> RelativePath {
    let folders: String = route.path.iter().map(|segment| format!("/_{segment}")).collect();
    let name = match action {
        Action::Proxy { forces_https, stripped } => {
            format!("proxy,{},{stripped},{service}.{namespace}", if *forces_https { "https" } else { "any" })
        }
        Action::Redirect(to) => format!("redirect,{},{}", to.scheme(), to.host),
    };
    file(format!("routes/{}{folders}/@{name}", route.host))
}

pub fn certificate_file(domain: &Domain) -> RelativePath {
    file(format!("certificates/{domain}.pem"))
}

pub fn challenge_file(token: &str) -> RelativePath {
    file(format!("challenges/{token}"))
}

fn file(path: String) -> RelativePath {
    path.parse().expect("each part was checked, and is short enough")
}

pub fn config() -> String {
    let routes = routes();
    let server = |listen: &str, protocols: &[&str], routes: &Value| json!({"listen": [listen], "protocols": protocols, "automatic_https": {"disable": true}, "routes": routes});
    let mut https = server(":443", &["h1", "h2"], &routes);
    https["tls_connection_policies"] = json!([{}]);
    let servers = json!({
        "http": server(":80", &["h1", "h2", "h2c"], &routes),
        "https": https,
        "certificates": server(CERTIFICATES, &["h1"], &certificate_routes()),
    });
    // Caddy must never order one itself. Where it has none, newer versions would ask their default authority.
    let policy = json!({
        "get_certificate": [{"via": "http", "url": format!("http://{CERTIFICATES}/")}],
        "issuers": [{"module": "acme", "ca": format!("https://{CERTIFICATES}/none")}],
    });
    json!({"apps": {"http": {"servers": servers}, "tls": {"automation": {"policies": [policy]}}}}).to_string()
}

fn routes() -> Value {
    let challenges = format!("{INGRESS_FILES}/challenges");
    let mut normal_host: Vec<_> = lower_case("search").collect();
    normal_host.push(json!({"search_regexp": r"\.(:\d*)?$", "replace": "$1"}));
    let longest_first =
        (0..=MAX_PATH_DEPTH).rev().map(|depth| format!("/{HOST}{}/@*", segments("/_", depth)));
    json!([
        {
            "match": [{
                "path": ["/.well-known/acme-challenge/*"],
                "file": {"root": challenges, "try_files": ["/{http.request.uri.path.2}"]},
            }],
            "handle": [{"handler": "rewrite", "uri": FOUND}, {"handler": "file_server", "root": challenges}],
        },
        {
            "match": [{"vars_regexp": {HOST: {"pattern": r"[A-Z]|\.$"}}}],
            "handle": [{"handler": "headers", "request": {"replace": {"Host": normal_host}}}],
        },
        {
            "match": [{
                "vars_regexp": {HOST: {"pattern": "^[a-z0-9][a-z0-9.-]*$"}},
                "file": {"root": format!("{INGRESS_FILES}/routes"), "try_files": Vec::from_iter(longest_first)},
            }],
            "handle": [{"handler": "subroute", "routes": actions()}],
        },
        {"match": [{"path": ["/coolify-health"]}], "handle": [respond(200)]},
        {"handle": [respond(404)]},
    ])
}

fn actions() -> Vec<Value> {
    let named = |pattern: &str| json!({FOUND: {"name": "file", "pattern": format!("/@{pattern}$")}});
    let redirect = |origin: &str| json!({"handler": "static_response", "status_code": 308, "headers": {"Location": [format!("{origin}{{http.request.uri}}")]}});
    let mut actions = vec![
        json!({
            "match": [{"vars_regexp": named("redirect,(https?),([^/]+)")}],
            "handle": [redirect("{http.regexp.file.1}://{http.regexp.file.2}")],
        }),
        json!({
            "match": [{"vars_regexp": named("proxy,https,[^/]+"), "protocol": "http"}],
            "handle": [redirect(&format!("https://{HOST}"))],
        }),
        json!({"handle": [{"handler": "headers", "request": {"delete": ["X-Forwarded-Prefix"]}}]}),
    ];
    actions.extend((1..=MAX_PATH_DEPTH).map(|depth| {
        let prefix = segments("/", depth);
        let tell = json!({"handler": "headers", "request": {"set": {"X-Forwarded-Prefix": [prefix]}}});
        json!({
            "match": [{"vars_regexp": named(&format!(r"proxy,\w+,{depth},[^/]+"))}],
            "handle": [tell, {"handler": "rewrite", "strip_path_prefix": prefix}],
        })
    }));
    let upstream = named(r"proxy,\w+,\d,([^/]+)");
    let grpc = json!({"Content-Type": {"pattern": "^application/grpc($|[+;])"}});
    // A request on a kept connection to a dead host would hang; a failed dial is tried elsewhere.
    // One that waits for its answer sends probes, which coold answers with a reset once the host is found dead.
    let keep_alive = |enabled: bool| json!({"enabled": enabled, "probe_interval": "1s"});
    let http = json!({"protocol": "http", "dial_timeout": "1s", "keep_alive": keep_alive(false)});
    let h2c = json!({"protocol": "http", "dial_timeout": "1s", "keep_alive": keep_alive(true), "versions": ["h2c", "2"]});
    actions
        .push(json!({"match": [{"vars_regexp": upstream, "header_regexp": grpc}], "handle": [proxy(&h2c)]}));
    actions.push(json!({"match": [{"vars_regexp": upstream}], "handle": [proxy(&http)]}));
    actions
}

fn proxy(transport: &Value) -> Value {
    json!({
        "handler": "reverse_proxy",
        // By SRV, so that a release may change its port.
        "dynamic_upstreams": {"source": "srv", "name": format!("nearest.{{http.regexp.file.1}}.{ZONE}."), "refresh": "200ms"},
        // Long enough for the mesh to take a dead host out of DNS. Caddy also repeats a GET whose
        // connection broke, so the count is bounded for one that crashes the app.
        "load_balancing": {"try_duration": "30s", "try_interval": "100ms", "retries": 12},
        "transport": transport,
    })
}

/// A name with no file gets 404, which fails its handshake.
fn certificate_routes() -> Value {
    json!([{"handle": [
        {"handler": "rewrite", "uri": "/{http.request.uri.query.server_name}.pem?"},
        {"handler": "rewrite", "uri_substring": Vec::from_iter(lower_case("find"))},
        {"handler": "file_server", "root": format!("{INGRESS_FILES}/certificates")},
    ]}])
}

/// The first parts of the request's path, each after `mark`.
fn segments(mark: &str, depth: usize) -> String {
    (0..depth).map(|index| format!("{mark}{{http.request.uri.path.{index}}}")).collect()
}

/// Caddy has no other way to do it.
fn lower_case(key: &str) -> impl Iterator<Item = Value> {
    ('A'..='Z').map(move |letter| json!({key: letter, "replace": letter.to_ascii_lowercase()}))
}

fn respond(status: u16) -> Value {
    json!({"handler": "static_response", "status_code": status})
}
