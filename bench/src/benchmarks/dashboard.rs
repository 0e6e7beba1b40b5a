use std::time::Instant;

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Kind, Lab, Options, Run, Service, browser::Browser};
use serde_json::{Value, json};

use super::{Setup, measured};
use crate::{
    measure::percentile,
    report::{Check, Target},
    systems::{apps, coolmesh::Coolmesh},
};

const LOADS: usize = 9;
/// Within a second, a reader's thought is not interrupted.
const PAGE_MS: f64 = 1000.0;
/// The limit of a good response to input, in Chromium's own measure of that.
const STALL_MS: f64 = 200.0;
/// It keeps the longest time for which the tab could not have answered.
const WATCH: &str = "window.stall = 0;
    let last = performance.now();
    setInterval(() => {
        stall = Math.max(stall, performance.now() - last);
        last = performance.now();
    }, 4)";

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    let regions = ["eu", "us", "ap", "sa"].map(str::parse).into_iter().collect::<Result<_, _>>()?;
    let options =
        Options { kind: Kind::MeshOnly, hosts: setup.sizes.shown_hosts, regions, ..Options::default() };
    let pages =
        measured(Coolmesh::start_lab(&setup.sandbox, &options), |cluster| pages(setup, &cluster.lab))?;
    Ok([pages, setup.hosts(1, |cluster| log(setup, &cluster.lab))?].concat())
}

fn sign_in(lab: &Lab) -> Result<Browser> {
    let browser = Browser::open(lab)?;
    let mut secret = lab.on("control1", "coolmesh")?;
    let secret =
        secret.args(["setup-secret", "--data-dir"]).arg(lab.path("control1", "/var/lib/coolmesh/control")?);
    browser.go(&format!("/setup#{}", secret.run()?.trim()))?;
    browser.fill("email", "bench@example.test")?;
    browser.fill("password", "a long pass phrase")?;
    browser.follow("button", "Create").map(|()| browser)
}

fn number(value: Value) -> Result<f64> {
    value.as_f64().context("it is not a number")
}

fn pages(setup: &Setup, lab: &Lab) -> Result<Vec<Check>> {
    // A mesh-only lab stops it once the hosts have joined.
    lab.start(Service::ControlPlane)?;
    let (manifest, hosts, resources) =
        (lab.manifest()?, setup.sizes.shown_hosts, setup.sizes.shown_resources);
    let mut last = Value::Null;
    for index in 0..resources {
        let name = format!("app-{index}");
        let app = json!({"name": name, "docker_registry_image_name": "localhost/web", "ports_exposes": 80, "domains": format!("{name}.test")});
        let uuid = manifest.api("/applications/apply", Some(&app))?["uuid"].take();
        if index % 4 == 1 {
            let path = format!("/applications/{}/connections", uuid.as_str().unwrap_or_default());
            manifest.api(&path, Some(&json!({"target_uuid": last})))?;
        }
        last = uuid;
    }
    let home = manifest.api("/projects", None)?[0]["environments"][0]["uuid"].take();
    let home = format!("/environments/{}", home.as_str().unwrap_or_default());
    let browser = sign_in(lab)?;
    browser.go("/fleet")?;
    browser.until(&format!("document.querySelectorAll('.tile.good').length === {hosts}"))?;
    browser.script(WATCH, json!([]))?;
    browser.script("return new Promise((done) => setTimeout(done, 15000))", json!([]))?;
    let work = format!("The longest stall of the live fleet page in 15 s, {hosts} hosts");
    let mut checks =
        vec![Check::at_most(work, number(browser.until("stall")?)?, "ms", Target::Fixed(STALL_MS))];
    for (name, path) in [
        ("fleet", "/fleet"),
        ("projects", "/"),
        ("environment", &home),
        ("connections", &format!("{home}/connections")),
        ("application", &format!("/apps/{}", last.as_str().unwrap_or_default())),
        ("name lookup", "/discovery?name=web"),
        ("firewall", "/discovery/firewall"),
    ] {
        let load = |_| {
            browser.go(path)?;
            let entry = "performance.getEntriesByType('navigation')[0]";
            ensure!(browser.until(&format!("{entry}.responseStatus"))? == 200, "{path} was refused");
            number(browser.until(&format!("{entry}.loadEventEnd"))?)
        };
        let times = (0..LOADS).map(load).collect::<Result<Vec<_>>>()?;
        let work = format!("Loading the {name} page, {hosts} hosts and {resources} resources, p50");
        checks.push(Check::at_most(work, percentile(&times, 50), "ms", Target::Fixed(PAGE_MS)));
    }
    Ok(checks)
}

fn log(setup: &Setup, lab: &Lab) -> Result<Vec<Check>> {
    let (manifest, lines) = (lab.manifest()?, setup.sizes.shown_lines);
    let script = format!(
        "seq {lines} | sed 's|.*|GET /orders/& 200 12ms agent=a-browser-of-some-kind user=somebody|'; exec httpd -f"
    );
    let queued = apps::queue(&manifest, "web", json!({"command": ["sh", "-c", script]}))?;
    apps::finish(&manifest, &queued)?;
    let browser = sign_in(lab)?;
    let count = |words: &str| {
        format!("document.getElementById('log-count').textContent.replaceAll(',', '') === '{words}'")
    };
    let start = Instant::now();
    browser.go(&format!("/apps/{}/logs?lines=100000", queued["uuid"].as_str().unwrap_or_default()))?;
    browser.script(WATCH, json!([]))?;
    browser.until(&count(&format!("{lines} lines")))?;
    let loaded = start.elapsed().as_secs_f64();
    browser.press("/orders/777 ")?;
    browser.until(&count(&format!("1 of {lines} lines")))?;
    let stall = number(browser.until("stall")?)?;
    Ok(vec![
        Check::noted(format!("Until all of a log of {lines} lines has come"), loaded, "s"),
        Check::at_most(
            "The longest stall of the tab, while it comes and is searched",
            stall,
            "ms",
            Target::Fixed(STALL_MS),
        ),
    ])
}
