//! Several limits that must all allow.

mod claims;
pub(crate) mod joint;
pub(crate) mod wait;

use std::sync::Arc;

pub use claims::Claims;
pub use joint::Report;

use self::joint::{Parts, Taken, decide};
use crate::clock::Moment;
use crate::decision::{Decision, Denied};
use crate::limiter::{Attempt, Mode, Rank, RateLimiter, Receipt, Reservation, Undo};

/// Several limits on one key, all of which must allow. A denied call takes nothing from any.
///
/// The decision has the longest wait, the least remaining, and [which limit
/// refused](Decision::refused_by). To mix types of limiter, or to nest composites, make the parts
/// `Arc<dyn RateLimiter<Q>>`. For different keys or costs, use [`Claims`].
///
/// ```
/// use keypace::{Composite, Limiter};
///
/// let per_second: Limiter<u64> = Limiter::new("10/s".parse()?);
/// let per_day: Limiter<u64> = Limiter::new("sliding-log 3/day".parse()?);
/// let both = Composite::of([per_second, per_day]);
/// assert_eq!(both.allow_n(&7, 3).remaining(), 0);
/// assert_eq!(both.allow(&7).refused_by(), Some(1));
/// # Ok::<(), keypace::RuleError>(())
/// ```
#[derive(Debug)]
pub struct Composite<L>(Arc<[L]>);

impl<L> Composite<L> {
    /// The composite of `limiters`. One that is named twice is charged twice, or the call is refused
    /// whole; `peek` and `retry_after` count it once.
    pub fn of(limiters: impl IntoIterator<Item = L>) -> Self {
        Self(limiters.into_iter().collect())
    }

    /// The limiters, in the order given.
    pub fn parts(&self) -> &[L] {
        &self.0
    }

    /// Takes one unit from every limit, or from none.
    #[inline]
    pub fn allow<Q: ?Sized>(&self, key: &Q) -> Decision
    where
        L: RateLimiter<Q>,
    {
        self.allow_n(key, 1)
    }

    /// Takes `cost` from every limit, or from none.
    #[inline]
    pub fn allow_n<Q: ?Sized>(&self, key: &Q, cost: u64) -> Decision
    where
        L: RateLimiter<Q>,
    {
        decide(&self.on(key, cost), Mode::Take, None, |_, _| {})
    }

    /// [`allow_n`](Self::allow_n), with each limit's own figures.
    pub fn allow_report<Q: ?Sized>(&self, key: &Q, cost: u64) -> Report
    where
        L: RateLimiter<Q>,
    {
        Report::of(&self.on(key, cost), Mode::Take)
    }

    /// Asks every limit, and takes nothing.
    pub fn peek<Q: ?Sized>(&self, key: &Q, cost: u64) -> Decision
    where
        L: RateLimiter<Q>,
    {
        self.peek_report(key, cost).decision()
    }

    /// [`peek`](Self::peek), with each limit's own figures.
    pub fn peek_report<Q: ?Sized>(&self, key: &Q, cost: u64) -> Report
    where
        L: RateLimiter<Q>,
    {
        Report::of(&self.on(key, cost), Mode::Peek)
    }

    /// Reserves `cost` in every limit, or in none. Settling or refunding applies to all.
    ///
    /// # Errors
    /// [`Denied`] where [`allow_n`](Self::allow_n) would deny.
    pub fn reserve<Q: ?Sized>(&self, key: &Q, cost: u64) -> Result<Reservation, Denied>
    where
        L: RateLimiter<Q>,
    {
        let (decision, held) = reserve_each(&self.on(key, cost))?;
        Ok(Reservation::new(decision, |actual| {
            held.into_iter().rev().for_each(|part| part.settle(actual))
        }))
    }

    /// Takes `cost` from every limit, whether it fits or not.
    pub fn charge<Q: ?Sized>(&self, key: &Q, cost: u64)
    where
        L: RateLimiter<Q>,
    {
        self.0.iter().for_each(|limiter| limiter.charge(key, cost));
    }

    /// Resets `key` in every limit.
    pub fn reset<Q: ?Sized>(&self, key: &Q)
    where
        L: RateLimiter<Q>,
    {
        self.0.iter().for_each(|limiter| limiter.reset(key));
    }

    #[inline(always)]
    fn on<'a, Q: ?Sized>(&'a self, key: &'a Q, cost: u64) -> OneKey<'a, L, Q> {
        OneKey { limiters: &self.0, key, cost }
    }
}

fn reserve_each(parts: &impl Parts) -> Result<(Decision, Vec<Reservation>), Denied> {
    let mut taken = Taken::new();
    let decision = decide(parts, Mode::Reserve, Some(&mut taken), |_, _| {}).into_result()?;
    taken.sort_unstable_by_key(|&(part, _)| part);
    let held = taken.into_iter().filter_map(|(_, undo)| match undo {
        Undo::Reservation(reservation) => Some(*reservation),
        Undo::Nothing | Undo::Receipt(_) => None,
    });
    Ok((decision, held.collect()))
}

impl<L> Clone for Composite<L> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<Q: ?Sized, L: RateLimiter<Q>> RateLimiter<Q> for Composite<L> {
    fn peek(&self, key: &Q, cost: u64) -> Decision {
        self.peek(key, cost)
    }

    fn reserve(&self, key: &Q, cost: u64) -> Result<Reservation, Denied> {
        self.reserve(key, cost)
    }

    fn charge(&self, key: &Q, cost: u64) {
        self.charge(key, cost);
    }

    fn reset(&self, key: &Q) {
        self.reset(key);
    }

    fn allow_n(&self, key: &Q, cost: u64) -> Decision {
        self.allow_n(key, cost)
    }

    fn rank(&self) -> Rank {
        self.0.iter().map(RateLimiter::rank).max().unwrap_or(Rank::Early)
    }
}

struct OneKey<'a, L, Q: ?Sized> {
    limiters: &'a [L],
    key: &'a Q,
    cost: u64,
}

impl<L: RateLimiter<Q>, Q: ?Sized> Parts for OneKey<'_, L, Q> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.limiters.len()
    }

    #[inline(always)]
    fn cost(&self, _part: usize) -> u64 {
        self.cost
    }

    #[inline(always)]
    fn rank(&self, part: usize) -> Rank {
        self.limiters[part].rank()
    }

    #[inline(always)]
    fn attempt(&self, part: usize, cost: u64, mode: Mode, moment: &mut Moment) -> Attempt {
        self.limiters[part].attempt(self.key, cost, mode, moment)
    }

    fn give_back(&self, part: usize, receipt: Receipt) {
        self.limiters[part].give_back(self.key, self.cost, receipt);
    }
}
