//! Every route: its method, path and id, what it needs, its handler, and the fields that it reads.

mod data;
mod paid;

use axum::{Json, http::header, response::IntoResponse};

use super::{
    actions, applications, audit, certificates, channels, clusters, connections, credentials, deployments,
    drain, events, exec, follow,
    gate::Route,
    health,
    insight::{dns, inventory, reach, report, topology, usage},
    nodes, openapi,
    people::{account, invitations, members, providers, sign_in, sso, teams, tokens, users},
    projects, replicas, saving, schedules, servers, settings, uploads, variables, volumes, webhooks,
};
use crate::model::Need::{
    self, Account, Administrator, Audit, Configure, Deploy, Identity, Manage, Members, Membership,
    OwnMembership, View,
};

pub fn routes() -> Vec<Route> {
    [
        fixed,
        signing_in,
        installation,
        team,
        infrastructure,
        grouping,
        values,
        workloads,
        deploying,
        data::routes,
        looking,
        paid::routes,
    ]
    .into_iter()
    .flat_map(|group| group())
    .collect()
}

fn fixed() -> Vec<Route> {
    vec![
        Route::fixed::<&str>("GET /health health", |context| Ok(health(context)?.into_response())),
        Route::fixed::<Json<serde_json::Value>>("GET /openapi.json openapi", |_| {
            Ok(([(header::CONTENT_TYPE, "application/json")], openapi::DOCUMENT.as_str()).into_response())
        }),
    ]
}

fn signing_in() -> Vec<Route> {
    vec![
        Route::open("POST /auth/setup auth.setup", sign_in::setup).reads("secret! email! name password!"),
        Route::open("POST /auth/login auth.login", sign_in::login).reads("email! password! code"),
        Route::open("POST /auth/verify auth.verify", sign_in::verify).reads("code!"),
        Route::open("POST /auth/register auth.register", sign_in::register).reads("secret! name password!"),
        Route::open("POST /auth/forgot auth.forgot", sign_in::forgot).reads("email!"),
        Route::open("POST /auth/reset auth.reset", sign_in::reset).reads("secret! password!"),
        Route::open("GET /auth/providers auth.providers", sso::options),
        Route::open("GET /auth/providers/{provider} auth.sso_begin", sso::begin)
            .reads("port:integer challenge"),
        Route::open("GET /auth/providers/{provider}/callback auth.sso", sso::callback)
            .reads("code state error"),
        Route::open("POST /auth/exchange auth.exchange", sso::exchange).reads("grant! verifier! code"),
        Route::new("POST /auth/logout auth.logout", Account, account::logout),
        Route::new("GET /account account.show", Identity, account::show),
        Route::new("PATCH /account account.update", Account, account::update).reads("name!"),
        Route::new("POST /account/password account.set_password", Account, account::set_password)
            .reads("password new_password!"),
        Route::new("POST /account/totp totp.begin", Account, account::begin_totp).reads("password"),
        Route::new("POST /account/totp/confirm totp.confirm", Account, account::confirm_totp).reads("code!"),
        Route::new("POST /account/totp/disable totp.disable", Account, account::disable_totp)
            .reads("password"),
        Route::new("POST /account/totp/recovery-codes totp.renew_codes", Account, account::renew_codes)
            .reads("password"),
        Route::new("GET /account/sessions session.list", Account, account::sessions),
        Route::new("DELETE /account/sessions session.revoke_others", Account, account::end_other_sessions),
        Route::new("DELETE /account/sessions/{session} session.revoke", Account, account::end_session),
        Route::new("POST /account/invitations invitation.accept", Account, invitations::accept)
            .reads("secret!"),
    ]
}

