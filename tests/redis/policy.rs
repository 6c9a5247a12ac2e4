//! A policy that has only changed its store.

use keypace::policy::{Policy, RequestContext, RuleTable};
use keypace::store::{KeyStore, MemoryStore};
use keypace::{Decision, FakeClock};

use crate::support::*;

const CONFIG: &str = r#"
default_tier = "free"

[rules.minute]
limit = "token-bucket 6/min"
by = "key"

[rules.everybody]
limit = "sliding-counter 40/h"
by = "global"
outage = "fail-open"

[tiers.free]
rules = ["minute", "everybody"]

[tiers.paid]
rules = ["minute", "everybody"]
limits = { minute = "sliding-log 20/min" }
"#;

fn policy<S: KeyStore>(store: S) -> Policy<S> {
    Policy::with_store(RuleTable::from_toml(CONFIG).unwrap(), store).unwrap()
}

async fn story(policy: Policy<impl KeyStore>, clock: &FakeClock) -> Vec<Decision> {
    let free = RequestContext::new().with_key("alice");
    let paid = free.clone().with_tier("paid");
    let mut decisions = Vec::new();
    let mut check = async |request: &RequestContext<'_>, times| {
        for _ in 0..times {
            clock.advance(300 * MILLISECOND);
            let verdict = policy.check_async(request).await.unwrap();
            decisions.extend(verdict.limits().map(|(_, decision)| decision));
        }
    };
    clock.set(START);
    check(&free, 8).await;
    check(&paid, 3).await;
    policy.reserve_async(&paid.clone().with_cost(9)).await.unwrap().settle(2).await.unwrap();
    policy.charge_async(&paid.clone().with_cost(7)).await.unwrap();
    check(&paid, 4).await;
    policy.set_resolver(RuleTable::from_toml(&CONFIG.replace("40/h", "30/h")).unwrap()).unwrap();
    policy.reset_async(&paid).await.unwrap();
    assert!(policy.wait_async(&paid).await.unwrap().is_allowed());
    check(&paid, 12).await;
    decisions.push(policy.peek_async(&paid).await.unwrap().decision());
    decisions
}

#[tokio::test]
async fn tiers_reloads_and_corrections_answer_as_in_memory() {
    let lab = Lab::new();
    let in_memory = story(policy(MemoryStore::with_clock(lab.clock.clone())), &lab.clock).await;
    assert_eq!(story(policy(lab.store().await), &lab.clock).await, in_memory);
    assert_eq!(in_memory.last().unwrap().refused_by(), Some(1));
}

#[tokio::test]
async fn a_verdict_says_that_it_was_degraded() {
    let server = Server::stopped("");
    let policy = policy(patient(&server.url(), 6).connect().await.unwrap());
    let request = RequestContext::new().with_key("alice");
    for refused_by in [None, Some("minute")] {
        let verdict = policy.check_async(&request).await.unwrap();
        assert!(verdict.is_degraded());
        assert_eq!(verdict.refused_by().map(|limit| limit.name()), refused_by);
    }
    assert_eq!(policy.store().stats().degraded, 2);
}
