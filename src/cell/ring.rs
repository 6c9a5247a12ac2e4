//! The sliding log's ring.
//!
//! The word holds the newest entry. Before swapping in a newer one, a caller copies the current one to
//! its slot, so the word's CAS is the only commit point and nobody waits for a slot to be filled. To
//! grow, shrink or refund, a caller freezes the word and swaps in a rebuilt ring, which has a word of
//! its own. A log with one live entry uses the node's word and has no ring.
//!
//! A frozen word here only means "rebuild". The node is retired by *sealing* the ring's pointer.
#![allow(unsafe_code)]

use crossbeam_epoch::{self as epoch, Atomic, Guard, Owned, Shared};

use super::backoff::step_aside;
use super::word::{self, Frozen, Step};
use super::{Call, Idleness, Terms, Verdict, allocation};
use crate::algorithm::log::{self, Entry, Live, MAX_SLOTS, Slots};
use crate::algorithm::{History, Meter, Op};
use crate::clock::{LATEST_TIME, Now};
use crate::decision::Decision;
use crate::sync::{AtomicU32, AtomicU128, Ordering};

const SEALED: usize = 1;
const MIN_SLOTS: usize = 4;
/// A ring is rebuilt smaller once it has this many slots for each live entry.
const SLACK: usize = if cfg!(keypace_loom) { 2 } else { 32 };
/// A retired ring this large goes to the collector at once rather than with the next full bag.
const LARGE: usize = 256;

struct Ring {
    word: AtomicU128,
    /// Entries that had expired by this time were left out, so no call may decide before it.
    floor: u64,
    /// Only a hint, so Relaxed.
    oldest: AtomicU32,
    slots: Box<[AtomicU128]>,
}

impl Ring {
    /// A ring with room for at least one more entry.
    fn new(mut entries: Vec<Entry>, floor: u64) -> Self {
        if entries.len() + 2 > MAX_SLOTS {
            log::thin_out(&mut entries);
        }
        let size = (entries.len() + 2).next_power_of_two().max(MIN_SLOTS);
        let words = log::words(&entries).chain(std::iter::repeat(0));
        let slots: Box<[_]> = words.take(size).map(AtomicU128::new).collect();
        let newest = slots[entries.len().saturating_sub(1)].load(Ordering::Relaxed);
        Self { word: AtomicU128::new(newest), floor, oldest: AtomicU32::new(0), slots }
    }
}

/// The current ring, or the node's word standing in for one.
#[derive(Clone, Copy)]
struct View<'a> {
    word: &'a AtomicU128,
    ring: Option<&'a Ring>,
    slots: &'a [AtomicU128],
}

impl Slots for View<'_> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.slots.len()
    }

    /// Acquire pairs with the Release in `file_newest`: a reader who sees a slot overwritten also
    /// sees, on checking, that the word has moved.
    #[inline(always)]
    fn load(&self, slot: usize) -> u128 {
        self.slots.get(slot).map_or(0, |slot| slot.load(Ordering::Acquire))
    }

    #[inline(always)]
    fn hint(&self) -> usize {
        self.ring.map_or(0, |ring| ring.oldest.load(Ordering::Relaxed) as usize)
    }
}

impl View<'_> {
    #[inline(always)]
    fn read<'p>(self, plan: &'p log::Log, word: u128, now: u64) -> Live<'p, Self> {
        plan.read(word, self, now.max(self.ring.map_or(0, |ring| ring.floor)))
    }

    #[inline(always)]
    fn still(self, seen: u128) -> bool {
        word::still(self.word, seen)
    }

    /// Copies the newest entry to its slot. False if the word has moved on.
    #[inline(always)]
    fn file_newest(self, slot: usize, seen: u128) -> bool {
        // The old value is loaded before the word is checked, and no value comes back to a slot. A
        // helper that stalls after the check therefore fails its CAS rather than undo a later lap.
        let old = self.load(slot);
        self.still(seen)
            && (old == seen
                || self.slots[slot]
                    .compare_exchange(old, seen, Ordering::Release, Ordering::Relaxed)
                    .is_ok())
    }

    /// One try at `call`. `Keep(None)` asks for a ring of another size.
    #[inline(always)]
    fn step(self, plan: &log::Log, terms: Terms, call: &Call, seen: u128) -> Step<Option<Verdict>> {
        let (live, next, verdict) = terms.judge(
            call,
            #[inline(always)]
            |now| self.read(plan, seen, now),
        );
        let Some(next) = next.filter(|next| next.word() != seen) else {
            return if self.still(seen) { Step::Keep(Some(verdict)) } else { Step::Retry };
        };
        let too_small = next.len() > 1 && next.len() >= self.count();
        if too_small || self.count() > SLACK * next.len().max(MIN_SLOTS / 2) {
            return if self.still(seen) { Step::Keep(None) } else { Step::Retry };
        }
        if live.len() > 0 && !self.file_newest(live.slot(0), seen) {
            step_aside();
            return Step::Retry;
        }
        if let Some(ring) = self.ring {
            ring.oldest.store(next.slot(next.len() - 1) as u32, Ordering::Relaxed);
        }
        Step::Swap(next.word(), Some(verdict))
    }
}

/// A cell's pointer to its ring.
pub(super) struct Log(Atomic<Ring>);

