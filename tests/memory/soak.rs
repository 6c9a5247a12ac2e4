//! Churn, rule changes and refunds on real threads and the real clock, for a long time.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use keypace::{Algorithm, Claims, Keyless, Limiter, Rule};

use crate::counting::Heap;

const MAX_KEYS: usize = 20_000;
/// Limited before the soak, and for longer than it lasts.
const BANNED: &str = "banned";

fn any_rule(random: &mut fastrand::Rng) -> Rule {
    let algorithm = Algorithm::ALL[random.usize(..Algorithm::ALL.len())];
    Rule::new(algorithm, random.u64(20..400), Duration::from_millis(random.u64(200..2_000)))
        .unwrap()
}

fn one_call(keyed: &Limiter<String>, global: &Keyless, random: &mut fastrand::Rng) {
    let hot = random.bool();
    let key = if hot { random.u64(..50) } else { random.u64(..) }.to_string();
    let (key, cost) = (key.as_str(), random.u64(1..4));
    match random.u32(..10_000) {
        0 => keyed.set_rule(any_rule(random)),
        1 => global.set_rule(any_rule(random)),
        2..50 => keyed.reset(key),
        50..100 => keyed.block_for(key, Duration::from_millis(100)),
        100..200 => keyed.charge(key, cost),
        200..3_000 => {
            keyed.reserve(key, cost).into_iter().for_each(|held| held.settle(random.u64(..4)))
        }
        3_000..4_000 => _ = Claims::new().and(keyed, key, cost).and(global, &(), 1).allow(),
        _ => _ = keyed.allow_n(key, cost),
    }
}

#[test]
#[ignore = "takes ten minutes: cargo test --release --test memory -- --ignored --nocapture soak"]
fn a_soak_takes_flat_memory() {
    let (heap, done) = (Heap::watch(), AtomicBool::new(false));
    let rule = any_rule(&mut fastrand::Rng::with_seed(0));
    let (keyed, global) = (Limiter::builder(rule).max_keys(MAX_KEYS).build(), Keyless::new(rule));
    keyed.block_for(BANNED, crate::HOUR);
    let work = |seed| {
        let (mut random, mut calls) = (fastrand::Rng::with_seed(seed), 0u64);
        while !done.load(Relaxed) {
            (0..500).for_each(|_| one_call(&keyed, &global, &mut random));
            assert!(keyed.len() <= MAX_KEYS && !keyed.allow(BANNED).is_allowed());
            calls += 500;
        }
        calls
    };
    let peak_of_a_minute = |minute| {
        let sample = |_| {
            thread::sleep(Duration::from_millis(100));
            heap.grown()
        };
        let peak = (0..600).map(sample).max().unwrap();
        println!("minute {minute}: at most {peak} bytes; {:?}", keyed.stats());
        peak
    };
    let peaks: Vec<_> = thread::scope(|scope| {
        let workers = [1, 2, 3, 4].map(|seed| scope.spawn(move || work(seed)));
        let peaks = (1..=10).map(peak_of_a_minute).collect();
        done.store(true, Relaxed);
        println!("{} calls", workers.map(|worker| worker.join().unwrap()).iter().sum::<u64>());
        peaks
    });
    crate::assert_flat(&peaks, MAX_KEYS, "the soak");
}
