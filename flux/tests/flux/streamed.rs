//! Results that come in parts, at the pace of their reader.

use std::{sync::Arc, thread};

use coolmesh_schema::agent::flux_message::Kind;
use serde_json::json;
use tokio::{runtime::Builder, sync::oneshot, task::yield_now};

use crate::rig::{Host, Rig, STREAM, call};

/// Far more than the socket and Flux's buffers hold between them.
const FLOOD_BYTES: usize = 4 << 20;

fn numbered(number: usize) -> String {
    format!(r#"{{"stdout":"{number:016000}"}}"#)
}

/// A host's side of a call that has always more to say.
struct Source {
    call: u64,
    credit: i64,
    sent: usize,
}

impl Source {
    async fn accept(host: &mut Host) -> Self {
        let request = host.request().await;
        Self { call: request.call, credit: request.window.into(), sent: 0 }
    }

    async fn spend(&mut self, host: &Host) {
        while self.credit > 0 {
            let item = numbered(self.sent);
            host.item(self.call, &item).await;
            (self.credit, self.sent) = (self.credit - item.len() as i64, self.sent + 1);
        }
    }

    /// Sends until credit stops coming, and all the while answers plain calls.
    async fn fill(&mut self, rig: &Rig, host: &mut Host) {
        let mut calls_without_credit = 0;
        while calls_without_credit < 10 {
            self.spend(host).await;
            assert!(self.sent * numbered(0).len() < FLOOD_BYTES, "credit came for what nobody read");
            let caller = rig.ask("a", "plain", "images.list").await;
            loop {
                match host.order().await {
                    Kind::Credit(credit) => self.credit += i64::from(credit.bytes),
                    Kind::Request(request) => break host.reply_data(request.call, "[]").await,
                    other => panic!("{other:?}"),
                }
            }
            assert_eq!(caller.reply().await.json()["data"], json!([]));
            calls_without_credit = if self.credit > 0 { 0 } else { calls_without_credit + 1 };
        }
    }
}

#[tokio::test]
async fn each_item_is_one_line_as_it_comes_and_the_outcome_is_the_last() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let mut lines = rig.stream(call("1", json!({}))).await;
    let request = host.request().await;
    assert_eq!((request.timeout_ms, request.window), (0, 256 << 10));

    host.item(request.call, "{\r\n\"progress\": \"a\\nb\"\n}").await;
    assert_eq!(lines.next().await, json!({"item": {"progress": "a\nb"}}));
    host.item(request.call, r#"{"stderr":"c"}"#).await;
    host.reply_data(request.call, "{\n\"exit_code\": 0\n}").await;

    assert_eq!(lines.next().await, json!({"item": {"stderr": "c"}}));
    assert_eq!(lines.last().await, json!({"request_id": "1", "status": "ok", "data": {"exit_code": 0}}));
}

#[tokio::test]
async fn over_http_1_1_a_stream_is_chunked_and_a_refusal_is_as_for_a_dispatch() {
    let rig = Rig::start(&[]).await;
    let body = call("1", json!({}));
    assert_eq!(rig.post_json(STREAM, &body).await.refusal().await, (404, "host not connected".into()));
    assert_eq!(rig.post_json(STREAM, &json!({})).await.reply().await.status, 422);

    let mut host = rig.join("a").await;
    let caller = rig.post_json(STREAM, &body).await;
    let sent = host.request().await.call;
    assert_eq!(rig.post_json(STREAM, &body).await.refusal().await.0, 409);
    host.reply_data(sent, "7").await;
    let text = caller.text().await;
    assert!(
        text.contains("transfer-encoding: chunked") && text.ends_with("\"data\":7}\n\r\n0\r\n\r\n"),
        "{text}"
    );
}

#[tokio::test]
async fn a_reader_that_stalls_stops_its_own_call_only_and_then_misses_nothing() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let mut lines = rig.stream(call("1", json!({}))).await;
    let mut source = Source::accept(&mut host).await;
    source.fill(&rig, &mut host).await;

    let writing = async {
        while source.sent * numbered(0).len() < FLOOD_BYTES {
            let Kind::Credit(credit) = host.order().await else { panic!("expected credit") };
            source.credit += i64::from(credit.bytes);
            source.spend(&host).await;
        }
        host.reply_data(source.call, &source.sent.to_string()).await;
    };
    let reading = async {
        for number in 0.. {
            let line = lines.next().await;
            let Some(item) = line.get("item") else { return assert_eq!(line["data"], number) };
            assert_eq!(item["stdout"].as_str().unwrap().parse(), Ok(number));
        }
    };
    tokio::join!(writing, reading);
}