fn installation() -> Vec<Route> {
    vec![
        Route::new("POST /teams team.create", Administrator, teams::create).reads("name! description owner"),
        Route::new("GET /installation/teams installation.teams", Administrator, teams::all),
        Route::new("GET /installation/settings settings.show", Administrator, settings::show),
        Route::new("PATCH /installation/settings settings.update", Administrator, settings::update)
            .reads(settings::FIELDS),
        Route::new("GET /installation/users user.list", Administrator, users::list),
        Route::new("PATCH /installation/users/{user} user.update", Administrator, users::update)
            .reads("is_administrator:boolean is_disabled:boolean"),
        Route::new("POST /installation/users/{user}/reset user.reset", Administrator, users::reset)
            .reads("remove_totp:boolean unlink:boolean"),
        Route::new("GET /installation/providers provider.list", Administrator, providers::list),
        Route::new("POST /installation/providers provider.save", Administrator, providers::save)
            .reads(providers::FIELDS),
        Route::new(
            "DELETE /installation/providers/{provider} provider.delete",
            Administrator,
            providers::delete,
        ),
        Route::new("GET /installation/audit installation.audit", Administrator, audit::list)
            .reads(audit::FILTERS)
            .reads("before:integer"),
        Route::new("GET /installation/audit/export installation.export_audit", Administrator, audit::export)
            .reads(audit::FILTERS),
        Route::new("GET /control-nodes control_node.list", Administrator, nodes::list),
        Route::new("DELETE /control-nodes/{node} control_node.delete", Administrator, nodes::remove),
        Route::new("POST /master-key/rotate master_key.rotate", Administrator, nodes::rotate_master_key),
    ]
}

fn team() -> Vec<Route> {
    vec![
        Route::new("GET /version version", Membership, teams::version),
        Route::new("GET /versions version.list", Membership, nodes::versions),
        Route::new("GET /team team.show", Membership, teams::show),
        Route::new("PATCH /team team.update", Manage, teams::update).reads("name description"),
        Route::new("GET /teams team.list", Membership, teams::list),
        Route::new("GET /teams/current team.show", Membership, teams::show),
        Route::new("GET /teams/{team} team.show", Membership, teams::show),
        Route::new("GET /team/members member.list", View, members::list),
        Route::new("GET /teams/{team}/members member.list", View, members::list),
        Route::new("PATCH /team/members/{user} member.update", Members, members::update)
            .reads(members::ACCESS),
        Route::new("DELETE /team/members/{user} member.delete", Members, members::remove),
        Route::new("POST /team/leave member.leave", OwnMembership, members::leave),
        Route::new("GET /team/invitations invitation.list", Members, invitations::list),
        Route::new("POST /team/invitations invitation.create", Members, invitations::create)
            .reads("email!")
            .reads(members::ACCESS),
        Route::new("DELETE /team/invitations/{invitation} invitation.delete", Members, invitations::delete),
        Route::new("GET /tokens token.list", OwnMembership, tokens::list),
        Route::new("POST /tokens token.create", OwnMembership, tokens::create)
            .reads("name! abilities!:Ability[] expires_in:integer password"),
        Route::new("DELETE /tokens/{token} token.delete", OwnMembership, tokens::delete),
        Route::new("GET /audit audit.list", Audit, audit::list).reads(audit::FILTERS).reads("before:integer"),
        Route::new("GET /audit/export audit.export", Audit, audit::export).reads(audit::FILTERS),
        Route::new("GET /channels channel.list", Manage, channels::list),
        Route::new("POST /channels channel.create", Manage, channels::create)
            .reads("name! kind!:ChannelKind")
            .reads(channels::FIELDS),
        Route::new("PATCH /channels/{channel} channel.update", Manage, channels::update)
            .reads("name")
            .reads(channels::FIELDS),
        Route::new("DELETE /channels/{channel} channel.delete", Manage, channels::delete),
        Route::new("POST /channels/{channel}/test channel.test", Manage, channels::test),
        Route::new("GET /registries registry.list", View, credentials::registries),
        Route::new("POST /registries registry.save", Manage, credentials::set_registry)
            .reads("host! username! password!"),
        Route::new("DELETE /registries/{registry} registry.delete", Manage, credentials::delete_registry),
        Route::new("GET /security/keys key.list", View, credentials::keys),
        Route::new("POST /security/keys key.create", Manage, credentials::add_key)
            .reads("name description private_key"),
        Route::new("GET /security/keys/{key} key.show", View, credentials::key),
        Route::new("PATCH /security/keys key.update", Manage, credentials::update_key)
            .reads("name! description private_key"),
        Route::new("PATCH /security/keys/{key} key.update", Manage, credentials::update_key)
            .reads("name description private_key"),
        Route::new("DELETE /security/keys/{key} key.delete", Manage, credentials::delete_key),
        Route::new("GET /certificates certificate.list", View, certificates::list),
        Route::new("POST /certificates certificate.create", Manage, certificates::upload)
            .reads("certificate! private_key!"),
        Route::new("POST /certificates/retry certificate.retry", Manage, certificates::retry),
        Route::new("DELETE /certificates/{certificate} certificate.delete", Manage, certificates::delete),
    ]
}

