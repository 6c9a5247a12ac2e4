//! What a limit is: an algorithm and its numbers, checked once so that the hot path can trust them.

mod error;
mod text;

use std::time::Duration;

pub use error::RuleError;

const SECOND: u64 = 1_000_000_000;
pub(crate) const DAY: u64 = 86_400 * SECOND;
/// A leap year, so that ten years fit however they are counted.
const YEAR: u64 = 366 * DAY;

const MAX_COUNT: u64 = 1_000_000_000_000;
const MAX_PERIOD: u64 = 10 * YEAR;
const MIN_WINDOW: u64 = 1_000_000;
const MAX_REFILL: u64 = 100 * YEAR;

/// How use is counted.
///
/// Only [`SlidingLog`](Self::SlidingLog) means "never more than the limit in any period". Within one
/// period a bucket admits up to `burst + limit`, and the other two windows up to twice the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Algorithm {
    /// Tokens refill steadily at `limit / period`, up to `burst`; a call takes its cost in tokens.
    TokenBucket,
    /// The token bucket seen as a level that drains. It gives the same answers.
    LeakyMeter,
    /// Requests leave evenly spaced: each gets a [`delay`](crate::Decision::delay) until its turn,
    /// and at most `burst` units are waiting or being served.
    LeakyQueue,
    /// A count that starts over at each multiple of the period since the Unix epoch.
    FixedWindow,
    /// The exact sum of the costs allowed in the last period.
    SlidingLog,
    /// This window's count, plus the previous window's weighted by how much of it still overlaps.
    SlidingCounter,
}

impl Algorithm {
    /// Every algorithm.
    pub const ALL: [Self; 6] = [
        Self::TokenBucket,
        Self::LeakyMeter,
        Self::LeakyQueue,
        Self::FixedWindow,
        Self::SlidingLog,
        Self::SlidingCounter,
    ];

    /// Whether this is a bucket or the queue, which have a burst, rather than a window.
    pub fn has_burst(self) -> bool {
        matches!(self, Self::TokenBucket | Self::LeakyMeter | Self::LeakyQueue)
    }
}

/// A limit: so many units per period, counted by an [`Algorithm`].
///
/// ```
/// use keypace::{Algorithm, Rule};
/// use std::time::Duration;
///
/// let rule = Rule::new(Algorithm::TokenBucket, 100, Duration::from_secs(60))?.with_burst(20)?;
/// assert_eq!("100/min burst 20".parse(), Ok(rule));
/// assert_eq!(rule.to_string(), "token-bucket 100 per 1 min burst 20");
/// # Ok::<(), keypace::RuleError>(())
/// ```
///
/// # Text
///
/// `[algorithm] count (/ | per) period [burst count]`, in any letter case and spacing, for instance
/// `100/min`, `10r/s`, `0.5/s`, `1_000/Hour`, `sliding-log 5 per 15 min` or `fixed-window 9000/month`.
/// Text that names no algorithm is a token bucket. A fractional count is for buckets only, and its
/// burst is the count rounded down, at least 1. Text over 256 bytes is refused.
///
/// # Range
///
/// Limit and burst go to 10<sup>12</sup>, and the period to 10 years, from 1 ns for buckets and 1 ms
/// for windows. A bucket must refill within 100 years. Limit 0 blocks every positive cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    limit: u64,
    burst: u64,
    /// Nanoseconds; for calendar months, the longest one.
    period: u64,
    algorithm: Algorithm,
    monthly: bool,
}

impl Rule {
    /// `limit` units per `period`. A bucket's burst is `limit`.
    ///
    /// # Errors
    /// If the limit or the period is [out of range](Rule#range).
    pub fn new(algorithm: Algorithm, limit: u64, period: Duration) -> Result<Self, RuleError> {
        if limit > MAX_COUNT {
            return Err(RuleError::LimitTooLarge(limit));
        }
        let nanos = crate::decision::nanos(period);
        if nanos == 0 {
            return Err(RuleError::ZeroPeriod);
        }
        if nanos > MAX_PERIOD {
            return Err(RuleError::PeriodTooLong(period));
        }
        if nanos < MIN_WINDOW && !algorithm.has_burst() {
            return Err(RuleError::WindowTooShort(period));
        }
        Ok(Self { limit, burst: limit, period: nanos, algorithm, monthly: false })
    }

