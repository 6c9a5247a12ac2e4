//! The table-driven resolver: tiers, routes, overrides for single keys, and exemptions.

mod build;
mod method;
mod path;
mod routes;
mod spec;

use std::borrow::Cow;
use std::fmt;

use foldhash::HashMap;

#[cfg(feature = "config")]
pub(super) use spec::Name;
pub use spec::{KeyOverride, Route, TableBuilder, Tier};

use self::routes::{Matches, Routes};
use super::{Limit, Networks, RequestContext, RuleResolver, Selection};
use crate::key::{Digester, Text};

/// A position in [`RuleTable::limits`].
type LimitId = usize;

/// A [`RuleResolver`] made of tables, [built in code](Self::builder) or read from a file.
///
/// A request gets the rules that always apply, those of its tier and those of its most specific
/// route, unless its key, its address or its route is exempt. An unknown tier is the default tier.
/// A key's own numbers for a rule come before its tier's, and those before the rule's.
pub struct RuleTable {
    /// Each rule as it was defined, then each change of numbers.
    limits: Vec<Limit>,
    always: Box<[LimitId]>,
    tiers: Vec<TierEntry>,
    default_tier: usize,
    tier_names: Names,
    /// Keys that are overridden alike share an entry.
    overrides: Vec<KeyEntry>,
    keys: Names,
    routes: Vec<RouteEntry>,
    patterns: Routes,
    exempt_addresses: Networks,
}

#[derive(Default)]
struct TierEntry {
    rules: Box<[LimitId]>,
    numbers: Numbers,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct KeyEntry {
    tier: Option<usize>,
    numbers: Numbers,
    exempt: bool,
}

struct RouteEntry {
    /// Stands for the route in the keys of per-route limits, the same after a reload.
    name: Box<str>,
    rules: Box<[LimitId]>,
    cost: u64,
    exempt: bool,
}

/// Pairs of a rule and what replaces it, sorted.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Numbers(Box<[(LimitId, LimitId)]>);

impl Numbers {
    #[inline(always)]
    fn replace(&self, rule: LimitId) -> Option<LimitId> {
        let found = self.0.binary_search_by_key(&rule, |&(rule, _)| rule).ok()?;
        Some(self.0[found].1)
    }
}

/// From a name to a position. The names are kept inline, so a lookup follows no pointer.
struct Names {
    positions: HashMap<Text, u32>,
    digester: Digester,
}

impl Names {
    fn new() -> Self {
        Self { positions: HashMap::default(), digester: Digester::new() }
    }

    #[inline(always)]
    fn get(&self, name: &str) -> Option<usize> {
        if self.positions.is_empty() {
            return None;
        }
        self.positions.get(&Text::new(name.as_bytes(), &self.digester)).map(|&at| at as usize)
    }

    /// False if `name` was there already.
    fn insert(&mut self, name: &str, position: usize) -> bool {
        self.positions.insert(Text::new(name.as_bytes(), &self.digester), position as u32).is_none()
    }
}

impl RuleTable {
    /// Starts a table in code.
    pub fn builder() -> TableBuilder {
        TableBuilder::default()
    }
}

impl RuleResolver for RuleTable {
    fn resolve<'a>(&'a self, request: &'a RequestContext<'_>, selection: &mut Selection<'a>) {
        let key = request.key();
        let own = key.and_then(|key| self.keys.get(key)).map(|entry| &self.overrides[entry]);
        let exempt_address = !self.exempt_addresses.is_empty()
            && request.address().is_some_and(|address| self.exempt_addresses.contains(address));
        if exempt_address || own.is_some_and(|own| own.exempt) {
            return;
        }
        let tier = own.and_then(|own| own.tier).or_else(|| self.tier_names.get(request.tier()?));
        let tier = &self.tiers[tier.unwrap_or(self.default_tier)];

        let limit = |rule: LimitId| {
            // Requests with no key share their allowance across tiers, so it needs one size.
            let replaced = key.and_then(|_| {
                own.and_then(|own| own.numbers.replace(rule)).or_else(|| tier.numbers.replace(rule))
            });
            Cow::Borrowed(&self.limits[replaced.unwrap_or(rule)])
        };
        let matches = match request.endpoint() {
            Some(path) if !self.routes.is_empty() => self.patterns.find(path, request.method()),
            _ => Matches::NONE,
        };
        let mut cost = 0;
        for route in matches.iter().map(|route| route.map(|route| &self.routes[route])) {
            if route.is_some_and(|route| route.exempt) {
                continue;
            }
            cost = cost.max(route.map_or(1, |route| route.cost));
            let name = route.map(|route| &*route.name);
            for rules in [&*self.always, &*tier.rules, route.map_or(&[][..], |route| &route.rules)]
            {
                rules.iter().for_each(|&rule| selection.add_on(limit(rule), name));
            }
        }
        selection.set_default_cost(cost);
    }

    fn limits(&self) -> &[Limit] {
        &self.limits
    }
}

/// Leaves out the keys, which may be secrets.
impl fmt::Debug for RuleTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuleTable")
            .field("limits", &self.limits)
            .field("tiers", &self.tier_names.positions.len())
            .field("routes", &self.routes.len())
            .field("keys", &self.keys.positions.len())
            .finish_non_exhaustive()
    }
}
