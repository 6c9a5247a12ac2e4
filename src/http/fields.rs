//! The response's header fields, after draft-ietf-httpapi-ratelimit-headers-11.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::pool;
use crate::decision::Decision;
use crate::policy::{Label, Limit};
use crate::rule::Rule;

const RATE_LIMIT: HeaderName = HeaderName::from_static("ratelimit");
const RATE_LIMIT_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const LEGACY: [HeaderName; 3] = [
    HeaderName::from_static("x-ratelimit-limit"),
    HeaderName::from_static("x-ratelimit-remaining"),
    HeaderName::from_static("x-ratelimit-reset"),
];

const QUOTA: &[u8; 3] = b";q=";
const WINDOW: &[u8; 3] = b";w=";
const REMAINING: &[u8; 3] = b";r=";
const RESET: &[u8; 3] = b";t=";
const SEPARATOR: &[u8; 2] = b", ";

/// The largest integer of a structured field.
const MAX_INTEGER: u64 = 999_999_999_999_999;

/// What a response is to be told about its limits.
#[derive(Default)]
pub(super) struct Fields {
    /// `RateLimit-Policy` and `RateLimit`.
    lists: Option<(HeaderValue, HeaderValue)>,
    /// Boxed, to keep every other response's future small.
    legacy: Option<Box<[u64; 3]>>,
}

impl Fields {
    #[inline(always)]
    pub(super) fn of_one(limit: &Limit, own: Decision, legacy: bool) -> Self {
        if !limit.is_advertised() {
            return Self::default();
        }
        let label = limit.label(label);
        let state = State::new(label, own);
        let mut states = Vec::with_capacity(state.length());
        state.write(&mut states);
        Self {
            lists: HeaderValue::try_from(states).ok().map(|states| (label.item.clone(), states)),
            legacy: legacy.then(|| legacy_figures(limit, own)),
        }
    }

    #[inline]
    pub(super) fn new<'a>(
        limits: impl Iterator<Item = (&'a Limit, Decision)> + Clone,
        legacy: bool,
    ) -> Self {
        let advertised = limits.filter(|(limit, _)| limit.is_advertised());
        let mut ahead = advertised.clone();
        match (ahead.next(), ahead.next()) {
            (None, _) => return Self::default(),
            (Some((limit, own)), None) => return Self::of_one(limit, own, legacy),
            _ => {}
        }
        let labels = advertised.clone().map(|(limit, _)| limit.label(label).item.as_bytes());
        let states = advertised.clone().map(|(limit, own)| State::new(limit.label(label), own));
        let policies = list(labels, |item| item.len(), |item, list| list.extend_from_slice(item));
        let urgency = |own: &Decision| (!own.is_allowed(), !own.remaining(), reset(*own));
        let tightest = || advertised.clone().max_by_key(|(_, own)| urgency(own));
        Self {
            lists: policies.zip(list(states, State::length, State::write)),
            legacy: legacy.then(tightest).flatten().map(|(limit, own)| legacy_figures(limit, own)),
        }
    }

    #[inline(always)]
    pub(super) fn write(&mut self, headers: &mut HeaderMap) {
        // Appended, so that the lists of stacked layers join. A full map goes without.
        if let Some((policies, states)) = self.lists.take() {
            let _ = headers.try_append(RATE_LIMIT_POLICY, policies);
            let _ = headers.try_append(RATE_LIMIT, states);
        }
        if let Some(figures) = &self.legacy {
            write_legacy(figures, headers);
        }
    }
}

#[inline(never)]
fn write_legacy(figures: &[u64; 3], headers: &mut HeaderMap) {
    for (name, &figure) in LEGACY.into_iter().zip(figures) {
        let _ = headers.try_insert(name, figure.into());
    }
}

fn legacy_figures(limit: &Limit, own: Decision) -> Box<[u64; 3]> {
    Box::new([limit.rule().limit(), own.remaining(), reset(own)])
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
fn quota(rule: Rule) -> (u64, Option<u64>) {
    let (period, window) = (rule.period(), seconds(rule.period()));
    if period.subsec_nanos() == 0 {
        return (rule.limit(), (!rule.is_calendar_month()).then_some(window));
    }
    let quota =
        u128::from(rule.limit()) * Duration::from_secs(window).as_nanos() / period.as_nanos();
    (u64::try_from(quota).unwrap_or(u64::MAX), Some(window))
}

/// A limit's item of `RateLimit-Policy`. A structured string (RFC 9651) holds only printable ASCII,
/// so the name's other bytes, and `%`, are percent-encoded.
#[cold]
fn label(limit: &Limit) -> Label {
    let mut item = vec![b'"'];
    for byte in limit.name().bytes() {
        match byte {
            b'"' | b'\\' => item.extend([b'\\', byte]),
            b' '..=b'~' if byte != b'%' => item.push(byte),
            _ => item.extend(percent_encoding::percent_encode_byte(byte).bytes()),
        }
    }
    item.push(b'"');
    let name_length = item.len();
    let (quota, window) = quota(limit.rule());
    Parameter::new(QUOTA, quota).write(&mut item);
    if let Some(window) = window {
        Parameter::new(WINDOW, window).write(&mut item);
    }
    let item = item.try_into().expect("only printable ASCII was written");
    Label { item: pool::intern(item), name_length }
}

/// A limit's item of `RateLimit`.
struct State<'a> {
    name: &'a [u8],
    parameters: [Parameter; 2],
}

impl<'a> State<'a> {
    #[inline(always)]
    fn new(label: &'a Label, own: Decision) -> Self {
        Self {
            name: &label.item.as_bytes()[..label.name_length],
            parameters: [
                Parameter::new(REMAINING, own.remaining()),
                Parameter::new(RESET, reset(own)),
            ],
        }
    }

    #[inline(always)]
    fn length(&self) -> usize {
        self.name.len() + self.parameters[0].length() + self.parameters[1].length()
    }

    #[inline(always)]
    fn write(&self, list: &mut Vec<u8>) {
        list.extend_from_slice(self.name);
        self.parameters[0].write(list);
        self.parameters[1].write(list);
    }
}

struct Parameter {
    key: &'static [u8; 3],
    value: u64,
}

impl Parameter {
    #[inline(always)]
    fn new(key: &'static [u8; 3], value: u64) -> Self {
        Self { key, value: value.min(MAX_INTEGER) }
    }

    #[inline(always)]
    fn length(&self) -> usize {
        self.key.len() + self.value.checked_ilog10().unwrap_or(0) as usize + 1
    }

    #[inline(always)]
    fn write(&self, list: &mut Vec<u8>) {
        list.extend_from_slice(self.key);
        match self.value {
            digit @ ..10 => list.push(b'0' + digit as u8),
            value => list.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
        }
    }
}

/// Joins two or more items. The buffer is sized exactly, or a header value would allocate again.
#[inline]
fn list<T>(
    items: impl Iterator<Item = T> + Clone,
    length: impl Fn(&T) -> usize,
    write: impl Fn(&T, &mut Vec<u8>),
) -> Option<HeaderValue> {
    let spaced: usize = items.clone().map(|item| length(&item) + SEPARATOR.len()).sum();
    let mut list = Vec::with_capacity(spaced.saturating_sub(SEPARATOR.len()));
    items.for_each(|item| {
        if !list.is_empty() {
            list.extend_from_slice(SEPARATOR);
        }
        write(&item, &mut list);
    });
    list.try_into().ok()
}