#[tokio::test]
async fn a_hang_up_cancels_a_quiet_stream_and_a_stalled_one() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    for (id, stalls) in [("quiet", false), ("stalled", true)] {
        let lines = rig.stream(call(id, json!({}))).await;
        let mut source = Source::accept(&mut host).await;
        if stalls {
            source.fill(&rig, &mut host).await;
        }
        drop(lines);
        host.expect_cancel(source.call).await;
    }
}

#[tokio::test]
async fn a_streams_time_limit_cancels_it_even_if_its_reader_has_stalled() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let lines = rig.stream(call("1", json!({"timeout_ms": 2000}))).await;
    let mut source = Source::accept(&mut host).await;
    loop {
        source.spend(&host).await;
        match host.order().await {
            Kind::Credit(credit) => source.credit += i64::from(credit.bytes),
            other => break assert!(matches!(other, Kind::Cancel(cancel) if cancel.call == source.call)),
        }
    }
    let (_, line) = lines.skip_items().await;
    assert_eq!(
        line,
        json!({"request_id": "1", "status": "error", "code": 504, "message": "dispatch timeout"})
    );
}

#[tokio::test]
async fn what_came_before_a_disconnect_is_still_delivered() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let mut lines = rig.stream(call("1", json!({}))).await;
    let sent = host.request().await.call;
    host.item(sent, r#"{"stdout":"last words"}"#).await;
    host.round_trip(&rig, "a").await;
    drop(host);
    assert_eq!(lines.next().await["item"]["stdout"], "last words");
    assert_eq!(lines.last().await["message"], "host stream gone");
}

#[tokio::test]
async fn an_item_that_is_not_json_or_is_past_the_credit_ends_its_call_and_no_other() {
    let rig = Rig::start(&[]).await;
    let mut host = rig.join("a").await;
    let whole_window = json!({"stdout": "x".repeat(256 << 10)}).to_string();
    for (item, message) in [
        (r#"1},"status":{"#, "the host's reply is not JSON"),
        (&whole_window, "the host sent more than its credit"),
    ] {
        let lines = rig.stream(call("1", json!({}))).await;
        let sent = host.request().await.call;
        for _ in 0..FLOOD_BYTES / whole_window.len() {
            host.item(sent, item).await;
        }
        while !matches!(host.order().await, Kind::Cancel(cancel) if cancel.call == sent) {}

        let (_, line) = lines.skip_items().await;
        assert_eq!((&line["code"], &line["message"]), (&json!(502), &json!(message)));
        host.round_trip(&rig, "a").await;
    }
}

#[tokio::test]
async fn a_window_of_tiny_items_that_comes_while_flux_is_held_up_does_not_break_the_stream() {
    const ITEMS: usize = 10_000;
    let rig = Arc::new(Rig::start(&[]).await);
    let (accepted, asked) = oneshot::channel();
    let (sent, all_sent) = std::sync::mpsc::sync_channel(1);
    let (finished, all_read) = oneshot::channel();
    let theirs = rig.clone();
    let elsewhere = thread::spawn(move || {
        Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let mut host = theirs.join("a").await;
            let lines = theirs.stream(call("1", json!({}))).await;
            let call = host.request().await.call;
            accepted.send(()).unwrap();
            for _ in 0..ITEMS {
                host.item(call, r#"{"stdout":"."}"#).await;
                // So that each leaves in a frame of its own.
                yield_now().await;
            }
            host.reply_data(call, "[]").await;
            sent.send(()).unwrap();
            finished.send(lines.skip_items().await).unwrap();
        });
    });

    asked.await.unwrap();
    // Blocks Flux, which runs on this thread.
    all_sent.recv().unwrap();

    let (count, outcome) = all_read.await.unwrap();
    assert_eq!((count, &outcome["data"]), (ITEMS, &json!([])), "{outcome}");
    elsewhere.join().unwrap();
}
