//! A caller's hold on its request.

use std::{future::poll_fn, sync::Arc};

use super::{Answer, CallId, Link, Part, RequestId, Router};

/// Dropping it frees the request's id and slot, withdraws the request if it is unsent, and otherwise
/// cancels it. An answer that was not read here is kept as a late one.
pub struct Ticket {
    pub(super) router: Arc<Router>,
    pub(super) link: Arc<Link>,
    pub(super) call: CallId,
    pub(super) request: RequestId,
    pub(super) cancels: bool,
}

impl Ticket {
    /// Items earn the host new credit as they are read. Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Part {
        poll_fn(|cx| self.link.with_calls(|calls| calls.poll_part(self.call, cx.waker()))).await
    }

    /// For a plain call, which has no items.
    pub async fn answer(&mut self) -> Answer {
        loop {
            if let Part::Last(answer) = self.next().await {
                return answer;
            }
        }
    }

    /// Leaves, but lets the host finish.
    pub fn leave_running(mut self) {
        self.cancels = false;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.router.release(self);
    }
}
