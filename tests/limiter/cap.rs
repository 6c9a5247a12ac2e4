//! What happens to keys past `max_keys`.

use std::time::Duration;

use keypace::{Decision, Outcome, WhenFull};

use crate::support::*;

const SHARED_CELLS: u64 = 1_024;

#[test]
fn the_cap_never_evicts_a_limited_key() {
    for rule in each_algorithm(1, HOUR) {
        let limiter = builder::<char>(rule).max_keys(2).build();
        let allowed = ['a', 'b', 'c', 'a', 'b', 'c'].map(|key| limiter.allow(&key).is_allowed());
        assert_eq!(allowed, [true, true, true, false, false, false], "{rule}");
        assert_eq!(limiter.len(), 2);
    }
}

#[test]
fn keys_past_the_cap_share_a_fixed_number_of_allowances() {
    for rule in each_algorithm(2, HOUR) {
        let limiter = builder::<u64>(rule).max_keys(100).build();
        assert_eq!(admitted(30_000, |key| limiter.allow(&key)), 100 + 2 * SHARED_CELLS, "{rule}");
        let stats = limiter.stats();
        assert_eq!((stats.keys, stats.evicted, stats.overflowed), (100, 0, 29_900), "{rule}");
        assert_eq!(admitted(100, |key| limiter.allow(&key)), 100, "{rule}");
        assert_eq!(limiter.stats().overflowed, 29_900, "{rule}");
    }
}

#[test]
fn a_batch_overflows_like_single_calls() {
    let limiter = builder::<u64>(rule("1/h")).max_keys(1).build();
    let allowed = limiter.allow_batch(&[1, 2, 1, 2]).into_iter().map(|d| d.is_allowed());
    assert_eq!(allowed.collect::<Vec<_>>(), [true, true, false, false]);
}

#[test]
fn a_flood_from_one_coarse_key_crowds_out_only_itself() {
    let limiter = builder::<u64>(rule("3/h")).max_keys(10).coarse_key(|key| key >> 16).build();
    assert_eq!(admitted(20_000, |key| limiter.allow(&key)), 10 + 3);
    for subnet in 1..10 {
        assert_eq!(admitted(5, |host| limiter.allow(&(subnet << 16 | host))), 3);
    }
}

#[test]
fn coarse_keys_have_a_cap_too() {
    let limiter = builder::<u64>(rule("1/h")).max_keys(10).coarse_key(|&key| key).build();
    assert_eq!(admitted(30_000, |key| limiter.allow(&key)), 10 + 10 + SHARED_CELLS);
}

#[test]
fn keys_past_the_cap_can_all_be_denied() {
    let limiter = builder::<u64>(rule("2/h")).max_keys(1).when_full(WhenFull::Deny).build();
    spend(&limiter, 1);
    let outcomes = [0, 1, 3].map(|cost| limiter.allow_n(&8, cost).outcome());
    assert_eq!(outcomes, [Outcome::Now, Outcome::RetryIn(secs(1)), Outcome::Never]);
    assert!(!limiter.peek(&8, 1).is_allowed() && limiter.reserve(&8, 1).is_err());
    spend(&limiter, 1);
}

#[test]
fn keys_past_the_cap_can_all_be_allowed() {
    let limiter = builder::<u64>(rule("2/h")).max_keys(1).when_full(WhenFull::Allow).build();
    assert_eq!(admitted(10, |_| limiter.allow(KEY)), 2);
    assert_eq!(admitted(10, |_| limiter.allow(&8)), 10);
    assert_eq!(limiter.allow_n(&8, 3).outcome(), Outcome::Never);
    assert_eq!(limiter.len(), 1);
}

#[test]
fn idle_keys_make_room_at_the_cap() {
    for (rule, max_keys) in each_algorithm(1, secs(1)).into_iter().zip([1, 500, 4_000].repeat(2)) {
        let limiter = builder::<u64>(rule).max_keys(max_keys).when_full(WhenFull::Deny).build();
        let count = max_keys as u64;
        assert_eq!(admitted(count + 5, |key| limiter.allow(&key)), count, "{rule}");
        limiter.clock().advance(limiter.peek(&0, 0).reset_after());
        assert_eq!(admitted(count + 5, |key| limiter.allow(&!key)), count, "{rule}");
    }
}

