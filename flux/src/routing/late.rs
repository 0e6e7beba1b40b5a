//! The requests whose callers have gone, and their answers, within a count, a size and a time.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Answer, CallError, CallId, Link, RequestId};

const MAX_COUNT: usize = 10_000;
const MAX_BYTES: usize = 128 << 20;

#[derive(Clone)]
pub enum Progress {
    Running(Arc<Link>, CallId),
    Ended(Arc<Answer>),
}

pub struct Late {
    keep: Duration,
    /// The oldest request first, which is the first to go.
    entries: BTreeMap<CallId, Entry>,
    calls: HashMap<RequestId, CallId>,
    bytes: usize,
}

struct Entry {
    request: RequestId,
    progress: Progress,
    expires: Instant,
}

impl Late {
    pub fn new(keep: Duration) -> Self {
        Self { keep, entries: BTreeMap::new(), calls: HashMap::new(), bytes: 0 }
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn keep(&mut self, call: CallId, request: RequestId, progress: Progress, now: Instant) {
        self.forget(&request);
        self.bytes += size(&progress);
        self.calls.insert(request.clone(), call);
        self.entries.insert(call, Entry { request, progress, expires: now + self.keep });
        self.trim(now);
    }

    /// Keeps the answer if `from` was asked, and has not answered before.
    pub fn settle(&mut self, from: &Arc<Link>, call: CallId, answer: Answer, now: Instant) {
        if let Some(Entry { request, progress: Progress::Running(asked, _), .. }) = self.entries.get(&call)
            && Arc::ptr_eq(asked, from)
        {
            self.keep(call, request.clone(), Progress::Ended(answer.into()), now);
        }
    }

    pub fn get(&self, request: &RequestId, now: Instant) -> Option<Progress> {
        let entry = self.entries.get(self.calls.get(request)?).filter(|entry| entry.expires > now)?;
        Some(match &entry.progress {
            Progress::Running(link, _) if link.end().is_some() => {
                Progress::Ended(Err(CallError::Gone).into())
            }
            progress => progress.clone(),
        })
    }

    pub fn forget(&mut self, request: &RequestId) {
        if let Some(entry) = self.calls.remove(request).and_then(|call| self.entries.remove(&call)) {
            self.bytes -= size(&entry.progress);
        }
    }

    pub fn trim(&mut self, now: Instant) {
        while let Some((_, oldest)) = self.entries.first_key_value()
            && (oldest.expires <= now || self.entries.len() > MAX_COUNT || self.bytes > MAX_BYTES)
        {
            self.forget(&oldest.request.clone());
        }
    }
}

fn size(progress: &Progress) -> usize {
    let Progress::Ended(answer) = progress else { return 0 };
    match &**answer {
        Ok(json) => json.get().len(),
        Err(CallError::Failed(failure)) => failure.message.len(),
        Err(_) => 0,
    }
}

#[cfg(test)]
mod tests {
    use coolmesh_schema::failure::{Failure, FailureKind};

    use super::*;
    use crate::routing::tests::link;

    const KEEP: Duration = Duration::from_secs(60);

    fn id(number: usize) -> RequestId {
        number.to_string().parse().unwrap()
    }

    fn keep(late: &mut Late, number: usize, bytes: usize, now: Instant) {
        let answer = Err(CallError::Failed(Failure::new(FailureKind::Failed, "x".repeat(bytes))));
        late.keep(CallId(number as u64), id(number), Progress::Ended(answer.into()), now);
    }

    #[test]
    fn the_oldest_go_when_there_are_too_many_or_they_are_too_large() {
        let now = Instant::now();
        for (count, bytes) in [(MAX_COUNT, 0), (4, MAX_BYTES / 4)] {
            let mut late = Late::new(KEEP);
            (0..=count).for_each(|number| keep(&mut late, number, bytes, now));
            assert!(late.get(&id(0), now).is_none() && late.get(&id(1), now).is_some());
            assert_eq!((late.count(), late.calls.len(), late.bytes), (count, count, count * bytes));
        }
    }

    #[test]
    fn an_answer_is_kept_from_the_time_that_it_comes() {
        let (mut late, asked, start) = (Late::new(KEEP), link("a"), Instant::now());
        late.keep(CallId(1), id(1), Progress::Running(asked.clone(), CallId(1)), start);
        let answered = start + KEEP / 2;
        late.settle(&asked, CallId(1), Ok(Box::default()), answered);

        assert!(matches!(late.get(&id(1), start + KEEP), Some(Progress::Ended(_))));
        assert!(late.get(&id(1), answered + KEEP).is_none());
        late.trim(answered + KEEP);
        assert_eq!((late.count(), late.bytes), (0, 0));
    }
}
