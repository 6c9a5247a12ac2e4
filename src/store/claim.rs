use std::net::IpAddr;

use super::NamedRule;

/// What one request asks of one rule.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    /// The rule, whose name picks the state.
    pub rule: &'a NamedRule,
    /// Whose allowance it is.
    pub key: StoreKey<'a>,
    /// The units to take.
    pub cost: u64,
}

/// The only claim of a request, with the digest of its rule's name.
#[allow(unreachable_pub, reason = "named by a hidden method of `KeyStore`")]
pub struct LoneClaim<'a> {
    pub(crate) claim: Claim<'a>,
    pub(crate) name: u64,
}

/// Whose allowance a claim draws on. The parts stay apart, so no text can pose as another key.
///
/// The default, with no parts, is the one key that everybody shares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StoreKey<'a> {
    /// A user, a tenant or an API key. It can be any text of any length, and may be a secret.
    pub id: Option<&'a str>,
    /// A client's address or network.
    pub address: Option<IpAddr>,
    /// What narrows the allowance further, such as a route.
    pub scope: Option<&'a str>,
}

impl<'a> StoreKey<'a> {
    /// The key that is only an [`id`](Self::id).
    #[inline]
    pub fn id(id: &'a str) -> Self {
        Self { id: Some(id), ..Self::default() }
    }

    /// Feeds `write` a byte string that no other key has, the same in every process and version.
    ///
    /// Each part that is present gives a tag (`i`, `4` or `6`, `s`), its length in bytes as a
    /// big-endian `u64`, and its bytes.
    #[inline]
    pub fn encode(&self, mut write: impl FnMut(&[u8])) {
        let mut part = |tag: u8, bytes: &[u8]| {
            write(&[tag]);
            write(&(bytes.len() as u64).to_be_bytes());
            write(bytes);
        };
        if let Some(id) = self.id {
            part(b'i', id.as_bytes());
        }
        match self.address {
            Some(IpAddr::V4(address)) => part(b'4', &address.octets()),
            Some(IpAddr::V6(address)) => part(b'6', &address.octets()),
            None => {}
        }
        if let Some(scope) = self.scope {
            part(b's', scope.as_bytes());
        }
    }
}
