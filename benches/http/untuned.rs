//! A policy and the layer under every algorithm, on inputs beyond one hot key.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use fastrand::Rng;
use keypace::http::RateLimitLayer;
use keypace::policy::{KeyBy, Limit, Policy, RequestContext};
use keypace::{Algorithm, Limiter, Rule};
use tower::Layer;

use crate::layer::{calling_from, hello};
use crate::rounds::{cycling, race};

const CALLS: usize = 40_000;
const KEYS: usize = 10_000;

struct Input {
    name: &'static str,
    calls: Vec<String>,
    cost: u64,
}

/// Nothing is denied, and a log's entries expire.
fn ample(algorithm: Algorithm) -> Rule {
    let millis = if algorithm == Algorithm::SlidingLog { 1 } else { 100 };
    Rule::new(algorithm, 100_000_000, Duration::from_millis(millis)).unwrap()
}

fn drawn<T>(mut draw: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    let mut random = Rng::with_seed(3);
    (0..CALLS).map(|_| draw(&mut random)).collect()
}

fn inputs() -> [Input; 3] {
    let input = |name, cost, draw: fn(&mut Rng) -> String| Input { name, calls: drawn(draw), cost };
    [
        // The chance of a rank is close to its inverse.
        input("Zipf keys", 1, |random| format!("user-{:.0}", 1e5_f64.powf(random.f64()))),
        input("200-byte keys", 1, |random| format!("{:x>200}", random.usize(..KEYS))),
        input("cost 1,000", 1_000, |random| format!("user-{}", random.usize(..KEYS))),
    ]
}

/// `Policy::check`'s time, and `Limiter::allow_n`'s.
fn policy_beside_limiter(rule: Rule, Input { calls, cost, .. }: &Input) -> Vec<f64> {
    let policy = Policy::new(Limit::new("rule", rule, KeyBy::Key));
    let limiter: Limiter<String> = Limiter::new(rule);
    let check = |key: &String| policy.check(&RequestContext::new().with_key(key).with_cost(*cost));
    let mut contenders = [
        cycling("", calls, |key| check(key).is_allowed()),
        cycling("", calls, |key| limiter.allow_n(key.as_str(), *cost).is_allowed()),
    ];
    race(&mut contenders, CALLS)
}

/// The layer's added time, and `Limiter::allow`'s.
fn layer_beside_limiter(rule: Rule, peers: &[IpAddr]) -> Vec<f64> {
    let limiter: Limiter<IpAddr> = Limiter::new(rule);
    let mut contenders = [
        calling_from("", peers.to_vec(), RateLimitLayer::by_address(rule).layer(hello())),
        calling_from("", peers.to_vec(), hello()),
        cycling("", peers, |peer| limiter.allow(peer).is_allowed()),
    ];
    let times = race(&mut contenders, CALLS);
    vec![times[0] - times[1], times[2]]
}

pub(crate) fn run() {
    let inputs = inputs();
    let peers: Vec<IpAddr> = drawn(|random| {
        Ipv6Addr::new(0x2001, 0xdb8, 0, random.usize(..KEYS) as u16, 0, 0, 0, 1).into()
    });
    let headings: String =
        inputs.iter().map(|input| format!(" policy, {} |", input.name)).collect();
    println!("\n| ns, and over the limiter |{headings} layer, IPv6 peers |\n|---|---|---|---|---|");
    for algorithm in Algorithm::ALL {
        let rule = ample(algorithm);
        let races = inputs.iter().map(|input| policy_beside_limiter(rule, input));
        let cells: String = races
            .chain([layer_beside_limiter(rule, &peers)])
            .map(|times| format!(" {:.0} ({:.1}x) |", times[0], times[0] / times[1]))
            .collect();
        println!("| {algorithm} |{cells}");
    }
}
