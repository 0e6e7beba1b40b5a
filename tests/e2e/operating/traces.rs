//! One request, followed from the API to a host by a collector.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::scene::{Scene, eventually};

pub fn a_request_is_one_trace(scene: &Scene, collector: &TcpListener) -> Result<()> {
    scene.deploy("canary")?;
    collector.set_nonblocking(true)?;
    let mut spans = BTreeMap::new();
    eventually("a chain of spans from the API to the host", || {
        while let Ok((stream, _)) = collector.accept() {
            // An exporter may have given up waiting.
            spans.extend(export(stream).into_iter().flatten().map(|span| (span["spanId"].to_string(), span)));
        }
        let last = spans.values().find(|it| it["program"] == "coold" && it["name"] == "containers.create");
        let chain = std::iter::successors(last, |span| spans.get(&span["parentSpanId"].to_string()));
        let chain = json!(Vec::from_iter(chain.map(|span| [&span["program"], &span["name"]])));
        let expected = json!([
            ["coold", "containers.create"],
            ["flux", "containers.create"],
            ["coolmesh", "creating"],
            ["coolmesh", "application.apply"]
        ]);
        ensure!(chain == expected && spans.values().any(|it| it["name"] == "cleanup"), "it is {chain}");
        Ok(())
    })?;
    assert!(!json!(spans).to_string().contains("canary"));
    Ok(())
}

/// Answers one OTLP request, and gives its spans, each with its program.
fn export(stream: TcpStream) -> Result<Vec<Value>> {
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    let (mut reader, mut line, mut length) = (BufReader::new(stream), String::new(), 0);
    while reader.read_line(&mut line)? > 2 {
        length = std::mem::take(&mut line)
            .strip_prefix("content-length:")
            .map_or(Ok(length), |it| it.trim().parse())?;
    }
    let export: Value = serde_json::from_reader(reader.by_ref().take(length))?;
    drop(reader.get_mut().write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\n{}"));
    let (resource, list) =
        (&export["resourceSpans"][0], |value: &Value| value.as_array().cloned().unwrap_or_default());
    let name = list(&resource["resource"]["attributes"])
        .into_iter()
        .find(|it| it["key"] == "service.name")
        .context("no name")?;
    let mut spans = list(&resource["scopeSpans"][0]["spans"]);
    spans.iter_mut().for_each(|span| span["program"] = name["value"]["stringValue"].clone());
    Ok(spans)
}
