//! The response's header fields, after draft-ietf-httpapi-ratelimit-headers-11.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;

use crate::decision::Decision;
use crate::policy::Limit;
use crate::rule::Rule;

const RATE_LIMIT: HeaderName = HeaderName::from_static("ratelimit");
const RATE_LIMIT_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const LEGACY: [HeaderName; 3] = [
    HeaderName::from_static("x-ratelimit-limit"),
    HeaderName::from_static("x-ratelimit-remaining"),
    HeaderName::from_static("x-ratelimit-reset"),
];

const QUOTA: &[u8] = b";q=";
const WINDOW: &[u8] = b";w=";
const REMAINING: &[u8] = b";r=";
const RESET: &[u8] = b";t=";

/// The largest integer of a structured field.
const MAX_INTEGER: u64 = 999_999_999_999_999;

/// What a response is to be told about its limits.
#[derive(Default)]
pub(super) struct Fields {
    /// `RateLimit-Policy` and `RateLimit`.
    lists: Option<(HeaderValue, HeaderValue)>,
    legacy: Option<[u64; 3]>,
}

impl Fields {
    #[inline]
    pub(super) fn new<'a>(
        limits: impl Iterator<Item = (&'a Limit, Decision)> + Clone,
        legacy: bool,
    ) -> Self {
        let advertised = limits.filter(|(limit, _)| limit.is_advertised());
        let (mut policies, mut states) = (List::default(), List::default());
        for (limit, own) in advertised.clone() {
            let (quota, window) = quota(limit.rule());
            policies.item(limit.name());
            policies.parameter(QUOTA, quota);
            if let Some(window) = window {
                policies.parameter(WINDOW, window);
            }
            states.item(limit.name());
            states.parameter(REMAINING, own.remaining());
            states.parameter(RESET, reset(own));
        }
        let tightest = || {
            let urgency = |own: &Decision| (!own.is_allowed(), !own.remaining(), reset(*own));
            let (limit, own) = advertised.max_by_key(|(_, own)| urgency(own))?;
            Some([limit.rule().limit(), own.remaining(), reset(own)])
        };
        Self {
            lists: policies.value().zip(states.value()),
            legacy: legacy.then(tightest).flatten(),
        }
    }

    #[inline]
    pub(super) fn write(self, headers: &mut HeaderMap) {
        // Appended, so that the lists of stacked layers join. A full map goes without.
        if let Some((policies, states)) = self.lists {
            let _ = headers.try_append(RATE_LIMIT_POLICY, policies);
            let _ = headers.try_append(RATE_LIMIT, states);
        }
        if let Some(figures) = self.legacy {
            for (name, figure) in LEGACY.into_iter().zip(figures) {
                let _ = headers.try_insert(name, figure.into());
            }
        }
    }
}

/// Whole seconds, rounded up, so that a client that obeys is never early.
#[inline]
pub(super) fn seconds(span: Duration) -> u64 {
    span.as_secs() + u64::from(span.subsec_nanos() > 0)
}

/// `t`: until the request would fit if it did not, else until the allowance is whole again.
#[inline]
fn reset(own: Decision) -> u64 {
    seconds(own.retry_after().unwrap_or(own.reset_after()))
}

/// `q` and `w`. The window must be whole seconds, so another period is stretched at the same rate.
#[inline]
fn quota(rule: Rule) -> (u64, Option<u64>) {
    let (period, window) = (rule.period(), seconds(rule.period()));
    if period.subsec_nanos() == 0 {
        return (rule.limit(), (!rule.is_calendar_month()).then_some(window));
    }
    let quota =
        u128::from(rule.limit()) * Duration::from_secs(window).as_nanos() / period.as_nanos();
    (u64::try_from(quota).unwrap_or(u64::MAX), Some(window))
}

/// A structured list of strings with integer parameters (RFC 9651).
#[derive(Default)]
struct List(SmallVec<[u8; 128]>);

impl List {
    /// A string holds only printable ASCII, so other bytes, and `%`, are percent-encoded.
    #[inline]
    fn item(&mut self, name: &str) {
        if !self.0.is_empty() {
            self.0.extend_from_slice(b", ");
        }
        self.0.push(b'"');
        for byte in name.bytes() {
            match byte {
                b'"' | b'\\' => self.0.extend_from_slice(&[b'\\', byte]),
                b' '..=b'~' if byte != b'%' => self.0.push(byte),
                _ => self.0.extend(percent_encoding::percent_encode_byte(byte).bytes()),
            }
        }
        self.0.push(b'"');
    }

    #[inline]
    fn parameter(&mut self, key: &[u8], value: u64) {
        self.0.extend_from_slice(key);
        self.0.extend_from_slice(itoa::Buffer::new().format(value.min(MAX_INTEGER)).as_bytes());
    }

    #[inline]
    fn value(&self) -> Option<HeaderValue> {
        if self.0.is_empty() { None } else { HeaderValue::from_bytes(&self.0).ok() }
    }
}
