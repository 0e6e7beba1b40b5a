//! The changes that have been admitted and have not ended, and which of them a new request waits for.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    fence::Fence,
    names::ContainerName,
};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::call::Call;

pub struct Work {
    pub request_id: String,
    pub subject: Option<ContainerName>,
    pub fence: Option<Fence>,
    pub call: Call,
}

impl Work {
    fn supersedes(&self, earlier: &Self) -> bool {
        let fences = self.fence.as_ref().zip(earlier.fence.as_ref());
        fences.is_some_and(|(new, old)| new.scope == old.scope && new.epoch > old.epoch)
    }

    fn follows(&self, earlier: &Self) -> bool {
        self.request_id == earlier.request_id
            || (self.subject.is_some() && self.subject == earlier.subject)
            || self.supersedes(earlier)
    }
}

/// In order of arrival, each with a token that is cancelled when it ends.
#[derive(Clone, Default)]
pub struct Underway(Arc<Mutex<BTreeMap<u64, (Work, CancellationToken)>>>);

/// A place in line, given up when it is dropped.
pub struct Ticket {
    underway: Underway,
    number: u64,
    ahead: Vec<CancellationToken>,
    _ended: DropGuard,
}

impl Underway {
    /// Cancels the work of any controller that this one's has replaced.
    pub fn enter(&self, work: Work) -> Ticket {
        let mut all = self.0.lock();
        let mut ahead = Vec::new();
        for (earlier, ended) in all.values().filter(|(earlier, _)| work.follows(earlier)) {
            if work.supersedes(earlier) {
                earlier.call.cancel();
            }
            ahead.push(ended.clone());
        }
        let (number, ended) =
            (all.last_key_value().map_or(0, |(last, _)| last + 1), CancellationToken::new());
        all.insert(number, (work, ended.clone()));
        Ticket { underway: self.clone(), number, ahead, _ended: ended.drop_guard() }
    }

    pub fn cancel_all(&self) {
        self.0.lock().values().for_each(|(work, _)| work.call.cancel());
    }
}

impl Ticket {
    pub async fn turn(&self, limit: Duration) -> Result<()> {
        let all_ended = async {
            for earlier in &self.ahead {
                earlier.cancelled().await;
            }
        };
        tokio::time::timeout(limit, all_ended).await.map_err(|_| {
            let message = format!("an earlier request that this one must follow still runs after {limit:?}");
            Failure::new(FailureKind::Unavailable, message).into()
        })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.underway.0.lock().remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn work(id: &str, subject: Option<&str>, fence: Option<(&str, u64)>) -> Work {
        Work {
            request_id: id.into(),
            subject: subject.map(|name| name.parse().unwrap()),
            fence: fence.map(|(scope, epoch)| Fence { scope: scope.parse().unwrap(), epoch }),
            call: Call::plain(),
        }
    }

    fn may_run(ticket: &Ticket) -> bool {
        ticket.turn(Duration::from_secs(600)).now_or_never().is_some()
    }

    fn is_cancelled(call: &Call) -> bool {
        call.unless_cancelled(std::future::pending::<Result<()>>()).now_or_never().is_some()
    }

    #[tokio::test]
    async fn a_delete_follows_its_create_even_if_the_start_between_them_gives_up() {
        let underway = Underway::default();
        let [create, start, delete] = ["1", "2", "3"].map(|id| underway.enter(work(id, Some("web"), None)));
        assert!(may_run(&create) && may_run(&underway.enter(work("4", Some("db"), None))));

        drop(start);
        assert!(!may_run(&delete));
        drop(create);
        assert!(may_run(&delete));
    }

    #[tokio::test]
    async fn a_repeat_waits_for_the_first_attempt() {
        let underway = Underway::default();
        let [first, repeat, other] = ["1", "1", "2"].map(|id| underway.enter(work(id, None, None)));
        assert!(!may_run(&repeat) && may_run(&other));
        drop(first);
        assert!(may_run(&repeat));
    }

    #[tokio::test]
    async fn a_new_epoch_cancels_and_awaits_only_older_work_of_its_scope() {
        let underway = Underway::default();
        let earlier = [("1", Some(("a", 1))), ("2", Some(("b", 1))), ("3", None)];
        let earlier = earlier.map(|(id, fence)| work(id, None, fence));
        let calls = earlier.each_ref().map(|work| work.call.clone());
        let [old, _other_scope, _unfenced] = earlier.map(|work| underway.enter(work));

        let [new, next] = ["4", "5"].map(|id| underway.enter(work(id, None, Some(("a", 2)))));

        assert_eq!(calls.each_ref().map(is_cancelled), [true, false, false]);
        assert!(!may_run(&new) && !may_run(&next));
        drop(old);
        assert!(may_run(&new) && may_run(&next));
    }
}
