//! A stand-in for std's `OnceLock`.

use super::Latest;

/// Racing threads may each build a value, where std's would wait for the first. One value is kept.
pub(crate) struct OnceLock<T> {
    is_set: Latest<bool>,
    value: std::sync::OnceLock<T>,
}

impl<T> OnceLock<T> {
    pub(crate) fn new() -> Self {
        Self { is_set: Latest::new(false), value: std::sync::OnceLock::new() }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        if self.is_set.get() { self.value.get() } else { None }
    }

    pub(crate) fn get_or_init(&self, init: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| {
            let value = init();
            // Loom switches threads only before its own operations, so these two lines are one step.
            self.is_set.compare_and_swap(false, true);
            self.value.get_or_init(|| value)
        })
    }
}
