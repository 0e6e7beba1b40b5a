//! The races that real sockets cannot be made to show.

use std::{
    pin::pin,
    task::{Context, Poll, Waker},
};

use super::*;

pub fn link(host: &str) -> Arc<Link> {
    Arc::new(Link::new(host.parse().unwrap(), Grant { allowed: Verbs::ALL, jti: None, issued_at: 0 }))
}

fn router(observer: Observer) -> Arc<Router> {
    let limits = Limits { pending: 1000, pending_per_host: 100, late_results: Duration::from_secs(600) };
    Arc::new(Router::new(limits, observer))
}

fn quiet_router() -> Arc<Router> {
    router(Box::new(|_, _| ()))
}

fn connect(router: &Router, host: &str) -> Arc<Link> {
    let link = link(host);
    router.attach(&link, Verbs::ALL, agent::Welcome::default());
    assert_eq!(written(&link), [Kind::Welcome(agent::Welcome::default())]);
    link
}

fn request(host: &str, id: &str) -> Request {
    let (host, id, command) = (host.parse().unwrap(), id.parse().unwrap(), Bytes::new());
    Request {
        host,
        id,
        verb: "images.list",
        command,
        fence: None,
        timeout_ms: None,
        streamed: false,
        traceparent: None,
    }
}

fn written(link: &Link) -> Vec<Kind> {
    match link.poll_messages(Waker::noop()) {
        Poll::Ready(batch) => batch.unwrap(),
        Poll::Pending => Vec::new(),
    }
}

fn reply(router: &Router, from: &Arc<Link>, call: CallId, json: &'static str) {
    router.reply(from, agent::Reply { call: call.0, outcome: Some(Outcome::Data(json.into())) });
}

fn text(answer: &Answer) -> String {
    answer.as_ref().map_or_else(ToString::to_string, ToString::to_string)
}

fn answer(ticket: &mut Ticket) -> Poll<String> {
    pin!(ticket.answer()).poll(&mut Context::from_waker(Waker::noop())).map(|answer| text(&answer))
}

fn progress(router: &Router, id: &str) -> String {
    match router.progress(&id.parse().unwrap()) {
        Ok(Progress::Running(..)) => "running".into(),
        Ok(Progress::Ended(answer)) => text(&answer),
        Err(error) => error.to_string(),
    }
}

#[test]
fn a_reply_counts_only_from_the_stream_that_was_asked_be_it_in_time_or_late() {
    let router = quiet_router();
    let (replaced, asked, other) = (connect(&router, "a"), connect(&router, "a"), connect(&router, "b"));
    let [mut timely, late] = ["timely", "late"].map(|id| router.dispatch(request("a", id)).unwrap());
    let calls = [timely.call, late.call];
    assert_eq!(written(&asked).len(), 2);
    late.leave_running();

    for call in calls {
        reply(&router, &other, call, "1");
        reply(&router, &replaced, call, "2");
    }
    router.detach(&replaced, End::Closed);
    assert_eq!((answer(&mut timely), progress(&router, "late")), (Poll::Pending, "running".into()));

    for call in calls {
        reply(&router, &asked, call, "3");
        reply(&router, &asked, call, "4");
    }
    assert_eq!((answer(&mut timely), progress(&router, "late")), (Poll::Ready("3".into()), "3".into()));
}

#[test]
fn a_request_that_is_left_or_cancelled_before_it_is_written_never_reaches_the_host() {
    let router = quiet_router();
    let host = connect(&router, "a");
    drop(router.dispatch(request("a", "hung up")).unwrap());
    router.dispatch(request("a", "timed out")).unwrap().leave_running();
    let mut cancelled = router.dispatch(request("a", "cancelled")).unwrap();
    router.cancel(&cancelled.request).unwrap();

    assert_eq!(written(&host), []);
    assert_eq!(answer(&mut cancelled), Poll::Ready("the request was cancelled before it was sent".into()));
    drop(cancelled);
    assert!(matches!(router.load(), Load { pending: 0, late: 0, .. }));
}

#[test]
fn an_answer_that_comes_as_its_caller_leaves_is_kept() {
    let router = quiet_router();
    let host = connect(&router, "a");
    let ticket = router.dispatch(request("a", "1")).unwrap();
    written(&host);
    reply(&router, &host, ticket.call, "[]");
    drop(ticket);
    assert_eq!((progress(&router, "1"), written(&host)), ("[]".into(), Vec::new()));
}

#[test]
fn a_cancel_is_written_ahead_of_its_requests_repeat() {
    let router = quiet_router();
    let host = connect(&router, "a");
    let first = router.dispatch(request("a", "1")).unwrap();
    written(&host);
    drop(first);
    let _repeat = router.dispatch(request("a", "1")).unwrap();
    assert!(matches!(written(&host)[..], [Kind::Cancel(_), Kind::Request(_)]));
}

#[test]
fn the_end_of_a_stream_says_which_requests_the_host_may_have_seen() {
    let router = quiet_router();
    let host = connect(&router, "a");
    let mut sent = router.dispatch(request("a", "sent")).unwrap();
    written(&host);
    let mut unsent = router.dispatch(request("a", "unsent")).unwrap();

    router.detach(&host, End::Broken);

    assert_eq!(answer(&mut sent), Poll::Ready("host stream gone".into()));
    assert_eq!(answer(&mut unsent), Poll::Ready("host stream send failed".into()));
}

#[test]
fn a_host_that_does_not_read_is_refused_by_the_size_of_its_queue_until_there_is_room() {
    let router = quiet_router();
    let host = connect(&router, "a");
    let command = Bytes::from(vec![0; 32 << 20]);
    let ask = |id| router.dispatch(Request { command: command.clone(), ..request("a", id) });
    let (_first, second) = (ask("1").unwrap(), ask("2").unwrap());
    assert_eq!(ask("3").err(), Some(CallError::QueueFull));

    drop(second);
    let _third = ask("3").unwrap();
    assert_eq!(ask("4").err(), Some(CallError::QueueFull));
    assert_eq!(written(&host).len(), 1);
    assert!(ask("4").is_ok());
}

#[test]
fn a_replaced_stream_says_no_more_about_its_host() {
    let events = Arc::new(Mutex::new(Vec::new()));
    let heard = events.clone();
    let router = router(Box::new(move |_, event| heard.lock().push(event)));
    let (older, newer) = (connect(&router, "a"), connect(&router, "a"));

    router.container_status(&older, agent::ContainerStatus::default());
    assert_eq!(router.detach(&older, End::Broken), End::Replaced);
    router.close();
    assert_eq!(router.detach(&newer, End::Broken), End::ShuttingDown);

    let joined = Event::Joined { granted: Verbs::ALL };
    assert_eq!(*events.lock(), [joined.clone(), joined, Event::Left(End::ShuttingDown)]);
}
