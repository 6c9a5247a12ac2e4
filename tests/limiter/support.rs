//! Shorthand that the topics share.

use std::ops::Range;

use crate::harness::dice::Dice;

/// The seeds of a property test. `KEYPACE_SEED` picks one; `KEYPACE_EFFORT` multiplies their number.
pub(crate) fn seeds(count: u64) -> Range<u64> {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    match setting("KEYPACE_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..count * setting("KEYPACE_EFFORT").unwrap_or(1),
    }
}

/// Runs `case` for each seed, and names the seed if it fails.
pub(crate) fn for_each_seed(count: u64, mut case: impl FnMut(u64)) {
    for seed in seeds(count) {
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| case(seed)));
        assert!(result.is_ok(), "to repeat this failure, set KEYPACE_SEED={seed}");
    }
}

pub(crate) fn dice(seed: u64, length: usize) -> Dice {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    Dice::new(bytes)
}
