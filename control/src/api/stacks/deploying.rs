//! From a stack's saved files and variables to its deployments.

use std::net::IpAddr;

use super::changed;
use crate::{
    api::{gate::Rows, types::StackChanged},
    compose::{self, Compiled, Service, Want},
    error::{Error, Result},
    model::{Need, Origin, Source, StackSource},
    store::{Renewal, Stack, VariableChange},
};

/// A stack whose files have been read, and whose generated values have been stored.
pub struct Prepared {
    source: StackSource,
    compiled: Compiled,
}

impl Prepared {
    pub async fn new(rows: &mut Rows, stack: &Stack, source: StackSource) -> Result<Self> {
        let mut compiled = compile(rows, stack, &source).await?;
        if !compiled.generated.is_empty() {
            let new =
                compiled.generated.iter().map(|(key, value)| VariableChange::literal(key, value.expose()));
            rows.set_variables(&stack.scope(), "docker_compose_raw", &new.collect::<Result<Vec<_>>>()?)
                .await?;
            // Again, so that it comes out now as it will next time.
            compiled = compile(rows, stack, &source).await?;
        }
        if let Some(name) =
            source.project.urls.keys().find(|name| compiled.services.iter().all(|it| it.name != **name))
        {
            let note = format!("there is no service {name}, so its domains lead nowhere");
            compiled.plan.notes.push(compose::Remark { file: "urls".into(), line: 1, message: note });
        }
        Ok(Self { source, compiled })
    }

    pub fn has_service(&self, name: &str) -> bool {
        self.compiled.services.iter().any(|service| service.name == name)
    }

    pub fn answer(&self, stack: &Stack, what: &str) -> StackChanged {
        let Compiled { services, plan, .. } = &self.compiled;
        let required = plan.variables.iter().filter(|it| it.want == Want::Required);
        StackChanged {
            domains: services
                .iter()
                .flat_map(|it| &it.spec.routing.routes)
                .map(ToString::to_string)
                .collect(),
            missing: required.map(|it| it.name.clone()).collect(),
            notes: plan.notes.iter().map(ToString::to_string).collect(),
            ..changed(stack, what, Vec::new())
        }
    }

    /// Makes its applications without deploying them, so that a database can be linked and backed up.
    pub async fn provide(&self, rows: &mut Rows, stack: &Stack) -> Result<()> {
        let services = self.services(stack)?;
        require_rights(rows, stack, &services, false).await?;
        rows.set_services(stack, &services).await.map(drop)
    }

    pub async fn deploy(self, rows: &mut Rows, stack: &Stack, renewal: Renewal) -> Result<StackChanged> {
        rows.call().rights().require(Need::Deploy, stack.place())?;
        let (answer, services) = (self.answer(stack, "is being deployed"), self.services(stack)?);
        require_rights(rows, stack, &services, stack.engine.is_none()).await?;
        let rollouts = rows.deploy_stack(stack, self.source, services, renewal).await?;
        Ok(StackChanged { deployments: changed(stack, "", rollouts).deployments, ..answer })
    }

    fn services(&self, stack: &Stack) -> Result<Vec<Service>> {
        let missing = self.answer(stack, "").missing;
        if !missing.is_empty() {
            return Err(Error::invalid("env", format!("set these variables first: {}", missing.join(", "))));
        }
        let mut services = self.compiled.services.clone();
        for Service { name, spec, .. } in services.iter_mut().filter(|it| it.context.is_some()) {
            let lacking = || {
                Error::invalid(
                    "contexts",
                    format!("{name} is built from a folder; upload that, and name it here"),
                )
            };
            let context = self.source.contexts.get(name).ok_or_else(lacking)?;
            if let (Source::Build(build), Some(stacked)) = (&mut spec.source, &mut spec.stacked) {
                build.origin = Origin::Upload(context.upload_uuid.clone());
                stacked.context_digest = Some(context.digest.clone())
                    .filter(|it| !it.is_empty())
                    .unwrap_or(context.upload_uuid.to_string());
            }
        }
        services.iter_mut().for_each(|service| service.spec.server = stack.server_uuid.clone());
        Ok(services)
    }
}

async fn compile(rows: &mut Rows, stack: &Stack, source: &StackSource) -> Result<Compiled> {
    let (scheme, zone) = match (rows.settings().await?.wildcard_domain, rows.ingress_address(stack).await?) {
        (Some(wildcard), _) => (wildcard.scheme(), wildcard.host.to_string()),
        // As in Coolify: its names resolve to the address that they spell.
        (None, Some(IpAddr::V4(address))) if !address.is_loopback() => {
            ("http", format!("{address}.sslip.io"))
        }
        (None, _) => ("http", "localhost".into()),
    };
    let (values, source, tag) =
        (rows.values(stack).await?, source.clone(), stack.uuid.as_str()[..8].to_owned());
    let compile = move || {
        let namer = |id: &str| format!("{scheme}://{}-{tag}.{zone}", compose::host_label(id));
        compose::compile(&source.project, &source.files, values, &namer)
    };
    tokio::task::spawn_blocking(compile).await.map_err(anyhow::Error::new)?.map_err(refusal)
}

pub fn refusal(problems: Vec<compose::Remark>) -> Error {
    Error::Invalid([("docker_compose_raw".into(), problems.iter().map(ToString::to_string).collect())].into())
}

/// It goes by what the files come to, since a variable can change a command or a path as well as a file can.
pub async fn require_rights(
    rows: &mut Rows,
    stack: &Stack,
    services: &[Service],
    guards_commands: bool,
) -> Result<()> {
    let known = rows.services_of(stack).await?;
    for Service { label, spec, env, .. } in services {
        let app = known.iter().find(|app| app.service == *label);
        let (old, old_env) =
            (app.map(|it| &it.spec), app.map(|it| rows.secrets(it)).transpose()?.and_then(|it| it.of_stack));
        let [before, after] = [old_env.as_ref(), Some(env)]
            .map(|env| env.and_then(|it| it.container.as_deref()).cloned().unwrap_or_default());
        // The first time, whoever saved the file has answered for them.
        if guards_commands && app.is_some() && before.commands() != after.commands() {
            rows.call().rights().require(Need::COMMANDS, stack.place())?;
        }
        let is_changed = old != Some(spec) || !old_env.as_ref().is_some_and(|old| old.gives_the_same(env));
        let is_local = matches!(&spec.source, Source::Image(image) if image.is_local());
        let opens_port =
            spec.published.iter().any(|port| old.is_none_or(|old| !old.published.contains(port)));
        if opens_port || is_changed && (is_local || !after.host_access().is_empty()) {
            rows.call().rights().require(Need::HOST_OPTIONS, stack.place())?;
            rows.require_own_cluster(&stack.cluster_uuid).await?;
        }
        for route in spec.routing.routes.iter().filter(|_| old.is_none_or(|old| old.routing != spec.routing))
        {
            rows.require_neighbours(&route.host).await?;
        }
    }
    Ok(())
}
