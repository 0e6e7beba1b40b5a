//! Making an application, a database or a stack.

use coolmesh_control::{
    api::Need,
    types::{PrivateKey, Template},
};
use serde_json::json;

use super::Home;
use crate::{
    api::{Refusal, Result},
    context::Cx,
    form::{Body, Field, Form},
    pages::{app::settings, variables},
    ui::{self, Page},
};

const ENGINES: [(&str, &str); 6] = [
    ("postgresql", "PostgreSQL"),
    ("mysql", "MySQL"),
    ("mariadb", "MariaDB"),
    ("redis", "Redis"),
    ("valkey", "Valkey"),
    ("mongodb", "MongoDB"),
];

pub async fn page(cx: Cx) -> Result<Page> {
    let home = Home::of(&cx).await?;
    let (title, form) = match &*cx.param("kind") {
        "" => ("An application from an image", image()),
        "git" => {
            let keys: Vec<PrivateKey> = cx.get_if(cx.may(Need::View), "/security/keys").await?;
            ("An application built from a repository", git(&keys))
        }
        "database" => ("A database", database()),
        "compose" => ("A stack from a compose file", compose()),
        "template" => {
            ("A stack from a template", template(cx.get_if(cx.may(Need::View), "/templates").await?))
        }
        _ => return Err(Refusal::missing("Page").into()),
    };
    let may = cx.may_in(Need::Configure, &home.environment);
    let form = form
        .fields([Field::deploying("Deploy it at once").value(true)])
        .fixed(json!({"environment_uuid": home.environment.uuid}))
        .offered(may);
    let tabs = [
        (true, "", "Image"),
        (true, "/git", "Git repository"),
        (true, "/database", "Database"),
        (true, "/compose", "Compose"),
        (true, "/template", "Template"),
    ];
    let form = cx.inline(form);
    let content =
        if may { form } else { ui::empty("You may not add resources here", "That takes the role deployer.") };
    Ok(home.page("New resource").tabs(&format!("{}/new", home.url()), tabs).body(ui::panel(title, content)))
}

fn name() -> Field {
    Field::text("name", "Name").hint("Other containers reach it by this name.").required()
}

fn env() -> Field {
    Field::area("env", "Variables").example("KEY=value").hint("You can paste a .env file.")
}

fn read_env(body: &mut Body) -> Result<(), Refusal> {
    if let Some(text) = body.get("env").and_then(|text| text.as_str()) {
        body["env"] = variables::parse("env", text)?.into();
    }
    Ok(())
}

fn application(path: &str, source: impl IntoIterator<Item = Field>) -> Form {
    Form::post("new", "Create", path)
        .fields([name().example("web")])
        .fields(source)
        .fields([settings::ports(), settings::domains(), Field::text("replicas", "Replicas").value("1")])
        .fields([
            env(),
            settings::command().extra(),
            settings::health_path().extra(),
            settings::volumes().extra(),
        ])
        .reshaped(read_env)
        .then_to_made("/apps/")
}

fn image() -> Form {
    application("/applications/dockerimage", [settings::image()])
}

fn git(keys: &[PrivateKey]) -> Form {
    let [token, key] = settings::git_login(keys);
    let source = settings::repository().into_iter().chain([token.extra(), key.extra()]);
    application("/applications/public", source.chain(settings::recipe().map(Field::extra)))
}

fn database() -> Form {
    Form::post("new", "Create", "/databases/{engine}")
        .text("It gets generated credentials and a volume, and stays private until you link an application to it.")
        .fields([Field::text("name", "Name").example("main").required(), Field::select("engine", "Engine", ENGINES)])
        .fields([Field::text("image", "Image").hint("Leave it empty for the engine’s usual one.").extra()])
        .fields(settings::limits().map(Field::extra))
        .then_to_made("/databases/")
}

fn stack(source: Field) -> Form {
    Form::post("new", "Create", "/services")
        .fields([Field::text("name", "Name").required(), source.required(), env()])
        .reshaped(read_env)
        .then_to_made("/services/")
}

fn compose() -> Form {
    let example =
        "services:\n  web:\n    image: nginx\n    environment:\n      - SERVICE_FQDN_WEB_80\n\n\n\n";
    stack(Field::area("docker_compose_raw", "Compose file").example(example))
}

fn template(templates: Vec<Template>) -> Form {
    let label =
        |it: &Template| format!("{}: {}", it.name, it.description).trim_end_matches([':', ' ']).to_owned();
    stack(Field::select("type", "Template", templates.iter().map(|it| (&it.name, label(it)))))
}
