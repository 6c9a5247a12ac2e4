use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use super::RequestContext;
use super::counters::Counters;
use crate::rule::Rule;
use crate::store::{Claim, NamedRule, Outage, StoreKey};

/// Who shares one allowance under a [`Limit`]. Requests that lack the part share one between them.
///
/// An IPv6 address counts as its /64, and an IPv4-mapped one as the IPv4 address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KeyBy {
    /// Each [key](RequestContext::with_key).
    Key,
    /// Each [address](RequestContext::with_address).
    Address,
    /// Each key, and each address for requests with no key.
    KeyOrAddress,
    /// Each pair of key and address.
    KeyAndAddress,
    /// Everybody together.
    Global,
}

impl KeyBy {
    #[inline(always)]
    pub(super) fn uses_key(self) -> bool {
        matches!(self, Self::Key | Self::KeyOrAddress | Self::KeyAndAddress)
    }

    #[inline(always)]
    pub(crate) fn uses_address(self, request: &RequestContext<'_>) -> bool {
        match self {
            Self::Address | Self::KeyAndAddress => true,
            Self::KeyOrAddress => request.key().is_none(),
            Self::Key | Self::Global => false,
        }
    }
}

/// What a [`Limit`] takes from a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Counts {
    /// The request's cost.
    #[default]
    Cost,
    /// One unit, whatever the cost. Settling or charging a cost leaves the rule alone.
    Requests,
}

/// A named rule, and how it applies to requests. This is a cheap handle: make it once and clone it.
///
/// ```
/// use keypace::policy::{KeyBy, Limit};
///
/// let login = Limit::new("login", "sliding-log 5 per 15 min".parse()?, KeyBy::Address)
///     .with_headers(false);
/// assert_eq!(login.rule().limit(), 5);
/// # Ok::<(), keypace::RuleError>(())
/// ```
#[must_use]
#[derive(Clone)]
pub struct Limit(Arc<Settings>);

#[derive(Clone)]
struct Settings {
    named: NamedRule,
    by: KeyBy,
    counts: Counts,
    per_route: bool,
    headers: bool,
    counters: Counters,
    #[cfg(feature = "tower")]
    label: std::sync::OnceLock<KeptLabel>,
}

/// A limit as it is written in a header, kept so that it is worked out once.
#[cfg(feature = "tower")]
#[derive(Clone)]
pub(crate) struct Label {
    pub(crate) item: http::HeaderValue,
    /// How much of the item is the name.
    pub(crate) name_length: usize,
}

#[cfg(feature = "tower")]
type KeptLabel = std::borrow::Cow<'static, Label>;

impl Limit {
    /// `rule`, with one allowance for each of `by`. Use is kept under `name`, so it carries over to
    /// any other limit of that name.
    pub fn new(name: &str, rule: Rule, by: KeyBy) -> Self {
        Self(Arc::new(Settings {
            named: NamedRule::new(name, rule),
            by,
            counts: Counts::Cost,
            per_route: false,
            headers: true,
            counters: Counters::default(),
            #[cfg(feature = "tower")]
            label: std::sync::OnceLock::new(),
        }))
    }

    /// This limit with other numbers, and the same name and settings.
    pub fn with_rule(self, rule: Rule) -> Self {
        self.edit_named(|named| named.with_rule(rule))
    }

    /// What it takes from a request. The default is the cost.
    pub fn with_counts(self, counts: Counts) -> Self {
        self.edit(|settings| Settings { counts, ..settings })
    }

    /// Whether each route has an allowance of its own. In a [`RuleTable`](super::RuleTable) that is
    /// each route pattern, with one more for all other paths; elsewhere, each endpoint as it is given.
    pub fn with_per_route(self, per_route: bool) -> Self {
        self.edit(|settings| Settings { per_route, ..settings })
    }

    /// Whether clients are told about it. The default is yes; a login limit should say no.
    pub fn with_headers(self, headers: bool) -> Self {
        self.edit(|settings| Settings { headers, ..settings })
    }

    /// In shadow mode it counts and reports, but refuses and delays nothing, and clients are not told.
    pub fn with_shadow(self, shadow: bool) -> Self {
        self.edit_named(|named| named.with_shadow(shadow))
    }

    /// See [`NamedRule::with_outage`].
    pub fn with_outage(self, outage: Outage) -> Self {
        self.edit_named(|named| named.with_outage(outage))
    }

    /// See [`NamedRule::with_max_lease`].
    pub fn with_max_lease(self, units: u64) -> Self {
        self.edit_named(|named| named.with_max_lease(units))
    }

    /// The name.
    #[inline]
    pub fn name(&self) -> &str {
        self.0.named.name()
    }

    /// The algorithm and its numbers.
    #[inline]
    pub fn rule(&self) -> Rule {
        self.0.named.rule()
    }

    /// What the store is given.
    #[inline]
    pub fn named_rule(&self) -> &NamedRule {
        &self.0.named
    }

    /// Who shares one allowance.
    #[inline]
    pub fn by(&self) -> KeyBy {
        self.0.by
    }

    /// Whether clients are told about it: its headers are on and it is no shadow.
    #[inline]
    pub fn is_advertised(&self) -> bool {
        self.0.headers && !self.0.named.is_shadow()
    }

    #[inline]
    pub(super) fn counts(&self) -> Counts {
        self.0.counts
    }

    #[inline]
    pub(super) fn is_per_route(&self) -> bool {
        self.0.per_route
    }

    #[inline]
    pub(super) fn counters(&self) -> &Counters {
        &self.0.counters
    }

    #[cfg(feature = "tower")]
    #[inline(always)]
    pub(crate) fn label(&self, make: fn(&Self) -> KeptLabel) -> &KeptLabel {
        self.0.label.get_or_init(|| make(self))
    }

    /// What `request` asks of this limit, if it costs `cost` on `route`.
    #[inline(always)]
    pub(super) fn claim<'a>(
        &'a self,
        request: &'a RequestContext<'_>,
        route: Option<&'a str>,
        cost: u64,
    ) -> Claim<'a> {
        let Settings { named, by, counts, per_route, .. } = &*self.0;
        let key = StoreKey {
            id: if by.uses_key() { request.key() } else { None },
            address: if by.uses_address(request) { request.address().map(network) } else { None },
            scope: if *per_route { route } else { None },
        };
        Claim { rule: named, key, cost: if *counts == Counts::Cost { cost } else { 1 } }
    }

    fn edit(self, edit: impl FnOnce(Settings) -> Settings) -> Self {
        Self(Arc::new(Settings {
            #[cfg(feature = "tower")]
            label: std::sync::OnceLock::new(),
            ..edit(Arc::unwrap_or_clone(self.0))
        }))
    }

    fn edit_named(self, edit: impl FnOnce(NamedRule) -> NamedRule) -> Self {
        self.edit(|settings| Settings { named: edit(settings.named), ..settings })
    }
}

/// The part of an address that its owner cannot change at will.
#[inline(always)]
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limit")
            .field("rule", &self.0.named)
            .field("by", &self.0.by)
            .field("counts", &self.0.counts)
            .field("per_route", &self.0.per_route)
            .field("headers", &self.0.headers)
            .finish()
    }
}
