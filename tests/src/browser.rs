//! Headless Chromium on a node of the lab, so with no route out, driven over WebDriver.

use std::{
    io,
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream},
    path::Path,
    process::{Child, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Lab, http::Request, wait};

const NODE: &str = "control1";
const PATIENCE: Duration = Duration::from_secs(60);
/// WebDriver's name for the field that holds an element's id.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
];
/// With a text, the first that can be seen and has it. An open dialog covers all else.
const FIND: &str = "const [css, text] = arguments;
    return [...(document.querySelector('dialog[open]') ?? document).querySelectorAll(css)]
        .find((it) => (it.closest('select') ?? it).checkVisibility() && it.textContent.includes(text)) ?? null";

pub struct Browser {
    lab: Lab,
    driver: Child,
    address: SocketAddr,
    session: String,
    /// Where it finds the control plane.
    pub origin: String,
    profile: TempDir,
}

impl Browser {
    pub fn open(lab: &Lab) -> Result<Self> {
        let api = lab.manifest()?.controls.first().context("the lab has no control node")?.api.clone();
        let bind = || lab.in_network(NODE, || Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?));
        // A session's cookie is kept only over HTTPS or from loopback, so the API is brought there.
        let (door, address) = (bind()?, bind()?.local_addr()?);
        let origin = format!("http://{}", door.local_addr()?);
        let target = api.trim_start_matches("http://").parse()?;
        thread::spawn(move || door.incoming().flatten().for_each(|near| drop(relay(near, target))));

