//! The rule behind a workload, and the answers that it must give.

use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use keypace::{Algorithm, Rule};

use super::keys::MILLION;

/// Long enough that nothing refills and no window turns during a run.
pub(crate) const DECADE: Duration = Duration::from_secs(3_650 * 86_400);
pub(crate) const ONE: NonZeroU32 = NonZeroU32::MIN;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Traffic {
    Allowed,
    Denied,
    /// Half of the keys are used up, so the answer cannot be predicted.
    Half,
}

impl Traffic {
    /// Stops the run if the answers were not the ones that the workload is named for.
    pub(crate) fn verify(self, who: &str, allowed: usize, calls: usize) {
        let held = match self {
            Self::Allowed => allowed == calls,
            Self::Denied => allowed == 0,
            Self::Half => (0.4..0.6).contains(&(allowed as f64 / calls as f64)),
        };
        assert!(held, "{who} allowed {allowed} of {calls} calls in the workload \"{self}\"");
    }
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Allowed => "allowed",
            Self::Denied => "denied",
            Self::Half => "half allowed",
        })
    }
}

/// A rule in terms that every contender can express, and what is asked of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    pub(crate) algorithm: Algorithm,
    pub(crate) traffic: Traffic,
    /// Also the burst.
    pub(crate) limit: u32,
    pub(crate) period: Duration,
    pub(crate) cost: NonZeroU32,
    /// The cost of the call that makes a key known.
    pub(crate) first_cost: NonZeroU32,
    /// The calls over which a key is used up, and so the entries of a full log.
    pub(crate) entries: u32,
}

impl Load {
    pub(crate) fn new(algorithm: Algorithm, traffic: Traffic, keys: usize) -> Self {
        let entries = if algorithm == Algorithm::SlidingLog { 4 } else { 1 };
        let (limit, period) = (100_000, DECADE);
        let scarce =
            Self { algorithm, traffic, limit, period, cost: ONE, first_cost: ONE, entries };
        if traffic != Traffic::Allowed {
            return scarce;
        }
        let ample = |period| Self { limit: 1_000_000_000, period, ..scarce };
        match algorithm {
            // Entries must expire, or the time would be that of a log that grows without end.
            Algorithm::SlidingLog => ample(Duration::from_millis(1)),
            Algorithm::FixedWindow | Algorithm::SlidingCounter => ample(Duration::from_millis(100)),
            _ if keys < MILLION => ample(Duration::from_secs(4)),
            // Adding this many keys takes seconds, and the first must not go idle meanwhile.
            _ => Self { first_cost: cost(100_000_000), ..ample(Duration::from_secs(1_000)) },
        }
    }

    pub(crate) fn rule(&self) -> Rule {
        Rule::new(self.algorithm, self.limit.into(), self.period).expect("the rule is in range")
    }

    /// A bucket's time for one token.
    pub(crate) fn refill(&self) -> Duration {
        self.period / self.limit
    }
}

pub(crate) const fn cost(units: u32) -> NonZeroU32 {
    NonZeroU32::new(units).expect("a cost is positive")
}
