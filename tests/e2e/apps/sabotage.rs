//! Every step of a deployment on real hosts is made to repeat, and then to fail, from between the control plane and Flux.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::Shutdown,
    os::unix::net::{UnixListener, UnixStream},
    path::PathBuf,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Load, WEB_IMAGE};
use serde_json::{Value, json};

use super::{folder, hosts, until};
use crate::{
    scene::{Scene, in_lab},
    user::{Container, DOMAIN},
};

/// Each verb with how many of its commands go before the one that fails. There are two batches.
const STEPS: [(&str, usize); 9] = [
    ("builds.run", 0),
    ("images.fetch", 0),
    ("containers.create", 1),
    ("containers.logs", 0),
    ("containers.start", 1),
    ("services.register", 0),
    ("mesh.wait", 0),
    ("containers.start", 2),
    ("services.unregister", 1),
];

enum Plan {
    /// The host does each thing, and the first time its answer is lost. These have been.
    Repeat(BTreeSet<String>),
    /// One of [`STEPS`], and the containers that serve meanwhile.
    Fail(&'static str, usize, Vec<String>),
    Nothing,
}

#[test]
fn every_step_is_repeated_and_failed_and_nothing_is_left_over() -> Result<()> {
    in_lab(&hosts(2), |scene| {
        let project =
            folder(&[("Dockerfile", &format!("FROM {WEB_IMAGE}\nCOPY version /\n")), ("version", "0")])?;
        let deploy = |version: &str| {
            fs::write(project.path().join("version"), version)?;
            let flags =
                format!("--port 80 --replicas 2 --domain {DOMAIN} -e MESSAGE={version} --pre-deploy true");
            anyhow::Ok(format!("deploy '{}' --name web {flags}", project.path().display()))
        };
        scene.cli(&deploy("first")?)?;
        let load = Load::http(
            scene.manifest.hosts[1].ingress.context("it has no ingress")?,
            DOMAIN,
            Duration::from_secs(30),
        );
        let plan = intercept(scene.manifest.controls[0].flux_socket.clone())?;
        let follow = |next| std::mem::replace(&mut *plan.lock().expect("no thread panics"), next);

        follow(Plan::Repeat(BTreeSet::new()));
        scene.cli(&deploy("good")?)?;
        let Plan::Repeat(lost) = follow(Plan::Nothing) else { panic!("the plan is kept") };
        for verb in STEPS.map(|(verb, _)| verb).iter().chain(&["containers.stop", "containers.delete"]) {
            assert!(lost.iter().any(|command| command.contains(verb)), "{verb} is not among {lost:?}");
        }
        let good = scene.containers()?;
        assert_eq!(good.len(), 2);
        only(scene, &good)?;

        for (index, (verb, skip)) in STEPS.into_iter().enumerate() {
            follow(Plan::Fail(verb, skip, good.iter().map(|it| it.name.clone()).collect()));
            scene.refuses(&deploy(&format!("bad{index}"))?, "sabotage")?;
            only(scene, &good).context(verb)?;
        }
        load.finish().checked().map(drop)
    })
}

/// Containers, names and answers are all the release's, and no build has left anything.
fn only(scene: &Scene, replicas: &[Container]) -> Result<()> {
    until("the release to be alone", || Ok(scene.containers()? == replicas))?;
    scene.await_names(replicas, replicas)?;
    until("only their endpoints to be left", || {
        Ok(scene
            .run("host2", &["coold", "sql", "SELECT 'rows=' || count(*) FROM endpoints"])?
            .contains("rows=2"))
    })?;
    ensure!(fs::read_dir(scene.path("host1", "/var/lib/coolmesh/coold/runtime/builds/work")?)?.count() == 0);
    scene.expect_served(&["host1", "host2"], replicas, "good")
}

/// Takes the socket's place for the rest of the run.
fn intercept(socket: PathBuf) -> Result<Arc<Mutex<Plan>>> {
    let (real, own, plan) =
        (socket.with_extension("real"), socket.with_extension("own"), Arc::new(Mutex::new(Plan::Nothing)));
    let (listener, shared) = (UnixListener::bind(&own)?, plan.clone());
    fs::hard_link(&socket, &real)?;
    fs::rename(own, socket)?;
    thread::spawn(move || {
        for caller in listener.incoming().flatten() {
            let (real, plan) = (real.clone(), shared.clone());
            thread::spawn(move || pass(&caller, UnixStream::connect(real)?, &plan));
        }
    });
    Ok(plan)
}

/// The sweep may do this at any time, on facts that are a moment old. It is no step of a deployment.
fn restores(verb: &str, command: &Value, serving: &[String]) -> bool {
    matches!(verb, "containers.start" | "services.register")
        && serving.iter().any(|name| command.to_string().contains(name))
}

fn pass(mut caller: &UnixStream, mut flux: UnixStream, plan: &Mutex<Plan>) -> Result<()> {
    let (mut reader, mut head) = (BufReader::new(caller), String::new());
    while !head.ends_with("\r\n\r\n") {
        ensure!(reader.read_line(&mut head)? > 0);
    }
    let mut body =
        vec![
            0;
            head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0)
        ];
    reader.read_exact(&mut body)?;
    let request: Value = serde_json::from_slice(&body).unwrap_or_default();
    let (command, verb) = (&request["command"], request["command"]["type"].as_str().unwrap_or_default());

    let mut plan = plan.lock().expect("no thread panics");
    let is_lost = match &mut *plan {
        Plan::Fail(_, _, serving) if restores(verb, command, serving) => false,
        Plan::Fail(target, 0, _) if *target == verb => {
            *plan = Plan::Nothing;
            let refusal = json!({"request_id": request["request_id"], "status": "error", "kind": "failed", "message": "sabotage"});
            return Ok(writeln!(caller, "HTTP/1.0 200 OK\r\n\r\n{refusal}")?);
        }
        Plan::Fail(target, skip, _) => {
            *skip -= usize::from(*target == verb);
            false
        }
        Plan::Repeat(lost) if !matches!(verb, "" | "mesh.watch" | "mesh.members") => {
            lost.insert(json!([request["host_id"], verb, command["id"], command["name"]]).to_string())
        }
        _ => false,
    };
    drop(plan);
    flux.write_all(&[head.replacen("\r\n", "\r\nconnection: close\r\n", 1).as_bytes(), &body].concat())?;
    if is_lost {
        // A streamed call's head has to arrive, or its input would never be sent.
        let mut answer = BufReader::new(&flux);
        let mut line = String::new();
        while !line.ends_with("\r\n\r\n") && answer.read_line(&mut line)? > 0 {}
        caller.write_all(line.as_bytes())?;
        io::copy(&mut answer, &mut io::sink())?;
    } else {
        io::copy(&mut flux, &mut caller)?;
    }
    Ok(caller.shutdown(Shutdown::Both)?)
}
