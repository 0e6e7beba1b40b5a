//! The last lines of the log, in memory, so that they can be read wherever standard error leads.

use std::collections::VecDeque;

use anyhow::Result;
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    primitives::{CooldLogs, MAX_AGENT_LOG_LINES, Output},
    stream::{Data, Item},
};
use tokio::sync::watch;

use crate::call::Call;

const MAX_LINE_BYTES: usize = 2048;

#[derive(Clone, Default)]
pub struct Journal(watch::Sender<Ring>);

#[derive(Default)]
struct Ring {
    lines: VecDeque<Box<str>>,
    /// How many lines there have ever been.
    count: usize,
}

impl Ring {
    fn last(&self, lines: usize) -> String {
        self.lines.range(self.lines.len().saturating_sub(lines)..).map(|line| &**line).collect()
    }

    /// Says so if some of them are gone.
    fn since(&self, count: usize) -> String {
        let new = self.count - count;
        match new.saturating_sub(self.lines.len()) {
            0 => self.last(new),
            lost => format!("({lost} lines were not read in time)\n{}", self.last(new)),
        }
    }
}

impl Journal {
    pub fn push(&self, mut line: String) {
        if line.len() > MAX_LINE_BYTES {
            line.truncate(line.floor_char_boundary(MAX_LINE_BYTES));
            line.push_str("…\n");
        }
        self.0.send_modify(|ring| {
            if ring.lines.len() == MAX_AGENT_LOG_LINES {
                ring.lines.pop_front();
            }
            ring.lines.push_back(line.into());
            ring.count += 1;
        });
    }

    pub async fn read(&self, request: &CooldLogs, call: &Call) -> Result<Output> {
        let mut ring = self.0.subscribe();
        let (mut output, mut count) = {
            let ring = ring.borrow_and_update();
            (ring.last(request.tail.max(1) as usize), ring.count)
        };
        if !call.is_streamed() {
            let invalid = || Failure::new(FailureKind::Invalid, "follow: it needs a streamed call");
            return if request.follow { Err(invalid().into()) } else { Ok(Output { output }) };
        }
        loop {
            call.emit(Item::Stdout(Data(output.into()))).await?;
            if !request.follow {
                return Ok(Output::default());
            }
            let ring = ring.wait_for(|ring| ring.count > count).await?;
            (output, count) = (ring.since(count), ring.count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_tail_is_held_to_its_limits_and_a_slow_follower_is_told_what_it_lost() {
        let journal = Journal::default();
        (1..=1005).for_each(|n| journal.push(format!("{n}\n")));
        let tail = async |tail| {
            journal.read(&CooldLogs { tail, follow: false }, &Call::plain()).await.unwrap().output
        };

        assert_eq!(tail(0).await, "1005\n");
        assert_eq!(tail(u32::MAX).await.lines().count(), 1000);
        assert_eq!(journal.0.borrow().since(1003), "1004\n1005\n");
        assert!(journal.0.borrow().since(2).starts_with("(3 lines were not read in time)\n6\n"));

        journal.push("日".repeat(9999));
        assert!(tail(1).await.ends_with("日…\n"));
    }
}
