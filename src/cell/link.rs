//! The eight bytes beside a word: its era and its birth, or a pointer to more.
//!
//! | bit 0 | bits 1..=21 | bits 22..=63                   |
//! |-------|-------------|--------------------------------|
//! | 0     | birth       | address of the era, over 64    |
//! | 1     | address of a boxed [`Own`]                  ||
//!
//! Blocked keys, and eras whose address does not fit in 48 bits, take the second form.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use super::era::Era;

const OWN: u64 = 1;
const BIRTH_BITS: u32 = 21;
const ADDRESS_SHIFT: u32 = 1 + BIRTH_BITS;
const ALIGNMENT_BITS: u32 = align_of::<Era>().trailing_zeros();

/// Tells a key's cell from the one it had before a reset or an eviction. It counts the misses in
/// one shard, so it repeats only after two million of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Birth(u32);

impl Birth {
    #[inline(always)]
    pub(crate) fn new(count: u32) -> Self {
        Self(count & ((1 << BIRTH_BITS) - 1))
    }
}

/// What a cell has for itself when the packed form will not do.
pub(super) struct Own {
    pub(super) era: Arc<Era>,
    pub(super) birth: Birth,
    pub(super) blocked_until: u64,
}

pub(super) enum Linked<'a> {
    Shared(&'a Era, Birth),
    Own(&'a Own),
}

/// Owns either one count of an `Arc<Era>` or a `Box<Own>`.
pub(super) struct Link(u64, PhantomData<Box<Own>>);

impl Link {
    #[inline]
    pub(super) fn new(own: Own) -> Self {
        let address = Arc::as_ptr(&own.era).addr() as u64 >> ALIGNMENT_BITS;
        let packs = address.leading_zeros() >= ADDRESS_SHIFT && own.blocked_until == 0;
        let bits = if packs {
            Arc::into_raw(own.era).expose_provenance();
            address << ADDRESS_SHIFT | u64::from(own.birth.0) << 1
        } else {
            Box::into_raw(Box::new(own)).expose_provenance() as u64 | OWN
        };
        Self(bits, PhantomData)
    }

    #[inline(always)]
    pub(super) fn get(&self) -> Linked<'_> {
        // SAFETY: `new` leaked the box or the count that this address came from, and only `drop`
        // takes it back.
        unsafe {
            if self.0 & OWN == 0 {
                Linked::Shared(&*self.era_pointer(), Birth::new((self.0 >> 1) as u32))
            } else {
                Linked::Own(&*self.own_pointer())
            }
        }
    }

    #[inline(always)]
    pub(super) fn bits(&self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub(super) fn era(&self) -> &Era {
        match self.get() {
            Linked::Shared(era, _) => era,
            Linked::Own(own) => &own.era,
        }
    }

    pub(super) fn share_era(&self) -> Arc<Era> {
        match self.get() {
            // SAFETY: the pointer came from `Arc::into_raw`, and this link's own count keeps the
            // era alive while another is added.
            Linked::Shared(..) => unsafe {
                Arc::increment_strong_count(self.era_pointer());
                Arc::from_raw(self.era_pointer())
            },
            Linked::Own(own) => Arc::clone(&own.era),
        }
    }

    #[inline(always)]
    fn era_pointer(&self) -> *const Era {
        ptr::with_exposed_provenance((self.0 >> ADDRESS_SHIFT << ALIGNMENT_BITS) as usize)
    }

    #[inline(always)]
    fn own_pointer(&self) -> *mut Own {
        ptr::with_exposed_provenance_mut((self.0 & !OWN) as usize)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // SAFETY: this takes back, once, what `new` leaked; no borrow from `get` outlives `self`.
        unsafe {
            if self.0 & OWN == 0 {
                drop(Arc::from_raw(self.era_pointer()));
            } else {
                drop(Box::from_raw(self.own_pointer()));
            }
        }
    }
}
