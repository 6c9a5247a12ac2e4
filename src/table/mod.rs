//! From a key to its cell: many small papaya maps, swept one at a time, under one cap.

mod hashing;
#[cfg_attr(keypace_loom, path = "map_loom.rs")]
mod map;
mod overflow;
mod solo;
mod sweep;

use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

pub use overflow::WhenFull;
pub(crate) use overflow::{Coarsen, Overflow, Place};
pub(crate) use solo::Solo;
pub(crate) use sweep::Upkeep;

use self::hashing::Hashing;
use self::map::{Domain, Guard, Map};
use self::sweep::Schedule;
use crate::algorithm::Request;
use crate::cell::{self, Birth, Call, Cell, Home, NoRoom, Node, Ruling, State, Verdict};
use crate::clock::{Now, Source};
use crate::key::{Key, Lookup};
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, OnceLock, Ordering};

/// A shard of this many keys is swept or resized in well under a millisecond.
const KEYS_PER_SHARD: usize = 2048;
/// Enough for a million keys. More would cost known keys cache misses.
const MAX_SHARDS: usize = if cfg!(keypace_loom) { 1 } else { 512 };
/// papaya rebuilds for ever once more keys have one hash than it is willing to probe, about 25.
const MAX_ALIKE: usize = 16;
/// Lookups that a batch starts before it decides any, so that their cache misses overlap.
const OVERLAP: usize = 32;

#[derive(Clone, Copy)]
pub(crate) struct Sizing {
    pub(crate) max_keys: usize,
    pub(crate) expected_keys: usize,
}

/// Only its first key and a resize write it, and they disturb no other shard.
#[repr(align(64))]
struct Shard<T, S>(OnceLock<Map<T, S>>);

pub(crate) struct Table<T, S> {
    /// A power of two of them.
    shards: Box<[Shard<T, S>]>,
    hashing: Hashing<S>,
    domain: Domain,
    /// One for each shard.
    schedules: Box<[Schedule]>,
    sizing: Sizing,
    counts: Box<CachePadded<Counts>>,
    /// Whether the keys have ever neared the cap. Until then a miss need not read their count, which
    /// every insert on every core writes.
    crowded: AtomicBool,
}

pub(crate) struct Pin<'a> {
    _guard: Guard<'a>,
}

/// Relaxed throughout: nothing is published through them.
#[derive(Default)]
struct Counts {
    /// Nodes, and places claimed for nodes about to be inserted.
    keys: AtomicUsize,
    evicted: AtomicU64,
    /// The shard that the next `tidy` takes.
    cursor: AtomicUsize,
}

impl<T: Key, S: BuildHasher + Clone> Table<T, S> {
    pub(crate) fn new(hasher: S, sizing: Sizing) -> Self {
        let shards = (sizing.max_keys / KEYS_PER_SHARD).min(MAX_SHARDS).next_power_of_two();
        Self {
            shards: (0..shards).map(|_| Shard(OnceLock::new())).collect(),
            hashing: Hashing(hasher),
            domain: Domain::new(),
            schedules: (0..shards).map(|_| Schedule::default()).collect(),
            sizing,
            counts: Box::default(),
            crowded: AtomicBool::new(sizing.max_keys < KEYS_PER_SHARD),
        }
    }

    /// The short way, for a key that is known; see [`Cell::try_once`](cell::Cell::try_once).
    #[inline(always)]
    pub(crate) fn try_once<Q: Lookup<T, Via> + ?Sized, Via>(
        &self,
        key: &Q,
        request: Request,
        now: Option<Now>,
        ruling: Ruling<'_>,
        clock: &impl Source,
    ) -> Option<Verdict> {
        let guard = self.domain.pin();
        self.slot(key, &guard).find()?.cell().try_once(request, now, ruling, clock)
    }

