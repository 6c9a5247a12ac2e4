use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use super::cells::Cells;
use super::{CollectOnDrop, Limiter, Rank, Shared};
use crate::cell::Eras;
use crate::clock::{Clock, SystemClock, Timer};
use crate::key::{DefaultHasher, Key, KeyHasher};
use crate::rule::Rule;
use crate::sync::AtomicU32;
use crate::table::{Coarsen, Overflow, Sizing, WhenFull};

pub(crate) const DEFAULT_MAX_KEYS: usize = 10_000_000;
/// A larger hint is taken as this, so that a wild one cannot exhaust memory by itself.
const MAX_EXPECTED_KEYS: usize = 100_000_000;

/// Sets up a [`Limiter`].
///
/// ```
/// use keypace::{FakeClock, Limiter};
/// use std::net::Ipv4Addr;
///
/// let limiter: Limiter<Ipv4Addr, FakeClock> = Limiter::builder("10/s".parse()?)
///     .clock(FakeClock::new())
///     .max_keys(50_000)
///     .coarse_key(|address: &Ipv4Addr| address.to_bits() >> 8)
///     .build();
/// # Ok::<(), keypace::RuleError>(())
/// ```
#[must_use = "a builder does nothing until it is built"]
pub struct Builder<K, C = SystemClock, S = DefaultHasher> {
    clock: C,
    hasher: S,
    settings: Settings<K>,
}

struct Settings<K> {
    rule: Rule,
    sizing: Sizing,
    when_full: WhenFull,
    coarsen: Option<Coarsen<K>>,
}

impl<K> Builder<K> {
    pub(super) fn new(rule: Rule) -> Self {
        let sizing = Sizing { max_keys: DEFAULT_MAX_KEYS, expected_keys: 0 };
        let settings = Settings { rule, sizing, when_full: WhenFull::Share, coarsen: None };
        Self { clock: SystemClock::new(), hasher: DefaultHasher::default(), settings }
    }
}

impl<K: Key, C: Clock, S: KeyHasher> Builder<K, C, S> {
    /// The clock. The default is [`SystemClock`].
    pub fn clock<Other: Clock>(self, clock: Other) -> Builder<K, Other, S> {
        Builder { clock, hasher: self.hasher, settings: self.settings }
    }

    /// The hasher. It should be randomly seeded if keys come from strangers.
    pub fn hasher<Other: KeyHasher>(self, hasher: Other) -> Builder<K, C, Other> {
        Builder { clock: self.clock, hasher, settings: self.settings }
    }

    /// The most keys that get a cell of their own; never exceeded. The default is 10 million.
    ///
    /// A key holds its place while it is being added or removed, so the last places can look taken
    /// for a moment: leave one spare for each thread if every key must fit.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.settings.sizing.max_keys = max_keys;
        self
    }

    /// Sizes the tables for this many keys from the start, which makes adding them faster.
    pub fn expected_keys(mut self, keys: usize) -> Self {
        self.settings.sizing.expected_keys = keys.min(MAX_EXPECTED_KEYS);
        self
    }

    /// What happens to new keys past [`max_keys`](Self::max_keys). The default is to share cells.
    pub fn when_full(mut self, when_full: WhenFull) -> Self {
        self.settings.when_full = when_full;
        self
    }

    /// Past the cap, new keys with the same coarse key (a subnet, a tenant) share one cell, so a flood
    /// from one place crowds out only itself. Up to `max_keys` coarse keys are tracked.
    pub fn coarse_key<Coarse: Hash>(
        mut self,
        coarse: impl Fn(&K) -> Coarse + Send + Sync + 'static,
    ) -> Self {
        self.settings.coarsen = Some(Box::new(move |key, digester| digester.of(&coarse(key))[0]));
        self
    }

    /// The limiter.
    pub fn build(self) -> Limiter<K, C, S> {
        let Settings { rule, sizing, when_full, coarsen } = self.settings;
        Limiter(Arc::new(Shared {
            cells: Cells::new(rule, self.hasher, sizing, || {
                Overflow::new(when_full, coarsen, sizing.max_keys)
            }),
            timer: Timer::new(self.clock),
            eras: Eras::new(rule),
            rank: AtomicU32::new(Rank::of(&rule) as u32),
            _garbage: CollectOnDrop,
        }))
    }
}

impl<K, C, S> fmt::Debug for Builder<K, C, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("rule", &self.settings.rule)
            .field("max_keys", &self.settings.sizing.max_keys)
            .finish_non_exhaustive()
    }
}
