//! What a caller does after losing a race.
//!
//! It steps aside, so that the winner keeps the cache line for a run of calls. It waits for nobody. A
//! stray loss costs next to nothing; only a thread that keeps losing pauses for longer.

use std::cell::Cell;
use std::time::{Duration, Instant};

const SHORTEST: Duration = Duration::from_nanos(125);
const LONGEST: Duration = Duration::from_micros(8);
/// A loss within this many pauses of the last one doubles the pause. A later one starts over.
const SOON: u32 = 16;

thread_local! {
    /// When this thread's last pause ended, and how long it was.
    static LAST: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

#[cold]
#[inline(never)]
pub(super) fn step_aside() {
    if cfg!(keypace_loom) {
        return;
    }
    let now = Instant::now();
    let length = match LAST.get() {
        // Most likely the same call, which has waited enough. Now it is the other side's turn.
        Some((ended, length)) if now.duration_since(ended) < length / 8 => return,
        Some((ended, length)) if now.duration_since(ended) < length * SOON => {
            LONGEST.min(length * 2)
        }
        _ => SHORTEST,
    };
    LAST.set(Some((now + length, length)));
    while now.elapsed() < length {
        std::hint::spin_loop();
    }
}
