//! What Caddy is given to read. No I/O.

use std::path::PathBuf;

use coolmesh_schema::primitives::IngressApply;
use serde_json::{Map, Value, json};

/// Where the container finds the admin socket.
pub const SOCKET_FOLDER: &str = "/run/caddy";
pub const SOCKET_NAME: &str = "admin.sock";
pub const CADDYFILE: &str = "Caddyfile";
pub const APPS: &str = "apps";

/// The configuration, with the admin API on a socket that only this host can reach.
pub fn with_admin(mut config: Map<String, Value>) -> String {
    let listen = format!("unix/{SOCKET_FOLDER}/{SOCKET_NAME}");
    let admin = json!({"listen": listen, "origins": ["localhost"], "config": {"persist": false}});
    config.insert("admin".into(), admin);
    Value::Object(config).to_string()
}

/// A configuration that serves nothing.
pub fn blank() -> String {
    with_admin(Map::new())
}

/// The Caddyfile and its apps, each with its path.
pub fn caddyfiles(request: &IngressApply) -> Vec<(PathBuf, String)> {
    let apps = request.apps.iter().map(|app| (format!("{APPS}/{}.caddy", app.name), &app.config));
    // Caddy 2.6 cannot import a file that is empty, or only a byte-order mark.
    let file = |(path, text): (String, &String)| (path.into(), format!("{text}\n"));
    apps.chain([(CADDYFILE.into(), &request.config)]).map(file).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_admin_section_is_replaced_whole() {
        let asked = json!({"admin": {"listen": ":80", "disabled": true}});
        assert_eq!(with_admin(serde_json::from_value(asked).unwrap()), blank());
        assert!(blank().contains(r#""listen":"unix//run/caddy/admin.sock""#));
    }
}
