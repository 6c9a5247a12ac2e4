//! Each algorithm's arithmetic, at the places where rate limiters are known to go wrong.

use std::time::Duration;

use keypace::Outcome::{After, Never, Now, RetryIn};
use keypace::{Algorithm, Decision, FakeClock, Keyless, Outcome, Rule};

use crate::support::*;

/// Rows of time, cost and outcome.
#[track_caller]
fn check(rule: &str, rows: &[(Duration, u64, Outcome)]) {
    let (limiter, clock) = limiter(rule);
    for &(time, cost, outcome) in rows {
        clock.set(time);
        assert_eq!(limiter.allow_n(KEY, cost).outcome(), outcome, "{rule}: {cost} at {time:?}");
    }
}

#[test]
fn an_idle_bucket_holds_its_burst_and_no_more() {
    let (limiter, clock) = limiter("5/s");
    spend(&limiter, 5);
    clock.advance(secs(2));
    assert_eq!(admitted(6, |_| limiter.allow(KEY)), 5);
}

#[test]
fn a_rate_is_units_per_period() {
    let (limiter, clock) = limiter_under(Rule::from_rate(5.0, 5).unwrap());
    spend(&limiter, 5);
    clock.advance(secs(1));
    assert_eq!(left(&limiter), 5);
}

#[test]
fn frequent_calls_lose_no_fraction_of_the_refill() {
    let (limiter, clock) = limiter("3/s");
    spend(&limiter, 3);
    let call = |_| {
        clock.advance(millis(100));
        limiter.allow(KEY)
    };
    assert_eq!(admitted(100, call), 30);
}

#[test]
fn a_cost_above_the_capacity_is_never_allowed_and_takes_nothing() {
    for rule in each_algorithm(10, secs(86_400)) {
        let (limiter, _) = limiter_under(rule);
        spend(&limiter, 5);
        for cost in [11, 100, 200_000_000, u64::MAX / 2 + 1, u64::MAX] {
            let decision = limiter.allow_n(KEY, cost);
            assert_eq!((decision.outcome(), decision.retry_after()), (Never, None), "{rule}");
            assert_eq!((decision.remaining(), left(&limiter)), (5, 5), "{rule}");
        }
    }
    check("3 per 2 s", &[(secs(0), 4, Never)]);
    check("1/day", &[(secs(0), 200_000_000, Never), (secs(0), 1, Now)]);
}

#[test]
fn denials_do_not_put_off_the_next_admission() {
    for rule in each_algorithm(2, secs(10)) {
        let (limiter, clock) = limiter_under(rule);
        spend(&limiter, 2);
        let due = limiter.allow(KEY).retry_after().unwrap();
        for step in 0..1_000 {
            clock.set(due * step / 1_000);
            assert_eq!(limiter.allow(KEY).retry_after(), Some(due - clock.elapsed()), "{rule}");
        }
        clock.set(due);
        spend(&limiter, 1);
    }
}

#[test]
fn limit_zero_blocks_every_positive_cost() {
    for rule in each_algorithm(0, secs(60)) {
        let (limiter, _) = limiter_under(rule);
        assert_eq!(limiter.allow(KEY).outcome(), Never, "{rule}");
        assert_eq!(limiter.allow_n(KEY, 0).outcome(), Now, "{rule}");
        assert!(limiter.is_empty(), "{rule}");
    }
}

#[test]
fn limit_one_allows_one() {
    for rule in each_algorithm(1, secs(10)) {
        let (limiter, _) = limiter_under(rule);
        assert_eq!([(); 2].map(|()| limiter.allow(KEY).is_allowed()), [true, false], "{rule}");
    }
}

#[test]
fn a_sliding_counter_waits_only_until_enough_has_faded() {
    let rows = [
        (secs(0), 60, Now),
        (secs(72), 12, Now),
        (secs(72), 1, RetryIn(TICK)),
        (secs(72), 2, RetryIn(secs(1) + TICK)),
    ];
    check("sliding-counter 60/min", &rows);
}

#[test]
fn a_log_waits_for_its_oldest_entry() {
    let rows = [(secs(0), 1, Now), (secs(10), 1, Now), (secs(20), 1, RetryIn(secs(40)))];
    check("sliding-log 2/min", &rows);
}

#[test]
fn a_fixed_window_waits_for_its_end() {
    let rows = [(secs(0), 2, Now), (secs(19), 1, RetryIn(secs(1))), (secs(20), 2, Now)];
    check("fixed-window 2 per 20 s", &rows);
}

#[test]
fn a_queue_spaces_turns_by_cost_and_counts_the_one_being_served() {
    let rows = [
        (secs(0), 2, Now),
        (secs(0), 1, After(secs(2))),
        (secs(0), 1, RetryIn(secs(1))),
        (secs(1), 1, After(secs(2))),
    ];
    check("leaky-queue 1/s burst 3", &rows);
}

