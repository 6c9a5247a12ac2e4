//! Eviction and growth, one shard at a time, on the calls that miss.
//!
//! A miss sweeps its own shard when enough misses have come to fill the shard's map, or when most of
//! the keys that survived the last sweep could be idle. Each visit to a key is thus paid for by a miss,
//! an eviction or a call on that key.

use std::hash::BuildHasher;

use super::map::{self, Guard};
use super::{MAX_SHARDS, Slot, Table};
use crate::cell::{self, Home, Idleness, Node, Ruling, allocation};
use crate::key::{Key, Whole};
use crate::sync::{AtomicU32, AtomicU64, Ordering};

/// Below the cap, a key stays this long after it is as good as new. Under a generous rule that is
/// true between any two calls, and making the key anew each time would be slow.
const GRACE: u64 = 1_000_000_000;
/// Below this many slots a map is kept sparse: a second probe is a mispredicted branch, and the
/// waste is small.
const SMALL_MAP: usize = 4096;
/// papaya's bytes for each key: nine a slot, and about two slots a key.
const SLOT_BYTES: usize = 18;
/// Keys that an estimate of memory looks at.
const SAMPLE: usize = 4096;

/// When a shard is next swept. Relaxed throughout: a wrong guess only moves a sweep.
#[derive(Default)]
pub(super) struct Schedule {
    misses: AtomicU32,
    /// The count of misses at the last sweep.
    swept_at: AtomicU32,
    survivors: AtomicU32,
    /// The misses that the map had room for after the last sweep.
    room: AtomicU32,
    enough_rested_at: AtomicU64,
}

impl Schedule {
    #[inline]
    pub(super) fn count(&self) -> u32 {
        self.misses.fetch_add(1, Ordering::Relaxed).wrapping_add(1)
    }

    /// Whether a sweep is due and falls to this caller. One that stalls holds up no later one.
    #[inline]
    fn claim(&self, misses: u32, cutoff: u64, full: bool) -> bool {
        let swept_at = self.swept_at.load(Ordering::Relaxed);
        let patience = if full {
            self.survivors.load(Ordering::Relaxed) / 8
        } else {
            self.room.load(Ordering::Relaxed)
        };
        let waited = misses.wrapping_sub(swept_at).cast_signed();
        let due = waited > patience.cast_signed()
            || cutoff >= self.enough_rested_at.load(Ordering::Relaxed);
        let claimed = due
            && self
                .swept_at
                .compare_exchange(swept_at, misses, Ordering::Relaxed, Ordering::Relaxed)
                .is_ok();
        if claimed {
            self.enough_rested_at.store(u64::MAX, Ordering::Relaxed);
        }
        claimed
    }

    /// Sets the next sweep, for a map with `room` keys whose survivors rest at the times in `rested`.
    fn plan(&self, shard: usize, rested: &mut [u64], room: usize, now: u64) {
        let survivors = rested.len();
        // From a half to seven eighths, by shard: with one share for all, sweeps would come in waves.
        let share = survivors * (MAX_SHARDS + shard * 3 / 4) / (2 * MAX_SHARDS);
        let enough_at = if survivors == 0 { now } else { *rested.select_nth_unstable(share).1 };
        let small = |count: usize| count.min(i32::MAX as usize) as u32;
        self.survivors.store(small(survivors), Ordering::Relaxed);
        self.room.store(small(room - survivors), Ordering::Relaxed);
        // A floor of 1 keeps a clock at zero from making every miss a sweep.
        self.enough_rested_at.store(enough_at.max(1), Ordering::Relaxed);
    }

    /// As `claim`, for a miss in another shard: only keys at rest make a sweep due.
    #[inline]
    fn claim_rested(&self, cutoff: u64) -> bool {
        cutoff >= self.enough_rested_at.load(Ordering::Relaxed)
            && self.survivors.load(Ordering::Relaxed) > 0
            && self.enough_rested_at.swap(u64::MAX, Ordering::Relaxed) <= cutoff
    }
}

