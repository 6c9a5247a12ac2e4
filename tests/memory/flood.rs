//! Far more distinct keys than the cap.

use std::time::Duration;

use keypace::Algorithm;

use crate::counting::Heap;
use crate::{HOUR, assert_flat, capped, fill, hourly};

const LIMIT: u64 = 5;
const SHARED_CELLS: usize = 1_024;
const WAVES: u64 = 100;
/// Keys that were there before the flood, which is numbered from above them.
const REGULARS: u64 = 50;

/// The flood lasts 100 s, too short for a unit to come back.
fn flood(algorithm: Algorithm, keys: u64, cap: usize) {
    let (heap, rule) = (Heap::watch(), hourly(algorithm, LIMIT));
    let (flooded, calm) = (capped(rule, cap), capped(rule, cap));
    for limiter in [&flooded, &calm] {
        fill(limiter, (0..REGULARS).chain([0; LIMIT as usize]));
    }
    let (mut admitted, mut sizes) = (0, Vec::with_capacity(WAVES as usize));
    for wave in 0..WAVES {
        admitted += fill(&flooded, (0..keys / WAVES).map(|key| (wave + 1) << 32 | key));
        for limiter in [&flooded, &calm] {
            limiter.clock().advance(Duration::from_secs(1));
        }
        assert!(!flooded.allow(&0).is_allowed());
        for key in (0..REGULARS).filter(|key| wave % (key + 1) == 0) {
            assert_eq!(flooded.allow(&key), calm.allow(&key), "{rule}: key {key}");
        }
        sizes.push(heap.grown());
    }
    assert_eq!(admitted, cap - REGULARS as usize + SHARED_CELLS * LIMIT as usize, "{rule}");
    assert_eq!(flooded.len(), cap);
    assert_flat(&sizes, 0, algorithm);
}

/// The same flood, but slow enough that its keys go idle and others take their place.
fn churn(algorithm: Algorithm, keys: u64, cap: usize) {
    let (heap, limiter) = (Heap::watch(), capped(hourly(algorithm, LIMIT), cap));
    limiter.block_for(&0, 1_000 * HOUR);
    let wave = |wave: u64| {
        fill(&limiter, (0..keys / WAVES).map(|key| (wave + 1) << 32 | key));
        limiter.clock().advance(HOUR / 2);
        assert!(limiter.len() <= cap && !limiter.allow(&0).is_allowed());
        heap.grown()
    };
    assert_flat(&(0..WAVES).map(wave).collect::<Vec<_>>(), cap + SHARED_CELLS, algorithm);
    assert!(limiter.stats().evicted > 20 * cap as u64, "{algorithm}: {:?}", limiter.stats());
}

#[test]
fn a_flood_changes_nothing_for_tracked_keys_and_takes_flat_memory() {
    for algorithm in Algorithm::ALL {
        flood(algorithm, 100_000, 500);
        churn(algorithm, 100_000, 500);
    }
}

#[test]
#[ignore = "slow unless optimised: cargo test --release --test memory -- --ignored twenty_million"]
fn twenty_million_keys_against_a_cap_of_a_hundred_thousand() {
    for algorithm in [Algorithm::TokenBucket, Algorithm::SlidingLog] {
        flood(algorithm, 20_000_000, 100_000);
        churn(algorithm, 20_000_000, 100_000);
    }
}