fn infrastructure() -> Vec<Route> {
    vec![
        Route::new("GET /clusters cluster.list", View, clusters::list),
        Route::new("POST /clusters cluster.create", Manage, clusters::create)
            .reads("name! pool subnet_prefix:integer"),
        Route::new("GET /clusters/{cluster} cluster.show", View, clusters::show),
        Route::new("PATCH /clusters/{cluster} cluster.share", Members, clusters::share)
            .reads("shared_with!:integer[]"),
        Route::new("GET /clusters/{cluster}/facts cluster.facts", View, clusters::facts).reads("via"),
        Route::new("GET /clusters/{cluster}/events cluster.events", View, events::list),
        Route::new("GET /clusters/{cluster}/events/follow cluster.follow_events", View, events::follow)
            .reads("after:integer"),
        Route::new("GET /servers server.list", View, servers::list),
        Route::new("POST /servers server.create", Manage, servers::add)
            .reads(servers::FIELDS)
            .reads("cluster_uuid region expires_in:integer"),
        Route::new("GET /servers/{server} server.show", View, servers::show),
        Route::new("PATCH /servers/{server} server.update", Manage, servers::update).reads(servers::FIELDS),
        Route::new("DELETE /servers/{server} server.delete", Manage, servers::remove).reads("force:boolean"),
        Route::new("GET /servers/{server}/resources server.resources", View, servers::resources),
        Route::new("GET /servers/{server}/domains server.domains", View, servers::domains),
        Route::new("GET /servers/{server}/events server.events", View, events::list),
        Route::new("GET /servers/{server}/events/follow server.follow_events", View, events::follow)
            .reads("after:integer"),
        Route::new("POST /servers/{server}/cordon server.cordon", Manage, drain::cordon),
        Route::new("POST /servers/{server}/uncordon server.uncordon", Manage, drain::uncordon),
        Route::new("POST /servers/{server}/drain server.drain", Manage, drain::begin),
        Route::new("GET /servers/{server}/drain server.drain_progress", View, drain::progress),
        Route::new("GET /volumes volume.list", View, volumes::list),
        Route::new("DELETE /volumes/{volume} volume.delete", Configure, volumes::delete),
    ]
}

fn grouping() -> Vec<Route> {
    vec![
        Route::new("GET /projects project.list", View, projects::list),
        Route::new("POST /projects project.create", Manage, projects::create).reads("name! description"),
        Route::new("GET /projects/{project} project.show", View, projects::show),
        Route::new("PATCH /projects/{project} project.update", Manage, projects::update)
            .reads("name description"),
        Route::new("DELETE /projects/{project} project.delete", Manage, projects::delete),
        Route::new("GET /projects/{project}/events project.events", View, events::list),
        Route::new("GET /projects/{project}/events/follow project.follow_events", View, events::follow)
            .reads("after:integer"),
        Route::new("GET /projects/{project}/environments environment.list", View, projects::environments),
        Route::new(
            "POST /projects/{project}/environments environment.create",
            Manage,
            projects::create_environment,
        )
        .reads("name! description namespace cluster_uuid is_protected:boolean"),
        Route::new("GET /projects/{project}/{environment} environment.show", View, projects::environment),
        Route::new(
            "PATCH /projects/{project}/environments/{environment} environment.update",
            Manage,
            projects::update_environment,
        )
        .reads("name description is_protected:boolean"),
        Route::new(
            "DELETE /projects/{project}/environments/{environment} environment.delete",
            Manage,
            projects::delete_environment,
        ),
        Route::new(
            "GET /projects/{project}/environments/{environment}/events environment.events",
            View,
            events::list,
        ),
        Route::new(
            "GET /projects/{project}/environments/{environment}/events/follow environment.follow_events",
            View,
            events::follow,
        )
        .reads("after:integer"),
    ]
}

