//! Waiting until a cost is allowed.
//!
//! On a bucket or a queue a waiter books its turn at once and sleeps until then: one CAS and one timer,
//! in arrival order. Elsewhere it sleeps for the denial's wait and asks again.

use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::time::Duration;

use super::{Limiter, Receipt};
use crate::algorithm::Op;
use crate::clock::Clock;
use crate::decision::{Decision, Denied, Granted, nanos};
use crate::key::{Key, KeyHasher, Lookup};

/// Something to wait for.
pub(crate) trait Line {
    /// Gives a turn back.
    type Ticket;

    /// Takes the cost, for a turn at most `within` nanoseconds away.
    fn join(&self, within: u64) -> Joined<Self::Ticket>;
    fn leave(&self, ticket: Self::Ticket);
    /// Whether a block has come that voids the turns booked before it.
    fn is_blocked(&self) -> bool;
}

pub(crate) struct Joined<T> {
    pub(crate) decision: Decision,
    /// The clock reading from which the decision's wait counts.
    pub(crate) reading: u64,
    pub(crate) ticket: Option<T>,
}

/// One wait, blocking or async. Dropped before its turn, it gives the turn back.
pub(crate) struct Waiter<L: Line> {
    line: L,
    timeout: u64,
    /// Set by the first try.
    deadline: Option<u64>,
    turn: Option<(Decision, Option<L::Ticket>)>,
}

impl<L: Line> Waiter<L> {
    pub(crate) fn new(line: L, timeout: Duration) -> Self {
        Self { line, timeout: nanos(timeout), deadline: None, turn: None }
    }

    #[inline(never)]
    pub(crate) fn block_on(mut self, clock: &impl Clock) -> Result<Granted, Denied> {
        loop {
            match self.step(clock) {
                ControlFlow::Break(result) => return result,
                ControlFlow::Continue(until) => clock.sleep_until(until),
            }
        }
    }

    #[cfg(feature = "tokio")]
    #[inline]
    pub(crate) async fn run(mut self, clock: &impl Clock) -> Result<Granted, Denied> {
        loop {
            match self.step(clock) {
                ControlFlow::Break(result) => return result,
                ControlFlow::Continue(until) => clock.sleep_until_async(until).await,
            }
        }
    }

    /// The result, or the clock reading to sleep until.
    #[inline(never)]
    fn step(&mut self, clock: &impl Clock) -> ControlFlow<Result<Granted, Denied>, u64> {
        if let Some((decision, _)) = self.turn.take()
            && !self.line.is_blocked()
        {
            return ControlFlow::Break(Ok(Granted(decision.after_delay())));
        }
        let within =
            self.deadline.map_or(self.timeout, |deadline| deadline.saturating_sub(clock.now()));
        let Joined { decision, reading, ticket } = self.line.join(within);
        if decision.is_allowed() && decision.wait() == 0 {
            return ControlFlow::Break(Ok(Granted(decision)));
        }
        self.deadline.get_or_insert(reading.saturating_add(self.timeout));
        if decision.is_allowed() {
            self.turn = Some((decision, ticket));
        } else if decision.retry_after().is_none() || decision.wait() > within {
            return ControlFlow::Break(Err(Denied(decision)));
        }
        ControlFlow::Continue(reading.saturating_add(decision.wait()))
    }
}

impl<L: Line> Drop for Waiter<L> {
    fn drop(&mut self) {
        if let Some((_, Some(ticket))) = self.turn.take() {
            self.line.leave(ticket);
        }
    }
}

/// One key's line in one limiter.
struct KeyLine<'a, K, C, S, Q: ?Sized, Via> {
    limiter: &'a Limiter<K, C, S>,
    key: &'a Q,
    cost: u64,
    via: PhantomData<fn() -> Via>,
}

