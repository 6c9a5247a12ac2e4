use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

use super::{ConfigError, ConfigErrorKind};

/// A set of addresses. An IPv4 address and its IPv4-mapped form are the same member.
///
/// ```
/// use keypace::policy::Networks;
///
/// let inside = Networks::parse(["10.0.0.0/8", "::1"])?;
/// assert!(inside.contains("::ffff:10.1.2.3".parse()?));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Networks {
    /// Sorted and disjoint.
    ranges: Vec<RangeInclusive<u128>>,
}

impl Networks {
    /// The union of `networks`, each an address or a CIDR block.
    ///
    /// # Errors
    /// If one is neither.
    pub fn parse(networks: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, ConfigError> {
        let ranges = networks.into_iter().map(|network| Self::range(network.as_ref()));
        Ok(Self::of(ranges.collect::<Result<_, _>>()?))
    }

    /// Whether `address` is in the set.
    #[inline]
    pub fn contains(&self, address: IpAddr) -> bool {
        let bits = bits(address);
        let next = self.ranges.partition_point(|range| *range.end() < bits);
        self.ranges.get(next).is_some_and(|range| *range.start() <= bits)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub(super) fn range(text: &str) -> Result<RangeInclusive<u128>, ConfigError> {
        let text = text.trim();
        let network = if text.contains('/') {
            text.parse::<IpNet>().ok()
        } else {
            text.parse::<IpAddr>().ok().map(IpNet::from)
        };
        network.map(|network| bits(network.network())..=bits(network.broadcast())).ok_or_else(|| {
            let cause = format!(
                "{text:?} is not an address or a network; write one such as \"10.0.0.0/8\" or \"::1\""
            );
            ConfigError::new(ConfigErrorKind::BadValue, cause)
        })
    }

    pub(super) fn of(mut ranges: Vec<RangeInclusive<u128>>) -> Self {
        // Two blocks are disjoint or one holds the other, which this order puts first.
        ranges.sort_unstable_by_key(|range| (*range.start(), !*range.end()));
        ranges.dedup_by(|later, kept| later.end() <= kept.end());
        Self { ranges }
    }
}

#[inline]
fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    }
}
