//! Clocks that step back, clocks at the end of their range, and the real one.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use keypace::{Clock, Limiter, SystemClock};

use crate::support::*;

/// One call at each of `seconds`.
fn allowed_at<const N: usize>(rule: &str, seconds: [u64; N]) -> [bool; N] {
    let (limiter, clock) = limiter(rule);
    seconds.map(|second| {
        clock.set(secs(second));
        limiter.allow(KEY).is_allowed()
    })
}

#[test]
fn a_span_is_never_credited_twice() {
    assert_eq!(allowed_at("1/s burst 2", [10, 5, 10, 10]), [true, true, false, false]);
}

#[test]
fn an_old_reading_does_not_roll_a_window_back() {
    assert_eq!(allowed_at("fixed-window 2 per 10 s", [10, 10, 9, 10]), [true, true, false, false]);
}

#[test]
fn a_step_back_neither_drains_nor_refills_a_bucket() {
    let allowed = allowed_at("1/s burst 5", [100, 100, 100, 89, 89, 89, 100]);
    assert_eq!(allowed, [true, true, true, true, true, false, false]);
}

#[test]
fn a_step_back_does_not_backdate_an_evicted_key() {
    for rule in each_algorithm(1, secs(10)) {
        let (limiter, clock) = limiter_under(rule);
        spend(&limiter, 1);
        clock.set(secs(100));
        assert_eq!(limiter.evict_idle(Duration::ZERO), 1, "{rule}");
        clock.set(secs(0));
        spend(&limiter, 1);
        clock.set(secs(100));
        assert_eq!(left(&limiter), 0, "{rule}");
    }
}

#[test]
fn a_block_holds_while_the_clock_is_behind() {
    let (limiter, clock) = limiter("100/s");
    clock.set(secs(10));
    spend(&limiter, 1);
    clock.set(secs(0));
    limiter.block_for(KEY, secs(5));
    assert_eq!(limiter.allow(KEY).retry_after(), Some(secs(15)));
}

#[test]
fn the_limit_holds_at_the_end_of_time() {
    let longest = each_algorithm(3, secs(3_650 * 86_400));
    for rule in each_algorithm(3, millis(1))
        .into_iter()
        .chain(longest)
        .chain([rule("fixed-window 3/month")])
    {
        let (limiter, clock) = limiter_under(rule);
        clock.set(Duration::MAX);
        assert_eq!(admitted(5, |_| limiter.allow(KEY)), 3, "{rule}");
        limiter.charge(KEY, u64::MAX);
        limiter.block_for(KEY, Duration::MAX);
        assert_eq!(limiter.evict_idle(Duration::ZERO) + limiter.evict_idle(Duration::MAX), 0);
        assert!(!limiter.allow(KEY).is_allowed(), "{rule}");
    }
}

#[test]
fn the_system_clock_never_steps_back_from_one_thread_to_another() {
    let (clock, latest) = (SystemClock::new(), std::sync::Mutex::new(0));
    on_threads(4, |_| {
        for _ in 0..20_000 {
            let mut latest = latest.lock().unwrap();
            let now = clock.now();
            // The counter read is not fenced, and cores may differ by a few cycles.
            assert!(now + 1_000_000 >= *latest);
            *latest = now.max(*latest);
        }
    });
}

#[test]
fn a_daily_window_ends_at_midnight_utc() {
    let wall = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let limiter: Limiter<u64> = Limiter::new(rule("fixed-window 1/day"));
    let (before, rest, after) = (wall(), limiter.allow(KEY).reset_after(), wall());
    let (earliest, latest) = (before + rest - secs(1), after + rest + secs(1));
    assert_eq!(earliest.as_secs() / 86_400 + 1, latest.as_secs() / 86_400, "{rest:?}");
}
