//! What a map stores for a key, and the same as a plain value.

use std::sync::Arc;

use super::link::{Link, Own};
use super::ring::{self, Ring};
use super::{Birth, Cell, Era};
use crate::algorithm::{History, Kinship};
use crate::sync::{AtomicU128, Ordering};

/// A key with its state. The fields are flat so that a `u64` key makes it 32 bytes.
pub(crate) struct Node<T> {
    word: AtomicU128,
    link: Link,
    pub(crate) key: T,
}

impl<T> Node<T> {
    #[inline]
    pub(crate) fn new(key: T, state: State) -> Self {
        let State { era, birth, blocked_until, history } = state;
        let word = match history {
            History::Word(word) => word,
            History::Log { entries, as_of } => Ring::new(entries, as_of).into_word(),
        };
        Self {
            word: AtomicU128::new(word),
            link: Link::new(Own { era, birth, blocked_until }),
            key,
        }
    }

    /// Brings the node into the cache. In a loop that does nothing else, the misses overlap.
    #[inline(always)]
    pub(crate) fn touch(&self) {
        if !cfg!(keypace_loom) {
            std::hint::black_box((self.word.load(Ordering::Relaxed), self.link.bits()));
        }
    }

    #[inline(always)]
    pub(crate) fn cell(&self) -> Cell<'_> {
        Cell { word: &self.word, link: &self.link }
    }
}

impl<T> Drop for Node<T> {
    #[inline]
    fn drop(&mut self) {
        if self.cell().log().is_some() {
            ring::release(&mut self.word);
        }
    }
}

/// Everything in a cell, as a plain value.
pub(crate) struct State {
    pub(crate) era: Arc<Era>,
    pub(super) birth: Birth,
    pub(super) blocked_until: u64,
    pub(super) history: History,
}

impl State {
    #[inline]
    pub(crate) fn unused(era: Arc<Era>, birth: Birth) -> Self {
        Self { era, birth, blocked_until: 0, history: History::UNUSED }
    }

    /// Moves to `era` at the instant `at`. Earlier reservations lapse, by a new birth, where their
    /// cost can no longer be told apart.
    pub(crate) fn carry(self, era: Arc<Era>, at: u64, new_birth: impl FnOnce() -> Birth) -> Self {
        let (history, kinship) =
            self.history.carry((&self.era.rule, &self.era.plan), (&era.rule, &era.plan), at);
        let birth = if kinship == Kinship::Same { self.birth } else { new_birth() };
        Self { era, birth, history, ..self }
    }
}
