//! How a reservation finds its limiter again.
//!
//! Counting a reference costs two atomic writes to a line that all cores share, which is as much as the
//! decision itself. So each thread keeps the last reference that a reservation let go of, for the next.
//! It is weak: once a limiter is gone nobody can tell whether it was refunded.

use std::any::Any;
use std::cell::Cell;
use std::sync::{Arc, Weak};

type Reference = Weak<dyn Any + Send + Sync>;

thread_local! {
    static SPARE: Cell<Option<Reference>> = const { Cell::new(None) };
}

pub(super) struct Tether(Option<Reference>);

impl Tether {
    #[inline(always)]
    pub(super) fn to<T: Send + Sync + 'static>(target: &Arc<T>) -> Self {
        // The spare keeps its allocation, so an equal address is the same limiter.
        let spare =
            take_spare().filter(|spare| std::ptr::addr_eq(spare.as_ptr(), Arc::as_ptr(target)));
        Self(spare.or_else(|| Some(Arc::<T>::downgrade(target))))
    }

    pub(super) fn target<T: Send + Sync + 'static>(&self) -> Option<Arc<T>> {
        self.0.as_ref()?.upgrade()?.downcast().ok()
    }
}

impl Drop for Tether {
    #[inline(always)]
    fn drop(&mut self) {
        let reference = self.0.take();
        // A thread that is exiting has no spare.
        let _ = SPARE.try_with(|spare| spare.set(reference));
    }
}

/// Also called when a limiter is dropped, so that this thread does not hold on to its allocation.
#[inline(always)]
pub(super) fn take_spare() -> Option<Reference> {
    SPARE.try_with(Cell::take).ok().flatten()
}
