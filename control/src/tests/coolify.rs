//! Coolify's operations, each with the status and the fields that its clients expect.

use serde_json::{Value, json};

use super::{
    callers::Caller,
    fixture::{Ids, line},
    harness::{Plane, eventually},
};
use crate::api::routes;

/// A field is text, unless it ends in `#`, a whole number, or `?`, a boolean. Any may be null.
const APPLICATION: &str = "id# uuid name description fqdn git_repository git_branch git_commit_sha build_pack ports_exposes
    ports_mappings base_directory health_check_enabled? health_check_path health_check_port health_check_interval#
    health_check_timeout# health_check_retries# health_check_type limits_memory limits_cpus status environment_id#
    dockerfile watch_paths preview_url_template created_at updated_at settings/is_static?
    settings/is_auto_deploy_enabled? settings/is_force_https_enabled? settings/stop_grace_period#";
const DEPLOYMENT: &str =
    "id# application_id deployment_uuid pull_request_id# docker_registry_image_tag force_rebuild?
    commit status is_webhook? is_api? logs restart_only? application_name rollback? created_at updated_at";
const ENVIRONMENT: &str = "id# name project_id# description created_at updated_at";
const KEY: &str =
    "id# uuid name description public_key fingerprint is_git_related? team_id# created_at updated_at";
const PROJECT: &str = "id# uuid name description";
const QUEUED: &str = "message deployment_uuid";
const SERVER: &str = "id# uuid name description ip proxy_type settings/is_reachable? settings/is_usable? settings/is_build_server?";
const SERVICE: &str =
    "id# uuid name description environment_id# docker_compose_raw service_type created_at updated_at";
const TASK: &str = "id# uuid enabled? name command frequency timeout# created_at updated_at";
const TEAM: &str = "id# name description personal_team? created_at updated_at";
const USER: &str = "id# name email email_verified_at two_factor_confirmed_at created_at updated_at";
const VARIABLE: &str =
    "id# uuid key value real_value is_literal? is_multiline? is_preview? is_runtime? is_buildtime?
    is_shared? is_shown_once? created_at updated_at";