    pub(crate) fn run<Q: Lookup<T, Via> + ?Sized, Via>(
        &self,
        key: &Q,
        call: Call,
        ruling: Ruling<'_>,
        clock: &impl Source,
    ) -> Result<Verdict, NoRoom> {
        cell::run(&self.slot(key, &self.domain.pin()), call, ruling, clock)
    }

    /// Hands `each` of `items` its cell, if it has one, in order and under one pin.
    #[inline(always)]
    pub(crate) fn find_each<I: Copy, Q: Lookup<T, Via>, Via>(
        &self,
        mut items: impl Iterator<Item = I>,
        key_of: impl Fn(I) -> Q,
        mut each: impl FnMut(I, Option<Cell<'_>>),
    ) {
        let guard = self.domain.pin();
        let mut run = SmallVec::<[_; OVERLAP]>::new();
        loop {
            // Three short loops, in which a wrong guess of the CPU's holds up few other misses.
            for item in items.by_ref().take(OVERLAP) {
                let key = key_of(item);
                let guess = self.slot(&key, &guard).guess();
                run.push((item, key, guess));
            }
            run.iter().filter_map(|(.., guess)| *guess).for_each(Node::touch);
            for (item, key, guess) in &run {
                let found = match guess {
                    Some(node) if !key.matches(&node.key) => self.slot(key, &guard).find(),
                    _ => *guess,
                };
                each(*item, found.map(Node::cell));
            }
            if run.len() < OVERLAP {
                return;
            }
            run.clear();
        }
    }

    /// While this lives, calls on this thread do not pay for a pin of their own.
    #[inline(always)]
    pub(crate) fn pin(&self) -> Pin<'_> {
        Pin { _guard: self.domain.pin() }
    }

    pub(crate) fn reset<Q: Lookup<T, Via> + ?Sized, Via>(&self, key: &Q) {
        cell::reset(&self.slot(key, &self.domain.pin()));
    }

    pub(crate) fn block<Q: Lookup<T, Via> + ?Sized, Via>(
        &self,
        key: &Q,
        ruling: Ruling<'_>,
        now: Now,
        span: u64,
    ) -> Result<(), NoRoom> {
        cell::block(&self.slot(key, &self.domain.pin()), ruling, now, span)
    }

    #[inline(always)]
    fn slot<'a, 'k, Q: Hash + ?Sized, Via>(
        &'a self,
        key: &'k Q,
        guard: &'a Guard<'a>,
    ) -> Slot<'a, 'k, T, S, Q, Via> {
        Slot {
            table: self,
            key,
            hash: self.hashing.of(key),
            guard,
            alike: 0.into(),
            via: PhantomData,
        }
    }

    fn is_full(&self) -> bool {
        self.crowded.load(Ordering::Relaxed)
            && self.counts.keys.load(Ordering::Relaxed) >= self.sizing.max_keys
    }

    /// Takes one of the places under the cap.
    #[inline]
    fn claim_place(&self) -> bool {
        let (keys, max) = (&self.counts.keys, self.sizing.max_keys);
        if self.crowded.load(Ordering::Relaxed) {
            let claim = |keys| (keys < max).then_some(keys + 1);
            return keys.fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim).is_ok();
        }
        let before = keys.fetch_add(1, Ordering::Relaxed);
        if before >= max / 2 {
            self.crowded.store(true, Ordering::Relaxed);
        }
        if before >= max {
            keys.fetch_sub(1, Ordering::Relaxed);
        }
        before < max
    }

    /// The keys that one shard should have room for from the start.
    fn expected_per_shard(&self) -> usize {
        self.sizing.expected_keys.min(self.sizing.max_keys).div_ceil(self.shards.len())
    }
}

/// One key's place in a table, under a pin.
struct Slot<'a, 'k, T, S, Q: ?Sized, Via> {
    table: &'a Table<T, S>,
    key: &'k Q,
    hash: u64,
    guard: &'a Guard<'a>,
    /// How many other keys the last lookup could not tell from this one by their hash.
    alike: std::cell::Cell<usize>,
    via: PhantomData<Via>,
}

