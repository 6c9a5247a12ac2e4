//! All-or-nothing across different keys, key types and costs.

use super::joint::{Parts, Report, decide};
use super::reserve_each;
use crate::clock::Moment;
use crate::decision::{Decision, Denied};
use crate::limiter::{Attempt, Mode, Rank, RateLimiter, Receipt, Reservation};

/// Costs in several limiters, each under its own key, to be taken all or not at all.
///
/// The list lives on the stack; its type grows with each [`and`](Self::and).
///
/// ```
/// use keypace::{Claims, Keyless, Limiter};
///
/// let requests: Limiter<String> = Limiter::new("60/min".parse()?);
/// let tokens: Limiter<u64> = Limiter::new("5_000/day".parse()?);
/// let global = Keyless::new("1_000/s".parse()?);
///
/// let claims = Claims::new().and(&requests, "alice", 1).and(&tokens, &7, 4_000).and(&global, &(), 1);
/// assert!(claims.allow().is_allowed());
/// assert_eq!(claims.allow().refused_by(), Some(1));
/// # Ok::<(), keypace::RuleError>(())
/// ```
#[must_use = "claims take nothing until `allow` or `reserve` is called"]
#[derive(Clone, Copy, Debug, Default)]
pub struct Claims<List = ()>(List);

#[allow(unreachable_pub, reason = "the list's type is inferred, never named")]
mod list {
    /// A claim, after those in `earlier`.
    pub struct Claim<'a, Earlier, L: ?Sized, Q: ?Sized> {
        pub(super) earlier: Earlier,
        pub(super) limiter: &'a L,
        pub(super) key: &'a Q,
        pub(super) cost: u64,
    }
}
use list::Claim;

impl Claims {
    /// No claims yet.
    pub fn new() -> Self {
        Self(())
    }
}

#[allow(private_bounds, reason = "only `and` makes lists")]
impl<List: Parts> Claims<List> {
    /// Adds `cost` under `key` in `limiter`. The same limiter and key named twice is charged twice.
    #[inline]
    pub fn and<'a, L: RateLimiter<Q> + ?Sized, Q: ?Sized>(
        self,
        limiter: &'a L,
        key: &'a Q,
        cost: u64,
    ) -> Claims<Claim<'a, List, L, Q>> {
        Claims(Claim { earlier: self.0, limiter, key, cost })
    }

    /// Takes every cost, or none.
    #[inline]
    pub fn allow(&self) -> Decision {
        decide(&self.0, Mode::Take, None, |_, _| {})
    }

    /// [`allow`](Self::allow), with each limit's own figures.
    pub fn allow_report(&self) -> Report {
        Report::of(&self.0, Mode::Take)
    }

    /// Asks every limit, and takes nothing.
    pub fn peek(&self) -> Decision {
        self.peek_report().decision()
    }

    /// [`peek`](Self::peek), with each limit's own figures.
    pub fn peek_report(&self) -> Report {
        Report::of(&self.0, Mode::Peek)
    }

    /// Reserves every cost, or none. It returns the joint decision and one reservation for each
    /// claim, in order, so that each can be settled at its own true cost.
    ///
    /// # Errors
    /// [`Denied`] where [`allow`](Self::allow) would deny.
    pub fn reserve(&self) -> Result<(Decision, Vec<Reservation>), Denied> {
        reserve_each(&self.0)
    }
}

/// The end of the list, which no position reaches.
impl Parts for () {
    #[inline(always)]
    fn count(&self) -> usize {
        0
    }

    #[inline(always)]
    fn cost(&self, _part: usize) -> u64 {
        0
    }

    #[inline(always)]
    fn rank(&self, _part: usize) -> Rank {
        Rank::Early
    }

    #[inline(always)]
    fn attempt(&self, _part: usize, _cost: u64, _mode: Mode, _moment: &mut Moment) -> Attempt {
        Attempt { decision: Decision::UNLIMITED, undo: crate::limiter::Undo::Nothing }
    }

    fn give_back(&self, _part: usize, _receipt: Receipt) {}
}

impl<Earlier: Parts, L: RateLimiter<Q> + ?Sized, Q: ?Sized> Parts for Claim<'_, Earlier, L, Q> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.earlier.count() + 1
    }

    #[inline(always)]
    fn cost(&self, part: usize) -> u64 {
        if part == self.earlier.count() { self.cost } else { self.earlier.cost(part) }
    }

    #[inline(always)]
    fn rank(&self, part: usize) -> Rank {
        if part == self.earlier.count() { self.limiter.rank() } else { self.earlier.rank(part) }
    }

    #[inline(always)]
    fn attempt(&self, part: usize, cost: u64, mode: Mode, moment: &mut Moment) -> Attempt {
        if part == self.earlier.count() {
            self.limiter.attempt(self.key, cost, mode, moment)
        } else {
            self.earlier.attempt(part, cost, mode, moment)
        }
    }

    fn give_back(&self, part: usize, receipt: Receipt) {
        if part == self.earlier.count() {
            self.limiter.give_back(self.key, self.cost, receipt);
        } else {
            self.earlier.give_back(part, receipt);
        }
    }
}
