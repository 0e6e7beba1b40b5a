//! Every page, and who it is for.

mod account;
mod app;
mod audit;
mod backups;
mod billing;
mod deployment;
mod discovery;
mod door;
mod environment;
mod fleet;
mod home;
mod installation;
mod service;
mod team;
mod variables;

use crate::respond::{Audience, Route};

macro_rules! routes {
    ($($audience:ident { $($path:literal $page:path,)* })*) => {
        vec![$($(Route { path: $path, audience: Audience::$audience, render: |cx| Box::pin($page(cx)) },)*)*]
    };
}

pub fn routes() -> Vec<Route> {
    routes! {
        Anyone {
            "/login" door::login,
            "/setup" door::setup,
            "/enter" door::enter,
            "/verify" door::verify,
            "/accept" door::accept,
            "/forgot" door::forgot,
            "/reset" door::reset,
        }
        User {
            "/account" account::profile,
            "/account/sessions" account::sessions,
            "/installation" installation::settings,
            "/installation/users" installation::users,
            "/installation/teams" installation::teams,
            "/installation/sso" installation::sso::page,
            "/installation/nodes" installation::nodes,
            "/installation/billing" billing::of_installation,
            "/installation/audit" audit::of_installation,
        }
        Member {
            "/" home::page,
            "/projects/{project}" environment::project::page,
            "/projects/{project}/variables" environment::project::variables,
            "/projects/{project}/settings" environment::project::settings,
            "/environments/{environment}" environment::page,
            "/environments/{environment}/connections" environment::connections::page,
            "/environments/{environment}/variables" environment::variables,
            "/environments/{environment}/settings" environment::settings,
            "/environments/{environment}/new" environment::new::page,
            "/environments/{environment}/new/{kind}" environment::new::page,
            "/apps/{app}" app::overview::page,
            "/apps/{app}/deployments" app::history::page,
            "/apps/{app}/logs" app::console::logs,
            "/apps/{app}/terminal" app::console::terminal,
            "/apps/{app}/domains" app::domains::page,
            "/apps/{app}/variables" app::variables,
            "/apps/{app}/storage" app::storage::page,
            "/apps/{app}/schedules" app::schedules::page,
            "/apps/{app}/git" app::git::page,
            "/apps/{app}/settings" app::settings::page,
            "/databases/{database}" app::database::find,
            "/services/{service}" service::page,
            "/services/{service}/variables" service::variables,
            "/services/{service}/settings" service::settings,
            "/deployments/{deployment}" deployment::page,
            "/fleet" fleet::page,
            "/fleet/cloud" fleet::cloud::page,
            "/fleet/cloud/{account}" fleet::cloud::order,
            "/servers/new" fleet::join::page,
            "/servers/{server}" fleet::server::page,
            "/discovery" discovery::names,
            "/discovery/firewall" discovery::firewall,
            "/team" team::members::page,
            "/team/members/{user}" team::members::member,
            "/team/tokens" team::tokens::page,
            "/team/notifications" team::channels::page,
            "/team/variables" team::variables,
            "/team/credentials" team::credentials::page,
            "/team/storage" team::storage::page,
            "/team/audit" audit::of_team,
            "/team/billing" billing::of_team,
            "/team/settings" team::settings,
        }
    }
}
