//! The reference model of one wait.

use keypace::{Decision, Outcome};

use super::model::{Model, Ticket, Time};
use super::nanos;

pub(super) struct Waiter {
    key: usize,
    cost: u64,
    deadline: u64,
    /// The clock reading before which nothing happens.
    pub(super) wakes_at: u64,
    pub(super) turn: Option<Ticket>,
}

impl Waiter {
    pub(super) fn new(key: usize, cost: u64, timeout: u64, time: Time) -> Self {
        Self { key, cost, deadline: time.reading + timeout, wakes_at: 0, turn: None }
    }

    /// `None` while it waits.
    pub(super) fn poll(&mut self, model: &mut Model, time: Time) -> Option<Result<(), Decision>> {
        if time.reading < self.wakes_at {
            return None;
        }
        // A block voids the turns that fall within it.
        if self.turn.take().is_some() && !model.is_blocked(self.key, time) {
            return Some(Ok(()));
        }
        let within = self.deadline.saturating_sub(time.reading);
        let (decision, turn) = model.book(self.key, self.cost, within, time);
        match decision.outcome() {
            Outcome::Now => Some(Ok(())),
            Outcome::After(wait) | Outcome::RetryIn(wait) if nanos(wait) <= within => {
                (self.wakes_at, self.turn) = (time.reading + nanos(wait), turn);
                None
            }
            _ => Some(Err(decision)),
        }
    }
}
