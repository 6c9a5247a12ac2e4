//! How calls change a sliding log.
//!
//! A log with one live entry keeps it in the node's word. With more, that word points at a [`Ring`],
//! whose own word holds the newest entry. Before swapping in a newer one, a caller copies the current
//! one to its slot, so the word's CAS is the only commit point and nobody waits for a slot to be
//! filled. To grow, shrink or refund, a caller freezes the ring's word and swaps in a rebuilt ring.
//!
//! A ring's frozen word thus only means "rebuild". As in any cell, the node's means that it is retired.

use super::backoff::step_aside;
use super::ring::{self, Guard, Ring, Root};
use super::word::{self, Frozen, Step};
use super::{Call, Idleness, Terms, Verdict};
use crate::algorithm::log::{self, Entry, Live, NoSlots, Slots};
use crate::algorithm::{History, Meter, Op};
use crate::clock::Now;
use crate::decision::Decision;
use crate::sync::{AtomicU128, Ordering};

/// A ring is rebuilt smaller once it has this many slots for each live entry.
const SLACK: usize = if cfg!(keypace_loom) { 2 } else { 32 };

/// The word of a log's node, and its rule.
#[derive(Clone, Copy)]
pub(super) struct Log<'a> {
    pub(super) word: &'a AtomicU128,
    pub(super) plan: &'a log::Log,
}

/// What one try at a call came to.
enum Try {
    Done(Verdict),
    Again,
    /// The log needs a ring of another size, or somebody has begun to make one.
    Rebuild,
}

impl Slots for &Ring {
    #[inline(always)]
    fn count(&self) -> usize {
        self.slots.len()
    }

    /// Acquire pairs with the Release in `file_newest`: a reader who sees a slot overwritten also
    /// sees, on checking, that the word has moved.
    #[inline(always)]
    fn load(&self, slot: usize) -> u128 {
        self.slots[slot].load(Ordering::Acquire)
    }

    #[inline(always)]
    fn hint(&self) -> usize {
        self.oldest.load(Ordering::Relaxed) as usize
    }
}

impl Ring {
    #[inline(always)]
    fn read<'a>(&'a self, plan: &'a log::Log, newest: u128, now: u64) -> Live<'a, &'a Self> {
        plan.read(newest, self, now.max(self.floor))
    }

    /// Copies the newest entry to its slot. False if the word has moved on.
    #[inline(always)]
    fn file_newest(&self, slot: usize, seen: u128) -> bool {
        // The old value is loaded before the word is checked, and no value comes back to a slot. A
        // helper that stalls after the check therefore fails its CAS rather than undo a later lap.
        let old = self.load(slot);
        word::still(&self.word, seen) && (old == seen || word::swap(&self.slots[slot], old, seen))
    }

    /// Gets ready for `next` to follow `live`. False if the word has moved on.
    #[inline(always)]
    fn prepare(&self, live: &Live<'_, &Self>, next: &Live<'_, &Self>) -> bool {
        if live.len() > 0 && !self.file_newest(live.slot(0), live.word()) {
            step_aside();
            return false;
        }
        self.oldest.store(next.slot(next.len() - 1) as u32, Ordering::Relaxed);
        true
    }
}

/// One try at `call` on `word`, which held `seen`.
#[inline(always)]
fn try_on<'a, S: Slots>(
    (word, seen): (&AtomicU128, u128),
    (terms, call): (Terms, &Call),
    read: impl FnOnce(u64) -> Live<'a, S>,
    holds: impl FnOnce(usize) -> bool,
    prepare: impl FnOnce(&Live<'a, S>, &Live<'a, S>) -> bool,
) -> Try {
    let (live, next, verdict) = terms.judge(call, read);
    match next.filter(|next| next.word() != seen) {
        Some(next) if holds(next.len()) => {
            let swapped = prepare(&live, &next)
                && word::carry_out(word, seen, Step::Swap(next.word(), ())).is_some();
            if swapped { Try::Done(verdict) } else { Try::Again }
        }
        _ if !word::still(word, seen) => Try::Again,
        Some(_) => Try::Rebuild,
        None => Try::Done(verdict),
    }
}