/// What any table can do, whatever its keys.
pub(crate) trait Upkeep {
    fn len(&self) -> usize;
    fn evicted(&self) -> u64;
    fn bytes(&self) -> usize;
    /// Evicts every key that has been as good as new since `cutoff`, and returns how many.
    fn evict(&self, ruling: Ruling<'_>, now: u64, cutoff: u64) -> usize;
    /// Sweeps the next shard in turn, which brings its cells under the current rule.
    fn tidy(&self, ruling: Ruling<'_>, now: u64);
}

impl<T: Key, S: BuildHasher + Clone> Upkeep for Table<T, S> {
    fn len(&self) -> usize {
        self.counts.keys.load(Ordering::Relaxed)
    }

    fn evicted(&self) -> u64 {
        self.counts.evicted.load(Ordering::Relaxed)
    }

    fn bytes(&self) -> usize {
        let guard = self.domain.pin();
        let nodes =
            self.shards.iter().filter_map(|shard| shard.0.get()).flat_map(|map| map.nodes(&guard));
        let (sampled, heap) = nodes
            .take(SAMPLE)
            .fold((0, 0), |(count, bytes), node| (count + 1, bytes + node.cell().heap_bytes()));
        let per_key = allocation(size_of::<Node<T>>()) + SLOT_BYTES + heap / usize::max(sampled, 1);
        size_of_val(&*self.shards)
            + size_of_val(&*self.schedules)
            + self.len().saturating_mul(per_key)
    }

    fn evict(&self, ruling: Ruling<'_>, now: u64, cutoff: u64) -> usize {
        (0..self.shards.len())
            .map(|shard| self.sweep(shard, ruling, now, Some(cutoff), &self.domain.pin()))
            .sum()
    }

    fn tidy(&self, ruling: Ruling<'_>, now: u64) {
        let shard = self.counts.cursor.fetch_add(1, Ordering::Relaxed) % self.shards.len();
        self.sweep(shard, ruling, now, now.checked_sub(GRACE), &self.domain.pin());
    }
}

impl<T: Key, S: BuildHasher + Clone> Table<T, S> {
    /// Counts a miss, sweeps the shard if that is due, and returns the count.
    #[inline]
    pub(super) fn note_miss(
        &self,
        shard: usize,
        ruling: Ruling<'_>,
        now: u64,
        guard: &Guard<'_>,
    ) -> u32 {
        let schedule = &self.schedules[shard];
        let (misses, full) = (schedule.count(), self.is_full());
        let cutoff = if full { Some(now) } else { now.checked_sub(GRACE) };
        if schedule.claim(misses, cutoff.unwrap_or(0), full) {
            self.sweep(shard, ruling, now, cutoff, guard);
        } else if full {
            // The idle keys may all be in shards that no call comes to.
            let other = misses as usize % self.schedules.len();
            if self.schedules[other].claim_rested(now) {
                self.sweep(other, ruling, now, cutoff, guard);
            }
        }
        misses
    }

    /// Evicts the shard's idle keys, makes room for those to come, and returns how many went.
    #[cold]
    fn sweep(
        &self,
        shard: usize,
        ruling: Ruling<'_>,
        now: u64,
        cutoff: Option<u64>,
        guard: &Guard<'_>,
    ) -> usize {
        let map = self.shards[shard].0.get();
        let mut evicted = 0;
        let mut nodes = Vec::with_capacity(map.map_or(0, |map| map.len()));
        nodes.extend(map.iter().flat_map(|map| map.nodes(guard)));
        nodes.iter().for_each(|node| node.touch());
        let mut rested = Vec::with_capacity(nodes.len());
        for mut node in nodes {
            // Under a given rule, other cells may rightly have other rules.
            if matches!(ruling, Ruling::Latest(_)) && ruling.outdates(node.cell().era()) {
                let slot: Slot<'_, '_, T, S, T, Whole> = self.slot(&node.key, guard);
                cell::renew(&slot, &node, ruling, None, |state| state);
                let Some(successor) =
                    slot.find().filter(|node| !ruling.outdates(node.cell().era()))
                else {
                    continue;
                };
                node = successor;
            }
            match node.cell().retire_if_idle(cutoff) {
                Idleness::RestedAt(time) => rested.push(time),
                Idleness::Retired => {
                    evicted += usize::from(
                        map.is_some_and(|map| map.remove(self.hashing.of(&node.key), node, guard)),
                    )
                }
            }
        }
        self.counts.keys.fetch_sub(evicted, Ordering::Relaxed);
        self.counts.evicted.fetch_add(evicted as u64, Ordering::Relaxed);

        let (slots, room) = size_for(rested.len(), self.expected_per_shard());
        if let Some(map) = map {
            if !self.is_full() {
                map.grow_to(slots, guard);
            }
            map::flush(guard);
        }
        self.schedules[shard].plan(shard, &mut rested, room, now);
        evicted
    }
}

/// The slots that a map of `keys` should have, and the keys that it may reach before it grows again.
fn size_for(keys: usize, expected: usize) -> (usize, usize) {
    let keys = expected.max(keys + keys / 8 + 1);
    let sparse = (keys * 2).next_power_of_two().max(16);
    if sparse < SMALL_MAP {
        return (sparse, sparse / 2);
    }
    let slots = (keys * 4).div_ceil(3).next_power_of_two().max(SMALL_MAP);
    (slots, slots / 4 * 3)
}

#[cfg(all(test, not(keypace_loom)))]
mod tests {
    use super::*;

    #[test]
    fn small_maps_stay_half_empty_and_large_ones_a_quarter() {
        let rows = [
            (0, (16, 8)),
            (7, (16, 8)),
            (8, (32, 16)),
            (910, (2_048, 1_024)),
            (911, (4_096, 3_072)),
            (2_730, (4_096, 3_072)),
            (2_731, (8_192, 6_144)),
        ];
        for (keys, size) in rows {
            assert_eq!(size_for(keys, 0), size, "{keys}");
        }
        assert_eq!(size_for(1, 3_072), (4_096, 3_072));
    }

    /// Swept at 100 misses, with 80 survivors of which half could be idle at 500, and room for 40 more.
    fn swept() -> Schedule {
        let schedule = Schedule { swept_at: 100.into(), ..Schedule::default() };
        schedule.plan(0, &mut Vec::from_iter(460..540), 120, 0);
        schedule
    }

    #[test]
    fn later_shards_wait_for_more_of_their_keys() {
        for (shard, share) in [(0, 512), (256, 704), (511, 895)] {
            let schedule = Schedule::default();
            schedule.plan(shard, &mut Vec::from_iter(0..1_024), 2_048, 0);
            assert_eq!(schedule.enough_rested_at.into_inner(), share);
        }
    }

    #[test]
    fn a_sweep_falls_to_one_caller_once_it_is_due() {
        let rows = [
            (140, 499, false, false),
            (141, 499, false, true),
            (101, 500, false, true),
            (110, 499, true, false),
            (111, 499, true, true),
        ];
        for (misses, cutoff, full, due) in rows {
            let schedule = swept();
            assert_eq!(schedule.claim(misses, cutoff, full), due, "{misses}, {cutoff}, {full}");
            assert!(!schedule.claim(misses, cutoff, full));
        }
    }

    #[test]
    fn another_shard_is_swept_only_for_keys_at_rest() {
        let schedule = swept();
        assert_eq!([499, 500, 500].map(|now| schedule.claim_rested(now)), [false, true, false]);
        assert!(!Schedule { survivors: 0.into(), ..swept() }.claim_rested(500));
    }
}