impl Log {
    #[inline]
    pub(super) fn empty() -> Self {
        Self(Atomic::null())
    }

    pub(super) fn holding(entries: Vec<Entry>, floor: u64) -> Self {
        Self(Atomic::new(Ring::new(entries, floor)))
    }

    #[inline(always)]
    fn view<'a>(&self, first: &'a AtomicU128, guard: &'a Guard) -> (Shared<'a, Ring>, View<'a>) {
        // Acquire pairs with the Release in `rebuild`, and brings the ring's contents.
        let pointer = self.0.load(Ordering::Acquire, guard);
        // SAFETY: a ring that was swapped out is freed only after every guard that could have
        // loaded it is gone. The current one is freed with the node, which `first` borrows.
        let ring = unsafe { pointer.as_ref() };
        let (word, slots) = ring.map_or((first, &[][..]), |ring| (&ring.word, &ring.slots));
        (pointer, View { word, ring, slots })
    }

    #[inline(always)]
    pub(super) fn apply(
        &self,
        first: &AtomicU128,
        plan: &log::Log,
        terms: Terms,
        mut call: Call,
        read_again: impl Fn() -> Now,
    ) -> Result<Verdict, Frozen> {
        let guard = &epoch::pin();
        loop {
            let (pointer, view) = self.view(first, guard);
            if pointer.tag() == SEALED {
                return Err(Frozen);
            }
            if let Op::Refund(mark) = call.request.op {
                let expired = mark.at + plan.period <= call.now.nanos;
                let refund = |entries: &mut _| log::refund(entries, call.request.cost, mark.at);
                if expired || self.rebuild(pointer, view, plan, call.now.nanos, refund, guard) {
                    return Ok(Verdict::without_cell(Decision::UNLIMITED, call.now));
                }
                continue;
            }
            let stepped = word::update(
                view.word,
                #[inline(always)]
                |seen| {
                    if seen == 0 {
                        // As in any cell with no time of its own.
                        call.now = read_again();
                    }
                    view.step(plan, terms, &call, seen)
                },
            );
            if let Ok(Some(verdict)) = stepped {
                return Ok(verdict);
            }
            self.rebuild(pointer, view, plan, call.now.nanos, |_| {}, guard);
        }
    }

    /// Swaps in a ring of the entries live at `now`, after `edit`. False if another swap came first.
    #[cold]
    fn rebuild(
        &self,
        old: Shared<'_, Ring>,
        view: View<'_>,
        plan: &log::Log,
        now: u64,
        edit: impl FnOnce(&mut Vec<Entry>),
        guard: &Guard,
    ) -> bool {
        let live = view.read(plan, word::freeze(view.word), now);
        let mut entries = live.to_entries();
        edit(&mut entries);
        let new = Owned::new(Ring::new(entries, live.now()));
        let won =
            self.0.compare_exchange(old, new, Ordering::Release, Ordering::Relaxed, guard).is_ok();
        if won && !old.is_null() {
            // SAFETY: this thread's swap unlinked the ring, so nobody else retires it and no new
            // guard can reach it.
            unsafe { guard.defer_destroy(old) };
            if view.count() >= LARGE {
                guard.flush();
            }
        }
        won
    }

    /// Stops all updates for good, and returns the final entries.
    pub(super) fn seal(&self, first: &AtomicU128, plan: &log::Log) -> History {
        let guard = &epoch::pin();
        self.0.fetch_or(SEALED, Ordering::AcqRel, guard);
        let (_, view) = self.view(first, guard);
        let live = view.read(plan, word::freeze(view.word), 0);
        match live.len() {
            0 => History::UNUSED,
            _ => History::Log { entries: live.to_entries(), as_of: live.now() },
        }
    }

    /// Seals the log if `retire` freezes its word and nobody rebuilds the ring first.
    pub(super) fn seal_if_retired(
        &self,
        first: &AtomicU128,
        retire: impl FnOnce(&AtomicU128) -> Idleness,
    ) -> Idleness {
        let guard = &epoch::pin();
        let (pointer, view) = self.view(first, guard);
        let sealed = pointer.with_tag(SEALED);
        let seal =
            || self.0.compare_exchange(pointer, sealed, Ordering::AcqRel, Ordering::Relaxed, guard);
        match retire(view.word) {
            Idleness::Retired if seal().is_err() => Idleness::RestedAt(LATEST_TIME),
            idleness => idleness,
        }
    }

    pub(super) fn heap_bytes(&self, first: &AtomicU128) -> usize {
        let guard = &epoch::pin();
        let (_, view) = self.view(first, guard);
        view.ring
            .map_or(0, |ring| allocation(size_of::<Ring>()) + allocation(size_of_val(&*ring.slots)))
    }
}

impl Drop for Log {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: every reader of the current ring borrows its node, which is being dropped.
        drop(unsafe { std::mem::replace(&mut self.0, Atomic::null()).try_into_owned() });
    }
}

/// Frees the rings that this thread has retired, unless another thread may still read them.
pub(crate) fn collect_garbage() {
    // Garbage is freed two epochs on, and each flush advances one and frees a few bags.
    for _ in 0..if cfg!(keypace_loom) { 0 } else { 8 } {
        epoch::pin().flush();
    }
}
