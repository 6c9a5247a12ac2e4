//! What ships.

pub(crate) use std::sync::OnceLock;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

pub(crate) use arc_swap::{ArcSwap, ArcSwapOption};
pub(crate) use portable_atomic::{AtomicU64, AtomicU128};

/// Lets the core idle for a moment. It waits for nobody.
#[inline]
pub(crate) fn pause(rounds: u32) {
    for _ in 0..rounds {
        std::hint::spin_loop();
    }
}
