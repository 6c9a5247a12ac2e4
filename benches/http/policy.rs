//! `Policy::check` beside a string-keyed `Limiter::allow`.

use std::hint::black_box;

use keypace::policy::{
    KeyBy, KeyOverride, Limit, Policy, RequestContext, Route, RuleTable, TableBuilder,
};
use keypace::{Limiter, Rule};

use crate::GENEROUS;
use crate::rounds::{Contender, cycling, race};

const OVERRIDES: usize = 100_000;

fn key(number: usize) -> String {
    format!("user-{number:07}")
}

fn one_rule(rule: Rule) -> TableBuilder {
    RuleTable::builder().rule(Limit::new("minute", rule, KeyBy::Key))
}

/// 500 literal routes, 500 with a parameter, and an override for each key.
fn large(rule: Rule) -> Policy {
    let mut table = one_rule(rule);
    for number in 0..500 {
        for path in [format!("/v1/items{number}"), format!("/v1/items{number}/{{id}}")] {
            table = table.route(Route::new(path).rules(["minute"]));
        }
    }
    for number in 0..OVERRIDES {
        let own = rule.with_burst(rule.burst() - number as u64 % 100).unwrap();
        table = table.key(key(number), KeyOverride::new().limit("minute", own));
    }
    Policy::new(table.build().unwrap())
}

fn checking<'a>(
    name: &'static str,
    keys: &'a [String],
    policy: Policy,
    path: &'static str,
) -> Contender<'a> {
    cycling(name, keys, move |key| {
        let request = RequestContext::new().with_key(key.as_str()).with_method("GET");
        policy.check(&request.with_endpoint(black_box(path))).is_allowed()
    })
}

pub(crate) fn run() {
    let rule: Rule = GENEROUS.parse().unwrap();
    for count in [1, OVERRIDES] {
        let mut keys: Vec<_> = (0..count).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut keys);
        let keys: Vec<_> = keys.into_iter().map(key).collect();

        let limiter: Limiter<String> = Limiter::new(rule);
        let table = || one_rule(rule).always(["minute"]);
        let small = Policy::new(table().build().unwrap());
        let two = table().rule(Limit::new("day", rule, KeyBy::Key)).always(["day"]);
        let mut contenders = [
            cycling("Limiter::allow", &keys, move |key| limiter.allow(key.as_str()).is_allowed()),
            checking("one rule", &keys, small, "/v1/items250"),
            checking("large table, literal route", &keys, large(rule), "/v1/items250"),
            checking("large table, route with a parameter", &keys, large(rule), "/v1/items250/42"),
            checking("large table, path to be normalised", &keys, large(rule), "/v1/items250/A2"),
            checking("two rules", &keys, Policy::new(two.build().unwrap()), "/v1/items250"),
        ];
        let times = race(&mut contenders, OVERRIDES);
        println!("\n| {count} key(s) | ns | over allow | over one rule |\n|---|---|---|---|");
        for (contender, time) in contenders.iter().zip(&times) {
            let (name, allow, one) = (contender.name, time / times[0], time / times[1]);
            println!("| {name} | {time:.1} | {allow:.2} | {one:.2} |");
        }
    }
}
