//! The routes of services, databases and backups.

use crate::{
    api::{
        backups::{self, schedules, storages},
        events,
        gate::Route,
        replicas,
        stacks::{self, databases, links, services, templates},
        variables,
    },
    model::{
        Engine,
        Need::{Configure, Deploy, Manage, View},
    },
};

pub fn routes() -> Vec<Route> {
    [of_services, of_databases, of_schedules, of_backups].into_iter().flat_map(|group| group()).collect()
}

fn of_services() -> Vec<Route> {
    vec![
        Route::new("GET /services service.list", View, services::list),
        Route::new("POST /services service.create", Configure, services::create).reads(services::FIELDS),
        Route::new("POST /services/apply service.apply", Configure, services::apply).reads(services::FIELDS),
        Route::new("GET /services/{service} service.show", View, services::show).reads("reveal:boolean"),
        Route::new("PATCH /services/{service} service.update", Configure, services::update)
            .reads(services::FIELDS),
        Route::new("DELETE /services/{service} service.delete", Configure, stacks::delete)
            .reads("delete_volumes:boolean"),
        Route::new("POST /services/{service}/start service.start", Deploy, stacks::start),
        Route::new("POST /services/{service}/stop service.stop", Deploy, stacks::stop)
            .reads("docker_cleanup:boolean"),
        Route::new("POST /services/{service}/restart service.restart", Deploy, stacks::restart)
            .reads("latest:boolean"),
        Route::new("GET /services/{service}/logs service.logs", View, replicas::logs)
            .reads("lines:integer show_timestamps:boolean sub_service_name"),
        Route::new("POST /services/{service}/rollback service.rollback", Deploy, stacks::rollback)
            .reads("revision:integer"),
        Route::new("GET /services/{service}/revisions service.revisions", View, stacks::revisions),
        Route::new("GET /services/{service}/events service.events", View, events::list),
        Route::new("GET /services/{service}/events/follow service.follow_events", View, events::follow)
            .reads("after:integer"),
        Route::new("GET /services/{service}/envs variable.list", View, variables::list)
            .reads(variables::FILTERS),
        Route::new("POST /services/{service}/envs variable.create", Configure, variables::create)
            .reads(variables::FIELDS),
        Route::new("PATCH /services/{service}/envs variable.update", Configure, variables::update)
            .reads(variables::FIELDS),
        Route::new("PATCH /services/{service}/envs/bulk variable.save_many", Configure, variables::bulk)
            .reads(variables::BULK),
        Route::new(
            "DELETE /services/{service}/envs/{variable} variable.delete",
            Configure,
            variables::delete,
        ),
        Route::new("GET /templates template.list", View, templates::list),
        Route::new("POST /templates template.save", Manage, templates::save)
            .reads("name! docker_compose_raw!"),
        Route::new("DELETE /templates/{template} template.delete", Manage, templates::delete),
    ]
}

fn of_databases() -> Vec<Route> {
    vec![
        Route::new("GET /databases database.list", View, databases::list),
        Route::new(
            "POST /databases/postgresql database.create",
            Configure,
            databases::create::<{ Engine::Postgresql as usize }>,
        )
        .reads(databases::FIELDS),
        Route::new(
            "POST /databases/mysql database.create",
            Configure,
            databases::create::<{ Engine::Mysql as usize }>,
        )
        .reads(databases::FIELDS),
        Route::new(
            "POST /databases/mariadb database.create",
            Configure,
            databases::create::<{ Engine::Mariadb as usize }>,
        )
        .reads(databases::FIELDS),
        Route::new(
            "POST /databases/redis database.create",
            Configure,
            databases::create::<{ Engine::Redis as usize }>,
        )
        .reads(databases::FIELDS),
        Route::new(
            "POST /databases/valkey database.create",
            Configure,
            databases::create::<{ Engine::Valkey as usize }>,
        )
        .reads(databases::FIELDS),
        Route::new(
            "POST /databases/mongodb database.create",
            Configure,
            databases::create::<{ Engine::Mongodb as usize }>,
        )
        .reads(databases::FIELDS),
        Route::new("GET /databases/{database} database.show", View, databases::show).reads("reveal:boolean"),
        Route::new("PATCH /databases/{database} database.update", Configure, databases::update)
            .reads(databases::FIELDS),
        Route::new("DELETE /databases/{database} database.delete", Configure, stacks::delete)
            .reads("delete_volumes:boolean"),
        Route::new("POST /databases/{database}/start database.start", Deploy, stacks::start),
        Route::new("POST /databases/{database}/stop database.stop", Deploy, stacks::stop)
            .reads("docker_cleanup:boolean"),
        Route::new("POST /databases/{database}/restart database.restart", Deploy, stacks::restart)
            .reads("latest:boolean"),
        Route::new("GET /databases/{database}/logs database.logs", View, replicas::logs)
            .reads("lines:integer show_timestamps:boolean"),
        Route::new("GET /databases/{database}/events database.events", View, events::list),
        Route::new("GET /databases/{database}/events/follow database.follow_events", View, events::follow)
            .reads("after:integer"),
        Route::new("POST /databases/{database}/links link.create", Configure, links::create)
            .reads("target_uuid! variable"),
        Route::new("DELETE /databases/{database}/links/{app} link.delete", Configure, links::delete),
    ]
}

