//! A sliding log's ring as one allocation, and the word that points at it.
//!
//! | bits      | field                                   |
//! |-----------|-----------------------------------------|
//! | 96..=126  | all ones, which no entry's time reaches |
//! | 64..=95   | the number of slots                     |
//! | 0..=63    | the ring's address                      |
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};

pub(super) use crossbeam_epoch::{Guard, pin};

use super::allocation;
use super::word::{self, Frozen};
use crate::algorithm::log::{self, Entry, MAX_SLOTS};
use crate::sync::{AtomicU32, AtomicU128, Ordering};

const MIN_SLOTS: usize = 4;
const POINTS: u32 = u32::MAX >> 1;
/// A retired ring this large goes to the collector at once rather than with the next full bag.
const LARGE: usize = 256;

#[repr(C)]
pub(super) struct Ring<Slots: ?Sized = [AtomicU128]> {
    /// The newest entry.
    pub(super) word: AtomicU128,
    /// Entries that had expired by this time were left out, so no call may decide before it.
    pub(super) floor: u64,
    /// The slot of the oldest live entry. Only a hint, so Relaxed.
    pub(super) oldest: AtomicU32,
    pub(super) slots: Slots,
}

impl Ring {
    /// A ring with room for at least one more entry.
    pub(super) fn new(mut entries: Vec<Entry>, floor: u64) -> Box<Self> {
        if entries.len() + 2 > MAX_SLOTS {
            log::thin_out(&mut entries);
        }
        let size = (entries.len() + 2).next_power_of_two().max(MIN_SLOTS);
        let (layout, _) = Layout::new::<Ring<[AtomicU128; 0]>>()
            .extend(Layout::array::<AtomicU128>(size).expect("a ring is at most 32 MiB"))
            .expect("a ring is at most 32 MiB");
        let (mut words, mut newest) = (log::words(&entries), 0);
        // SAFETY: the layout is not empty, and is that of a `repr(C)` ring of `size` slots, as `Box`
        // requires. Every field and slot is written, in bounds, before the box is made.
        unsafe {
            let memory = NonNull::new(alloc::alloc(layout));
            let memory = memory.unwrap_or_else(|| alloc::handle_alloc_error(layout));
            let ring = Self::at(memory.as_ptr(), size);
            for slot in 0..size {
                let word = words.next().inspect(|&word| newest = word).unwrap_or(0);
                (&raw mut (*ring).slots)
                    .cast::<AtomicU128>()
                    .add(slot)
                    .write(AtomicU128::new(word));
            }
            (&raw mut (*ring).word).write(AtomicU128::new(newest));
            (&raw mut (*ring).floor).write(floor);
            (&raw mut (*ring).oldest).write(AtomicU32::new(0));
            Box::from_raw(ring)
        }
    }

    /// The word that owns this ring, until [`free`] or [`Root::install`] takes it back.
    pub(super) fn into_word(self: Box<Self>) -> u128 {
        let size = self.slots.len() as u128;
        u128::from(POINTS) << 96 | size << 64 | Box::into_raw(self).expose_provenance() as u128
    }

    pub(super) fn bytes(&self) -> usize {
        allocation(size_of_val(self))
    }

    #[inline(always)]
    fn at(address: *mut u8, size: usize) -> *mut Self {
        ptr::slice_from_raw_parts_mut(address, size) as *mut Self
    }

    /// Where a log's node word points, frozen or not. `None` if it is an entry.
    #[inline(always)]
    fn pointee(word: u128) -> Option<*mut Self> {
        let address = ptr::with_exposed_provenance_mut(word as u64 as usize);
        ((word >> 96) as u32 & POINTS == POINTS)
            .then(|| Self::at(address, (word >> 64) as u32 as usize))
    }
}

/// A log's node word at one moment, and the ring that it pointed at, if any.
#[derive(Clone, Copy)]
pub(super) struct Root<'a> {
    node_word: &'a AtomicU128,
    pub(super) seen: u128,
    pub(super) ring: Option<&'a Ring>,
}

impl<'a> Root<'a> {
    /// `node_word` must be a log's. The constructors are the only way to a ring.
    #[inline(always)]
    pub(super) fn load(node_word: &'a AtomicU128, guard: &'a Guard) -> Result<Self, Frozen> {
        Ok(Self::of(node_word, word::load(node_word)?, guard))
    }

    /// Freezes the node's word, so that the ring is its last.
    pub(super) fn freeze(node_word: &'a AtomicU128, guard: &'a Guard) -> Self {
        Self::of(node_word, word::freeze(node_word), guard)
    }

    #[inline(always)]
    fn of(node_word: &'a AtomicU128, seen: u128, _guard: &'a Guard) -> Self {
        // SAFETY: `seen` was loaded under the guard, with Acquire, which brings the ring's contents.
        // A ring that is swapped out is freed only after every such guard is gone, and the current
        // one with the node, which `node_word` borrows.
        Self { node_word, seen, ring: Ring::pointee(seen).map(|ring| unsafe { &*ring }) }
    }

    /// Freezes the node's word. False if it has moved on.
    pub(super) fn seal(self) -> bool {
        word::swap(self.node_word, self.seen, word::frozen(self.seen))
    }

    /// Puts `ring` in place of what was seen. False if the node's word has moved on.
    pub(super) fn install(self, ring: Box<Ring>, guard: &Guard) -> bool {
        let new = ring.into_word();
        let won = word::swap(self.node_word, self.seen, new);
        if !won {
            // SAFETY: no other thread has seen the new ring.
            unsafe { free(new) };
        } else if let Some(old) = self.ring {
            let (unlinked, size) = (self.seen, old.slots.len());
            // SAFETY: this thread's swap unlinked the ring, so nobody else frees it and no new
            // guard can reach it.
            guard.defer(move || unsafe { free(unlinked) });
            if size >= LARGE {
                guard.flush();
            }
        }
        won
    }
}

/// # Safety
/// `word` is a log's node word, and nobody else reads or frees its ring from now on.
unsafe fn free(word: u128) {
    // SAFETY: a word points only at a box that `into_word` gave up.
    drop(Ring::pointee(word).map(|ring| unsafe { Box::from_raw(ring) }));
}

/// Frees the ring of a log's node that is being dropped.
pub(super) fn release(node_word: &mut AtomicU128) {
    // SAFETY: every reader of the current ring borrows the word, and the word no longer points at it.
    unsafe { free(node_word.swap(0, Ordering::Acquire)) };
}

/// Frees the rings that this thread has retired, unless another thread may still read them.
pub(crate) fn collect_garbage() {
    // Garbage is freed two epochs on, and each flush advances one and frees a few bags.
    for _ in 0..if cfg!(keypace_loom) { 0 } else { 8 } {
        pin().flush();
    }
}
