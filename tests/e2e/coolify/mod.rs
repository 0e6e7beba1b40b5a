//! Coolify v5's side of the socket contract, replayed against Flux, coold and Podman with no control
//! plane of ours. Requests and expected replies are written out in full, and use nothing of `schema`.

mod client;
mod connections;
mod containers;
mod credentials;
mod errors;
mod ingress;
mod rig;
mod status;
pub mod tokens;

use anyhow::{Context, Result};
use coolmesh_lab::{Signal, wait};

use self::{
    containers::App,
    rig::{LARAVEL, Rig},
    status::SERVER,
};
use crate::scene::{bare, in_lab};

#[test]
fn laravels_calls_work_unchanged() -> Result<()> {
    in_lab(&bare(3), |scene| {
        let rig = &Rig::new(scene)?;
        errors::with_no_host_connected(rig)?;
        let [_, second_token, _] = rig.enrol_all()?;
        credentials::a_host_is_granted_laravels_verbs(rig)?;
        errors::a_verb_must_be_granted_and_offered(rig)?;

        let apps = wait::each([&rig.one, &rig.two], |server| containers::deploy(rig, server))?;
        let [near, far] = apps.first_chunk().context("there are two apps")?;
        containers::a_running_app_can_be_read(near)?;
        containers::the_agents_log_and_tables_can_be_read([near, far])?;
        containers::ways_out_of_a_container_are_refused(&rig.two)?;
        containers::a_create_takes_every_field(&rig.two)?;
        connections::a_connection_opens_and_closes_by_name(rig, near, far)?;
        ingress::it_serves_its_hosts_apps_by_domain(rig, near, far)?;
        ingress::another_hosts_app_takes_a_rule(rig, far)?;
        ingress::a_rejected_caddyfile_gets_its_own_hint(rig)?;
        ingress::stopping_removes_it(rig)?;

        errors::a_pending_request_keeps_its_id_and_ends_with_its_host(rig, far)?;
        credentials::a_token_is_rotated(rig, &rig.two, &second_token)?;
        containers::an_app_is_restarted_stopped_and_removed(rig, far)?;
        flux_restarts(rig, near)?;
        assert_eq!(rig.laravel.faults(), [""; 0]);
        Ok(())
    })
}

/// Flux dies, leaving its socket behind, and comes back with tighter limits.
fn flux_restarts(rig: &Rig, app: &App) -> Result<()> {
    credentials::a_faulty_token_is_refused_and_a_wildcard_grants_nothing(rig)?;
    let revoked = credentials::revoking_a_token_ends_its_stream(rig)?;

    rig.stop_daemon(LARAVEL, "flux", Signal::SIGKILL)?;
    rig.laravel.forget();
    rig.start_flux(&errors::TIGHT_LIMITS)?;
    rig.laravel.await_status(&rig.two.id, SERVER, "installed")?;
    rig.laravel.await_status(&app.server.id, &app.name, "running")?;
    credentials::a_revocation_lasts_until_it_is_lifted(rig, &revoked)?;
    errors::flux_is_full_and_then_gives_up(rig, app)
}
