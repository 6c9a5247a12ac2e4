//! Waiting for a turn that other servers compete for.

use std::time::Duration;

use keypace::Outcome;
use keypace::redis::RedisStore;
use keypace::store::{Answer, KeyStore, NamedRule};
use tokio::task::JoinHandle;

use crate::support::*;

/// Returns once the waiter has asked Redis and gone to sleep.
async fn start_waiting(store: &RedisStore, rules: &[&NamedRule]) -> JoinHandle<Answer> {
    let calls = store.stats().calls;
    let (waiter, rules) = (store.clone(), Vec::from_iter(rules.iter().copied().cloned()));
    let waiting = tokio::spawn(async move {
        let claims = Vec::from_iter(rules.iter().map(|rule| claim(rule, "key", 1)));
        waiter.wait(&claims, Duration::MAX).await.unwrap()
    });
    eventually("the waiter has asked", async || store.stats().calls > calls).await;
    waiting
}

#[tokio::test]
async fn waiters_on_a_bucket_are_served_in_order_across_servers_at_one_call_each() {
    let (lab, bucket) = (Lab::new(), rule("1/s"));
    let stores = [lab.store().await, lab.store().await];
    assert!(take(&stores[0], &bucket, 1).await.is_allowed());
    let mut line = std::collections::VecDeque::new();
    for store in stores.iter().cycle().take(4) {
        line.push_back(start_waiting(store, &[&bucket]).await);
    }
    while let Some(first) = line.pop_front() {
        assert!(!first.is_finished());
        lab.clock.advance(SECOND);
        assert_eq!(first.await.unwrap().decision().outcome(), Outcome::Now);
    }
    assert_eq!(stores[0].stats().calls + stores[1].stats().calls, 5);
}

#[tokio::test]
async fn a_cancelled_waiter_gives_its_turn_back() {
    let (lab, bucket) = (Lab::new(), rule("1/s"));
    let store = lab.direct_store().await;
    assert!(take(&store, &bucket, 1).await.is_allowed());
    let waiting = start_waiting(&store, &[&bucket]).await;
    assert_eq!(take(&store, &bucket, 1).await.retry_after(), Some(2 * SECOND));
    waiting.abort();
    eventually("the turn is back", async || {
        take(&store, &bucket, 1).await.retry_after() == Some(SECOND)
    })
    .await;
}

#[tokio::test]
async fn a_waiter_on_several_rules_holds_nothing_until_all_allow() {
    let lab = Lab::new();
    let store = lab.store().await;
    let (log, bucket) = (named("log", "sliding-log 1 per 5s"), named("bucket", "9/day"));
    assert!(take(&store, &log, 1).await.is_allowed());
    let waiting = start_waiting(&store, &[&bucket, &log]).await;
    assert_eq!(remaining(&store, &bucket, "key").await, 9);
    lab.clock.advance(5 * SECOND);
    assert_eq!(waiting.await.unwrap().parts()[0].remaining(), 8);
}

#[tokio::test]
async fn a_wait_that_would_be_too_long_ends_at_once_and_takes_nothing() {
    let lab = Lab::new();
    let store = lab.store().await;
    let (queue, other) = (named("queue", "leaky-queue 1/s burst 9"), named("other", "9/day"));
    assert!(take(&store, &queue, 3).await.is_allowed());
    let claims = [claim(&queue, "key", 1), claim(&other, "key", 1)];
    for claims in [&claims[..1], &claims] {
        let answer = store.wait(claims, 2 * SECOND).await.unwrap();
        assert_eq!(answer.decision().outcome(), Outcome::RetryIn(3 * SECOND));
        assert_eq!(
            (remaining(&store, &queue, "key").await, remaining(&store, &other, "key").await),
            (6, 9)
        );
    }
    let never = store.wait(&[claim(&other, "key", 10)], Duration::MAX).await.unwrap();
    assert_eq!(never.decision().outcome(), Outcome::Never);
}