fn values() -> Vec<Route> {
    vec![
        Route::new("GET /team/envs variable.list", View, variables::list).reads(variables::FILTERS),
        Route::new("POST /team/envs variable.create", Manage, variables::create).reads(variables::FIELDS),
        Route::new("PATCH /team/envs/{variable} variable.update", Manage, variables::update_shared)
            .reads(variables::FIELDS),
        Route::new("PATCH /team/envs/bulk variable.save_many", Manage, variables::bulk)
            .reads(variables::BULK),
        Route::new("DELETE /team/envs/{variable} variable.delete", Manage, variables::delete),
        Route::new("GET /projects/{project}/envs variable.list", View, variables::list)
            .reads(variables::FILTERS),
        Route::new("POST /projects/{project}/envs variable.create", Configure, variables::create)
            .reads(variables::FIELDS),
        Route::new(
            "PATCH /projects/{project}/envs/{variable} variable.update",
            Configure,
            variables::update_shared,
        )
        .reads(variables::FIELDS),
        Route::new("PATCH /projects/{project}/envs/bulk variable.save_many", Configure, variables::bulk)
            .reads(variables::BULK),
        Route::new(
            "DELETE /projects/{project}/envs/{variable} variable.delete",
            Configure,
            variables::delete,
        ),
        Route::new(
            "GET /projects/{project}/environments/{environment}/envs variable.list",
            View,
            variables::list,
        )
        .reads(variables::FILTERS),
        Route::new(
            "POST /projects/{project}/environments/{environment}/envs variable.create",
            Configure,
            variables::create,
        )
        .reads(variables::FIELDS),
        Route::new(
            "PATCH /projects/{project}/environments/{environment}/envs/{variable} variable.update",
            Configure,
            variables::update_shared,
        )
        .reads(variables::FIELDS),
        Route::new(
            "PATCH /projects/{project}/environments/{environment}/envs/bulk variable.save_many",
            Configure,
            variables::bulk,
        )
        .reads(variables::BULK),
        Route::new(
            "DELETE /projects/{project}/environments/{environment}/envs/{variable} variable.delete",
            Configure,
            variables::delete,
        ),
        Route::new("GET /applications/{app}/envs variable.list", View, variables::list)
            .reads(variables::FILTERS),
        Route::new("POST /applications/{app}/envs variable.create", Configure, variables::create)
            .reads(variables::FIELDS),
        Route::new("PATCH /applications/{app}/envs variable.update", Configure, variables::update)
            .reads(variables::FIELDS),
        Route::new("PATCH /applications/{app}/envs/bulk variable.save_many", Configure, variables::bulk)
            .reads(variables::BULK),
        Route::new(
            "DELETE /applications/{app}/envs/{variable} variable.delete",
            Configure,
            variables::delete,
        ),
    ]
}

fn workloads() -> Vec<Route> {
    vec![
        Route::new("GET /resources resource.list", View, applications::resources).reads("after:integer"),
        Route::new("GET /applications application.list", View, applications::list)
            .reads("name after:integer"),
        Route::new("POST /applications/dockerimage application.create", Configure, saving::create)
            .reads(saving::FIELDS),
        Route::new("POST /applications/dockerfile application.create", Configure, saving::create)
            .reads(saving::FIELDS),
        Route::new("POST /applications/public application.create", Configure, saving::create)
            .reads(saving::FIELDS),
        Route::new("POST /applications/private-deploy-key application.create", Configure, saving::create)
            .reads(saving::FIELDS),
        Route::new("POST /applications/apply application.apply", Configure, saving::apply)
            .reads(saving::FIELDS),
        Route::new("GET /applications/{app} application.show", View, applications::show),
        Route::new("PATCH /applications/{app} application.update", Configure, saving::update)
            .reads(saving::FIELDS),
        Route::new("DELETE /applications/{app} application.delete", Configure, applications::delete)
            .reads("delete_volumes:boolean"),
        Route::raw("POST /uploads upload.create", Configure, uploads::create),
        Route::new("GET /applications/{app}/events application.events", View, events::list),
        Route::new("GET /applications/{app}/events/follow application.follow_events", View, events::follow)
            .reads("after:integer"),
        Route::new("GET /applications/{app}/logs application.logs", View, replicas::logs)
            .reads("lines:integer show_timestamps:boolean"),
        Route::new("GET /applications/{app}/logs/follow application.follow_logs", View, follow::logs)
            .reads("lines:integer"),
        Route::raw("GET /applications/{app}/exec application.exec", Need::TERMINAL, exec::open),
        Route::new("GET /applications/{app}/connections connection.list", View, connections::list),
        Route::new("POST /applications/{app}/connections connection.create", Configure, connections::create)
            .reads("target_uuid! port:integer protocol"),
        Route::new(
            "DELETE /applications/{app}/connections/{connection} connection.delete",
            Configure,
            connections::delete,
        ),
        Route::new("GET /applications/{app}/webhook webhook.show", Deploy, webhooks::show),
        Route::new("POST /applications/{app}/webhook/rotate webhook.rotate", Deploy, webhooks::rotate),
        Route::new(
            "GET /applications/{app}/webhook/deliveries webhook.deliveries",
            View,
            webhooks::deliveries,
        ),
        Route::new("GET /applications/{app}/previews preview.list", View, applications::previews),
        Route::new(
            "DELETE /applications/{app}/previews/{pull_request} preview.delete",
            Configure,
            applications::delete_preview,
        ),
        Route::new("GET /applications/{app}/scheduled-tasks schedule.list", View, schedules::list),
        Route::new(
            "POST /applications/{app}/scheduled-tasks schedule.create",
            Need::COMMANDS,
            schedules::create,
        )
        .reads(schedules::FIELDS),
        Route::new(
            "PATCH /applications/{app}/scheduled-tasks/{task} schedule.update",
            Need::COMMANDS,
            schedules::update,
        )
        .reads(schedules::FIELDS),
        Route::new(
            "DELETE /applications/{app}/scheduled-tasks/{task} schedule.delete",
            Need::COMMANDS,
            schedules::delete,
        ),
        Route::new(
            "POST /applications/{app}/scheduled-tasks/{task}/execute schedule.execute",
            Need::COMMANDS,
            schedules::execute,
        ),
        Route::new(
            "GET /applications/{app}/scheduled-tasks/{task}/executions schedule.executions",
            View,
            schedules::executions,
        ),
    ]
}

