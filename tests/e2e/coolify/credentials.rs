//! What a token grants, and how Laravel replaces and revokes it.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{
    client::Server,
    errors::expect,
    rig::{Rig, TOKEN_FILE},
    status::SERVER,
    tokens::{CAPS, Issuer, Token},
};
use crate::scene::eventually;

const REVOKE: &str = "/v1/tokens/revoke";

fn granted(rig: &Rig, server: &Server) -> Result<Option<Value>> {
    let streams: Vec<Value> = serde_json::from_value(rig.client.request("GET", "/v1/streams", None)?.body)?;
    assert!(streams.is_sorted_by_key(|stream| stream["host_id"].to_string()));
    Ok(streams
        .into_iter()
        .find(|stream| stream["host_id"] == server.id)
        .map(|mut stream| stream["caps"].take()))
}

fn revoke(rig: &Rig, token: &Token) -> Result<()> {
    let response = rig.client.request(
        "POST",
        REVOKE,
        Some(&json!({"jti": token.jti, "expires_at": token.expires_at})),
    )?;
    assert_eq!((response.status, response.body), (200, json!({"revoked": token.jti})));
    Ok(())
}

/// Restarts the spare agent with a token, and waits until Flux has turned it away.
fn expect_refused(rig: &Rig, token: &Token) -> Result<()> {
    let log = rig.path(rig.spare.node, "/var/lib/coolmesh/coold/coold.log")?;
    rig.stop_with(&rig.spare, token)?;
    let earlier = fs::read_to_string(&log)?;
    rig.start_agent(&rig.spare)?;
    eventually("Flux to refuse the token", || {
        let text = fs::read_to_string(&log)?;
        let this_run = text.strip_prefix(&earlier).unwrap_or(&text);
        ensure!(this_run.contains("invalid credentials"), "the log ends: {this_run}");
        Ok(())
    })?;
    expect(rig.spare.send(json!({"type": "coold.logs", "tail": 1}))?, 404, &["host not connected"])
}

pub fn a_host_is_granted_laravels_verbs(rig: &Rig) -> Result<()> {
    let mut caps = CAPS;
    caps.sort_unstable();
    for server in [&rig.one, &rig.two] {
        assert_eq!(granted(rig, server)?, Some(json!(caps)));
        rig.laravel.await_status(&server.id, SERVER, "installed")?;
    }
    Ok(())
}

/// Ends with the old token revoked, so that only the new one can let the host in again.
pub fn a_token_is_rotated(rig: &Rig, server: &Server, old: &Token) -> Result<()> {
    let set = |jwt: &str| json!({"type": "host.jwt.set", "jwt": jwt});
    let stored = || rig.shell(server.node, &format!("stat -c %a {TOKEN_FILE}; xargs <{TOKEN_FILE}"));
    let foreign = rig.issuer.mint("another-host")?;
    for bad in [&foreign.jwt, "one.two"] {
        assert!(!server.fails(set(bad), "")?.contains(bad), "the error repeats the token");
    }
    assert!(stored()? == format!("600\n{}\n", old.jwt), "a refused token was stored");

    let new = rig.issuer.mint(&server.id)?;
    assert_eq!(server.call(set(&new.jwt))?, json!({"applied": true}));
    assert!(stored()? == format!("600\n{}\n", new.jwt), "the new token was not stored, or not privately");
    revoke(rig, old)?;
    rig.await_connected(server)?;
    let logs = rig.log_tails(usize::MAX);
    assert!([old, &new, &foreign].iter().all(|token| !logs.contains(&token.jwt)), "a token was logged");
    Ok(())
}

pub fn a_faulty_token_is_refused_and_a_wildcard_grants_nothing(rig: &Rig) -> Result<()> {
    let id = &rig.spare.id;
    expect_refused(rig, &Issuer::generate()?.mint(id)?)?;
    expect_refused(rig, &rig.issuer.mint_with(id, json!({"team_id": ""}))?)?;

    rig.restart_with(&rig.spare, &rig.issuer.mint_with(id, json!({"caps": ["host-agent:default"]}))?)?;
    eventually("the host to connect with nothing granted", || {
        ensure!(granted(rig, &rig.spare)? == Some(json!([])), "it has not");
        Ok(())
    })
}

/// Gives the revoked token, which the spare agent goes on presenting.
pub fn revoking_a_token_ends_its_stream(rig: &Rig) -> Result<Token> {
    let token = rig.issuer.mint(&rig.spare.id)?;
    rig.restart_with(&rig.spare, &token)?;
    rig.await_connected(&rig.spare)?;
    rig.laravel.await_status(&rig.spare.id, SERVER, "installed")?;
    revoke(rig, &token)?;
    rig.laravel.await_status(&rig.spare.id, SERVER, "unreachable")?;
    assert_eq!(granted(rig, &rig.spare)?, None);

    let blank = rig.client.request("POST", REVOKE, Some(&json!({"jti": " "})))?;
    assert!(blank.status == 400 && blank.body["error"].is_string(), "{blank:?}");
    Ok(token)
}

/// For a Flux that has restarted since.
pub fn a_revocation_lasts_until_it_is_lifted(rig: &Rig, token: &Token) -> Result<()> {
    let listed: Vec<Value> = serde_json::from_value(rig.client.request("GET", REVOKE, None)?.body)?;
    assert!(listed.contains(&json!({"jti": token.jti, "expires_at": token.expires_at})), "{listed:?}");
    assert!(listed.is_sorted_by_key(|entry| entry["jti"].to_string()), "{listed:?}");
    expect_refused(rig, token)?;

    for removed in [true, false] {
        let lifted = rig.client.request("DELETE", &format!("{REVOKE}/{}", token.jti), None)?;
        assert_eq!((lifted.status, lifted.body), (200, json!({"jti": token.jti, "removed": removed})));
    }
    rig.await_connected(&rig.spare)
}