    /// A token bucket that refills at `per_second` and holds `burst`.
    ///
    /// The rate becomes the simplest fraction that it stands for: `1.0 / 3.0` is 1 per 3 s.
    ///
    /// # Errors
    /// If the rate is negative or not a number, or the rule is [out of range](Rule#range).
    pub fn from_rate(per_second: f64, burst: u64) -> Result<Self, RuleError> {
        let (limit, seconds) = fraction(per_second).ok_or(RuleError::BadRate(per_second))?;
        Self::new(Algorithm::TokenBucket, limit, Duration::from_secs(seconds))?.with_burst(burst)
    }

    /// A fixed window that turns at the start of each calendar month, in UTC.
    ///
    /// # Errors
    /// If the limit is [out of range](Rule#range).
    pub fn per_calendar_month(limit: u64) -> Result<Self, RuleError> {
        let longest = Self::new(Algorithm::FixedWindow, limit, Duration::from_nanos(31 * DAY))?;
        Ok(Self { monthly: true, ..longest })
    }

    /// This rule with another burst: the most that a rested key can take at once.
    ///
    /// # Errors
    /// On the three window algorithms, on burst 0 with a positive limit, and when
    /// [out of range](Rule#range).
    pub fn with_burst(self, burst: u64) -> Result<Self, RuleError> {
        if !self.algorithm.has_burst() {
            return Err(RuleError::BurstOnWindow(self.algorithm));
        }
        if burst > MAX_COUNT {
            return Err(RuleError::BurstTooLarge(burst));
        }
        if self.limit > 0 {
            if burst == 0 {
                return Err(RuleError::ZeroBurst);
            }
            let refill = u128::from(burst) * u128::from(self.period) / u128::from(self.limit);
            if refill > u128::from(MAX_REFILL) {
                return Err(RuleError::RefillTooSlow(burst));
            }
        }
        Ok(Self { burst, ..self })
    }

    /// How use is counted.
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// Units per period.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// The period; 31 days for a [calendar month](Self::is_calendar_month).
    pub fn period(&self) -> Duration {
        Duration::from_nanos(self.period)
    }

    /// Whether the period is a calendar month.
    pub fn is_calendar_month(&self) -> bool {
        self.monthly
    }

    /// The burst; for a window, the limit.
    pub fn burst(&self) -> u64 {
        self.burst
    }

    /// The largest cost that can ever be allowed: the burst, or 0 if the limit is 0.
    #[inline]
    pub fn capacity(&self) -> u64 {
        if self.limit == 0 { 0 } else { self.burst }
    }

    pub(crate) fn period_nanos(&self) -> u64 {
        self.period
    }
}

/// `rate` as units over seconds: the last convergent of its continued fraction that is in range.
fn fraction(rate: f64) -> Option<(u64, u64)> {
    if !(0.0..=MAX_COUNT as f64).contains(&rate) {
        return None;
    }
    let (mut best, mut before) = ((rate.floor(), 1.0), (1.0, 0.0));
    let mut rest = rate.fract();
    while best.0 / best.1 != rate && rest > 0.0 {
        let term = rest.recip().floor();
        let next = (term * best.0 + before.0, term * best.1 + before.1);
        if next.0 > MAX_COUNT as f64 || next.1 > (MAX_PERIOD / SECOND) as f64 {
            break;
        }
        (before, best, rest) = (best, next, rest.recip().fract());
    }
    (best.0 > 0.0 || rate == 0.0).then_some((best.0 as u64, best.1 as u64))
}

/// `numerator / denominator` in lowest terms. The denominator is positive.
pub(crate) fn reduce(numerator: u64, denominator: u64) -> (u64, u64) {
    let (mut divisor, mut rest) = (denominator, numerator);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (numerator / divisor, denominator / divisor)
}