fn deploying() -> Vec<Route> {
    vec![
        // Scripts written before Coolify 4.2 use GET.
        Route::new("POST /deploy application.deploy", Deploy, actions::deploy)
            .reads("uuid! force:boolean pr:integer pull_request_id:integer"),
        Route::new("POST /applications/{app}/start application.start", Deploy, actions::start)
            .reads("force:boolean"),
        Route::new("POST /applications/{app}/restart application.restart", Deploy, actions::restart),
        Route::new("POST /applications/{app}/stop application.stop", Deploy, actions::stop)
            .reads("docker_cleanup:boolean"),
        Route::new("GET /deploy application.deploy", Deploy, actions::deploy)
            .reads("uuid! force:boolean pr:integer pull_request_id:integer"),
        Route::new("GET /applications/{app}/start application.start", Deploy, actions::start)
            .reads("force:boolean"),
        Route::new("GET /applications/{app}/restart application.restart", Deploy, actions::restart),
        Route::new("GET /applications/{app}/stop application.stop", Deploy, actions::stop)
            .reads("docker_cleanup:boolean"),
        Route::new("POST /applications/{app}/rollback application.rollback", Deploy, actions::rollback)
            .reads("release commit"),
        Route::new("POST /applications/{app}/scale application.scale", Deploy, actions::scale)
            .reads("replicas:integer replicas_by_region:map"),
        Route::new("GET /applications/{app}/releases release.list", View, deployments::releases),
        Route::new("GET /deployments deployment.list", View, deployments::list),
        Route::new("GET /deployments/{deployment} deployment.show", View, deployments::show)
            .reads("after:integer wait:integer logs:boolean"),
        Route::new("POST /deployments/{deployment}/cancel deployment.cancel", Deploy, deployments::cancel),
        Route::new("GET /deployments/applications/{app} deployment.history", View, deployments::history)
            .reads("skip:integer take:integer logs:boolean"),
    ]
}

fn looking() -> Vec<Route> {
    vec![
        Route::new("GET /inventory resource.inventory", View, inventory::list).reads("environment_uuid"),
        Route::new("GET /clusters/{cluster}/topology cluster.topology", View, topology::show),
        Route::new("GET /clusters/{cluster}/links cluster.links", View, topology::links),
        Route::new("GET /clusters/{cluster}/dns cluster.lookup", View, dns::lookup).reads("name!"),
        Route::new("GET /servers/{server}/containers server.containers", View, topology::containers),
        Route::new("GET /servers/{server}/usage server.usage", View, usage::of_server),
        Route::new("GET /applications/{app}/usage application.usage", View, usage::of_application),
        Route::new("GET /applications/{app}/reach application.reach", View, reach::check)
            .reads("target_uuid!"),
        Route::new("GET /deployments/{deployment}/report deployment.report", View, report::show),
    ]
}
