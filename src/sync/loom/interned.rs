//! An atomic of any value, since loom's stop at 64 bits.

use std::sync::Mutex;

use super::AtomicUsize;
use crate::sync::Ordering;

pub(crate) type AtomicU128 = Interned<u128>;

/// An atomic index into all the values that were ever offered. Equal values share an index, so a CAS
/// compares by value and can be fooled by a value that comes back, as a real one can.
pub(crate) struct Interned<T> {
    index: AtomicUsize,
    values: Mutex<Vec<T>>,
}

impl<T: Clone + PartialEq> Interned<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { index: AtomicUsize::new(0), values: Mutex::new(vec![value]) }
    }

    pub(crate) fn load(&self, order: Ordering) -> T {
        self.value(self.index.load(order))
    }

    pub(crate) fn swap(&self, value: T, order: Ordering) -> T {
        self.value(self.index.swap(self.intern(value), order))
    }

    pub(crate) fn compare_exchange(
        &self,
        current: T,
        new: T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        self.index
            .compare_exchange(self.intern(current), self.intern(new), success, failure)
            .map(|index| self.value(index))
            .map_err(|index| self.value(index))
    }

    fn value(&self, index: usize) -> T {
        self.values.lock().unwrap()[index].clone()
    }

    fn intern(&self, value: T) -> usize {
        let mut values = self.values.lock().unwrap();
        values.iter().position(|known| *known == value).unwrap_or_else(|| {
            values.push(value);
            values.len() - 1
        })
    }
}

/// Counts as a plain write, so loom fails if the memory is freed while another thread may be using it.
impl<T> Drop for Interned<T> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.index.atomic.with_mut(|_| {});
        }
    }
}
