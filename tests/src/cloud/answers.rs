//! The two APIs' shapes. Hetzner's is under `/v1`, and DigitalOcean's under `/v2`.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Json,
    body::Bytes,
    extract::{Query, State},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{CLOUD_TOKEN, Machine, Mishap, World};

const PLACES: [&str; 3] = ["north", "east", "south"];
const SIZES: [&str; 3] = ["small", "large", "retired"];
const LOOKS: u32 = 2;

struct Ask {
    is_hetzner: bool,
    query: HashMap<String, String>,
}

pub async fn answer(
    State(world): State<Arc<Mutex<World>>>,
    Query(query): Query<HashMap<String, String>>,
    parts: Parts,
    body: Bytes,
) -> Response {
    let path = Vec::from_iter(parts.uri.path().split('/').skip(1));
    let ask = Ask { is_hetzner: path[0] == "v1", query };
    let route = |world: &mut World| ask.route(world, parts.method.as_str(), &path, &body);
    let answer =
        match parts.headers.get("authorization").and_then(|it| it.to_str().ok()?.strip_prefix("Bearer ")) {
            Some(CLOUD_TOKEN) => route(&mut world.lock()),
            Some(super::OTHER_CLOUD_TOKEN) => route(&mut World::default()),
            _ => return ask.error(401, "unauthorized", "unable to authenticate"),
        };
    match answer {
        Some(response) => response,
        None => std::future::pending().await,
    }
}

impl Ask {
    fn route(&self, world: &mut World, method: &str, path: &[&str], body: &[u8]) -> Option<Response> {
        Some(match (method, path) {
            ("GET", ["v1", "locations"] | ["v2", "regions"]) => {
                self.page(path[1], PLACES.map(|it| self.place(it)))
            }
            ("GET", ["v1", "server_types"] | ["v2", "sizes"]) => {
                self.page(path[1], SIZES.map(|it| self.size(it)))
            }
            ("POST", ["v1", "servers"] | ["v2", "droplets"]) => {
                return self.create(world, &serde_json::from_slice(body).unwrap_or_default());
            }
            ("GET", ["v1", "servers"] | ["v2", "droplets"]) => {
                let mark = self.query.get(self.either("label_selector", "tag_name"));
                let found = (1..).zip(&world.machines).filter(|(_, it)| {
                    !it.is_deleted && !world.is_lagging && mark.is_none_or(|mark| *mark == it.mark)
                });
                self.page(path[1], found.map(|(id, it)| self.machine(id, it)))
            }
            (_, [_, kind, id]) => {
                let id = id.parse().unwrap_or(0_usize);
                match world.machines.get_mut(id.wrapping_sub(1)).filter(|it| !it.is_deleted) {
                    Some(machine) => self.look(method, kind, id, machine),
                    None => self.error(404, "not_found", "the resource was not found"),
                }
            }
            _ => StatusCode::NOT_FOUND.into_response(),
        })
    }

    fn look(&self, method: &str, kind: &str, id: usize, machine: &mut Machine) -> Response {
        if method == "DELETE" {
            machine.is_deleted = std::mem::replace(&mut machine.is_doomed, true);
            let action = Json(json!({"action": {"id": id, "command": "delete_server", "status": "running"}}));
            return self.either(action.into_response(), StatusCode::NO_CONTENT.into_response());
        }
        machine.looks += 1;
        if kind != "actions" {
            return Json(json!({self.either("server", "droplet"): self.machine(id, machine)}))
                .into_response();
        }
        let words = self.either(["running", "success", "error"], ["in-progress", "completed", "errored"]);
        let status = words[if machine.looks < LOOKS { 0 } else { 1 + usize::from(machine.fails) }];
        let error = (status == "error").then(|| json!({"code": "action_failed", "message": "Action failed"}));
        Json(json!({"action": {"id": id, "status": status, "error": error}})).into_response()
    }

