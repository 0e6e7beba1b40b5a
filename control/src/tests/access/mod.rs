//! Who may do what, and to whose things.

mod permissions;
mod roles;
mod sharing;
mod strangers;

use std::{fs, path::Path};

use super::harness::Plane;
use crate::api::routes;

#[tokio::test]
async fn no_route_is_served_but_those_of_the_table_and_each_takes_a_credential() {
    let (plane, routes) = (Plane::new().await, routes());
    for route in routes.iter().filter(|route| !route.is_open()) {
        let answer = plane.send_as("1|wrong", &super::fixture::line(route), "").await;
        assert_eq!(answer, (401, serde_json::json!({"message": "Unauthenticated."})), "{}", route.id);
        assert_eq!(plane.visit(&super::fixture::line(route), "").await.0, 401, "{}", route.id);
        assert_eq!(plane.send(&format!("PUT {}", route.path), "").await.0, 405, "{}", route.id);
    }
}

/// A handler's transaction is a store's, so nothing but this keeps it from the methods that ask no rights.
#[test]
fn no_handler_goes_round_the_gate() {
    const UNCHECKED: [&str; 14] = [
        ".any_application(",
        ".load_deployment(",
        ".load_run(",
        ".load_backup(",
        ".load_transfer(",
        ".load_volume(",
        ".every_backup_schedule(",
        ".joined_servers(",
        ".due_deployments(",
        ".certificates()",
        ".orders()",
        ".run(\"",
        "&mut **",
        ".tx.",
    ];
    let (mut folders, mut count) = (vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("src/api")], 0);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.extend((!path.ends_with("gate")).then_some(path));
                continue;
            }
            let code: String = fs::read_to_string(&path).unwrap().split_whitespace().collect();
            let found = UNCHECKED.into_iter().find(|call| code.contains(&call.replace(' ', "")));
            assert_eq!(found, None, "{}", path.display());
            count += 1;
        }
    }
    assert!(count > 30);
}
