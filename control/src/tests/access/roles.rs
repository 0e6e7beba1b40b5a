//! Calls every route as every kind of caller, and compares what happens with `roles.txt`.
//!
//! The audit log takes no more changes meanwhile. So a change that is allowed gets as far as its commit,
//! fails there, and leaves everything as it was for the next caller.

use serde_json::{Value, json};

use crate::{
    api::{Route, routes},
    tests::{
        callers::Caller,
        fixture::{Ids, line},
        harness::{Plane, text},
    },
    types::{Access, Grant, Role},
};

const TABLE: &str = include_str!("roles.txt");

/// Each with the uuid of a session of their own.
type Callers = Vec<(Caller, String)>;

/// Those of the table's three groups of columns.
async fn callers(plane: &Plane, ids: &Ids) -> [Callers; 3] {
    let elsewhere = text(&plane.ok("POST /projects", json!({"name": "elsewhere"})).await["uuid"]);
    let granted = |role: Role, project: &str, environment: Option<&String>| {
        let (project_uuid, environment_uuid) =
            (project.parse().unwrap(), environment.map(|it| it.parse().unwrap()));
        let grant = Grant { project_uuid, environment_uuid, role, permissions: role.permissions() };
        Some(Access { grants: vec![grant], ..Access::of(Role::Guest) })
    };
    let roles = [Role::Owner, Role::Admin, Role::Deployer, Role::Viewer, Role::Guest]
        .map(|role| Some(Access::of(role)));
    let grants = [
        granted(Role::Deployer, &ids.0["project"], None),
        granted(Role::Admin, &elsewhere, None),
        granted(Role::Deployer, &ids.0["project"], Some(&ids.0["environment"])),
    ];
    let mut people = Callers::new();
    for (index, access) in [None].into_iter().chain(roles).chain(grants).enumerate() {
        let (id, caller) = plane.person(&format!("person{index}"), access).await;
        plane.ok(&format!("PATCH /installation/users/{id}"), json!({"is_administrator": index == 0})).await;
        let session = text(&plane.does(&caller, "GET /account/sessions", "").await[0]["uuid"]);
        people.push((caller, session));
    }
    let mut tokens = Callers::new();
    for (owner, ability) in
        [(1, "read"), (1, "read:sensitive"), (1, "write"), (1, "deploy"), (1, "root"), (4, "root")]
    {
        tokens.push((plane.token_of(&people[owner].0, &[ability]).await, people[owner].1.clone()));
    }
    [people[..8].to_vec(), [2, 3, 6, 8].map(|index| people[index].clone()).into(), tokens]
}

/// Every route, and again with each field that takes more than the route does.
fn cases() -> Vec<(Route, Value)> {
    let route = |id: &str| routes().into_iter().find(|route| route.id == id).unwrap();
    let more = [
        ("application.update", json!({"instant_deploy": true})),
        ("application.update", json!({"git_branch": "other"})),
        ("application.update", json!({"command": ["id"]})),
        ("application.update", json!({"ports_mappings": "81:80"})),
        ("environment.update", json!({"is_protected": true})),
        ("service.update", json!({"instant_deploy": true})),
        ("database.update", json!({"public_port": 5432})),
        ("database.update", json!({"postgres_conf": "a = b"})),
        (
            "storage.create",
            json!({"folder": "/nowhere", "endpoint": null, "bucket": null, "access_key": null, "secret_key": null}),
        ),
        ("invitation.create", json!({"role": "owner"})),
        ("member.update", json!({"role": "owner"})),
    ];
    routes()
        .into_iter()
        .map(|route| (route, json!({})))
        .chain(more.map(|(id, fields)| (route(id), fields)))
        .collect()
}

fn mark(route: &Route, (status, answer): (u16, Value)) -> &'static str {
    let is_recorded = route.acts() || route.path.ends_with("/export");
    match status {
        403 if route.id == "invitation.accept" && text(&answer["message"]).contains("unknown") => "x",
        403 => ".",
        404 => "?",
        400 => "x",
        500 if is_recorded => "x",
        500 => "S",
        200 if !is_recorded => "x",
        _ => panic!("{}: {status} {answer}", line(route)),
    }
}

#[tokio::test]
async fn the_table_is_what_the_server_does() {
    let plane = Plane::new().await;
    let ids = Ids::make(&plane, "own").await;
    Ids::add_the_installations(&plane).await;
    let (groups, cases) = (callers(&plane, &ids).await, cases());
    plane.freeze().await;

    let mut rows = vec![String::new(); cases.len()];
    for (index, group) in groups.iter().enumerate() {
        plane
            .sql(
                ["UPDATE environments SET is_protected = 0", "UPDATE environments SET is_protected = 1"]
                    [index % 2],
            )
            .await;
        for (caller, session) in group {
            let mut ids = ids.clone();
            ids.0.insert("session", session.clone());
            for ((route, more), row) in cases.iter().zip(&mut rows) {
                *row += if route.is_open() {
                    "o"
                } else {
                    mark(route, ids.call(&plane, caller, route, more).await)
                };
                row.push(' ');
            }
        }
        rows.iter_mut().for_each(|row| *row += "| ");
    }
    for ((route, more), row) in cases.iter().zip(&mut rows) {
        *row += format!("{} {more}", line(route)).trim_end_matches(" {}");
    }
    let expected: Vec<_> = TABLE.lines().filter(|line| !line.starts_with('#')).collect();
    let found = rows.iter().filter(|row| !expected.contains(&row.as_str())).map(|row| format!("+{row}\n"));
    let stale = expected.iter().filter(|row| rows.iter().all(|it| it != *row)).map(|row| format!("-{row}\n"));
    let difference: String = stale.chain(found).collect();
    assert!(difference.is_empty(), "roles.txt (-) is not what the server does (+):\n{difference}");
}