    fn create(&self, world: &mut World, body: &Value) -> Option<Response> {
        let text = |key: &str| body[key].as_str().unwrap_or_default();
        let (place, size) =
            (text(self.either("location", "region")), text(self.either("server_type", "size")));
        world.orders += 1;
        let is_known = PLACES.contains(&place)
            && SIZES[..2].contains(&size)
            && text("image") == self.either("debian-12", "debian-12-x64");
        if !is_known || text("name").is_empty() || text("user_data").len() > 32 << 10 {
            return Some(self.error(
                422,
                self.either("invalid_input", "unprocessable_entity"),
                "that size is not available there",
            ));
        }
        let mishap = world.mishaps.pop_front();
        match mishap {
            Some(Mishap::RateLimit) => {
                let headers = [
                    ("ratelimit-remaining", "0"),
                    self.either(("ratelimit-reset", "0"), ("retry-after", "1")),
                ];
                return Some(
                    (
                        headers,
                        self.error(
                            429,
                            self.either("rate_limit_exceeded", "too_many_requests"),
                            "too many requests",
                        ),
                    )
                        .into_response(),
                );
            }
            Some(Mishap::OrderLost) => return Some(self.error(500, "server_error", "something went wrong")),
            _ => {}
        }
        let label = body["labels"]
            .as_object()
            .and_then(|it| it.iter().next())
            .map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()));
        let mark = self.either(label, body["tags"][0].as_str().map(Into::into)).unwrap_or_default();
        let (name, user_data, fails) =
            (text("name").into(), text("user_data").into(), mishap == Some(Mishap::ActionFails));
        let id = world.machines.len() + 1;
        let made = self.machine(
            id,
            world.machines.push_mut(Machine { name, user_data, mark, fails, ..Machine::default() }),
        );
        let (status, made) = self.either(
            (StatusCode::CREATED, json!({"server": made, "action": {"id": id}, "next_actions": [], "root_password": "canary-root"})),
            (StatusCode::ACCEPTED, json!({"droplet": made, "links": {"actions": [{"id": id, "rel": "create"}]}})),
        );
        match mishap {
            Some(Mishap::Silence) => None,
            Some(Mishap::AnswerLost) => Some(StatusCode::GATEWAY_TIMEOUT.into_response()),
            _ => Some((status, Json(made)).into_response()),
        }
    }

    fn machine(&self, id: usize, Machine { name, mark, looks, .. }: &Machine) -> Value {
        let (address, is_up, (key, value)) = (
            format!("203.0.113.{id}"),
            usize::from(*looks >= LOOKS),
            mark.split_once('=').unwrap_or_default(),
        );
        let networks =
            json!([{"ip_address": "10.0.0.2", "type": "private"}, {"ip_address": address, "type": "public"}]);
        let status = self.either(["initializing", "running"], ["new", "active"])[is_up];
        self.either(
            json!({"id": id, "name": name, "status": status, "labels": {key: value}, "public_net": {"ipv4": {"ip": address}}}),
            json!({"id": id, "name": name, "status": status, "tags": [mark], "networks": {"v4": networks}}),
        )
    }

    fn place(&self, name: &str) -> Value {
        self.either(
            json!({"name": name, "description": "A place"}),
            json!({"slug": name, "name": "A place", "available": true}),
        )
    }

    fn size(&self, name: &str) -> Value {
        let end = (name == "retired").then(
            || json!({"announced": "2020-01-01T00:00:00Z", "unavailable_after": "2020-04-01T00:00:00Z"}),
        );
        let locations = PLACES.map(|place| json!({"name": place, "deprecation": end}));
        let prices = PLACES
            .map(|place| json!({"location": place, "price_monthly": {"net": "4.5000", "gross": "5.3550"}}));
        self.either(
            json!({"name": name, "cores": 2, "memory": 4, "disk": 40, "prices": prices, "locations": locations}),
            json!({"slug": name, "vcpus": 2, "memory": 4096, "disk": 40, "price_monthly": 4.5, "regions": PLACES, "available": end.is_none()}),
        )
    }

    fn page(&self, key: &str, all: impl IntoIterator<Item = Value>) -> Response {
        let (all, page) =
            (Vec::from_iter(all), self.query.get("page").and_then(|it| it.parse().ok()).unwrap_or(1_usize));
        let (items, next) = (
            all.chunks(2).nth(page.saturating_sub(1)).unwrap_or_default(),
            (page * 2 < all.len()).then_some(page + 1),
        );
        let links = next.map_or(
            json!({}),
            |next| json!({"pages": {"next": format!("https://api.invalid/v2/{key}?page={next}")}}),
        );
        let page = self.either(
            json!({key: items, "meta": {"pagination": {"page": page, "per_page": 2, "next_page": next}}}),
            json!({key: items, "links": links, "meta": {"total": all.len()}}),
        );
        Json(page).into_response()
    }

    fn error(&self, status: u16, code: &str, message: &str) -> Response {
        let body = self.either(
            json!({"error": {"code": code, "message": message}}),
            json!({"id": code, "message": message}),
        );
        (StatusCode::from_u16(status).unwrap_or_default(), Json(body)).into_response()
    }

    fn either<T>(&self, hetzner: T, digitalocean: T) -> T {
        if self.is_hetzner { hetzner } else { digitalocean }
    }
}
