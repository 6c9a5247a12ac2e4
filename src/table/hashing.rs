//! Hashes a key once, to pick both its shard and its slot.
//!
//! papaya takes no ready-made hash, so its hasher has two modes, chosen by the first write: a `u64` is
//! the finished hash, and a `u8` announces a key to be hashed. Both fold away when inlined.

use std::hash::{BuildHasher, Hash, Hasher};

#[derive(Clone)]
pub(super) struct Hashing<S>(pub(super) S);

impl<S: BuildHasher> Hashing<S> {
    #[inline(always)]
    pub(super) fn of<Q: Hash + ?Sized>(&self, key: &Q) -> u64 {
        self.hash_one(Unhashed(key))
    }
}

impl<S: BuildHasher> BuildHasher for Hashing<S> {
    type Hasher = TwoWay<S::Hasher>;

    #[inline(always)]
    fn build_hasher(&self) -> Self::Hasher {
        TwoWay { inner: self.0.build_hasher(), known: Some(0) }
    }

    #[inline(always)]
    #[allow(clippy::manual_hash_one, reason = "the default is not always inlined")]
    fn hash_one<T: Hash>(&self, value: T) -> u64 {
        let mut hasher = self.build_hasher();
        value.hash(&mut hasher);
        hasher.finish()
    }
}

/// A key that is still to be hashed.
pub(super) struct Unhashed<'a, Q: ?Sized>(pub(super) &'a Q);

impl<Q: Hash + ?Sized> Hash for Unhashed<'_, Q> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u8(0);
        self.0.hash(state);
    }
}

pub(super) struct TwoWay<H> {
    inner: H,
    /// `None` once a key has been announced.
    known: Option<u64>,
}

macro_rules! forward {
    ($($method:ident: $type:ty),*) => {$(
        #[inline(always)]
        fn $method(&mut self, value: $type) {
            self.inner.$method(value);
        }
    )*};
}

impl<H: Hasher> Hasher for TwoWay<H> {
    forward!(write: &[u8], write_u16: u16, write_u32: u32, write_u128: u128, write_usize: usize);

    #[inline(always)]
    fn write_u8(&mut self, value: u8) {
        if self.known.take().is_none() {
            self.inner.write_u8(value);
        }
    }

    #[inline(always)]
    fn write_u64(&mut self, value: u64) {
        match &mut self.known {
            Some(hash) => *hash = value,
            None => self.inner.write_u64(value),
        }
    }

    #[inline(always)]
    fn finish(&self) -> u64 {
        match self.known {
            Some(hash) => hash,
            None => spread(self.inner.finish()),
        }
    }
}

/// The shard, the slot and papaya's tag come from different bits. A fast hasher leaves those related
/// for keys that count up, and under some seeds a shard's keys would crowd into a few slots.
#[inline(always)]
fn spread(hash: u64) -> u64 {
    let product = u128::from(hash) * 0x9E37_79B9_7F4A_7C15;
    product as u64 ^ (product >> 64) as u64
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    #[test]
    fn hashes_that_differ_in_few_bits_reach_most_shards_and_slots() {
        for (from, to) in [(0, 40), (52, 0)] {
            let reached = (0..4_096).map(|hash| super::spread(hash << from) >> to & 511);
            assert!(HashSet::<_>::from_iter(reached).len() > 400, "from bit {from}");
        }
    }
}
