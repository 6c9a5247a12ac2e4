//! Replays test vectors from a JSON Lines file, whose path is the only argument:
//! `cargo test --test vectors -- FILE`. It is not part of a plain `cargo test`.

use std::time::Duration;

use keypace::{FakeClock, Limiter, Outcome, Rule};
use serde::Deserialize;

/// One key on a clock that starts at 0.
#[derive(Deserialize)]
struct Case {
    source: String,
    algorithm: String,
    limit: u64,
    period_ns: u64,
    burst: Option<u64>,
    steps: Vec<Step>,
}

/// Sets the clock and calls `allow_n`. Only the fields that are present are checked.
#[derive(Debug, Deserialize)]
struct Step {
    at_ns: u64,
    cost: u64,
    allowed: Option<bool>,
    remaining: Option<u64>,
    delay_ns: Option<u64>,
    retry_after_ns: Option<u64>,
    never: Option<bool>,
}

fn agrees<T: PartialEq>(expected: Option<T>, actual: T) -> bool {
    expected.is_none_or(|expected| expected == actual)
}

fn replay(case: &Case) -> Result<(), Box<dyn std::error::Error>> {
    let rule =
        Rule::new(case.algorithm.parse()?, case.limit, Duration::from_nanos(case.period_ns))?;
    let rule = case.burst.map_or(Ok(rule), |burst| rule.with_burst(burst))?;
    let clock = FakeClock::new();
    let limiter: Limiter<u64, _> = Limiter::builder(rule).clock(clock.clone()).build();
    for step in &case.steps {
        clock.set(Duration::from_nanos(step.at_ns));
        let decision = limiter.allow_n(&7, step.cost);
        let right = agrees(step.allowed, decision.is_allowed())
            && agrees(step.remaining, decision.remaining())
            && agrees(step.delay_ns.map(Duration::from_nanos), decision.delay())
            && agrees(
                step.retry_after_ns.map(Duration::from_nanos),
                decision.retry_after().unwrap_or_default(),
            )
            && agrees(step.never, decision.outcome() == Outcome::Never);
        if !right {
            return Err(format!("{rule}: {step:?} gave {decision:?}").into());
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("usage: cargo test --test vectors -- FILE")?;
    let (mut passed, mut failed) = (0, 0);
    for line in std::fs::read_to_string(path)?.lines() {
        let case: Case = serde_json::from_str(line)?;
        match replay(&case) {
            Ok(()) => passed += 1,
            Err(error) => {
                failed += 1;
                eprintln!("{}: {error}", case.source);
            }
        }
    }
    println!("vectors: {passed} passed, {failed} failed");
    if failed == 0 && passed > 0 { Ok(()) } else { Err("not every vector passed".into()) }
}
