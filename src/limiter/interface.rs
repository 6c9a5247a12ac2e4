//! The trait that all limiters share.

use std::hash::Hash;
use std::sync::Arc;

use super::{Limiter, Receipt, Reservation};
use crate::algorithm::Op;
use crate::cell::Call;
use crate::clock::{Clock, Moment};
use crate::decision::{Decision, Denied};
use crate::key::{Key, KeyHasher, Whole};
use crate::rule::{Algorithm, Rule};
use crate::sync::Ordering;

/// Any limiter over the borrowed key `Q`, as a trait object (`Arc<dyn RateLimiter<str>>`) or as a part
/// of a [`Composite`](crate::Composite). The methods are those of [`Limiter`].
///
/// ```
/// use keypace::{Decision, Denied, Outcome, RateLimiter, Reservation};
/// use std::time::Duration;
///
/// struct Banned(&'static str);
///
/// impl RateLimiter<str> for Banned {
///     fn peek(&self, key: &str, _cost: u64) -> Decision {
///         let outcome = if key == self.0 { Outcome::Never } else { Outcome::Now };
///         Decision::new(outcome, u64::MAX, Duration::ZERO)
///     }
///     fn reserve(&self, key: &str, cost: u64) -> Result<Reservation, Denied> {
///         Ok(Reservation::new(self.peek(key, cost).into_result()?, |_actual| {}))
///     }
///     fn charge(&self, _key: &str, _cost: u64) {}
///     fn reset(&self, _key: &str) {}
/// }
///
/// assert!(!Banned("mallory").allow("mallory").is_allowed());
/// ```
pub trait RateLimiter<Q: ?Sized>: Send + Sync {
    /// The answer that [`allow_n`](Self::allow_n) would give, with nothing taken.
    fn peek(&self, key: &Q, cost: u64) -> Decision;

    /// Takes `cost` now, to be committed, refunded or settled.
    ///
    /// # Errors
    /// [`Denied`], with nothing taken, if the cost does not fit.
    fn reserve(&self, key: &Q, cost: u64) -> Result<Reservation, Denied>;

    /// Takes `cost` whether it fits or not.
    fn charge(&self, key: &Q, cost: u64);

    /// Makes `key` as good as new.
    fn reset(&self, key: &Q);

    /// Takes `cost` units, all or none.
    fn allow_n(&self, key: &Q, cost: u64) -> Decision {
        self.reserve(key, cost)
            .map_or_else(|denied| denied.decision(), |reservation| reservation.decision())
    }

    /// Takes one unit.
    #[inline]
    fn allow(&self, key: &Q) -> Decision {
        self.allow_n(key, 1)
    }

    /// How late a composite should take from this limiter.
    #[doc(hidden)]
    fn rank(&self) -> Rank {
        Rank::Early
    }

    /// One step of a composite. Built-in limiters share a clock reading and do not allocate.
    #[doc(hidden)]
    fn attempt(&self, key: &Q, cost: u64, mode: Mode, _moment: &mut Moment) -> Attempt {
        match mode {
            Mode::Peek => Attempt { decision: self.peek(key, cost), undo: Undo::Nothing },
            Mode::Take | Mode::Reserve => Attempt::from(self.reserve(key, cost)),
        }
    }

    /// Undoes an attempt that gave a receipt.
    #[doc(hidden)]
    fn give_back(&self, _key: &Q, _cost: u64, _receipt: Receipt) {}
}

#[allow(unreachable_pub, reason = "named by hidden methods of `RateLimiter`")]
mod steps {
    use super::{Decision, Receipt, Reservation};

    /// Limits whose refunds cost more, or can fail, are taken from later.
    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    pub enum Rank {
        Early,
        Log,
        Queue,
    }

    #[derive(Clone, Copy, PartialEq, Eq)]
    pub enum Mode {
        Peek,
        /// Take, to be undone only within the same call.
        Take,
        /// Take, as a reservation that outlives the call.
        Reserve,
    }

    pub struct Attempt {
        pub(crate) decision: Decision,
        pub(crate) undo: Undo,
    }

    pub enum Undo {
        Nothing,
        Receipt(Receipt),
        Reservation(Box<Reservation>),
    }
}
pub(crate) use steps::{Attempt, Mode, Rank, Undo};

impl Rank {
    pub(crate) fn of(rule: &Rule) -> Self {
        match rule.algorithm() {
            Algorithm::LeakyQueue => Self::Queue,
            Algorithm::SlidingLog => Self::Log,
            _ => Self::Early,
        }
    }
}

