//! What a limiter allocates and frees, under an allocator that counts.

mod allocations;
mod bounds;
mod counting;
mod flood;
mod soak;

use std::fmt::Display;
use std::time::Duration;

use keypace::{Algorithm, FakeClock, Key, Limiter, Rule};

type Fake<K = u64> = Limiter<K, FakeClock>;

const HOUR: Duration = Duration::from_secs(3_600);
const KIB: isize = 1_024;
/// The most that a table spends on a key: four slots of nine bytes.
const TABLE_BYTES: isize = 36;

fn hourly(algorithm: Algorithm, limit: u64) -> Rule {
    Rule::new(algorithm, limit, HOUR).unwrap()
}

fn capped<K: Key>(rule: Rule, max_keys: usize) -> Fake<K> {
    Limiter::builder(rule).clock(FakeClock::new()).max_keys(max_keys).build()
}

fn limiter<K: Key>(rule: Rule) -> Fake<K> {
    Limiter::builder(rule).clock(FakeClock::new()).build()
}

/// Takes one unit for each of `keys`, and returns how many were allowed.
fn fill(limiter: &Fake, keys: impl IntoIterator<Item = u64>) -> usize {
    keys.into_iter().filter(|key| limiter.allow(key).is_allowed()).count()
}

/// The last three quarters reach no higher than the first, but for a tenth and one doubling of the
/// tables that hold `keys`, whose moment is a matter of chance.
fn assert_flat(sizes: &[isize], keys: usize, name: impl Display) {
    let (early, late) = sizes.split_at(sizes.len() / 4);
    let (early, late) = (early.iter().max().unwrap(), late.iter().max().unwrap());
    println!("{name}: at most {early} bytes early and {late} late");
    assert!(*late <= early + early / 10 + TABLE_BYTES * keys.cast_signed(), "{name}: {sizes:?}");
}
