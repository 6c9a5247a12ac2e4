//! Real threads, racing for a known total.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use keypace::{Algorithm, FakeClock, Keyless, Limiter, Rule};

use crate::support::*;

fn total(threads: usize, work: impl Fn(usize) -> u64 + Sync) -> u64 {
    on_threads(threads, work).iter().sum()
}

/// The total of four threads' `work`, while a fifth calls `meddle` over and over.
fn total_despite(meddle: impl Fn(u64) + Sync, work: impl Fn(usize) -> u64 + Sync) -> u64 {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| (0..).take_while(|_| !done.load(Relaxed)).for_each(&meddle));
        let total = scope.spawn(|| total(4, &work)).join();
        done.store(true, Relaxed);
        total.unwrap()
    })
}

#[test]
fn eight_threads_on_one_key_admit_exactly_the_limit() {
    for rule in each_algorithm(20_000, HOUR) {
        let (limiter, _) = limiter_under(rule);
        assert_eq!(total(8, |_| admitted(4_000, |_| limiter.allow(KEY))), 20_000, "{rule}");
        let keyless = Keyless::with_clock(rule, FakeClock::new());
        assert_eq!(total(8, |_| admitted(4_000, |_| keyless.allow())), 20_000, "{rule}");
    }
}

#[test]
fn losing_a_race_never_denies_and_no_two_calls_see_the_same_count() {
    for rule in each_algorithm(24_000, HOUR) {
        let (limiter, _) = limiter_under(rule);
        let take = |_| limiter.allow(KEY).into_result().unwrap().remaining();
        let mut seen = on_threads(8, |_| (0..3_000).map(take).collect::<Vec<_>>()).concat();
        seen.sort_unstable();
        assert!(seen.into_iter().eq(0..24_000), "{rule}");
    }
}

#[test]
fn a_rate_above_one_a_nanosecond_denies_nothing() {
    let limiter: Limiter<u64> = Limiter::new(rule("1_000_000_001/s"));
    assert_eq!(total(2, |_| admitted(1_000_000, |_| limiter.allow(KEY))), 2_000_000);
}

#[test]
fn threads_that_race_to_add_a_key_share_one_allowance() {
    for rule in each_algorithm(2, HOUR) {
        let limiter = builder::<u64>(rule).max_keys(8_000).build();
        let keys: Vec<_> = (0..4_000).collect();
        let work = |thread| match thread % 2 {
            0 => admitted(4_000, |key| limiter.allow(&key)),
            _ => limiter.allow_batch(&keys).iter().filter(|d| d.is_allowed()).count() as u64,
        };
        assert_eq!((total(4, work), limiter.len()), (8_000, 4_000), "{rule}");
    }
}

#[test]
fn eviction_under_traffic_neither_loses_use_nor_doubles_an_allowance() {
    for rule in each_algorithm(3, secs(1)) {
        let limiter = builder::<u64>(rule).max_keys(1_000).build();
        let evict = |_| _ = limiter.evict_idle(Duration::ZERO);
        for _ in 0..10 {
            // Every key is idle just as the threads come for it.
            limiter.clock().advance(secs(2));
            let work = |_| admitted(300, |key| limiter.allow(&key));
            assert_eq!(total_despite(evict, work), 900, "{rule}");
        }
    }
}

#[test]
fn rule_changes_under_traffic_keep_the_count() {
    let rules = each_algorithm(10_000, HOUR);
    let (limiter, keyless) =
        (limiter_under(rules[0]).0, Keyless::with_clock(rules[0], FakeClock::new()));
    let change = |change: u64| {
        limiter.set_rule(rules[change as usize % 6]);
        keyless.set_rule(rules[change as usize % 6]);
    };
    assert_eq!(
        total_despite(change, |_| admitted(8_000, |call| limiter.allow(&(call % 2)))),
        20_000
    );
    assert_eq!(total_despite(change, |_| admitted(4_000, |_| keyless.allow())), 10_000);
}

#[test]
fn refunds_and_charges_under_traffic_add_up() {
    // A queue takes back only its last turn.
    for rule in each_algorithm(1_000_000, HOUR)
        .into_iter()
        .filter(|r| r.algorithm() != Algorithm::LeakyQueue)
    {
        let (limiter, _) = limiter_under(rule);
        let settle = |call: u64| {
            limiter.reserve(KEY, 2).unwrap().settle(call % 4);
            call % 4
        };
        let kept = total(4, |_| (0..300).map(settle).sum());
        assert_eq!(left(&limiter), 1_000_000 - kept, "{rule}");
    }
}

#[test]
fn each_reset_grants_at_most_one_more_allowance() {
    for rule in each_algorithm(5, HOUR) {
        let ((limiter, _), resets) = (limiter_under(rule), AtomicU64::new(0));
        let work = |thread| {
            admitted(3_000, |call| {
                if thread == 0 && call % 30 == 0 {
                    limiter.reset(KEY);
                    resets.fetch_add(1, Relaxed);
                }
                limiter.allow(KEY)
            })
        };
        let (allowed, resets) = (total(4, work), resets.load(Relaxed));
        assert!((5 * resets..=5 * (resets + 1)).contains(&allowed), "{rule}: {allowed}");
    }
}

#[test]
fn a_log_that_grows_and_wraps_under_threads_stays_within_its_limit() {
    let rule = Rule::new(Algorithm::SlidingLog, 100, millis(1)).unwrap();
    let (limiter, clock) = limiter_under(rule);
    // For each admission, readings from before and after it.
    let call = |call: u64| {
        clock.advance(Duration::from_micros(if call % 5_000 < 4_000 { 4 } else { 300 }));
        let before = clock.elapsed();
        limiter.allow(KEY).is_allowed().then(|| (before, clock.elapsed()))
    };
    let mut spans = on_threads(4, |_| (0..20_000).filter_map(call).collect::<Vec<_>>()).concat();
    spans.sort_unstable();
    assert!(spans.len() > 20_000);
    for (first, &(start, _)) in spans.iter().enumerate() {
        let began_within = spans[first..].iter().take_while(|span| span.0 < start + millis(1));
        assert!(began_within.filter(|span| span.1 < start + millis(1)).count() <= 100);
    }
}