impl From<Result<Reservation, Denied>> for Attempt {
    fn from(result: Result<Reservation, Denied>) -> Self {
        match result {
            Ok(held) => Self { decision: held.decision(), undo: Undo::Reservation(Box::new(held)) },
            Err(denied) => Self { decision: denied.decision(), undo: Undo::Nothing },
        }
    }
}

impl<Q, K, C, S> RateLimiter<Q> for Limiter<K, C, S>
where
    Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    K: Key + std::borrow::Borrow<Q>,
    C: Clock,
    S: KeyHasher,
{
    #[inline]
    fn peek(&self, key: &Q, cost: u64) -> Decision {
        self.peek::<Q, Whole>(key, cost)
    }

    fn reserve(&self, key: &Q, cost: u64) -> Result<Reservation, Denied> {
        self.reserve::<Q, Whole>(key, cost).map(Reservation::boxed)
    }

    fn charge(&self, key: &Q, cost: u64) {
        self.charge::<Q, Whole>(key, cost);
    }

    fn reset(&self, key: &Q) {
        self.reset::<Q, Whole>(key);
    }

    #[inline]
    fn allow_n(&self, key: &Q, cost: u64) -> Decision {
        self.allow_n::<Q, Whole>(key, cost)
    }

    #[inline]
    fn rank(&self) -> Rank {
        match self.0.rank.load(Ordering::Relaxed) {
            0 => Rank::Early,
            1 => Rank::Log,
            _ => Rank::Queue,
        }
    }

    #[inline(always)]
    fn attempt(&self, key: &Q, cost: u64, mode: Mode, moment: &mut Moment) -> Attempt {
        let op = match mode {
            Mode::Peek => Op::Peek,
            Mode::Take => Op::Take,
            Mode::Reserve => return Attempt::from(RateLimiter::reserve(self, key, cost)),
        };
        let (verdict, receipt) = self.0.cells.run::<Q, Whole>(
            key,
            Call::new(op, cost, self.0.timer.read_at(moment)),
            self.ruling(),
            &self.0.timer,
        );
        let taken = mode == Mode::Take && verdict.decision.is_allowed();
        Attempt {
            decision: verdict.decision,
            undo: if taken { Undo::Receipt(receipt) } else { Undo::Nothing },
        }
    }

    fn give_back(&self, key: &Q, cost: u64, receipt: Receipt) {
        self.refund::<Q, Whole>(key, cost, receipt);
    }
}

/// Implements [`RateLimiter`] by passing every method on to another limiter.
macro_rules! delegate {
    ($key:ty, |$this:ident| $inner:expr) => {
        #[inline]
        fn peek(&$this, key: &$key, cost: u64) -> $crate::Decision {
            $crate::RateLimiter::peek($inner, key, cost)
        }

        fn reserve(&$this, key: &$key, cost: u64) -> Result<$crate::Reservation, $crate::Denied> {
            $crate::RateLimiter::reserve($inner, key, cost)
        }

        fn charge(&$this, key: &$key, cost: u64) {
            $crate::RateLimiter::charge($inner, key, cost);
        }

        fn reset(&$this, key: &$key) {
            $crate::RateLimiter::reset($inner, key);
        }

        #[inline]
        fn allow_n(&$this, key: &$key, cost: u64) -> $crate::Decision {
            $crate::RateLimiter::allow_n($inner, key, cost)
        }

        #[inline]
        fn rank(&$this) -> $crate::limiter::Rank {
            $crate::RateLimiter::<$key>::rank($inner)
        }

        #[inline]
        fn attempt(
            &$this,
            key: &$key,
            cost: u64,
            mode: $crate::limiter::Mode,
            moment: &mut $crate::clock::Moment,
        ) -> $crate::limiter::Attempt {
            $crate::RateLimiter::attempt($inner, key, cost, mode, moment)
        }

        fn give_back(&$this, key: &$key, cost: u64, receipt: $crate::limiter::Receipt) {
            $crate::RateLimiter::give_back($inner, key, cost, receipt);
        }
    };
}
pub(super) use delegate;

impl<Q: ?Sized, L: RateLimiter<Q> + ?Sized> RateLimiter<Q> for Arc<L> {
    delegate!(Q, |self| &**self);
}

impl<Q: ?Sized, L: RateLimiter<Q> + ?Sized> RateLimiter<Q> for Box<L> {
    delegate!(Q, |self| &**self);
}
