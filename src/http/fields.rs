//! The response's header fields, after draft-ietf-httpapi-ratelimit-headers-11.

use std::borrow::Cow;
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
pub(super) enum Fields {
    #[default]
    Nothing,
    /// The common case is small, because it moves with the response's future.
    One(State<'static>),
    Written(Box<Written>),
}

pub(super) struct Written {
    /// `RateLimit-Policy` and `RateLimit`.
    lists: Option<(HeaderValue, HeaderValue)>,
    legacy: Option<[u64; 3]>,
}

impl Fields {
    #[inline(always)]
    pub(super) fn of_one(limit: &Limit, own: Decision, legacy: bool) -> Self {
        if !limit.is_advertised() {
            return Self::Nothing;
        }
        match limit.label(label) {
            Cow::Borrowed(pooled) if !legacy => Self::One(State::new(pooled, own)),
            _ => Self::Written(Written::new(std::iter::once((limit, own)), legacy)),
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
            (None, _) => Self::Nothing,
            (Some((limit, own)), None) => Self::of_one(limit, own, legacy),
            _ => Self::Written(Written::new(advertised, legacy)),
        }
    }

    #[inline(always)]
    pub(super) fn write(self, headers: &mut HeaderMap) {
        match self {
            Self::Nothing => {}
            Self::One(state) => {
                let mut text = Vec::with_capacity(state.length());
                state.write(&mut text);
                if let Ok(text) = HeaderValue::try_from(text) {
                    append_lists(state.label.item.clone(), text, headers);
                }
            }
            Self::Written(written) => written.write(headers),
        }
    }
}

impl Written {
    #[inline(never)]
    fn new<'a>(
        limits: impl Iterator<Item = (&'a Limit, Decision)> + Clone,
        legacy: bool,
    ) -> Box<Self> {
        let labels = limits.clone().map(|(limit, _)| limit.label(label).item.as_bytes());
        let states = limits.clone().map(|(limit, own)| State::new(limit.label(label), own));
        let policies = list(labels, |item| item.len(), |item, list| list.extend_from_slice(item));
        let urgency = |own: &Decision| (!own.is_allowed(), !own.remaining(), reset(*own));
        let tightest = legacy.then(|| limits.max_by_key(|(_, own)| urgency(own))).flatten();
        Box::new(Self {
            lists: policies.zip(list(states, State::length, State::write)),
            legacy: tightest
                .map(|(limit, own)| [limit.rule().limit(), own.remaining(), reset(own)]),
        })
    }

    #[inline(never)]
    fn write(self, headers: &mut HeaderMap) {
        if let Some((policies, states)) = self.lists {
            append_lists(policies, states, headers);
        }
        for (name, figure) in LEGACY.into_iter().zip(self.legacy.into_iter().flatten()) {
            let _ = headers.try_insert(name, figure.into());
        }
    }
}

/// Appended, so that the lists of stacked layers join. A full map goes without.
#[inline(always)]
fn append_lists(policies: HeaderValue, states: HeaderValue, headers: &mut HeaderMap) {
    let _ = headers.try_append(RATE_LIMIT_POLICY, policies);
    let _ = headers.try_append(RATE_LIMIT, states);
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
fn label(limit: &Limit) -> Cow<'static, Label> {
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
    pool::intern(Label { item, name_length })
}

/// A limit's item of `RateLimit`.
pub(super) struct State<'a> {
    label: &'a Label,
    remaining: u64,
    reset: u64,
}

impl<'a> State<'a> {
    #[inline(always)]
    fn new(label: &'a Label, own: Decision) -> Self {
        Self { label, remaining: own.remaining(), reset: reset(own) }
    }

    #[inline(always)]
    fn parameters(&self) -> [Parameter; 2] {
        [Parameter::new(REMAINING, self.remaining), Parameter::new(RESET, self.reset)]
    }

    #[inline(always)]
    fn length(&self) -> usize {
        self.label.name_length + self.parameters().iter().map(Parameter::length).sum::<usize>()
    }

    #[inline(always)]
    fn write(&self, list: &mut Vec<u8>) {
        list.extend_from_slice(&self.label.item.as_bytes()[..self.label.name_length]);
        self.parameters().iter().for_each(|parameter| parameter.write(list));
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

/// Joins the items. The buffer is sized exactly, or a header value would allocate again.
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
