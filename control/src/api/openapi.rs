//! The OpenAPI document, made from the table of routes and from the types that handlers return.

use std::{collections::BTreeMap, sync::LazyLock};

use axum::http::Method;
use serde_json::{Map, Value, json};

use super::{
    BASE,
    gate::{Handler, Route, Shape},
    routes,
    types::{Ability, ChannelKind, Grant, Message, Provider, SESSION_COOKIE, TEAM_HEADER, Topic},
};

pub static DOCUMENT: LazyLock<String> = LazyLock::new(|| document().to_string());

fn document() -> Value {
    let routes = routes();
    let read = [
        Shape::json::<Message>,
        Shape::json::<Ability>,
        Shape::json::<Grant>,
        Shape::json::<Provider>,
        Shape::json::<Topic>,
        Shape::json::<ChannelKind>,
    ];
    let shapes = routes.iter().map(|route| (route.shape)()).chain(read.map(|shape| shape(&[])));
    let schemas: BTreeMap<_, _> = shapes.flat_map(|shape| shape.components).collect();
    let mut paths = BTreeMap::<_, Map<_, _>>::new();
    for (index, route) in routes.iter().enumerate() {
        // Several routes may be one action.
        let twins = routes[..index].iter().filter(|other| other.id == route.id).count();
        let id = if twins == 0 { route.id.into() } else { format!("{}.{}", route.id, twins + 1) };
        paths
            .entry(route.path)
            .or_default()
            .insert(route.method.as_str().to_ascii_lowercase(), operation(route, &id));
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "coolmesh", "version": coolmesh_schema::VERSION},
        "servers": [{"url": BASE}],
        "security": [{"token": []}, {"session": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer"},
                "session": {
                    "type": "apiKey", "in": "cookie", "name": SESSION_COOKIE,
                    "description": format!("{TEAM_HEADER} chooses the team, and a change takes the account's csrf_token."),
                },
            },
        },
    })
}

fn operation(route: &Route, id: &str) -> Value {
    let in_path = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let parameter = |name, place, required, kind| json!({"name": name, "in": place, "required": required, "schema": schema(kind)});
    let mut parameters: Vec<_> = in_path.map(|name| parameter(name, "path", true, "string")).collect();
    let mut operation =
        json!({"operationId": id, "tags": [id.split('.').next()], "responses": responses(route)});
    if matches!(route.method, Method::GET | Method::DELETE) {
        parameters.extend(
            route.fields.iter().map(|(name, required, kind)| parameter(name, "query", required, kind)),
        );
    } else {
        operation["requestBody"] = body(route);
    }
    if route.is_open() {
        operation["security"] = json!([]);
    } else {
        let ability = route.need.ability().map(|it| format!(" A token needs the ability `{}`.", it.name()));
        operation["description"] =
            format!("Takes {}.{}", route.need.describe(), ability.unwrap_or_default()).into();
    }
    if route.acts() && matches!(route.handler, Handler::Fields(_)) {
        parameters.push(parameter("Idempotency-Key", "header", false, "string"));
    }
    operation["parameters"] = parameters.into();
    operation
}

fn body(route: &Route) -> Value {
    if matches!(route.handler, Handler::Raw(_)) {
        return json!({"required": true, "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}});
    }
    let properties: Map<_, _> =
        route.fields.iter().map(|(name, _, kind)| (name.into(), schema(kind))).collect();
    let required: Vec<_> =
        route.fields.iter().filter(|(_, required, _)| *required).map(|(name, ..)| name).collect();
    let object = json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
    json!({"required": route.is_open() || !required.is_empty(), "content": {"application/json": {"schema": object}}})
}

fn responses(route: &Route) -> Value {
    let Shape { statuses, content, .. } = (route.shape)();
    let content: Map<_, _> =
        content.map(|(media, schema)| (media.into(), json!({"schema": schema}))).into_iter().collect();
    let errors = [
        ("4XX", "Refused, with nothing changed. A 422 names each field at fault."),
        (
            "503",
            "Something that it needs is away. A change may have been made: repeat it with its Idempotency-Key.",
        ),
    ];
    let errors = errors.map(|(status, description)| {
        let content = json!({"application/json": {"schema": schema("Message")}});
        (status.into(), json!({"description": description, "content": content}))
    });
    let done = statuses
        .iter()
        .map(|status| (status.to_string(), json!({"description": "Done.", "content": content})));
    Map::from_iter(done.chain(errors)).into()
}

fn schema(kind: &str) -> Value {
    match kind {
        _ if kind.ends_with("[]") => json!({"type": "array", "items": schema(kind.trim_end_matches("[]"))}),
        _ if kind.starts_with(char::is_uppercase) => json!({"$ref": format!("#/components/schemas/{kind}")}),
        "map" => json!({"type": "object", "additionalProperties": {"type": ["string", "number"]}}),
        "integer" => json!({"type": "integer", "minimum": 0}),
        _ => json!({"type": kind}),
    }
}
