//! The client's address, from behind proxies.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use http::header::FORWARDED;
use http::{HeaderMap, HeaderName};

use crate::policy::Networks;

/// The proxies whose word on a client's address is taken, and the header in which they give it.
///
/// Each proxy appends the address that it saw, so the header is read from the right, up to the first
/// address that is not a trusted proxy. Whatever the client wrote further left is never looked at.
///
/// ```
/// use http::{HeaderMap, HeaderName};
/// use keypace::{http::TrustedProxies, policy::Networks};
///
/// let name = HeaderName::from_static("x-forwarded-for");
/// let proxies = TrustedProxies::new(Networks::parse(["10.0.0.0/8"])?, name.clone());
/// let headers = HeaderMap::from_iter([(name, "1.1.1.1, 203.0.113.7, 10.0.0.2".parse()?)]);
/// assert_eq!(proxies.client("10.0.0.1".parse()?, &headers).to_string(), "203.0.113.7");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct TrustedProxies {
    networks: Networks,
    header: HeaderName,
}

impl TrustedProxies {
    /// Trusts peers in `networks` to append to `header`, or to overwrite it.
    ///
    /// `Forwarded` is read as RFC 7239 has it. Any other header, such as `X-Forwarded-For` or
    /// `X-Real-IP`, is a list of addresses, each with or without a port.
    pub fn new(networks: Networks, header: HeaderName) -> Self {
        Self { networks, header }
    }

    /// The client behind `peer`: `peer` itself unless it is trusted. If the header is missing, or an
    /// entry cannot be read, it is the last trusted address before that point.
    pub fn client(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let mut client = peer;
        let lines = headers.get_all(&self.header).into_iter().rev();
        let mut entries = lines.flat_map(|line| split_from_right(line.as_bytes(), b','));
        let read = if self.header == FORWARDED { forwarded_for } else { node };
        while self.networks.contains(client)
            && let Some(earlier) = entries.next().and_then(read)
        {
            client = earlier;
        }
        client.to_canonical()
    }
}

/// The pieces between separators that are not in quotes, last first. From the right, a quote that
/// the client has left open cannot swallow what a proxy appended.
fn split_from_right(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let mut quoted = false;
        for (at, &byte) in text.iter().enumerate().rev() {
            if byte == b'"' {
                let backslashes = text[..at].iter().rev().take_while(|&&byte| byte == b'\\');
                quoted ^= backslashes.count() % 2 == 0;
            } else if byte == separator && !quoted {
                rest = Some(&text[..at]);
                return Some(text[at + 1..].trim_ascii());
            }
        }
        Some(text.trim_ascii())
    })
}

/// The address in an element of `Forwarded`, which must have exactly one `for`.
fn forwarded_for(element: &[u8]) -> Option<IpAddr> {
    let mut values = split_from_right(element, b';').filter_map(|pair| {
        let (name, value) = pair.split_at_checked(4)?;
        name.eq_ignore_ascii_case(b"for=").then_some(value)
    });
    let value = values.next().filter(|_| values.next().is_none())?;
    node(value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\"")).unwrap_or(value))
}

/// An address, with any brackets and port.
fn node(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?;
    if let Some(bracketed) = text.strip_prefix('[') {
        let (address, port) = bracketed.split_once(']')?;
        let address = address.parse::<Ipv6Addr>().ok()?;
        return (port.is_empty() || port.starts_with(':')).then_some(address.into());
    }
    text.parse().ok().or_else(|| Some(text.split_once(':')?.0.parse::<Ipv4Addr>().ok()?.into()))
}
