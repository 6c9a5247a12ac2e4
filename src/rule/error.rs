use std::fmt;
use std::time::Duration;

use super::text::MAX_TEXT;
use super::{Algorithm, MAX_COUNT};

/// Why a [`Rule`](super::Rule) could not be made.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum RuleError {
    /// The period is zero.
    ZeroPeriod,
    /// The period is over 10 years.
    PeriodTooLong(Duration),
    /// A window is under 1 ms.
    WindowTooShort(Duration),
    /// The limit is over 10<sup>12</sup>.
    LimitTooLarge(u64),
    /// The burst is over 10<sup>12</sup>.
    BurstTooLarge(u64),
    /// The burst is 0 although the limit is positive.
    ZeroBurst,
    /// A burst was given to a window algorithm.
    BurstOnWindow(Algorithm),
    /// This burst would take over 100 years to refill.
    RefillTooSlow(u64),
    /// The rate is negative, not a number, or out of range.
    BadRate(f64),
    /// The text is this many bytes, over the limit of 256.
    TextTooLong(usize),
    /// The text has no `/` or `per`, or no count before it.
    NotARule(String),
    /// The text names an algorithm that does not exist.
    UnknownAlgorithm(String),
    /// A count cannot be read.
    BadNumber(String),
    /// A count reads differently from one country to the next, such as `1,5` or `1.500`.
    AmbiguousNumber(String),
    /// A window algorithm was given a fractional count.
    FractionOnWindow(String),
    /// The period cannot be read.
    BadPeriod(String),
    /// Months were used other than as the single period of a fixed window.
    AmbiguousMonth,
}

impl fmt::Display for RuleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ZeroPeriod => f.write_str("the period is zero; it must be at least 1 ns"),
            Self::PeriodTooLong(period) => {
                write!(f, "the period {period:?} is above the bound of 10 years")
            }
            Self::WindowTooShort(period) => write!(
                f,
                "the period {period:?} is below a window's bound of 1 ms; a token bucket goes down to 1 ns"
            ),
            Self::LimitTooLarge(limit) => {
                write!(f, "the limit {limit} is above the bound of {MAX_COUNT} (10^12)")
            }
            Self::BurstTooLarge(burst) => {
                write!(f, "the burst {burst} is above the bound of {MAX_COUNT} (10^12)")
            }
            Self::ZeroBurst => f.write_str(
                "burst 0 would allow nothing; use a burst of at least 1, or limit 0 to block everything",
            ),
            Self::BurstOnWindow(algorithm) => write!(
                f,
                "{algorithm} has no burst; only token-bucket, leaky-meter and leaky-queue do"
            ),
            Self::RefillTooSlow(burst) => write!(
                f,
                "a burst of {burst} would take over 100 years to refill; lower it or raise the rate"
            ),
            Self::BadRate(rate) => write!(
                f,
                "the rate {rate:?} per second is out of range; it must be 0, or from one in 10 years to 10^12"
            ),
            Self::TextTooLong(length) => {
                write!(f, "the rule's text is {length} bytes long; the bound is {MAX_TEXT}")
            }
            Self::NotARule(text) => write!(
                f,
                "{text:?} is not a rule; give a count and a period, such as \"100/min\" or \"sliding-log 5 per 15 min\""
            ),
            Self::UnknownAlgorithm(name) => {
                write!(f, "unknown algorithm {name:?}; use one of")?;
                Algorithm::ALL.iter().try_for_each(|algorithm| write!(f, " \"{algorithm}\""))
            }
            Self::BadNumber(text) => {
                write!(f, "cannot read {text:?} as a count; write a number from 0 to 10^12, such as 1_000")
            }
            Self::AmbiguousNumber(text) => write!(
                f,
                "the number {text:?} is ambiguous: its comma or point could mark thousands or a fraction; write 1_500 or 1.5"
            ),
            Self::FractionOnWindow(text) => write!(
                f,
                "a window counts whole units, not {text}; use a whole limit over a longer period"
            ),
            Self::BadPeriod(text) => write!(
                f,
                "cannot read {text:?} as a period; write a unit or a duration, such as \"s\", \"15 min\" or \"1h 30m\""
            ),
            Self::AmbiguousMonth => f.write_str(
                "months differ in length; write \"fixed-window 1000/month\" for calendar months, or give the period in days",
            ),
        }
    }
}

impl std::error::Error for RuleError {}