/// With where in the answer the fields are.
const OPERATIONS: &[(&str, u16, &str, &str)] = &[
    ("GET /teams", 200, "/0", TEAM),
    ("GET /teams/{team}", 200, "", TEAM),
    ("GET /team", 200, "", TEAM),
    ("GET /team/members", 200, "/0", USER),
    ("GET /teams/{team}/members", 200, "/0", USER),
    ("GET /projects", 200, "/0", PROJECT),
    ("POST /projects", 201, "", "uuid"),
    ("GET /projects/{project}", 200, "", PROJECT),
    ("PATCH /projects/{project}", 201, "", "uuid name description"),
    ("GET /projects/{project}/{environment}", 200, "", ENVIRONMENT),
    ("GET /projects/{project}/environments", 200, "/0", ENVIRONMENT),
    ("POST /projects/{project}/environments", 201, "", "uuid"),
    ("PATCH /projects/{project}/environments/{environment}", 200, "", "uuid name description"),
    ("POST /team/envs", 201, "", "id#"),
    ("PATCH /team/envs/{variable}", 200, "", "id#"),
    ("PATCH /projects/{project}/envs/{variable}", 200, "", "id#"),
    ("PATCH /projects/{project}/environments/{environment}/envs/{variable}", 200, "", "id#"),
    ("GET /security/keys", 200, "/0", KEY),
    ("POST /security/keys", 201, "", "uuid"),
    ("PATCH /security/keys", 201, "", "uuid"),
    ("GET /security/keys/{key}", 200, "", "uuid private_key"),
    ("DELETE /security/keys/{key}", 200, "", "message"),
    ("GET /servers", 200, "/0", SERVER),
    ("POST /servers", 201, "", "uuid"),
    ("GET /servers/{server}", 200, "", SERVER),
    ("PATCH /servers/{server}", 201, "", SERVER),
    ("GET /servers/{server}/resources", 200, "/0", "id# uuid name type status created_at updated_at"),
    ("GET /servers/{server}/domains", 200, "/0", "ip domains/0"),
    ("GET /applications", 200, "/0", APPLICATION),
    ("GET /applications/{app}", 200, "", APPLICATION),
    ("POST /applications/dockerimage", 201, "", "uuid"),
    ("PATCH /applications/{app}", 200, "", "uuid"),
    ("GET /applications/{app}/logs", 200, "", "logs"),
    ("GET /applications/{app}/envs", 200, "/0", VARIABLE),
    ("POST /applications/{app}/envs", 201, "", "uuid"),
    ("PATCH /applications/{app}/envs", 201, "", VARIABLE),
    ("PATCH /applications/{app}/envs/bulk", 201, "/0", VARIABLE),
    ("DELETE /applications/{app}/envs/{variable}", 200, "", "message"),
    ("GET /applications/{app}/scheduled-tasks", 200, "/0", TASK),
    ("POST /applications/{app}/scheduled-tasks", 201, "", TASK),
    ("PATCH /applications/{app}/scheduled-tasks/{task}", 200, "", TASK),
    ("POST /applications/{app}/scheduled-tasks/{task}/execute", 200, "", "uuid"),
    (
        "GET /applications/{app}/scheduled-tasks/{task}/executions",
        200,
        "/0",
        "uuid status message started_at finished_at created_at",
    ),
    ("DELETE /applications/{app}/scheduled-tasks/{task}", 200, "", "message"),
    ("GET /services", 200, "/0", SERVICE),
    ("POST /services", 201, "", "uuid"),
    ("GET /services/{service}", 200, "", SERVICE),
    ("PATCH /services/{service}", 200, "", "uuid"),
    ("GET /services/{service}/logs", 200, "", "logs"),
    ("GET /services/{service}/envs", 200, "/0", VARIABLE),
    ("POST /services/{service}/envs", 201, "", "uuid"),
    ("PATCH /services/{service}/envs", 201, "", VARIABLE),
    ("PATCH /services/{service}/envs/bulk", 201, "/0", VARIABLE),
    ("DELETE /services/{service}/envs/{variable}", 200, "", "message"),
    ("POST /services/{service}/restart", 200, "", "message"),
    ("POST /services/{service}/stop", 200, "", "message"),
    ("POST /services/{service}/start", 200, "", "message"),
    ("DELETE /services/{service}", 200, "", "message"),
    ("GET /databases", 200, "/0", "uuid name image status"),
    ("POST /databases/redis", 201, "", "uuid"),
    ("GET /databases/{database}", 200, "", "uuid internal_db_url is_public? public_port#"),
    ("PATCH /databases/{database}", 200, "", "message"),
    ("GET /databases/{database}/logs", 200, "", "logs"),
    ("GET /databases/{database}/backups", 200, "/0", "uuid enabled? frequency"),
    ("POST /databases/{database}/backups", 201, "", "uuid message"),
    ("PATCH /databases/{database}/backups/{schedule}", 200, "", "message"),
    (
        "GET /databases/{database}/backups/{schedule}/executions",
        200,
        "/executions/0",
        "uuid filename size# created_at message status",
    ),
    ("DELETE /databases/{database}/backups/{schedule}/executions/{backup}", 200, "", "message"),
    ("DELETE /databases/{database}/backups/{schedule}", 200, "", "message"),
    ("POST /databases/{database}/restart", 200, "", "message"),
    ("POST /databases/{database}/stop", 200, "", "message"),
    ("POST /databases/{database}/start", 200, "", "message"),
    ("GET /deployments/{deployment}", 200, "", DEPLOYMENT),
    ("GET /deployments/applications/{app}", 200, "/deployments/0", DEPLOYMENT),
    ("POST /deploy", 200, "/deployments/0", "message resource_uuid deployment_uuid"),
    ("POST /applications/{app}/rollback", 200, "", QUEUED),
    ("POST /applications/{app}/restart", 200, "", QUEUED),
    ("POST /applications/{app}/stop", 200, "", "message"),
    ("POST /applications/{app}/start", 200, "", QUEUED),
    ("DELETE /applications/{app}/previews/{pull_request}", 200, "", "message"),
    ("DELETE /applications/{app}", 200, "", "message"),
    ("DELETE /databases/{database}", 200, "", "message"),
];

#[tokio::test]
async fn each_operation_answers_in_coolifys_shape() {
    let plane = Plane::new().await;
    let (ids, root, routes) = (Ids::make(&plane, "own").await, Caller::token(&plane.token), routes());
    for (operation, expected, place, fields) in OPERATIONS {
        let route = routes.iter().find(|route| line(route) == *operation).unwrap();
        let (status, answer) = ids.call(&plane, &root, route, &json!({})).await;
        assert_eq!(status, *expected, "{operation}: {answer}");
        for field in fields.split_whitespace() {
            let fits = match field.chars().last() {
                Some('#') => Value::is_i64,
                Some('?') => Value::is_boolean,
                _ => Value::is_string,
            };
            let value = answer.pointer(&format!("{place}/{}", field.trim_end_matches(['#', '?'])));
            assert!(value.is_some_and(|it| it.is_null() || fits(it)), "{operation}: {field} is {value:?}");
        }
        eventually("nothing is being deployed", async || plane.get("/deployments").await == json!([])).await;
    }
}
