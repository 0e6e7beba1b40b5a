//! Reading a project, and showing what it comes to.

use std::path::PathBuf;

use coolmesh_control::compose::{self, Life, Plan, Project, Values, Want};

use super::folder::Disk;
use crate::{
    Console,
    console::AlreadyReported,
    dotenv,
    text::{self, Cell, Palette, Tone},
};

#[derive(clap::Args)]
pub struct Input {
    /// A compose file; each further one goes over those before [default: the usual one here]
    #[arg(long = "file", short, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// In place of the project's .env
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
    /// A variable of the stack, over its .env; with no '=', the value is this command's own
    #[arg(long, short, value_name = "KEY[=VALUE]")]
    env: Vec<String>,
    /// Also run the services that have it
    #[arg(long = "profile", value_name = "NAME")]
    pub profiles: Vec<String>,
}

impl Input {
    pub fn values(&self) -> anyhow::Result<Values> {
        dotenv::gather(&[], &self.env, &|name| std::env::var(name).ok())
    }

    /// Reports every problem, each at its file and line.
    pub fn read(&self, console: &Console) -> anyhow::Result<(Disk, Project, Plan)> {
        let (disk, project) = Disk::open(&self.files, &self.env_file)?;
        let project = Project { profiles: self.profiles.clone(), ..project };
        let problems = match compose::check(&project, &disk, self.values()?) {
            Ok(plan) => return Ok((disk, project, plan)),
            Err(problems) => problems,
        };
        if console.json {
            console.print_json(&serde_json::json!({"error": "it cannot be deployed", "problems": problems}));
        } else {
            problems.iter().for_each(|problem| console.error(&problem.to_string()));
        }
        Err(AlreadyReported.into())
    }
}

pub fn show(plan: &Plan, palette: Palette) -> String {
    let services = plan.services.iter().map(|it| {
        let runs = match it.life {
            Life::Lasting => text::count(it.replicas as usize, "replica"),
            Life::UntilDone => "until it exits with 0".into(),
            Life::Once => "once".into(),
            Life::Job => "as a job, to its end".into(),
        };
        let mut fields =
            vec![("Service", Cell::new(Tone::Strong, &it.name)), ("  Source", Cell::plain(&it.source))];
        fields.push((
            "  Runs",
            Cell::plain(runs + if it.has_health_check { ", with a health check" } else { "" }),
        ));
        for (label, items) in [("  After", &it.after), ("  Domains", &it.domains), ("  Mounts", &it.mounts)] {
            fields.extend((!items.is_empty()).then(|| (label, Cell::plain(items.join(", ")))));
        }
        palette.fields(fields)
    });
    let mut parts: Vec<_> = services.collect();
    let mut section = |title: &str, rows: Vec<Vec<Cell>>| {
        parts.extend(
            (!rows.is_empty())
                .then(|| format!("{}\n{}", palette.paint(Tone::Strong, title), palette.table(&[], rows))),
        );
    };
    for (want, title) in [
        (Want::Required, "Variables that you must fill in"),
        (Want::Empty, "Variables that are empty unless you fill them in"),
        (Want::Default, "Variables with defaults"),
        (Want::Generated, "Variables that are generated"),
    ] {
        let own = plan.variables.iter().filter(|it| it.want == want);
        let row = |name, text: &String| {
            [Cell::plain(format!("  {name}"))]
                .into_iter()
                .chain((!text.is_empty()).then(|| Cell::plain(text)))
                .collect()
        };
        section(title, own.map(|it| row(&it.name, &it.text)).collect());
    }
    let privileges = plan.privileges.iter().map(|it| {
        vec![Cell::plain(format!("  {}", it.service)), Cell::plain(&it.what), Cell::maybe(it.setting)]
    });
    section("Host privileges, and the settings of coold that allow them", privileges.collect());
    section("Notes", plan.notes.iter().map(|note| vec![Cell::plain(format!("  {note}"))]).collect());
    parts.join("\n\n")
}