fn of_schedules() -> Vec<Route> {
    vec![
        Route::new("GET /databases/{database}/backups backup_schedule.list", View, schedules::list),
        Route::new("POST /databases/{database}/backups backup_schedule.create", Configure, schedules::create)
            .reads(schedules::FIELDS),
        Route::new(
            "PATCH /databases/{database}/backups/{schedule} backup_schedule.update",
            Configure,
            schedules::update,
        )
        .reads(schedules::FIELDS),
        Route::new(
            "DELETE /databases/{database}/backups/{schedule} backup_schedule.delete",
            Configure,
            schedules::delete,
        )
        .reads("delete_s3:boolean"),
        Route::new(
            "GET /databases/{database}/backups/{schedule}/executions backup_schedule.executions",
            View,
            schedules::executions,
        ),
        Route::new("GET /applications/{app}/backups backup_schedule.list", View, schedules::list),
        Route::new("POST /applications/{app}/backups backup_schedule.create", Configure, schedules::create)
            .reads(schedules::FIELDS),
        Route::new(
            "PATCH /applications/{app}/backups/{schedule} backup_schedule.update",
            Configure,
            schedules::update,
        )
        .reads(schedules::FIELDS),
        Route::new(
            "DELETE /applications/{app}/backups/{schedule} backup_schedule.delete",
            Configure,
            schedules::delete,
        )
        .reads("delete_s3:boolean"),
        Route::new(
            "GET /applications/{app}/backups/{schedule}/executions backup_schedule.executions",
            View,
            schedules::executions,
        ),
        Route::new(
            "DELETE /databases/{database}/backups/{schedule}/executions/{backup} backup.delete",
            Configure,
            backups::delete,
        ),
    ]
}

fn of_backups() -> Vec<Route> {
    vec![
        Route::new("GET /backups backup.list", View, backups::list),
        Route::new("GET /backups/{backup} backup.show", View, backups::show),
        Route::new("DELETE /backups/{backup} backup.delete", Configure, backups::delete),
        Route::new("POST /backups/{backup}/restore backup.restore", Deploy, backups::restore)
            .reads("target_uuid volume timeout:integer"),
        Route::new("POST /volumes/{volume}/move volume.move", Deploy, backups::move_volume)
            .reads("server_uuid! timeout:integer"),
        Route::new("GET /transfers/{transfer} transfer.show", View, backups::transfer),
        Route::new("GET /storages storage.list", View, storages::list),
        Route::new("POST /storages storage.create", Manage, storages::create).reads(storages::FIELDS),
        Route::new("PATCH /storages/{storage} storage.update", Manage, storages::update)
            .reads(storages::FIELDS),
        Route::new("DELETE /storages/{storage} storage.delete", Manage, storages::delete)
            .reads("force:boolean"),
        Route::new("GET /storages/{storage}/key storage.show_key", Manage, storages::key),
    ]
}