impl<K: Key, C: Clock, S: KeyHasher, Q: Lookup<K, Via> + ?Sized, Via> Line
    for KeyLine<'_, K, C, S, Q, Via>
{
    type Ticket = Receipt;

    fn join(&self, within: u64) -> Joined<Receipt> {
        let now = self.limiter.now();
        let op = Op::Book { within: within.saturating_sub(now.lag) };
        let (verdict, receipt) = self.limiter.run(self.key, op, self.cost, Some(now));
        Joined { decision: verdict.decision, reading: verdict.reading, ticket: Some(receipt) }
    }

    fn leave(&self, receipt: Receipt) {
        self.limiter.refund(self.key, self.cost, receipt);
    }

    #[cold]
    fn is_blocked(&self) -> bool {
        self.limiter.run(self.key, Op::Peek, 0, None).0.blocked_for > 0
    }
}

impl<K: Key, C: Clock, S: KeyHasher> Limiter<K, C, S> {
    /// Blocks the thread until `cost` is taken for `key`, a queue's delay included.
    ///
    /// On buckets and the queue, waiters on a key are served in arrival order, so a large cost is not
    /// starved; a turn once booked stands even if the rule changes. On windows and the log, whoever
    /// asks first once there is room goes first.
    ///
    /// # Errors
    /// At once, if the cost can never fit.
    #[inline]
    pub fn wait<Q: Lookup<K, Via> + ?Sized, Via>(
        &self,
        key: &Q,
        cost: u64,
    ) -> Result<Granted, Denied> {
        self.wait_timeout(key, cost, Duration::MAX)
    }

    /// [`wait`](Self::wait), for at most `timeout`.
    ///
    /// # Errors
    /// As soon as it is known that the wait would be longer, which on buckets and the queue is at
    /// once. Nothing is taken then.
    #[inline]
    pub fn wait_timeout<Q: Lookup<K, Via> + ?Sized, Via>(
        &self,
        key: &Q,
        cost: u64,
        timeout: Duration,
    ) -> Result<Granted, Denied> {
        match self.go_at_once(key, cost) {
            Some(granted) => Ok(granted),
            None => self.waiter(key, cost, timeout).block_on(self.clock()),
        }
    }

    /// [`wait`](Self::wait) as a future, which joins the line when it is first polled.
    ///
    /// It is safe to cancel. If it is dropped while last in line, it gives its turn back; otherwise
    /// its turn passes unused.
    ///
    /// # Errors
    /// At once, if the cost can never fit.
    #[cfg(feature = "tokio")]
    #[inline]
    pub async fn wait_async<Q: Lookup<K, Via> + ?Sized, Via>(
        &self,
        key: &Q,
        cost: u64,
    ) -> Result<Granted, Denied> {
        match self.go_at_once(key, cost) {
            Some(granted) => Ok(granted),
            None => self.waiter(key, cost, Duration::MAX).run(self.clock()).await,
        }
    }

    /// [`wait_timeout`](Self::wait_timeout) as a future, cancelled like [`wait_async`](Self::wait_async).
    ///
    /// # Errors
    /// As soon as it is known that the wait would be longer than `timeout`.
    #[cfg(feature = "tokio")]
    #[inline]
    pub async fn wait_timeout_async<Q: Lookup<K, Via> + ?Sized, Via>(
        &self,
        key: &Q,
        cost: u64,
        timeout: Duration,
    ) -> Result<Granted, Denied> {
        match self.go_at_once(key, cost) {
            Some(granted) => Ok(granted),
            None => self.waiter(key, cost, timeout).run(self.clock()).await,
        }
    }

    /// Most waits need not wait, and should not pay for setting one up.
    #[inline(always)]
    fn go_at_once<Q: Lookup<K, Via> + ?Sized, Via>(&self, key: &Q, cost: u64) -> Option<Granted> {
        let decision = self.run(key, Op::Book { within: 0 }, cost, None).0.decision;
        decision.is_allowed().then_some(Granted(decision))
    }

    fn waiter<'a, Q: Lookup<K, Via> + ?Sized, Via>(
        &'a self,
        key: &'a Q,
        cost: u64,
        timeout: Duration,
    ) -> Waiter<KeyLine<'a, K, C, S, Q, Via>> {
        Waiter::new(KeyLine { limiter: self, key, cost, via: PhantomData }, timeout)
    }
}
