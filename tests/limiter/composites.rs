//! Several limits, all or nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use keypace::Outcome::{After, Never, Now, RetryIn};
use keypace::{Claims, Composite, Decision, Denied, FakeClock, Keyless, RateLimiter, Reservation};

use crate::support::*;

type Part = Arc<dyn RateLimiter<u64>>;

#[test]
fn denied_calls_do_not_drain_a_shared_limit() {
    let ([group, route], _) = limiters(["10/min", "3/min"].map(rule));
    let both = Composite::of([group.clone(), route]);
    assert_eq!((admitted(10, |_| both.allow(KEY)), left(&group)), (3, 7));
}

#[test]
fn a_queue_in_a_chain_does_not_charge_the_others_twice() {
    let (parts, _) = limiters(["10/min", "leaky-queue 1/s burst 5"].map(rule));
    let both = Composite::of(parts);
    assert_eq!([(); 2].map(|()| both.allow(KEY).outcome()), [Now, After(secs(1))]);
    assert_eq!(left(&both.parts()[0]), 8);
}

#[test]
fn each_rule_counts_for_itself() {
    let both = Composite::of(limiters(["2/min", "5/h"].map(rule)).0);
    assert_eq!(admitted(2, |_| both.allow(KEY)), 2);
    assert_eq!(both.parts().iter().map(left).collect::<Vec<_>>(), [0, 3]);
}

#[test]
fn the_decision_has_the_longest_wait_and_names_its_limit() {
    let all = Composite::of(limiters(["2/s", "sliding-log 3/h", "2/min", "9/day"].map(rule)).0);
    assert_eq!(all.allow_n(KEY, 2).refused_by(), None);
    let report = all.allow_report(KEY, 2);
    assert_eq!(report, all.peek_report(KEY, 2));
    assert_eq!(
        (report.decision().outcome(), report.decision().refused_by()),
        (RetryIn(HOUR), Some(1))
    );
    let own: Vec<_> =
        report.parts().iter().map(|part| (part.outcome(), part.remaining())).collect();
    assert_eq!(own, [(RetryIn(secs(1)), 0), (RetryIn(HOUR), 1), (RetryIn(secs(60)), 0), (Now, 7)]);
    let never = all.allow_n(KEY, 3);
    assert_eq!((never.outcome(), never.refused_by()), (Never, Some(0)));
}

#[test]
fn claims_span_keys_key_types_and_costs() {
    let (users, (tenants, _)) = (builder::<String>(rule("5/min")).build(), limiter("9_000/day"));
    let global = Keyless::with_clock(rule("100/s"), FakeClock::new());
    let claims =
        Claims::new().and(&users, "alice", 1).and(&tenants, KEY, 4_000).and(&global, &(), 1);
    let remaining =
        || claims.peek_report().parts().iter().map(Decision::remaining).collect::<Vec<_>>();
    assert!(claims.peek().is_allowed());
    assert_eq!(admitted(5, |_| claims.allow()), 2);
    assert_eq!(
        (claims.allow_report().decision().refused_by(), remaining()),
        (Some(1), vec![3, 1_000, 98])
    );

    tenants.reset(KEY);
    let (_, held) = claims.reserve().unwrap();
    held.into_iter()
        .zip([1, 6_000, 0])
        .for_each(|(reservation, actual)| reservation.settle(actual));
    assert_eq!(remaining(), [2, 3_000, 98]);
    assert!(claims.reserve().is_err());
}

#[test]
fn a_composite_can_be_part_of_another() {
    let (parts, _) = limiters(["9/h", "sliding-log 6/h", "fixed-window 8/h"].map(rule));
    let [a, b, c] = parts.clone();
    let outer = Composite::of([Arc::new(a) as Part, Arc::new(Composite::of([b, c]))]);
    outer.reserve(KEY, 5).unwrap().settle(2);
    outer.charge(KEY, 1);
    assert_eq!(outer.peek(KEY, 4).refused_by(), Some(1));
    assert_eq!(admitted(9, |_| outer.allow(KEY)), 3);
    assert_eq!(parts.each_ref().map(left), [3, 0, 2]);
    outer.reset(KEY);
    assert_eq!(parts.each_ref().map(left), [9, 6, 8]);
}

#[test]
fn a_limiter_named_twice_is_charged_twice_or_refused_whole() {
    for rule in each_algorithm(5, HOUR) {
        let (limiter, _) = limiter_under(rule);
        let twice = Composite::of([limiter.clone(), limiter.clone()]);
        twice.reserve(KEY, 2).unwrap().refund();
        assert_eq!((admitted(4, |_| twice.allow(KEY)), left(&limiter)), (2, 1), "{rule}");
    }
}

