//! The one CAS loop.

use super::backoff::step_aside;
use crate::sync::{AtomicU128, Ordering};

const FROZEN: u128 = 1 << 127;

/// The word takes no more updates.
pub(super) struct Frozen;

/// What to do about the word that was seen.
pub(super) enum Step<T> {
    Keep(T),
    Swap(u128, T),
    /// Load it and ask again.
    Retry,
}

/// Applies `step` atomically. It may run many times, so it must leave effects to its caller.
#[inline(always)]
#[allow(clippy::redundant_closure, reason = "a call through `&mut` is not always inlined")]
pub(super) fn update<T>(
    word: &AtomicU128,
    mut step: impl FnMut(u128) -> Step<T>,
) -> Result<T, Frozen> {
    loop {
        if let Some(result) = try_update(
            word,
            #[inline(always)]
            |seen| step(seen),
        )? {
            return Ok(result);
        }
    }
}

/// One round of [`update`]. `None` if it takes another.
#[inline(always)]
pub(super) fn try_update<T>(
    word: &AtomicU128,
    step: impl FnOnce(u128) -> Step<T>,
) -> Result<Option<T>, Frozen> {
    let seen = load(word)?;
    Ok(carry_out(word, seen, step(seen)))
}

#[inline(always)]
pub(super) fn load(word: &AtomicU128) -> Result<u128, Frozen> {
    // Acquire pairs with the Release in `swap`. It brings the ring and the slots that were filled
    // before the word was written, and makes any later clock reading at least as new as the writer's.
    let seen = word.load(Ordering::Acquire);
    if seen & FROZEN == 0 { Ok(seen) } else { Err(Frozen) }
}

/// The step's result, unless the word must be loaded again.
#[inline(always)]
pub(super) fn carry_out<T>(word: &AtomicU128, seen: u128, step: Step<T>) -> Option<T> {
    match step {
        Step::Keep(result) => Some(result),
        Step::Swap(next, result) if swap(word, seen, next) => Some(result),
        Step::Swap(..) => {
            step_aside();
            None
        }
        Step::Retry => None,
    }
}

#[inline(always)]
pub(super) fn swap(word: &AtomicU128, seen: u128, next: u128) -> bool {
    word.compare_exchange(seen, next, Ordering::Release, Ordering::Relaxed).is_ok()
}

/// Whether the word has not moved on from `seen`.
#[inline(always)]
pub(super) fn still(word: &AtomicU128, seen: u128) -> bool {
    word.load(Ordering::Acquire) == seen
}

pub(super) fn frozen(word: u128) -> u128 {
    word | FROZEN
}

/// Freezes the word, if nobody has yet, and returns its final value.
pub(super) fn freeze(word: &AtomicU128) -> u128 {
    update(word, |seen| Step::Swap(frozen(seen), seen))
        .unwrap_or_else(|Frozen| word.load(Ordering::Acquire) & !FROZEN)
}
