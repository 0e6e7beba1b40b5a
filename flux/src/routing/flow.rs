//! The credit of a streamed call, each way. Nothing is held beyond a window and one message.

use std::{collections::VecDeque, mem};

use bytes::Bytes;
use coolmesh_schema::stream::INPUT_WINDOW;

use super::{CallError, Json};

/// How many bytes of items a host may send ahead of its caller.
pub const ITEM_WINDOW: u32 = 256 << 10;
/// Credit goes back in steps of at least this. What is held back never leaves a host with none.
const CREDIT_STEP: usize = ITEM_WINDOW as usize / 4;

/// From the host to the caller.
#[derive(Default)]
pub struct Items {
    unread: Vec<Json>,
    unread_bytes: usize,
    /// Read by the caller, and not yet credited to the host.
    owed_bytes: usize,
}

impl Items {
    /// `cost` is the item's length as it was sent.
    pub fn push(&mut self, item: Json, cost: usize) -> Result<(), CallError> {
        if self.unread_bytes + self.owed_bytes >= ITEM_WINDOW as usize {
            return Err(CallError::Overdrawn);
        }
        self.unread.push(item);
        self.unread_bytes += cost;
        Ok(())
    }

    pub fn read(&mut self) -> Vec<Json> {
        self.owed_bytes += mem::take(&mut self.unread_bytes);
        mem::take(&mut self.unread)
    }

    pub fn owes_credit(&self) -> bool {
        self.owed_bytes >= CREDIT_STEP
    }

    pub fn take_credit(&mut self) -> Option<u32> {
        self.owes_credit().then(|| mem::take(&mut self.owed_bytes).try_into().unwrap_or(u32::MAX))
    }
}

/// From the caller to the host.
#[derive(Default)]
pub struct Inputs {
    unsent: VecDeque<Bytes>,
    unsent_bytes: usize,
    /// Sent, and not yet credited by the host.
    owed_bytes: usize,
}

impl Inputs {
    pub fn push(&mut self, json: Bytes) -> Result<(), CallError> {
        if self.unsent_bytes + self.owed_bytes >= INPUT_WINDOW as usize {
            return Err(CallError::InputFull);
        }
        self.unsent_bytes += json.len();
        self.unsent.push_back(json);
        Ok(())
    }

    pub fn send(&mut self) -> VecDeque<Bytes> {
        self.owed_bytes += mem::take(&mut self.unsent_bytes);
        mem::take(&mut self.unsent)
    }

    /// Credit for more than was sent is void, so a host cannot make input pile up here.
    pub fn credit(&mut self, bytes: u32) {
        self.owed_bytes = self.owed_bytes.saturating_sub(bytes as usize);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: usize = ITEM_WINDOW as usize;

    #[test]
    fn a_host_may_overdraw_by_one_item_and_gets_credit_only_for_what_was_read() {
        let mut items = Items::default();
        items.push(Json::default(), WINDOW - 1).unwrap();
        items.push(Json::default(), 500).unwrap();
        assert_eq!(items.push(Json::default(), 1), Err(CallError::Overdrawn));
        assert_eq!(items.take_credit(), None);

        assert_eq!(items.read().len(), 2);
        assert_eq!(items.push(Json::default(), 1), Err(CallError::Overdrawn));
        assert_eq!(items.take_credit(), Some(ITEM_WINDOW + 499));
        items.push(Json::default(), 1).unwrap();
    }

    #[test]
    fn small_credits_add_up_before_they_are_sent() {
        let mut items = Items::default();
        for (cost, credit) in [(CREDIT_STEP - 1, None), (1, Some(ITEM_WINDOW / 4)), (1, None)] {
            items.push(Json::default(), cost).unwrap();
            items.read();
            assert_eq!(items.take_credit(), credit);
        }
    }

    #[test]
    fn credit_counts_only_for_input_that_was_sent() {
        let mut inputs = Inputs::default();
        inputs.push(vec![0; INPUT_WINDOW as usize].into()).unwrap();
        inputs.credit(u32::MAX);
        assert_eq!(inputs.send().len(), 1);
        assert_eq!(inputs.push("1".into()), Err(CallError::InputFull));

        inputs.credit(1);
        inputs.push("1".into()).unwrap();
        assert_eq!(inputs.push("2".into()), Err(CallError::InputFull));
    }
}
