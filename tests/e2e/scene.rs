//! A lab for the length of one test.

use std::{
    env,
    fs::File,
    io::{self, Write},
    ops::Deref,
    panic::{self, AssertUnwindSafe},
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use coolmesh_lab::{CONTROL, Kind, Lab, Manifest, Options, Run, Service, Signal, wait};

pub const HOSTS: [&str; 3] = ["host1", "host2", "host3"];
/// Long enough for a busy machine. How fast things happen is for the benchmarks to say.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Scene {
    lab: Lab,
    /// The lab as it was when it came up.
    pub manifest: Manifest,
}

impl Deref for Scene {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Scene {
    /// The same lab, for another user.
    pub fn with_token(&self, token: &str) -> Self {
        Self {
            lab: self.lab.clone(),
            manifest: Manifest { token: Some(token.to_owned().into()), ..self.manifest.clone() },
        }
    }

    /// Runs a command on a node; it must succeed.
    pub fn run(&self, node: &str, words: &[&str]) -> Result<String> {
        self.on(node, words[0])?.args(&words[1..]).run().with_context(|| format!("{words:?} on {node}"))
    }

    pub fn shell(&self, node: &str, script: &str) -> Result<String> {
        self.run(node, &["sh", "-ec", script])
    }

    pub fn stop_control(&self) -> Result<()> {
        [Service::ControlPlane, Service::Flux].into_iter().try_for_each(|it| self.stop(it, Signal::SIGTERM))
    }

    /// For a test that takes a host away, and wants its replicas left where they are however long that lasts.
    pub fn forbear_healing(&self) -> Result<()> {
        self.set_variables(CONTROL, &["COOLMESH_GRACE=600"])?;
        self.stop(Service::ControlPlane, Signal::SIGTERM)?;
        self.start(Service::ControlPlane)
    }
}

pub fn cluster(test: impl FnOnce(&Scene) -> Result<()>) -> Result<()> {
    in_lab(&Options::default(), test)
}

pub fn hosts(hosts: usize) -> Options {
    Options { hosts, ..Options::default() }
}

pub fn bare(hosts: usize) -> Options {
    Options { kind: Kind::Bare, hosts, ..Options::default() }
}

/// A failure prints the nodes' logs, and the lab always goes.
pub fn in_lab(options: &Options, test: impl FnOnce(&Scene) -> Result<()>) -> Result<()> {
    let _turn = take_turn()?;
    let podman = options.podman.clone().or_else(other_podman).filter(|_| options.kind != Kind::MeshOnly);
    let lab = Lab::up(&folder()?, &Options { podman, ..options.clone() })?;
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        test(&Scene { manifest: lab.manifest()?, lab: lab.clone() })
    }));
    let cause = match &outcome {
        Ok(Ok(())) => None,
        Ok(Err(error)) => Some(format!("{error:#}")),
        Err(panic) => Some(panic.downcast_ref::<String>().cloned().unwrap_or("it panicked".into())),
    };
    if let Some(cause) = cause {
        announce(&cause);
        eprintln!("{}", lab.log_tails(40));
    }
    let removed = lab.down();
    outcome.unwrap_or_else(|panic| panic::resume_unwind(panic)).and(removed)
}

/// Goes past the harness, which holds a test's output back until the whole run has ended.
fn announce(cause: &str) {
    const MAX_CHARACTERS: usize = 2000;
    let cause: String = cause.split_whitespace().flat_map(|word| word.chars().chain([' '])).collect();
    let line = format!("{}: {cause:.MAX_CHARACTERS$}\n", thread::current().name().unwrap_or_default());
    let _ = io::stderr().write_all(line.as_bytes());
}

/// The prefix of the Podman that this run tests instead of the machine's.
pub fn other_podman() -> Option<PathBuf> {
    env::var_os("LAB_PODMAN").filter(|prefix| !prefix.is_empty()).map(PathBuf::from)
}

/// At most two tests run at once, as a starved host looks like a dead one. Those of `apps` mostly wait for
/// replicas to drain, so they have a queue of their own beside the rest, and light ones fill it up.
pub fn take_turn() -> Result<Vec<File>> {
    const BESIDE: [&str; 7] =
        ["apps::", "formats::", "one_host::", "primitives::", "replication::", "reporting::", "workloads::"];
    let queues: &[_] = match thread::current().name().unwrap_or_default() {
        name if name.starts_with("replication::a_cluster_too_large") => &["turn", "other.turn"],
        name if BESIDE.iter().any(|it| name.starts_with(it)) => &["other.turn"],
        _ => &["turn"],
    };
    // All at once or none, so that no queue stands idle while the other is waited for.
    let lock = |queue| {
        let file = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join(queue))?;
        Ok(file.try_lock().map(|()| file)?)
    };
    wait::until("the other tests", Duration::from_secs(3600), || queues.iter().map(lock).collect())
}

/// The running test's own folder, cleared of any lab that an interrupted run left there.
pub fn folder() -> Result<PathBuf> {
    let test = thread::current().name().context("the test has no name")?.replace("::", "-");
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(test);
    program("lab")?.arg("down").arg("--dir").arg(&dir).run()?;
    Ok(dir)
}

/// One of our programs, on the machine itself.
pub fn program(name: &str) -> Result<Command> {
    Ok(Command::new(coolmesh_lab::binaries()?.join(name)))
}

pub fn repository() -> Result<&'static Path> {
    let mut folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    folders.find(|dir| dir.join("Cargo.lock").exists()).context("the tests are not in a checkout")
}

/// Where `make test` puts what Debian lacks.
pub fn tools() -> Result<PathBuf> {
    Ok(env::var_os("COOLMESH_TEST_TOOLS").map_or(repository()?.join("target/tools"), Into::into))
}

pub fn conda() -> Result<PathBuf> {
    Ok(tools()?.join("conda"))
}

pub fn eventually<T>(what: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    wait::until(what, PATIENCE, attempt)
}

pub fn until(what: &str, holds: impl Fn() -> Result<bool>) -> Result<()> {
    eventually(what, || holds()?.then_some(()).context("it is not so"))
}

/// Each function with its name, for a test that takes many steps in one lab.
macro_rules! steps {
    ($($step:path),* $(,)?) => { &[$((stringify!($step), $step)),*] };
}
pub(crate) use steps;