#[test]
fn a_key_that_retries_gets_the_room_that_any_shard_has() {
    let limiter = builder::<u64>(rule("1/s")).max_keys(20_000).when_full(WhenFull::Deny).build();
    assert_eq!(admitted(20_000, |key| limiter.allow(&key)), 20_000);
    limiter.clock().advance(secs(1));
    // Each newcomer tries until it is let in.
    let gets_in = |key: &u64| (0..100).any(|_| limiter.allow(key).is_allowed());
    assert_eq!((20_000..40_000).filter(gets_in).count(), 20_000);
}

#[test]
fn a_key_gains_at_most_one_allowance_by_getting_its_own_cell() {
    let limiter = builder::<u64>(rule("3/h")).max_keys(1).build();
    limiter.charge(&1, 1);
    let past_the_cap = admitted(10, |_| limiter.allow(KEY));
    limiter.reset(&1);
    assert_eq!((past_the_cap, admitted(10, |_| limiter.allow(KEY))), (3, 3));
}

/// With no room at all, and with room for one coarse key.
fn sharing(rule: keypace::Rule) -> [Fake; 2] {
    let coarse = builder::<u64>(rule).max_keys(1).coarse_key(|_| ()).build();
    coarse.block_for(&0, 1_000 * HOUR);
    [builder(rule).max_keys(0).build(), coarse]
}

#[test]
fn reset_never_clears_a_shared_cell() {
    for limiter in sharing(rule("3/h")) {
        spend(&limiter, 3);
        limiter.reset(KEY);
        assert_eq!(left(&limiter), 0);
    }
}

#[test]
fn a_shared_cell_takes_refunds_charges_blocks_and_rule_changes() {
    for limiter in each_algorithm(10, HOUR).into_iter().flat_map(sharing) {
        limiter.reserve(KEY, 6).unwrap().settle(2);
        limiter.charge(KEY, 1);
        assert_eq!(left(&limiter), 7, "{}", limiter.rule());
        limiter.set_rule(rule("sliding-log 5/day"));
        assert_eq!(left(&limiter), 2);
        limiter.block_for(KEY, secs(5));
        assert_eq!(limiter.allow(KEY).retry_after(), Some(secs(5)));
    }
}

#[test]
fn a_refund_from_a_shared_cell_never_reaches_the_keys_own() {
    let limiter = builder::<u64>(rule("3/h")).max_keys(1).build();
    limiter.charge(&1, 1);
    let shared = limiter.reserve(KEY, 2).unwrap();
    limiter.reset(&1);
    spend(&limiter, 3);
    shared.refund();
    assert_eq!(left(&limiter), 0);
}

#[test]
fn the_cap_holds_under_concurrent_inserts() {
    let limiter = builder::<u64>(rule("1/h")).max_keys(5_000).when_full(WhenFull::Deny).build();
    let counts = on_threads(8, |thread| {
        admitted(3_000, |key| {
            assert!(limiter.len() <= 5_000);
            limiter.allow(&(key * 8 + thread as u64))
        })
    });
    assert_eq!((counts.iter().sum::<u64>(), limiter.len()), (5_000, 5_000));
}

#[test]
fn a_waiter_at_the_cap_gets_in_on_time_after_the_clock_stepped_back() {
    let limiter = builder::<u64>(rule("1/s")).max_keys(1).when_full(WhenFull::Deny).build();
    limiter.clock().set(secs(10));
    spend(&limiter, 1);
    limiter.clock().set(secs(5));
    limiter.wait(&8, 1).unwrap();
    assert_eq!(keypace::Clock::now(limiter.clock()), 11_000_000_000);
}

#[test]
fn wild_sizes_are_harmless() {
    for (max_keys, expected_keys) in [(usize::MAX, 0), (usize::MAX, usize::MAX), (3, usize::MAX)] {
        let limiter = builder(rule("1/h")).max_keys(max_keys).expected_keys(expected_keys).build();
        let allowed = [(); 2].map(|()| limiter.allow(KEY));
        assert_eq!(allowed.each_ref().map(Decision::is_allowed), [true, false]);
        assert_eq!(limiter.evict_idle(Duration::MAX), 0);
    }
}
