//! Every limiter behind one interface. The dynamic call is made once for many keys, so each loop is
//! compiled for its own limiter.

use std::fmt;
use std::hash::BuildHasher;
use std::num::NonZeroU32;

use governor::clock::DefaultClock;
use governor::state::keyed::DashMapStateStore;
use keypace::{Algorithm, DefaultHasher, Limiter};
use serde::{Deserialize, Serialize};

use super::baselines::{EntryLocks, Floor, GlobalMutex};
use super::keys::{BenchKey, Keys};
use super::load::{Load, ONE, Traffic, cost};

pub(crate) trait Contender<K>: Send + Sync {
    /// Asks for `cost` under each key in turn.
    fn count_allowed(&self, keys: &[K], cost: NonZeroU32) -> usize;

    /// The keys that it holds; one if it has no map.
    fn tracked(&self) -> usize {
        1
    }
}

/// The loop that every timed call runs in.
#[inline(always)]
pub(crate) fn count<K>(keys: &[K], is_allowed: impl Fn(&K) -> bool) -> usize {
    let mut allowed = 0;
    for key in keys {
        allowed += usize::from(is_allowed(key));
    }
    allowed
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Who {
    Keypace,
    Governor,
    /// Shows how much of the gap is governor's default hasher, SipHash.
    GovernorFoldhash,
    RateNet,
    GlobalMutex,
    EntryLocks,
    Floor,
}

impl Who {
    pub(crate) const ALL: [Self; 7] = [
        Self::Keypace,
        Self::Governor,
        Self::GovernorFoldhash,
        Self::RateNet,
        Self::GlobalMutex,
        Self::EntryLocks,
        Self::Floor,
    ];

    /// An empty limiter for `keys` keys, if this contender can run the load.
    pub(crate) fn build<K: BenchKey>(
        self,
        load: &Load,
        keys: usize,
    ) -> Option<Box<dyn Contender<K>>> {
        let bucket = load.algorithm == Algorithm::TokenBucket;
        Some(match self {
            Self::Keypace => Box::new(Limiter::<K>::new(load.rule())),
            Self::Governor => Box::new(Governor::<K>::keyed(governor_quota(load)?)),
            Self::GovernorFoldhash => Box::new(Governor::<K, _>::dashmap_with_hasher(
                governor_quota(load)?,
                DefaultHasher::default(),
            )),
            Self::RateNet => Box::new(rate_net(load, keys)?),
            Self::GlobalMutex if bucket => Box::new(GlobalMutex::new(load)),
            Self::EntryLocks if bucket => Box::new(EntryLocks::new(load)),
            Self::Floor if bucket && keys == 1 => Box::new(Floor::new(load)),
            Self::GlobalMutex | Self::EntryLocks | Self::Floor => return None,
        })
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Keypace => "keypace",
            Self::Governor => "governor",
            Self::GovernorFoldhash => "governor+foldhash",
            Self::RateNet => "rate-net",
            Self::GlobalMutex => "global mutex",
            Self::EntryLocks => "entry locks",
            Self::Floor => "floor",
        })
    }
}

/// Makes every key known to `limiter`, and uses up those that are to be denied.
pub(crate) fn prime<K>(limiter: &dyn Contender<K>, keys: &Keys<K>, load: &Load) {
    let all = keys.distinct.len();
    let (used_up, open) = keys.distinct.split_at(match load.traffic {
        Traffic::Allowed => 0,
        Traffic::Half => all / 2,
        Traffic::Denied => all,
    });
    for _ in 0..load.entries {
        limiter.count_allowed(used_up, cost(load.limit / load.entries));
    }
    // A slow pass can outlast its first keys, which are then evicted and must be added again.
    let known = (0..20).any(|_| {
        limiter.count_allowed(open, load.first_cost);
        limiter.tracked() == all
    });
    assert!(known, "only {} of {all} keys are known under {load:?}", limiter.tracked());
}

impl<K: BenchKey> Contender<K> for Limiter<K> {
    #[inline(never)]
    fn count_allowed(&self, keys: &[K], cost: NonZeroU32) -> usize {
        if cost == ONE {
            count(keys, |key| self.allow(key.borrowed()).is_allowed())
        } else {
            count(keys, |key| self.allow_n(key.borrowed(), cost.get().into()).is_allowed())
        }
    }

    fn tracked(&self) -> usize {
        self.len()
    }
}

pub(crate) type Governor<K, S = std::hash::RandomState> =
    governor::RateLimiter<K, DashMapStateStore<K, S>, DefaultClock>;

/// governor's one algorithm gives the answers of a token bucket, and so of a leaky meter.
pub(crate) fn governor_quota(load: &Load) -> Option<governor::Quota> {
    let quota = governor::Quota::with_period(load.refill())?.allow_burst(cost(load.limit));
    matches!(load.algorithm, Algorithm::TokenBucket | Algorithm::LeakyMeter).then_some(quota)
}

impl<K: BenchKey, S: BuildHasher + Clone + Send + Sync> Contender<K> for Governor<K, S> {
    fn count_allowed(&self, keys: &[K], cost: NonZeroU32) -> usize {
        if cost == ONE {
            count(keys, |key| self.check_key(key).is_ok())
        } else {
            count(keys, |key| matches!(self.check_key_n(key, cost), Ok(Ok(()))))
        }
    }

    fn tracked(&self) -> usize {
        self.len()
    }
}

/// rate-net's algorithm of the same kind. It has no queue.
pub(crate) fn rate_net_builder(load: &Load) -> Option<rate_net::Builder> {
    let algorithm = match load.algorithm {
        Algorithm::TokenBucket => rate_net::Algorithm::TokenBucket,
        Algorithm::LeakyMeter => rate_net::Algorithm::LeakyBucket,
        Algorithm::LeakyQueue => return None,
        Algorithm::FixedWindow => rate_net::Algorithm::FixedWindow,
        Algorithm::SlidingLog => rate_net::Algorithm::SlidingWindowLog,
        Algorithm::SlidingCounter => rate_net::Algorithm::SlidingWindowCounter,
    };
    Some(rate_net::RateLimiter::builder().algorithm(algorithm).quota(load.limit, load.period))
}

/// Its docs advise a cap of up to twice the keys in use.
pub(crate) fn rate_net_cap(keys: usize) -> rate_net::Eviction {
    rate_net::Eviction::capacity(rate_net::DEFAULT_MAX_KEYS.max(2 * keys))
}

pub(crate) fn rate_net(load: &Load, keys: usize) -> Option<rate_net::RateLimiter> {
    Some(rate_net_builder(load)?.eviction(rate_net_cap(keys)).build())
}

impl<K: BenchKey> Contender<K> for rate_net::RateLimiter {
    fn count_allowed(&self, keys: &[K], cost: NonZeroU32) -> usize {
        count(keys, |key| key.with_bytes(|bytes| self.check_n_bytes(bytes, cost.get()).is_allow()))
    }

    fn tracked(&self) -> usize {
        self.tracked_keys()
    }
}
