//! What the stand-ins for other crates' structures are made of.

use super::interned::Interned;
use crate::sync::Ordering::SeqCst;

/// A value whose readers always get the latest write, and with it what its writer did before. Those
/// structures are taken to be linearizable; stale reads of them would only multiply the search.
pub(crate) struct Latest<T>(Interned<T>);

impl<T: Clone + PartialEq> Latest<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Interned::new(value))
    }

    pub(crate) fn get(&self) -> T {
        self.0.load(SeqCst)
    }

    pub(crate) fn swap(&self, value: T) -> T {
        self.0.swap(value, SeqCst)
    }

    /// Returns the value that was there.
    pub(crate) fn compare_and_swap(&self, current: T, new: T) -> T {
        let (Ok(found) | Err(found)) = self.0.compare_exchange(current, new, SeqCst, SeqCst);
        found
    }
}
