//! When a report that did not get through is tried again.

use std::time::Duration;

use super::laravel::Miss;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// About four minutes of tries. A report that Laravel always fails on must not hold up the rest for ever.
const MAX_FAULTS: u32 = 30;

#[derive(Default)]
pub struct Retry {
    misses: u32,
    faults: u32,
}

impl Retry {
    /// The pause before the next try, or `None` to give up.
    pub fn after(&mut self, miss: &Miss) -> Option<Duration> {
        match miss {
            Miss::Refused(_) | Miss::Unmatched => return None,
            Miss::Fault(_) => self.faults += 1,
            Miss::Outage(_) => {}
        }
        let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(self.misses)).min(LONGEST_PAUSE);
        self.misses = self.misses.saturating_add(1);
        (self.faults < MAX_FAULTS).then_some(pause)
    }

    pub fn is_first(&self) -> bool {
        self.misses == 1
    }
}

#[cfg(test)]
mod tests {
    use reqwest::StatusCode;

    use super::*;

    fn pauses_ms(miss: &Miss) -> Vec<u128> {
        let mut retry = Retry::default();
        std::iter::from_fn(|| retry.after(miss)).take(1000).map(|pause| pause.as_millis()).collect()
    }

    #[test]
    fn an_outage_is_waited_out_a_fault_for_a_while_and_a_refusal_not_at_all() {
        let outage = pauses_ms(&Miss::Outage(String::new()));
        assert_eq!((&outage[..3], outage[999]), (&[100, 200, 400][..], 10_000));
        assert_eq!(pauses_ms(&Miss::Fault(StatusCode::INTERNAL_SERVER_ERROR)), outage[..29]);
        assert!(pauses_ms(&Miss::Refused(StatusCode::UNPROCESSABLE_ENTITY)).is_empty());
    }
}
