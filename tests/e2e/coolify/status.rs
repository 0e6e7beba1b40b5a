//! A stand-in for Laravel's receiver of status pushes, which judges them as Laravel does.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
    thread,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use crate::scene::eventually;

pub const BEARER: &str = "laravel-api-token";
pub const INGRESS: &str = "coolify-v5-caddy";
/// In place of a container's name.
pub const SERVER: &str = "";
const REQUEST_LINE: &str = "POST /api/v1/internal/flux/resource-status HTTP/1.1";
const FORBIDDEN: [&str; 5] = ["team_id", "server_id", "host_server_id", "application_id", "resource_id"];
/// Each with the most characters that it may have.
const FIELDS: [(&str, usize); 6] = [
    ("resource_type", 64),
    ("status", 64),
    ("host_id", 255),
    ("container_id", 255),
    ("container_name", 255),
    ("status_message", 1000),
];

#[derive(Clone, Default)]
pub struct Receiver(Arc<Mutex<Database>>);

#[derive(Default)]
struct Database {
    /// By host id and container name.
    rows: BTreeMap<(String, String), Row>,
    /// Why pushes were refused.
    faults: Vec<String>,
}

#[derive(Default)]
struct Row {
    container_id: Option<String>,
    status: String,
    observed_at: Option<OffsetDateTime>,
}

impl Receiver {
    /// Serves until the tests end.
    pub fn serve(listener: TcpListener) -> Self {
        let receiver = Self::default();
        let shared = receiver.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let receiver = shared.clone();
                thread::spawn(move || receiver.converse(&stream).ok());
            }
        });
        receiver
    }

    fn database(&self) -> MutexGuard<'_, Database> {
        self.0.lock().expect("nothing panics while it holds the lock")
    }

    /// Adds a server, an application or an ingress, or gives it its present container.
    pub fn track(&self, host: &str, name: &str, container_id: Option<&str>) {
        self.database().rows.entry((host.into(), name.into())).or_default().container_id =
            container_id.map(String::from);
    }

    /// Forgets every status, but not when it was observed.
    pub fn forget(&self) {
        self.database().rows.values_mut().for_each(|row| row.status.clear());
    }

    pub fn await_status(&self, host: &str, name: &str, wanted: &str) -> Result<()> {
        eventually(&format!("{name:?} of {host} to be pushed as {wanted}"), || {
            let database = self.database();
            let status = &database.rows.get(&(host.into(), name.into())).context("it is not tracked")?.status;
            ensure!(status == wanted, "it is {status:?}, and these were refused: {:?}", database.faults);
            Ok(())
        })
    }

    pub fn faults(&self) -> Vec<String> {
        self.database().faults.clone()
    }

    fn converse(&self, mut stream: &TcpStream) -> Result<()> {
        let mut reader = BufReader::new(stream);
        loop {
            let head: Vec<_> =
                reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            ensure!(!head.is_empty(), "the connection is closed");
            let mut body = vec![0; header(&head, "content-length").unwrap_or("0").parse()?];
            reader.read_exact(&mut body)?;
            let mut database = self.database();
            let status =
                validate(&head, &body).and_then(|push| database.apply(&push)).unwrap_or_else(|fault| {
                    database.faults.push(format!("{fault:#}: {}", String::from_utf8_lossy(&body)));
                    422
                });
            write!(
                stream,
                "HTTP/1.1 {status} \r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{{}}"
            )?;
        }
    }
}

fn header<'a>(head: &'a [String], name: &str) -> Option<&'a str> {
    let mut headers = head.iter().filter_map(|line| line.split_once(':'));
    headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
}

fn validate(head: &[String], body: &[u8]) -> Result<Value> {
    ensure!(head[0] == REQUEST_LINE, "there is no route for {}", head[0]);
    ensure!(header(head, "authorization") == Some(&format!("Bearer {BEARER}")), "the bearer is wrong");
    for name in ["accept", "content-type"] {
        ensure!(header(head, name) == Some("application/json"), "{name} is not JSON");
    }
    let push: Value = serde_json::from_slice(body)?;
    ensure!(FORBIDDEN.iter().all(|field| push.get(field).is_none()), "it has a forbidden field");
    for (field, most) in FIELDS {
        let text = push[field].as_str().with_context(|| format!("{field} is not a string"))?;
        ensure!(text.chars().count() <= most, "{field} is too long");
    }
    ensure!(push["resource_type"] != "" && push["status"] != "", "a required field is empty");
    Ok(push)
}

impl Database {
    /// Gives the HTTP status.
    fn apply(&mut self, push: &Value) -> Result<u16> {
        let text = |field: &str| push[field].as_str().unwrap_or_default();
        let (host, id) = (text("host_id"), text("container_id"));
        ensure!(self.rows.contains_key(&(host.into(), SERVER.into())), "host_id matches no server");
        let name = match (text("resource_type"), text("container_name")) {
            ("server", _) => Some(SERVER.into()),
            ("container", "") => {
                let has_id = |row: &Row| row.container_id.as_deref() == Some(id);
                self.rows.iter().find(|(key, row)| key.0 == host && has_id(row)).map(|(key, _)| key.1.clone())
            }
            ("container", name) => Some(name.into()),
            (other, _) => anyhow::bail!("the type {other} matches nothing"),
        };
        let Some(row) = name.and_then(|name| self.rows.get_mut(&(host.into(), name))) else { return Ok(202) };
        let observed_at =
            push["observed_at"].as_str().map(|date| OffsetDateTime::parse(date, &Rfc3339)).transpose()?;
        let is_stale = observed_at.zip(row.observed_at).is_some_and(|(new, stored)| new < stored);
        if !is_stale && row.container_id.as_deref().is_none_or(|current| current == id) {
            (row.status, row.observed_at) = (text("status").into(), observed_at);
        }
        Ok(200)
    }
}
