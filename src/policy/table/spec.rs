//! A table as it is described, in code or in a file, before its names are checked.

use crate::policy::{ConfigError, ConfigErrorKind, Limit, Networks};
use crate::rule::Rule;

/// A piece of text, and its offset in the file that it came from.
#[derive(Clone, Debug)]
pub(in crate::policy) struct Name {
    pub(in crate::policy) text: String,
    pub(in crate::policy) offset: Option<usize>,
}

impl Name {
    fn of(text: impl Into<String>) -> Self {
        Self { text: text.into(), offset: None }
    }

    fn list(texts: impl IntoIterator<Item: Into<String>>) -> Vec<Self> {
        texts.into_iter().map(Self::of).collect()
    }

    pub(super) fn fault(&self, kind: ConfigErrorKind, cause: String) -> ConfigError {
        ConfigError::new(kind, cause).at(self.offset)
    }
}

/// Describes a [`RuleTable`](super::RuleTable). The calls can come in any order.
///
/// ```
/// use keypace::policy::{KeyBy, KeyOverride, Limit, Route, RuleTable};
///
/// let table = RuleTable::builder()
///     .rule(Limit::new("minute", "60/min".parse()?, KeyBy::Key))
///     .rule(Limit::new("login", "sliding-log 5 per 15 min".parse()?, KeyBy::Address))
///     .always(["minute"])
///     .route(Route::new("/login").methods(["POST"]).rules(["login"]))
///     .route(Route::new("/health").exempt())
///     .key("acme", KeyOverride::new().limit("minute", "5000/min".parse()?))
///     .build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a builder does nothing until it is built"]
#[derive(Clone, Debug, Default)]
pub struct TableBuilder {
    pub(in crate::policy) rules: Vec<(Name, Limit)>,
    pub(in crate::policy) always: Vec<Name>,
    pub(in crate::policy) tiers: Vec<(Name, Tier)>,
    pub(in crate::policy) default_tier: Option<Name>,
    pub(in crate::policy) routes: Vec<Route>,
    pub(in crate::policy) keys: Vec<(Name, KeyOverride)>,
    pub(in crate::policy) exempt_addresses: Networks,
}

impl TableBuilder {
    /// Defines a rule, which tiers, routes and [`always`](Self::always) then apply by name.
    pub fn rule(mut self, limit: Limit) -> Self {
        self.rules.push((Name::of(limit.name()), limit));
        self
    }

    /// Applies `rules` to every request that is not exempt.
    pub fn always(mut self, rules: impl IntoIterator<Item: Into<String>>) -> Self {
        self.always.extend(Name::list(rules));
        self
    }

    /// Defines a tier.
    pub fn tier(mut self, name: impl Into<String>, tier: Tier) -> Self {
        self.tiers.push((Name::of(name), tier));
        self
    }

    /// The tier of a request that names none, or an unknown one. It is required if there are tiers.
    pub fn default_tier(self, name: impl Into<String>) -> Self {
        Self { default_tier: Some(Name::of(name)), ..self }
    }

    /// Adds a route.
    pub fn route(mut self, route: Route) -> Self {
        self.routes.push(route);
        self
    }

    /// Treats one key differently.
    pub fn key(mut self, key: impl Into<String>, treatment: KeyOverride) -> Self {
        self.keys.push((Name::of(key), treatment));
        self
    }

    /// The client addresses to which no rule applies.
    pub fn exempt_addresses(self, exempt_addresses: Networks) -> Self {
        Self { exempt_addresses, ..self }
    }
}

/// The rules of one class of customer.
#[must_use]
#[derive(Clone, Debug)]
pub struct Tier {
    pub(in crate::policy) rules: Vec<Name>,
    pub(in crate::policy) limits: Vec<(Name, Rule)>,
}

impl Tier {
    /// A tier to which `rules` apply.
    pub fn new(rules: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { rules: Name::list(rules), limits: Vec::new() }
    }

    /// Other numbers for the rule `name`, wherever it applies to a key of this tier.
    pub fn limit(mut self, name: impl Into<String>, rule: Rule) -> Self {
        self.limits.push((Name::of(name), rule));
        self
    }
}

/// What applies to the paths that match a pattern.
#[must_use]
#[derive(Clone, Debug)]
pub struct Route {
    pub(in crate::policy) path: Name,
    pub(in crate::policy) methods: Vec<Name>,
    pub(in crate::policy) rules: Vec<Name>,
    pub(in crate::policy) cost: Option<u64>,
    pub(in crate::policy) exempt: bool,
}

impl Route {
    /// The route for `pattern`, in which `{name}` is one segment and a final `{*name}` any number.
    pub fn new(pattern: impl Into<String>) -> Self {
        let path = Name::of(pattern);
        Self { path, methods: Vec::new(), rules: Vec::new(), cost: None, exempt: false }
    }

    /// Narrows it to `methods`. `GET` and `HEAD` count as one.
    pub fn methods(self, methods: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { methods: Name::list(methods), ..self }
    }

    /// Applies `rules`, besides those of the request's tier.
    pub fn rules(self, rules: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { rules: Name::list(rules), ..self }
    }

    /// What a request costs if it gives no cost itself. The default is 1.
    pub fn cost(self, cost: u64) -> Self {
        Self { cost: Some(cost), ..self }
    }

    /// Lifts every rule.
    pub fn exempt(self) -> Self {
        Self { exempt: true, ..self }
    }
}

/// How one key differs from the rest.
#[must_use]
#[derive(Clone, Debug, Default)]
pub struct KeyOverride {
    pub(in crate::policy) tier: Option<Name>,
    pub(in crate::policy) limits: Vec<(Name, Rule)>,
    pub(in crate::policy) exempt: bool,
}

impl KeyOverride {
    /// No difference yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Puts the key in the tier `name`, whatever the request says.
    pub fn tier(self, name: impl Into<String>) -> Self {
        Self { tier: Some(Name::of(name)), ..self }
    }

    /// Other numbers for the rule `name`, wherever it applies to this key.
    pub fn limit(mut self, name: impl Into<String>, rule: Rule) -> Self {
        self.limits.push((Name::of(name), rule));
        self
    }

    /// Lifts every rule.
    pub fn exempt(self) -> Self {
        Self { exempt: true, ..self }
    }
}
