//! Keys, and the order in which they are called.

use std::borrow::Borrow;
use std::hash::Hash;

use fastrand::Rng;

/// Enough calls that no branch predictor learns their order.
const LEAST_CALLS: usize = 40_000;
/// The calls between two looks at the time. Every sequence is a multiple of it.
pub(crate) const CHUNK: usize = 250;
pub(crate) const MILLION: usize = 1_000_000;

/// A key that every contender can take.
pub(crate) trait BenchKey: keypace::Key + Borrow<Self::Borrowed> {
    /// The form in which keypace is asked.
    type Borrowed: Hash + Eq + ToOwned<Owned = Self> + Sync + ?Sized;

    /// rate-net keys on bytes, and borrowed ones are its fastest way in.
    fn with_bytes<R>(&self, use_bytes: impl FnOnce(&[u8]) -> R) -> R;

    #[inline(always)]
    fn borrowed(&self) -> &Self::Borrowed {
        self.borrow()
    }
}

impl BenchKey for u64 {
    type Borrowed = Self;

    #[inline(always)]
    fn with_bytes<R>(&self, use_bytes: impl FnOnce(&[u8]) -> R) -> R {
        use_bytes(&self.to_ne_bytes())
    }
}

impl BenchKey for String {
    type Borrowed = str;

    #[inline(always)]
    fn with_bytes<R>(&self, use_bytes: impl FnOnce(&[u8]) -> R) -> R {
        use_bytes(self.as_bytes())
    }
}

/// A scattered number, distinct for each index.
pub(crate) fn number(index: usize) -> u64 {
    let spread = (index as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    spread ^ (spread >> 29)
}

/// A 20-byte string, distinct for each index.
pub(crate) fn name(index: usize) -> String {
    format!("key-{:016x}", number(index))
}

pub(crate) struct Keys<K> {
    pub(crate) distinct: Vec<K>,
    /// Copies laid out in the order of the calls, so that fetching a key costs next to nothing, as
    /// in a server that has just parsed it.
    pub(crate) calls: Vec<K>,
}

impl<K: Clone> Keys<K> {
    /// Whole passes over `count` keys, each in another random order.
    pub(crate) fn shuffled(count: usize, key: fn(usize) -> K) -> Self {
        let passes = if count == 1 { CHUNK } else { LEAST_CALLS.div_ceil(count) };
        let mut order: Vec<_> = (0..count).cycle().take(count * passes).collect();
        let mut random = Rng::with_seed(1);
        order.chunks_mut(count).for_each(|pass| random.shuffle(pass));
        Self::in_order(count, key, &order)
    }

    pub(crate) fn in_order(count: usize, key: fn(usize) -> K, order: &[usize]) -> Self {
        assert!(order.len().is_multiple_of(CHUNK), "{} calls are not whole chunks", order.len());
        let distinct: Vec<_> = (0..count).map(key).collect();
        let calls = order.iter().map(|&index| distinct[index].clone()).collect();
        Self { distinct, calls }
    }
}

/// A round count as a heading: `1`, `10k`, `1M`.
pub(crate) fn short(count: usize) -> String {
    match count {
        MILLION.. => format!("{}M", count / MILLION),
        1_000.. => format!("{}k", count / 1_000),
        _ => count.to_string(),
    }
}
