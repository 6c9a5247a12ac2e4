//! Keys and orders of calls beyond those of the matrix.

use std::net::Ipv6Addr;

use fastrand::Rng;

use crate::common::keys::{self, BenchKey, Keys};

/// A user and a route.
pub(crate) type Pair = (String, u16);

impl BenchKey for Ipv6Addr {
    type Borrowed = Self;

    #[inline(always)]
    fn with_bytes<R>(&self, use_bytes: impl FnOnce(&[u8]) -> R) -> R {
        use_bytes(&self.octets())
    }
}

impl BenchKey for Pair {
    type Borrowed = Self;

    #[inline(always)]
    fn with_bytes<R>(&self, use_bytes: impl FnOnce(&[u8]) -> R) -> R {
        let (mut joined, name) = ([0; 32], self.0.as_bytes());
        joined[..2].copy_from_slice(&self.1.to_ne_bytes());
        joined[2..][..name.len()].copy_from_slice(name);
        use_bytes(&joined[..2 + name.len()])
    }
}

/// Neighbouring hosts in a few subnets, so that addresses differ in few bits.
pub(crate) fn address(index: usize) -> Ipv6Addr {
    Ipv6Addr::new(0x2001, 0xdb8, 0, (index / 256) as u16, 0, 0, 0, (index % 256) as u16)
}

pub(crate) fn pair(index: usize) -> Pair {
    (keys::name(index / 4), (index % 4) as u16)
}

/// 200 bytes, of which only the last differ.
pub(crate) fn long_name(index: usize) -> String {
    format!("{:x>200}", keys::name(index))
}

/// The key of rank `r` is called in proportion to `1 / r`.
pub(crate) fn zipf(count: usize) -> Keys<u64> {
    let running_sum = |sum: &mut f64, rank| {
        *sum += 1.0 / rank as f64;
        Some(*sum)
    };
    let weights: Vec<_> = (1..=count).scan(0.0, running_sum).collect();
    let mut random = Rng::with_seed(2);
    let mut draw = || {
        let point = random.f64() * weights[count - 1];
        weights.partition_point(|&sum| sum < point)
    };
    let order: Vec<_> = (0..4 * count).map(|_| draw()).collect();
    Keys::in_order(count, keys::number, &order)
}
