//! A cost that has been taken and can still be corrected.

use std::cmp::Ordering;
use std::fmt;
use std::marker::PhantomData;

use super::tether::Tether;
use super::{Limiter, Receipt};
use crate::clock::{Clock, SystemClock};
use crate::decision::Decision;
use crate::key::{DefaultHasher, Key, KeyHasher, Whole};

/// A cost that has been taken, until you [`commit`](Self::commit), [`refund`](Self::refund) or
/// [`settle`](Self::settle) it. Dropped, it is kept.
///
/// It is `Send + 'static` and holds no lock or pin, so it can be kept across `.await`. A limiter's own
/// is not boxed; [`boxed`](Self::boxed) turns any into the plain `Reservation`.
///
/// A refund goes only to where the cost was taken from: its own window, its own log entry, its bucket
/// up to the burst. Nothing goes back after a reset or an eviction, or after a rule change that summed
/// or capped the key's use. In a queue, or a bucket with waiters, only the last in line can refund.
///
/// ```
/// # let tokens: keypace::Limiter<u64> = keypace::Limiter::new("fixed-window 10_000/3650d".parse()?);
/// let reservation = tokens.reserve(&7, 4_000)?;
/// reservation.settle(1_500);
/// assert_eq!(tokens.peek(&7, 0).remaining(), 8_500);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping a reservation keeps its cost; call `commit` to say so"]
pub struct Reservation<H = Box<dyn FnOnce(u64) + Send>> {
    decision: Decision,
    hold: H,
}

/// Corrects the cost of a [`Reservation`]. Any closure that takes the true cost is one.
pub trait Settle: Send + 'static {
    /// Makes `actual` the cost.
    fn settle(self, actual: u64);
}

impl<F: FnOnce(u64) + Send + 'static> Settle for F {
    fn settle(self, actual: u64) {
        self(actual);
    }
}

impl Reservation {
    /// A reservation for your own [`RateLimiter`](crate::RateLimiter). `settle` gets the true cost, 0
    /// for a refund. It is not called if the reservation is committed or dropped.
    pub fn new(decision: Decision, settle: impl FnOnce(u64) + Send + 'static) -> Self {
        Self { decision, hold: Box::new(settle) }
    }
}

impl<H: Settle> Reservation<H> {
    #[inline]
    pub(super) fn of(decision: Decision, hold: H) -> Self {
        Self { decision, hold }
    }

    /// The decision that granted it, with the delay if it is a turn in a queue.
    #[inline]
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// Keeps the cost.
    #[inline]
    pub fn commit(self) {}

    /// Gives the cost back.
    pub fn refund(self) {
        self.settle(0);
    }

    /// Makes `actual` the cost: the excess is refunded, or the shortfall charged, even into debt.
    pub fn settle(self, actual: u64) {
        self.hold.settle(actual);
    }

    /// The same reservation under a type that does not name its limiter.
    pub fn boxed(self) -> Reservation {
        let Self { decision, hold } = self;
        Reservation::new(decision, move |actual| hold.settle(actual))
    }
}

impl<H> fmt::Debug for Reservation<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation").field("decision", &self.decision).finish_non_exhaustive()
    }
}

/// What a [`Limiter`]'s reservation holds.
pub struct Held<K, C = SystemClock, S = DefaultHasher> {
    pub(super) tether: Tether,
    pub(super) key: K,
    pub(super) cost: u64,
    pub(super) receipt: Receipt,
    pub(super) limiter: PhantomData<fn() -> (C, S)>,
}

impl<K: Key, C: Clock, S: KeyHasher> Settle for Held<K, C, S> {
    fn settle(self, actual: u64) {
        let Some(limiter) = self.tether.target().map(Limiter::<K, C, S>) else { return };
        match actual.cmp(&self.cost) {
            Ordering::Less => {
                limiter.refund::<K, Whole>(&self.key, self.cost - actual, self.receipt)
            }
            Ordering::Equal => {}
            Ordering::Greater => limiter.charge::<K, Whole>(&self.key, actual - self.cost),
        }
    }
}