impl<'a, T: Key, S: BuildHasher + Clone, Q: Lookup<T, Via> + ?Sized, Via>
    Slot<'a, '_, T, S, Q, Via>
{
    /// papaya uses the low bits and the top seven.
    #[inline(always)]
    fn shard(&self) -> usize {
        (self.hash >> 40) as usize & (self.table.shards.len() - 1)
    }

    #[inline(always)]
    fn map(&self) -> Option<&'a Map<T, S>> {
        self.table.shards.get(self.shard())?.0.get()
    }

    /// The first node that the hash leads to, which is not read. Nearly always it is the key's.
    #[inline(always)]
    fn guess(&self) -> Option<&'a Node<T>> {
        self.map()?.get(self.hash, |_| true, self.guard)
    }
}

impl<'a, T: Key, S: BuildHasher + Clone, Q: Lookup<T, Via> + ?Sized, Via> Home
    for Slot<'a, '_, T, S, Q, Via>
{
    type Key = T;
    type Handle = &'a Node<T>;

    #[inline(always)]
    fn find(&self) -> Option<Self::Handle> {
        self.alike.set(0);
        self.map()?.get(
            self.hash,
            #[inline(always)]
            |key| {
                let matches = self.key.matches(key);
                self.alike.set(self.alike.get() + usize::from(!matches));
                matches
            },
            self.guard,
        )
    }

    #[inline]
    fn miss(&self, ruling: Ruling<'_>, now: u64) -> Result<Birth, NoRoom> {
        let misses = self.table.note_miss(self.shard(), ruling, now, self.guard);
        // The last place may have gone to this very key, on another thread.
        if (self.table.is_full() || self.alike.get() >= MAX_ALIKE) && self.find().is_none() {
            Err(NoRoom)
        } else {
            Ok(Birth::new(misses))
        }
    }

    #[inline]
    fn create(&self, state: State) -> Result<bool, NoRoom> {
        let table = self.table;
        if !table.claim_place() {
            return self.find().map(|_| false).ok_or(NoRoom);
        }
        let map = table.shards[self.shard()].0.get_or_init(|| {
            Map::new(&table.domain, table.hashing.clone(), table.expected_per_shard())
        });
        let inserted = map.insert(Node::new(self.key.to_key(), state), self.guard);
        if !inserted {
            table.counts.keys.fetch_sub(1, Ordering::Relaxed);
        }
        Ok(inserted)
    }

    fn replace(&self, old: &Self::Handle, state: State) -> bool {
        self.map()
            .is_some_and(|map| map.replace(old, Node::new(old.key.clone(), state), self.guard))
    }

    fn remove(&self, old: &Self::Handle) -> bool {
        let removed = self.map().is_some_and(|map| map.remove(self.hash, old, self.guard));
        if removed {
            self.table.counts.keys.fetch_sub(1, Ordering::Relaxed);
        }
        removed
    }

    fn new_birth(&self) -> Birth {
        Birth::new(self.table.schedules[self.shard()].count())
    }
}

#[cfg(all(test, not(keypace_loom)))]
mod tests {
    use super::*;
    use crate::key::DefaultHasher;

    /// Calls look before they claim, so only a race gets as far as a claim that fails.
    #[test]
    fn places_run_out_at_the_cap_however_late_the_crowd_is_noticed() {
        let sizing = Sizing { max_keys: 3_000, expected_keys: 0 };
        let table = Table::<u64, _>::new(DefaultHasher::default(), sizing);
        for taken in 0..3_000 {
            assert_eq!(table.crowded.load(Ordering::Relaxed), taken > 1_500);
            assert!(table.claim_place());
        }
        for noticed in [true, false] {
            table.crowded.store(noticed, Ordering::Relaxed);
            assert_eq!((table.claim_place(), table.len()), (false, 3_000));
        }
    }
}
