//! What Laravel is told, in its own words.

use coolmesh_schema::names::HostId;
use serde_json::{Value, json};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use crate::{
    Settings,
    routing::{End, Event},
    verbs::Verbs,
};

const STATUS_PATH: &str = "flux/resource-status";
const MAX_NAME_CHARS: usize = 255;
const MAX_STATUS_CHARS: usize = 64;

/// One request to Laravel. The path is below its internal API.
pub struct Post {
    pub path: &'static str,
    pub body: Value,
}

/// How this Flux names itself to Laravel's registry of Fluxes.
#[derive(Clone)]
pub struct Identity {
    id: String,
    public_url: String,
    internal_url: String,
    region: Option<String>,
    capacity: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Report {
    pub host: HostId,
    at: OffsetDateTime,
    news: News,
}

#[derive(Debug, Clone, PartialEq)]
enum News {
    Reachable,
    Unreachable(End),
    Container { id: String, name: String, state: String },
    Connected { flux: String, granted: Verbs },
    Disconnected { flux: String, why: End },
}

/// Of two reports on one topic of a host, the later makes the earlier needless.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Topic {
    Server,
    Connection,
    Container(String),
}

impl Identity {
    pub fn of(settings: &Settings) -> Option<Self> {
        Some(Self {
            id: settings.id.clone()?,
            public_url: settings.public_url.clone()?,
            internal_url: settings.internal_url.clone()?,
            region: settings.region.clone(),
            capacity: settings.agent_capacity,
        })
    }

    pub fn heartbeat(&self, hosts: usize) -> Post {
        let Self { id, public_url, internal_url, region, capacity } = self;
        let body = json!({
            "flux_id": id, "public_url": public_url, "internal_url": internal_url, "region": region,
            "capacity": capacity, "connected_agents": hosts,
        });
        Post { path: "fluxs/heartbeat", body }
    }
}

impl Report {
    /// The status, and with an identity also the host's connection.
    pub fn of(host: &HostId, event: Event, at: OffsetDateTime, identity: Option<&Identity>) -> Vec<Self> {
        let flux = || identity.map(|identity| identity.id.clone());
        let (status, connection) = match event {
            Event::Joined { granted } => {
                (News::Reachable, flux().map(|flux| News::Connected { flux, granted }))
            }
            Event::Left(why) => (News::Unreachable(why), flux().map(|flux| News::Disconnected { flux, why })),
            Event::Container(status) => {
                let (id, name) = (clip(&status.id, MAX_NAME_CHARS), clip(&status.name, MAX_NAME_CHARS));
                (
                    News::Container { id, name, state: clip(&status.state.to_lowercase(), MAX_STATUS_CHARS) },
                    None,
                )
            }
        };
        [status].into_iter().chain(connection).map(|news| Self { host: host.clone(), at, news }).collect()
    }

    pub fn topic(&self) -> Topic {
        match &self.news {
            News::Reachable | News::Unreachable(_) => Topic::Server,
            News::Connected { .. } | News::Disconnected { .. } => Topic::Connection,
            News::Container { id, .. } => Topic::Container(id.clone()),
        }
    }

    pub fn post(&self) -> Post {
        let host = &self.host;
        match &self.news {
            News::Reachable => self.status("server", ("", ""), "installed", ""),
            News::Unreachable(why) => self.status("server", ("", ""), "unreachable", &why.to_string()),
            News::Container { id, name, state } => self.status("container", (id, name), state, ""),
            News::Connected { flux, granted } => Post {
                path: "agent-connections/upsert",
                body: json!({"flux_id": flux, "host_id": host, "capabilities": granted.sorted_names()}),
            },
            News::Disconnected { flux, why } => Post {
                path: "agent-connections/disconnect",
                body: json!({"flux_id": flux, "host_id": host, "reason": why.name()}),
            },
        }
    }

    /// `observed_at` lets Laravel drop a report that a long retry has made older than what it knows.
    fn status(&self, kind: &str, (id, name): (&str, &str), status: &str, message: &str) -> Post {
        // PHP's dates hold microseconds.
        let at = self.at.replace_microsecond(self.at.microsecond()).unwrap_or(self.at);
        let body = json!({
            "resource_type": kind, "host_id": self.host, "container_id": id, "container_name": name,
            "status": status, "status_message": message, "observed_at": at.format(&Rfc3339).ok(),
        });
        Post { path: STATUS_PATH, body }
    }
}

fn clip(text: &str, most: usize) -> String {
    text.chars().take(most).collect()
}

#[cfg(test)]
mod tests {
    use coolmesh_schema::agent::ContainerStatus;

    use super::*;

    #[test]
    fn a_containers_status_fits_laravels_limits() {
        let status = ContainerStatus { id: "c".repeat(300), name: "é".repeat(300), state: "Up".repeat(40) };
        let at = OffsetDateTime::from_unix_timestamp_nanos(86_400_123_456_789).unwrap();
        let reports = Report::of(&"a".parse().unwrap(), Event::Container(status), at, None);
        assert_eq!(
            reports.iter().map(|report| report.post().body).collect::<Vec<_>>(),
            [json!({
                "resource_type": "container", "host_id": "a", "container_id": "c".repeat(255),
                "container_name": "é".repeat(255), "status": "up".repeat(32), "status_message": "",
                "observed_at": "1970-01-02T00:00:00.123456Z",
            })]
        );
    }
}
