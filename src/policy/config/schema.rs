//! The file's fields, and what their values mean.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use crate::policy::ConfigErrorKind::BadValue;
use crate::policy::table::Name;
use crate::policy::{
    ConfigError, Counts, KeyBy, KeyOverride, Limit, Networks, Route, TableBuilder, Tier,
};
use crate::rule::Rule;
use crate::store::Outage;

type Text = Spanned<String>;
type Table<T> = BTreeMap<Text, T>;

const KEY_TYPES: [(&str, KeyBy); 5] = [
    ("key", KeyBy::Key),
    ("address", KeyBy::Address),
    ("key-or-address", KeyBy::KeyOrAddress),
    ("key-and-address", KeyBy::KeyAndAddress),
    ("global", KeyBy::Global),
];
const COUNTS: [(&str, Counts); 2] = [("cost", Counts::Cost), ("requests", Counts::Requests)];
const OUTAGES: [(&str, Outage); 3] = [
    ("local-share", Outage::LocalShare),
    ("fail-open", Outage::FailOpen),
    ("fail-closed", Outage::FailClosed),
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a config")]
pub(super) struct Document {
    default_tier: Option<Text>,
    always: Vec<Text>,
    exempt_addresses: Vec<Text>,
    rules: Table<RuleFields>,
    tiers: Table<TierFields>,
    routes: Vec<RouteFields>,
    keys: Table<KeyFields>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `limit` and `by`")]
struct RuleFields {
    limit: Text,
    by: Text,
    counts: Option<Text>,
    #[serde(default)]
    per_route: bool,
    headers: Option<bool>,
    #[serde(default)]
    shadow: bool,
    outage: Option<Text>,
    #[serde(default)]
    max_lease: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `rules`")]
struct TierFields {
    rules: Vec<Text>,
    #[serde(default)]
    limits: Table<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `path`")]
struct RouteFields {
    path: Text,
    #[serde(default)]
    methods: Vec<Text>,
    #[serde(default)]
    rules: Vec<Text>,
    cost: Option<u64>,
    #[serde(default)]
    exempt: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `tier`, `limits` or `exempt`")]
struct KeyFields {
    tier: Option<Text>,
    limits: Table<Text>,
    exempt: bool,
}

impl Document {
    pub(super) fn into_builder(self) -> Result<TableBuilder, ConfigError> {
        let networks = self.exempt_addresses.iter().map(|text| {
            Networks::range(text.get_ref()).map_err(|error| error.at(Some(text.span().start)))
        });
        Ok(TableBuilder {
            exempt_addresses: Networks::of(networks.collect::<Result<_, _>>()?),
            default_tier: self.default_tier.map(name),
            always: names(self.always),
            rules: entries(self.rules, RuleFields::into_limit)?,
            tiers: entries(self.tiers, |tier, _| {
                Ok(Tier { rules: names(tier.rules), limits: limits(tier.limits)? })
            })?,
            routes: self.routes.into_iter().map(RouteFields::into_route).collect(),
            keys: entries(self.keys, |KeyFields { tier, limits: own, exempt }, _| {
                Ok(KeyOverride { tier: tier.map(name), limits: limits(own)?, exempt })
            })?,
        })
    }
}

impl RuleFields {
    fn into_limit(self, name: &str) -> Result<Limit, ConfigError> {
        let counts = self.counts.map(|text| choice(&text, &COUNTS)).transpose()?;
        let outage = self.outage.map(|text| choice(&text, &OUTAGES)).transpose()?;
        Ok(Limit::new(name, rule(&self.limit)?, choice(&self.by, &KEY_TYPES)?)
            .with_counts(counts.unwrap_or_default())
            .with_per_route(self.per_route)
            .with_headers(self.headers.unwrap_or(true))
            .with_shadow(self.shadow)
            .with_outage(outage.unwrap_or_default())
            .with_max_lease(self.max_lease))
    }
}

impl RouteFields {
    fn into_route(self) -> Route {
        let Self { path, methods, rules, cost, exempt } = self;
        Route { path: name(path), methods: names(methods), rules: names(rules), cost, exempt }
    }
}

fn name(text: Text) -> Name {
    Name { offset: Some(text.span().start), text: text.into_inner() }
}

fn names(texts: Vec<Text>) -> Vec<Name> {
    texts.into_iter().map(name).collect()
}

fn entries<Fields, T>(
    table: Table<Fields>,
    read: impl Fn(Fields, &str) -> Result<T, ConfigError>,
) -> Result<Vec<(Name, T)>, ConfigError> {
    let entry =
        |(key, fields): (Text, _)| read(fields, key.get_ref()).map(|read| (name(key), read));
    table.into_iter().map(entry).collect()
}

fn limits(table: Table<Text>) -> Result<Vec<(Name, Rule)>, ConfigError> {
    entries(table, |text, _| rule(&text))
}

fn rule(text: &Text) -> Result<Rule, ConfigError> {
    let rule = text.get_ref().parse::<Rule>().map_err(|error| bad(text, error.to_string()))?;
    // A rule that parses starts with its algorithm or with its count.
    let typed = text.get_ref().trim();
    if !typed.starts_with(char::is_alphabetic) {
        let cause = format!(
            "{typed:?} names no algorithm; write \"token-bucket {typed}\", or \"sliding-log\" for never more than the limit in any period"
        );
        return Err(bad(text, cause));
    }
    Ok(rule)
}

/// Reads one of `choices`, in any letter case and with any word separators.
fn choice<T: Copy>(text: &Text, choices: &[(&str, T)]) -> Result<T, ConfigError> {
    let letters = |text: &str| text.to_lowercase().replace([' ', '\t', '-', '_'], "");
    let typed = letters(text.get_ref());
    let found = choices.iter().find(|(name, _)| letters(name) == typed);
    found.map(|&(_, value)| value).ok_or_else(|| {
        let known: Vec<_> = choices.iter().map(|(name, _)| name).collect();
        bad(text, format!("unknown value {:?}; use one of {known:?}", text.get_ref()))
    })
}

fn bad(text: &Text, cause: String) -> ConfigError {
    ConfigError::new(BadValue, cause).at(Some(text.span().start))
}
