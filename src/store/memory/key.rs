use std::net::IpAddr;

use crate::key::{Digester, Text};
use crate::store::StoreKey;

/// A rule's name and a key, in four words whatever their length.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CellKey {
    text: Text,
    /// The name's digest, mixed with the [`Kind`] of the text.
    name: u64,
}

/// Keeps an id apart from an address or a digest that has the same bytes.
enum Kind {
    Id,
    Address,
    Digest,
}

impl CellKey {
    #[inline(always)]
    pub(super) fn new(name: u64, key: StoreKey<'_>, digester: &Digester) -> Self {
        let (kind, text) = match key {
            StoreKey { id: Some(id), address: None, scope: None } => {
                (Kind::Id, Text::new(id.as_bytes(), digester))
            }
            StoreKey { id: None, address, scope: None } => {
                let text = match address {
                    Some(IpAddr::V4(address)) => Text::new(&address.octets(), digester),
                    Some(IpAddr::V6(address)) => Text::new(&address.octets(), digester),
                    None => Text::new(&[], digester),
                };
                (Kind::Address, text)
            }
            parts => (Kind::Digest, Text::new(digest(parts, digester).as_flattened(), digester)),
        };
        Self { text, name: name ^ kind as u64 }
    }
}

/// What the derived `Hash` feeds is prefix-free, so parts cannot run together.
#[inline(never)]
fn digest(key: StoreKey<'_>, digester: &Digester) -> [[u8; 8]; 2] {
    digester.of(&key).map(u64::to_le_bytes)
}