impl<'a> Log<'a> {
    #[inline(always)]
    pub(super) fn apply(
        self,
        terms: Terms,
        mut call: Call,
        read_again: impl Fn() -> Now,
        guard: &Guard,
    ) -> Result<Verdict, Frozen> {
        loop {
            let root = Root::load(self.word, guard)?;
            if let Op::Refund(mark) = call.request.op {
                let expired = mark.at + self.plan.period <= call.now.nanos;
                let refund = |entries: &mut _| log::refund(entries, call.request.cost, mark.at);
                if expired || self.rebuild(root, call.now.nanos, refund, guard) {
                    return Ok(Verdict::without_cell(Decision::UNLIMITED, call.now));
                }
                continue;
            }
            let newest = root.ring.map_or(Ok(root.seen), |ring| word::load(&ring.word));
            if let Ok(0) = newest {
                // As in any cell with no time of its own.
                call.now = read_again();
            }
            let tried = match (root.ring, newest) {
                (_, Err(Frozen)) => Try::Rebuild,
                (None, Ok(seen)) => try_on(
                    (self.word, seen),
                    (terms, &call),
                    #[inline(always)]
                    |now| self.plan.read(seen, NoSlots, now),
                    |entries| entries == 1,
                    |_, _| true,
                ),
                (Some(ring), Ok(seen)) => try_on(
                    (&ring.word, seen),
                    (terms, &call),
                    #[inline(always)]
                    |now| ring.read(self.plan, seen, now),
                    |entries| (entries + 1..=SLACK * entries.max(2)).contains(&ring.count()),
                    #[inline(always)]
                    |live, next| ring.prepare(live, next),
                ),
            };
            match tried {
                Try::Done(verdict) => return Ok(verdict),
                Try::Again => {}
                Try::Rebuild => _ = self.rebuild(root, call.now.nanos, |_| {}, guard),
            }
        }
    }

    /// The entries of `root` that are live at `now`, or at the later instant that is returned. A
    /// ring takes no more after this.
    fn close(self, root: Root<'a>, now: u64) -> (Vec<Entry>, u64) {
        match root.ring {
            Some(ring) => ring.read(self.plan, word::freeze(&ring.word), now).to_entries(),
            None => self.plan.read(root.seen, NoSlots, now).to_entries(),
        }
    }

    /// Swaps in a ring of the entries live at `now`, after `edit`. False if another swap came first.
    #[cold]
    fn rebuild(
        self,
        root: Root<'a>,
        now: u64,
        edit: impl FnOnce(&mut Vec<Entry>),
        guard: &Guard,
    ) -> bool {
        let (mut entries, floor) = self.close(root, now);
        edit(&mut entries);
        root.install(Ring::new(entries, floor), guard)
    }

    /// Stops all updates for good, and returns the final entries.
    pub(super) fn freeze(self) -> History {
        let guard = &ring::pin();
        let (entries, as_of) = self.close(Root::freeze(self.word, guard), 0);
        if entries.is_empty() { History::UNUSED } else { History::Log { entries, as_of } }
    }

    /// Freezes the log if `judge` finds its newest entry idle, and nobody changes the log first.
    pub(super) fn retire(self, judge: impl Fn(u128) -> Step<Idleness>) -> Option<Idleness> {
        let guard = &ring::pin();
        let root = Root::load(self.word, guard).ok()?;
        let Some(ring) = root.ring else {
            // If it has moved on, a call has just come.
            return word::carry_out(self.word, root.seen, judge(root.seen));
        };
        match word::update(&ring.word, judge).ok()? {
            Idleness::Retired => root.seal().then_some(Idleness::Retired),
            idleness => Some(idleness),
        }
    }

    pub(super) fn heap_bytes(self) -> usize {
        let guard = &ring::pin();
        Root::load(self.word, guard).ok().and_then(|root| root.ring).map_or(0, Ring::bytes)
    }
}