#[test]
fn a_log_never_admits_more_than_its_limit_in_any_period() {
    for_each_seed(20, |seed| {
        let (limiter, clock) = limiter("sliding-log 50/s");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut units = Vec::new();
        for _ in 0..2_000 {
            clock.advance(millis(random.u64(0..40)));
            let cost = random.usize(1..5);
            if limiter.allow_n(KEY, cost as u64).is_allowed() {
                units.extend(std::iter::repeat_n(clock.elapsed(), cost));
            }
        }
        let tightest = units.windows(51).map(|run| run[50] - run[0]).min();
        assert_eq!(tightest, Some(secs(1)));
    });
}

/// A log of `entries` calls a nanosecond apart, under a limit of as many an hour.
fn full_log(entries: u64) -> (Fake, FakeClock) {
    let (limiter, clock) = limiter_under(Rule::new(Algorithm::SlidingLog, entries, HOUR).unwrap());
    let call = |call| {
        clock.set(Duration::from_nanos(call));
        limiter.allow(KEY)
    };
    assert_eq!(admitted(entries + 10, call), entries);
    (limiter, clock)
}

#[test]
fn a_log_is_exact_past_a_million_live_entries() {
    let (limiter, clock) = full_log(1_100_000);
    for cost in [1, 2, 524_288, 1_048_577, 1_100_000] {
        let expiry = HOUR + Duration::from_nanos(cost - 1);
        assert_eq!(limiter.peek(KEY, cost).retry_after(), Some(expiry - clock.elapsed()));
    }
    clock.set(HOUR + Duration::from_nanos(599_999));
    assert_eq!(left(&limiter), 600_000);
}

#[test]
fn a_log_past_its_largest_ring_errs_only_towards_denial() {
    let (limiter, clock) = full_log(2_200_000);
    for expired in [1, 2, 3, 1_000_001, 2_000_001, 2_200_000] {
        clock.set(HOUR + Duration::from_nanos(expired - 1));
        assert!((expired - 1..=expired).contains(&left(&limiter)), "{expired}");
    }
}

#[test]
fn calendar_months_turn_at_midnight_on_the_first() {
    // From `date -u -d DATE +%s`.
    let months = [
        (0, 31),
        (949_363_200, 29),   // February 2000
        (1_675_209_600, 28), // February 2023
        (1_706_745_600, 29), // February 2024
        (1_711_929_600, 30), // April 2024
        (1_733_011_200, 31), // December 2024
        (4_105_123_200, 28), // February 2100
    ];
    for (start, days) in months {
        let (start, length) = (secs(start), secs(days * 86_400));
        let rows = [
            (start, 3, Now),
            (start, 1, RetryIn(length)),
            (start + length - TICK, 1, RetryIn(TICK)),
            (start + length, 3, Now),
        ];
        check("fixed-window 3/month", &rows);
    }
}

#[test]
fn a_batch_decides_each_key_in_order() {
    let limiter = builder::<String>(rule("2/min")).build();
    let decisions = limiter.allow_batch(["a", "b", "a", "a", "b"]);
    let allowed: Vec<_> = decisions.iter().map(Decision::is_allowed).collect();
    assert_eq!(allowed, [true, true, true, false, true]);
    assert_eq!(limiter.allow_batch::<str, _>([]), []);
}

#[test]
fn clones_share_their_state() {
    let (limiter, _) = limiter("1/min");
    spend(&limiter.clone(), 1);
    assert_eq!(left(&limiter), 0);

    let keyless = Keyless::with_clock(rule("1/min"), FakeClock::new());
    assert!(keyless.clone().allow().is_allowed());
    assert!(!keyless.peek(1).is_allowed());
}

#[test]
fn a_decision_reads_the_same_through_each_accessor() {
    let rows = [
        (Now, true, None, secs(0)),
        (After(secs(2)), true, None, secs(2)),
        (RetryIn(secs(3)), false, Some(secs(3)), secs(0)),
        (Never, false, None, secs(0)),
    ];
    for (outcome, allowed, retry_after, delay) in rows {
        let decision = Decision::new(outcome, 4, secs(5));
        assert_eq!((decision.outcome(), decision.is_allowed()), (outcome, allowed));
        assert_eq!((decision.retry_after(), decision.delay()), (retry_after, delay));
        assert_eq!((decision.remaining(), decision.reset_after()), (4, secs(5)));
        assert_eq!(decision.refused_by(), (!allowed).then_some(0));
        let denial = decision.into_result().err().map(|denied| denied.decision());
        assert_eq!(denial, (!allowed).then_some(decision));
    }
    let message =
        |outcome| Decision::new(outcome, 0, secs(0)).into_result().unwrap_err().to_string();
    assert!(message(RetryIn(secs(3))).contains("retry in 3s"));
    assert!(message(Never).contains("never"));
}
