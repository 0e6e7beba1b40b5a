//! The contract's table of errors.

use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use coolmesh_lab::Signal;
use serde_json::json;

use super::{
    client::{DISPATCH, Response},
    containers::App,
    rig::Rig,
    status::SERVER,
};
use crate::scene::eventually;

/// Flux's own refusal, whose text must be one of these exactly.
pub fn expect(response: Response, status: u16, messages: &[&str]) -> Result<()> {
    let Response { body, .. } = &response;
    let is_envelope = body["status"] == "error" && body["code"] == status && body["request_id"].is_string();
    let has_message = messages.iter().any(|message| body["message"] == *message);
    ensure!(
        response.status == status && is_envelope && has_message,
        "not {status} {messages:?}: {response:?}"
    );
    Ok(())
}

pub fn with_no_host_connected(rig: &Rig) -> Result<()> {
    assert_eq!(rig.client.socket.metadata()?.permissions().mode() & 0o777, 0o600);
    assert_eq!(rig.client.request("GET", "/v1/streams", None)?.body, json!([]));
    // Laravel would take "not found" for a rule that is already gone.
    expect(rig.one.send(json!({"type": "firewall.revoke", "id": "r"}))?, 404, &["host not connected"])?;

    let body = |command| json!({"host_id": rig.one.id, "request_id": "r", "command": command}).to_string();
    let json = "application/json";
    for (content_type, body, status) in [
        (json, "{".into(), 400),
        ("text/plain", body(json!({"type": "containers.list"})), 415),
        (json, body(json!({"type": "host.reboot"})), 422),
        (json, json!({"request_id": "r", "command": {"type": "containers.list"}}).to_string(), 422),
        (json, body(json!({"type": "host.jwt.set", "jwt": "x".repeat(2 << 20)})), 413),
    ] {
        let response = rig.client.send("POST", DISPATCH, Some((content_type, &body)))?.read()?;
        ensure!(
            response.status == status && response.exception().is_some_and(|it| !it.is_empty()),
            "not {status}: {response:?}"
        );
    }
    Ok(())
}

pub fn a_verb_must_be_granted_and_offered(rig: &Rig) -> Result<()> {
    let ungranted = "capability mesh.members is not authorized for this host token";
    expect(rig.one.send(json!({"type": "mesh.members"}))?, 403, &[ungranted])?;
    let unoffered = "primitive firewall.list is not supported by host";
    expect(rig.spare.send(json!({"type": "firewall.list"}))?, 501, &[unoffered])?;
    rig.one.finds_bad(json!({"type": "images.pull"}), "reference")
}

pub fn a_pending_request_keeps_its_id_and_ends_with_its_host(rig: &Rig, app: &App) -> Result<()> {
    let server = app.server;
    let slow = app.exec("touch /tmp/began; sleep 60");
    let pending = rig.client.dispatch(&server.id, "slow", &slow)?;
    eventually("the command to begin", || {
        ensure!(server.call(app.exec("test -e /tmp/began"))?["exit_code"] == 0, "it has not");
        Ok(())
    })?;
    expect(rig.client.dispatch(&server.id, "slow", &slow)?.read()?, 409, &["request_id already in flight"])?;

    rig.stop_coold(server.node, Signal::SIGKILL)?;
    expect(pending.read()?, 503, &["host stream gone", "host stream send failed"])?;
    rig.laravel.await_status(&server.id, SERVER, "unreachable")?;
    rig.start_agent(server)?;
    rig.laravel.await_status(&server.id, SERVER, "installed")?;
    rig.await_connected(server)
}

/// The settings for [`flux_is_full_and_then_gives_up`].
pub const TIGHT_LIMITS: [&str; 2] = ["COOLIFY_FLUX_DISPATCH_TIMEOUT_SECS=3", "COOLIFY_FLUX_PENDING_MAX=1"];

pub fn flux_is_full_and_then_gives_up(rig: &Rig, app: &App) -> Result<()> {
    let [one, other] =
        ["one", "other"].map(|id| rig.client.dispatch(&app.server.id, id, &app.exec("sleep 60")));
    let mut responses = [one?.read()?, other?.read()?];
    responses.sort_by_key(|response| response.status);
    let [full, late] = responses;
    expect(full, 503, &["flux at pending-dispatch capacity"])?;
    expect(late, 504, &["dispatch timeout"])
}
