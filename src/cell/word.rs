//! The one CAS loop.

use crate::sync::{AtomicU128, Ordering, pause};

const FROZEN: u128 = 1 << 127;

/// A loser steps aside for this many pauses, so that the winner keeps the cache line for a run of
/// calls. It doubles with each loss in a row, up to the longest.
const FIRST_PAUSE: u32 = 16;
const LONGEST_PAUSE: u32 = 64;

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
pub(super) fn update<T>(
    word: &AtomicU128,
    mut step: impl FnMut(u128) -> Step<T>,
) -> Result<T, Frozen> {
    let mut rounds = FIRST_PAUSE;
    loop {
        // Acquire pairs with the Release below. It brings the ring slots that were filled before
        // the word was written, and makes any later clock reading at least as new as the writer's.
        let seen = word.load(Ordering::Acquire);
        if seen & FROZEN != 0 {
            return Err(Frozen);
        }
        match step(seen) {
            Step::Keep(result) => return Ok(result),
            Step::Swap(next, result) => {
                if word.compare_exchange(seen, next, Ordering::Release, Ordering::Relaxed).is_ok() {
                    return Ok(result);
                }
                pause(rounds);
                rounds = LONGEST_PAUSE.min(rounds * 2);
            }
            Step::Retry => {}
        }
    }
}

pub(super) fn frozen(word: u128) -> u128 {
    word | FROZEN
}

/// Freezes the word, if nobody has yet, and returns its final value.
pub(super) fn freeze(word: &AtomicU128) -> u128 {
    update(word, |seen| Step::Swap(frozen(seen), seen))
        .unwrap_or_else(|Frozen| word.load(Ordering::Acquire) & !FROZEN)
}
