//! A join token works once, for a while, and only with the cluster that made it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{CONTROL, Finished, Run};
use coolmesh_schema::{enrolment::JoinToken, pki::Fingerprint};

use crate::scene::{Scene, eventually, hosts, in_lab};

fn new_token(scene: &Scene, flags: &[&str]) -> Result<String> {
    let line = scene.coolmesh(&["servers", "add"])?.args(flags).run()?;
    ensure!(line.lines().count() == 1, "more than one line was printed");
    Ok(line.trim_end().strip_prefix("coold join ").context("it is not a `coold join` line")?.into())
}

/// Each name is a host of its own to coold, with its own keys.
fn join(scene: &Scene, name: &str, token: &str) -> Result<Finished> {
    let data = format!("/var/lib/{name}");
    scene
        .on(CONTROL, "coold")?
        .args(["--data-dir", &data, "join", token, "--no-runtime", "--no-start"])
        .finish()
}

fn expect_refused(scene: &Scene, token: &str, cause: &str) -> Result<()> {
    let finished = join(scene, "refused", token)?;
    ensure!(!finished.status.success() && finished.stderr.contains(cause), "not {cause:?}: {finished:?}");
    ensure!(!finished.stderr.contains(token), "the error repeats the token");
    ensure!(!scene.path(CONTROL, "/var/lib/refused/enrolment.json")?.exists(), "it enrolled all the same");
    Ok(())
}

#[test]
fn a_join_token_works_once() -> Result<()> {
    in_lab(&hosts(1), |scene| {
        let token = new_token(scene, &[])?;
        join(scene, "first", &token)?.checked()?;
        expect_refused(scene, &token, "used")?;
        assert!(!scene.log_tails(usize::MAX).contains(token.parse::<JoinToken>()?.secret.expose()));
        Ok(())
    })
}

#[test]
fn a_join_token_expires() -> Result<()> {
    in_lab(&hosts(1), |scene| {
        let token = new_token(scene, &["--expires", "1"])?;
        // Trying it early would spend it. Its end is kept in whole seconds.
        let end = Instant::now() + Duration::from_secs(2);
        eventually("the token's life to pass", || (Instant::now() > end).then_some(()).context("not yet"))?;
        expect_refused(scene, &token, "expired")
    })
}

#[test]
fn a_token_with_the_wrong_pin_or_cut_short_is_refused_and_not_spent() -> Result<()> {
    in_lab(&hosts(1), |scene| {
        let token = new_token(scene, &[])?;
        let right: JoinToken = token.parse()?;
        // The pin's first half picks the cluster, so only the host's own check can catch the second.
        let mut pin = right.ca.0;
        pin[31] ^= 1;
        expect_refused(scene, JoinToken { ca: Fingerprint(pin), ..right }.encode().expose(), "pin")?;
        expect_refused(scene, &token[..token.len() - 3], "not a whole join token")?;
        join(scene, "right", &token)?.checked().map(drop)
    })
}

#[test]
fn a_host_whose_ingress_port_is_taken_is_refused_and_the_token_not_spent() -> Result<()> {
    in_lab(&hosts(1), |scene| {
        let token = new_token(scene, &[])?;
        let _web_server = scene.in_network(CONTROL, || Ok(std::net::TcpListener::bind("0.0.0.0:80")?))?;
        let refused = scene.on(CONTROL, "coold")?.args(["join", &token]).finish()?;
        assert!(!refused.status.success() && refused.stderr.contains("--ingress-port"), "{refused:?}");
        join(scene, "right", &token)?.checked().map(drop)
    })
}
