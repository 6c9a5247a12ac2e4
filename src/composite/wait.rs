//! Waiting for all the limits of a composite at once.

use std::time::Duration;

use super::Composite;
use super::joint::{self, Parts, Taken, decide};
use crate::clock::Clock;
use crate::decision::{Decision, Denied, Granted};
use crate::key::{Key, KeyHasher};
use crate::limiter::wait::{Joined, Line, Waiter};
use crate::limiter::{Limiter, Mode, RateLimiter};

/// Waits for `parts` without booking ahead: a turn booked in one limit would have to be held while
/// the others come free.
pub(crate) struct JointLine<'a, P, C> {
    pub(crate) parts: P,
    pub(crate) clock: &'a C,
}

impl<P: Parts, C: Clock> Line for JointLine<'_, P, C> {
    type Ticket = Taken;

    fn join(&self, within: u64) -> Joined<Taken> {
        let mut taken = Taken::new();
        let mut decision = decide(&self.parts, Mode::Take, Some(&mut taken), |_, _| {});
        if decision.is_allowed() && decision.wait() > within {
            // A queue's turn is too far off.
            self.leave(std::mem::take(&mut taken));
            decision = Decision::retry(decision.wait(), 0, decision.wait());
        }
        Joined { decision, reading: self.clock.now(), ticket: Some(taken) }
    }

    fn leave(&self, taken: Taken) {
        joint::give_back(&self.parts, taken);
    }

    fn is_blocked(&self) -> bool {
        false
    }
}

impl<K: Key, C: Clock, S: KeyHasher> Composite<Limiter<K, C, S>> {
    /// Blocks the thread, on the first limiter's clock, until every limit allows `cost`. Nothing is
    /// held meanwhile, and waiters are not served in order.
    ///
    /// # Errors
    /// At once, if the cost can never fit one of the limits.
    pub fn wait<Q: ?Sized>(&self, key: &Q, cost: u64) -> Result<Granted, Denied>
    where
        Limiter<K, C, S>: RateLimiter<Q>,
    {
        self.wait_timeout(key, cost, Duration::MAX)
    }

    /// [`wait`](Self::wait), for at most `timeout`.
    ///
    /// # Errors
    /// As soon as it is known that the wait would be longer.
    pub fn wait_timeout<Q: ?Sized>(
        &self,
        key: &Q,
        cost: u64,
        timeout: Duration,
    ) -> Result<Granted, Denied>
    where
        Limiter<K, C, S>: RateLimiter<Q>,
    {
        self.check_repeats(key, cost)?;
        let Some(line) = self.line(key, cost) else { return Ok(Granted(Decision::UNLIMITED)) };
        let clock = line.clock;
        Waiter::new(line, timeout).block_on(clock)
    }

    /// [`wait`](Self::wait) as a future, which is safe to cancel.
    ///
    /// # Errors
    /// At once, if the cost can never fit one of the limits.
    #[cfg(feature = "tokio")]
    pub async fn wait_async<Q: ?Sized>(&self, key: &Q, cost: u64) -> Result<Granted, Denied>
    where
        Limiter<K, C, S>: RateLimiter<Q>,
    {
        self.wait_timeout_async(key, cost, Duration::MAX).await
    }

    /// [`wait_timeout`](Self::wait_timeout) as a future, which is safe to cancel.
    ///
    /// # Errors
    /// As soon as it is known that the wait would be longer than `timeout`.
    #[cfg(feature = "tokio")]
    pub async fn wait_timeout_async<Q: ?Sized>(
        &self,
        key: &Q,
        cost: u64,
        timeout: Duration,
    ) -> Result<Granted, Denied>
    where
        Limiter<K, C, S>: RateLimiter<Q>,
    {
        self.check_repeats(key, cost)?;
        let Some(line) = self.line(key, cost) else { return Ok(Granted(Decision::UNLIMITED)) };
        let clock = line.clock;
        Waiter::new(line, timeout).run(clock).await
    }

    /// A limiter that is named several times can have room for each alone and never for all.
    fn check_repeats<Q: ?Sized>(&self, key: &Q, cost: u64) -> Result<(), Denied>
    where
        Limiter<K, C, S>: RateLimiter<Q>,
    {
        for (part, limiter) in self.0.iter().enumerate() {
            let times = self.0.iter().filter(|other| limiter.is(other)).count() as u64;
            if times > 1 && cost.saturating_mul(times) > limiter.rule().capacity() {
                let never = RateLimiter::peek(limiter, key, u64::MAX);
                return Err(Denied(Decision::UNLIMITED.and(part, never)));
            }
        }
        Ok(())
    }

    fn line<'a, Q: ?Sized>(&'a self, key: &'a Q, cost: u64) -> Option<JointLine<'a, impl Parts, C>>
    where
        Limiter<K, C, S>: RateLimiter<Q>,
    {
        Some(JointLine { parts: self.on(key, cost), clock: self.0.first()?.clock() })
    }
}
