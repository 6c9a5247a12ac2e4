//! Shorthand that the topics share.

use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use keypace::{Algorithm, Builder, Decision, FakeClock, Key, Limiter, Rule};

use crate::harness::dice::Dice;

pub(crate) type Fake<K = u64> = Limiter<K, FakeClock>;

pub(crate) const TICK: Duration = Duration::from_nanos(1);
pub(crate) const HOUR: Duration = secs(3_600);
pub(crate) const KEY: &u64 = &7;

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub(crate) fn rule(text: &str) -> Rule {
    text.parse().unwrap_or_else(|error| panic!("{text:?}: {error}"))
}

/// The same limit under each algorithm.
pub(crate) fn each_algorithm(limit: u64, period: Duration) -> [Rule; 6] {
    Algorithm::ALL.map(|algorithm| Rule::new(algorithm, limit, period).unwrap())
}

pub(crate) fn builder<K: Key>(rule: Rule) -> Builder<K, FakeClock> {
    Limiter::builder(rule).clock(FakeClock::new())
}

pub(crate) fn limiter_under(rule: Rule) -> (Fake, FakeClock) {
    let limiter = builder(rule).build();
    let clock = limiter.clock().clone();
    (limiter, clock)
}

pub(crate) fn limiter(text: &str) -> (Fake, FakeClock) {
    limiter_under(rule(text))
}

/// Limiters that share one clock.
pub(crate) fn limiters<const N: usize>(rules: [Rule; N]) -> ([Fake; N], FakeClock) {
    let clock = FakeClock::new();
    (rules.map(|rule| Limiter::builder(rule).clock(clock.clone()).build()), clock)
}

pub(crate) fn left(limiter: &Fake) -> u64 {
    limiter.peek(KEY, 0).remaining()
}

/// Takes `cost` for [`KEY`], which must have room for it.
#[track_caller]
pub(crate) fn spend(limiter: &Fake, cost: u64) {
    let decision = limiter.allow_n(KEY, cost);
    assert!(decision.is_allowed(), "{}: {decision:?}", limiter.rule());
}

/// How many of `calls` numbered calls are allowed.
pub(crate) fn admitted(calls: u64, call: impl FnMut(u64) -> Decision) -> u64 {
    (0..calls).map(call).filter(Decision::is_allowed).count() as u64
}

/// Runs `work` on `count` numbered threads that start together.
pub(crate) fn on_threads<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (&std::sync::Barrier::new(count), &work);
    std::thread::scope(|scope| {
        let spawn = |thread| {
            scope.spawn(move || {
                start.wait();
                work(thread)
            })
        };
        let threads: Vec<_> = (0..count).map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

pub(crate) fn poll<F: Future + ?Sized>(future: &mut Pin<Box<F>>) -> Poll<F::Output> {
    future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
}

/// The seeds of a property test. `KEYPACE_SEED` picks one; `KEYPACE_EFFORT` multiplies their number.
fn seeds(count: u64) -> Range<u64> {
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