        // Nodes share the machine's /tmp.
        let profile = tempfile::tempdir_in("/tmp")?;
        let mut driver = lab.on(NODE, "env")?;
        driver.args(["HOME", "TMPDIR"].map(|name| format!("{name}={}", profile.path().display())));
        driver.args(["chromedriver", &format!("--port={}", address.port())]);
        let driver = driver.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let mut browser = Self { lab: lab.clone(), driver, address, session: String::new(), origin, profile };
        wait::until("chromedriver", PATIENCE, || browser.call("GET", "/status", Value::Null))?;
        let mut args = Vec::from(FLAGS.map(String::from));
        args.push(format!("--user-data-dir={}", browser.profile.path().join("profile").display()));
        args.extend(nix::unistd::geteuid().is_root().then(|| "--no-sandbox".into()));
        let wanted =
            json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let made = browser.call("POST", "/session", json!({"capabilities": {"alwaysMatch": wanted}}))?;
        browser.session = format!("/session/{}", made["sessionId"].as_str().context("there is no session")?);
        browser.emulate(1280, 800, "light").map(|()| browser)
    }

    pub fn emulate(&self, width: u32, height: u32, theme: &str) -> Result<()> {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", metrics)?;
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": theme}]});
        self.devtools("Emulation.setEmulatedMedia", media).map(drop)
    }

    pub fn go(&self, path: &str) -> Result<()> {
        self.post("/url", json!({"url": format!("{}{path}", self.origin)})).map(drop)
    }

    /// The body of a function, which may return a promise.
    pub fn script(&self, script: &str, args: Value) -> Result<Value> {
        self.post("/execute/sync", json!({"script": script, "args": args}))
    }

    /// Waits until the expression is true, or anything else that JavaScript takes for that.
    pub fn until(&self, expression: &str) -> Result<Value> {
        wait::until(expression, PATIENCE, || {
            let value = self.script(&format!("return ({expression}) || null"), json!([]))?;
            if value.is_null() { bail!("{}", self.describe()) } else { Ok(value) }
        })
    }

    /// Waits until an element that fits `css` can be seen and has this text, and gives all of its text.
    pub fn sees(&self, css: &str, text: &str) -> Result<String> {
        let read = |id: &str| self.script("return arguments[0].textContent", json!([{ELEMENT: id}]));
        Ok(self.with(css, text, read)?.as_str().unwrap_or_default().into())
    }

    pub fn click(&self, css: &str, text: &str) -> Result<()> {
        self.with(css, text, |id| self.post(&format!("/element/{id}/click"), json!({}))).map(drop)
    }

    /// The same, for what leads to another document.
    pub fn follow(&self, css: &str, text: &str) -> Result<()> {
        self.leaving(|| self.click(css, text))
    }

    pub fn leaving(&self, act: impl FnOnce() -> Result<()>) -> Result<()> {
        self.script("window.isLeft = true", json!([]))?;
        act()?;
        self.until("!window.isLeft && document.readyState === 'complete'").map(drop)
    }

    /// Types into the field of this name, in place of what it holds.
    pub fn fill(&self, name: &str, text: &str) -> Result<()> {
        let fill = |id: &str| {
            self.post(&format!("/element/{id}/clear"), json!({}))?;
            self.post(&format!("/element/{id}/value"), json!({"text": text}))
        };
        self.with(&format!("[name={name}]"), "", fill).map(drop)
    }

    /// Types into whatever has the focus.
    pub fn press(&self, keys: &str) -> Result<()> {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key})));
        let keyboard = json!({"type": "key", "id": "keys", "actions": Vec::from_iter(strokes)});
        self.post("/actions", json!({"actions": [keyboard]})).map(drop)
    }

    pub fn drag(&self, from: &str, to: &str) -> Result<()> {
        let over = |css| {
            self.with(css, "", |id| {
                Ok(json!({"type": "pointerMove", "x": 0, "y": 0, "origin": {ELEMENT: id}}))
            })
        };
        let [down, up] = ["pointerDown", "pointerUp"].map(|kind| json!({"type": kind, "button": 0}));
        let mouse = json!({"type": "pointer", "id": "mouse", "actions": [over(from)?, down, over(to)?, up]});
        self.post("/actions", json!({"actions": [mouse]})).map(drop)
    }

    /// Scripts' errors and breaches of the content security policy, since this was last asked.
    pub fn errors(&self) -> Result<Vec<String>> {
        let entries = self.post("/se/log", json!({"type": "browser"}))?;
        let own = entries.as_array().into_iter().flatten().filter(|entry| entry["source"] != "network");
        Ok(own.map(|entry| entry["message"].to_string()).collect())
    }

    pub fn screenshot(&self, file: &Path) -> Result<()> {
        let image = self.call("GET", &format!("{}/screenshot", self.session), Value::Null)?;
        Ok(std::fs::write(file, STANDARD.decode(image.as_str().context("there is no image")?)?)?)
    }

    /// A live part may be replaced between finding an element and acting on it, so both are tried again.
    fn with(&self, css: &str, text: &str, act: impl Fn(&str) -> Result<Value>) -> Result<Value> {
        wait::until(&format!("{css} with {text:?}"), PATIENCE, || {
            let found = self.script(FIND, json!([css, text]))?;
            act(found[ELEMENT].as_str().with_context(|| self.describe())?)
        })
    }

    fn describe(&self) -> String {
        let page = self.script(
            "return `${location.pathname} has: ${document.body.innerText.slice(0, 3000)}`",
            json!([]),
        );
        page.map_or_else(|error| error.to_string(), |text| text.as_str().unwrap_or_default().into())
    }

    fn devtools(&self, command: &str, params: Value) -> Result<Value> {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": params}))
    }

    fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.call("POST", &format!("{}{path}", self.session), body)
    }

    fn call(&self, method: &str, path: &str, body: Value) -> Result<Value> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let request = Request {
            method,
            body: body.as_bytes(),
            patience: PATIENCE,
            version: "1.1",
            ..Request::get("localhost", path)
        };
        let reply = self.lab.in_network(NODE, || request.send(self.address))?;
        let value = serde_json::from_str::<Value>(&reply.body)?["value"].take();
        ensure!(reply.status == 200, "{path}: {}", value["message"]);
        Ok(value)
    }
}

impl Drop for Browser {
    /// Whatever outlives this ends with its node.
    fn drop(&mut self) {
        let _ = self.call("GET", "/shutdown", Value::Null);
        let _ = (self.driver.kill(), self.driver.wait());
    }
}

fn relay(near: TcpStream, target: SocketAddr) -> io::Result<()> {
    let far = TcpStream::connect_timeout(&target, PATIENCE)?;
    for (mut from, mut to) in [(near.try_clone()?, far.try_clone()?), (far, near)] {
        to.set_nodelay(true)?;
        thread::spawn(move || {
            let _ = io::copy(&mut from, &mut to);
            to.shutdown(Shutdown::Both)
        });
    }
    Ok(())
}