#[test]
fn no_limits_allow_everything() {
    assert_eq!(Composite::<Fake>::of([]).allow_n(KEY, u64::MAX).outcome(), Now);
    assert_eq!(
        Composite::<Fake>::of([]).wait(KEY, 1).map(|decision| decision.decision().outcome()),
        Ok(Now)
    );
    assert_eq!(Claims::new().allow().outcome(), Now);
}

#[test]
fn many_limits_are_still_all_or_nothing() {
    let rules = [9, 8, 3, 7].into_iter().flat_map(|limit| each_algorithm(limit, HOUR));
    let all = Composite::of(rules.map(|rule| limiter_under(rule).0));
    assert_eq!(admitted(9, |_| all.allow(KEY)), 3);
    assert!(all.parts().iter().all(|part| left(part) == part.rule().limit() - 3));
}

/// A user's own limiter, which counts how often it is asked to reserve.
#[derive(Default)]
struct Watched {
    /// Refuses to reserve what it let a peek have, like a limiter that lost a race.
    fickle: bool,
    reserves: AtomicU64,
}

impl RateLimiter<u64> for Watched {
    fn peek(&self, _key: &u64, _cost: u64) -> Decision {
        Decision::new(Now, u64::MAX, secs(0))
    }

    fn reserve(&self, _key: &u64, _cost: u64) -> Result<Reservation, Denied> {
        self.reserves.fetch_add(1, Relaxed);
        let outcome = if self.fickle { RetryIn(secs(1)) } else { Now };
        Ok(Reservation::new(Decision::new(outcome, 0, secs(0)).into_result()?, |_| {}))
    }

    fn charge(&self, _key: &u64, _cost: u64) {}

    fn reset(&self, _key: &u64) {}
}

#[test]
fn a_lost_race_gives_back_all_that_was_taken() {
    let (parts, _) = limiters(each_algorithm(5, HOUR));
    let fickle: Part = Arc::new(Watched { fickle: true, ..Watched::default() });
    // Nested with a queue, it is taken from last.
    let last = Composite::of([fickle, Arc::new(limiter("leaky-queue 5/h").0)]);
    let all = parts.clone().map(|part| Arc::new(part) as Part);
    let all = Composite::of(all.into_iter().chain([Arc::new(last) as Part]));
    let denial = all.allow_n(KEY, 2);
    assert_eq!((denial.outcome(), denial.refused_by()), (RetryIn(secs(1)), Some(6)));
    assert!(all.reserve(KEY, 2).is_err());
    assert!(parts.iter().all(|part| part.len() == 1 && left(part) == 5));
}

#[test]
fn a_caller_refused_by_its_own_limit_never_touches_a_shared_one() {
    for rule in each_algorithm(1, HOUR) {
        let (own, shared) = (limiter_under(rule).0, Watched::default());
        spend(&own, 1);
        assert!(!Claims::new().and(&own, KEY, 1).and(&shared, KEY, 1).allow().is_allowed());
        assert!(!Claims::new().and(&shared, KEY, 1).and(&own, KEY, 1).allow().is_allowed());
        assert_eq!(shared.reserves.into_inner(), 0, "{rule}");
    }
}

#[test]
fn a_key_refused_a_million_times_never_causes_anothers_denial() {
    let (own, shared) = (limiter("1/h").0, Keyless::with_clock(rule("1/h"), FakeClock::new()));
    spend(&own, 1);
    let claims = |key| Claims::new().and(&shared, &(), 1).and(&own, key, 1);
    // The shared limit has one unit, so taking it even for a moment would deny the other key.
    on_threads(2, |thread| match thread {
        0 => assert_eq!(admitted(1_000_000, |_| claims(KEY).allow()), 0),
        _ => (0..200_000).for_each(|_| {
            claims(&8).reserve().unwrap().1.into_iter().for_each(Reservation::refund)
        }),
    });
    assert_eq!(shared.peek(0).remaining(), 1);
}

#[test]
fn opposite_orders_charge_exactly_for_the_calls_allowed() {
    for [wide, narrow] in
        each_algorithm(900, HOUR).into_iter().zip(each_algorithm(600, HOUR)).map(<[_; 2]>::from)
    {
        // Of two queues, the first may lose a turn.
        let wide =
            if wide.algorithm() == keypace::Algorithm::LeakyQueue { rule("900/h") } else { wide };
        let ([a, b], _) = limiters([wide, narrow]);
        let orders = [[a.clone(), b.clone()], [b.clone(), a.clone()]].map(Composite::of);
        let allowed: u64 =
            on_threads(4, |thread| admitted(400, |_| orders[thread % 2].allow(KEY))).iter().sum();
        assert_eq!((allowed, left(&a), left(&b)), (600, 300, 0), "{narrow}");
    }
}
