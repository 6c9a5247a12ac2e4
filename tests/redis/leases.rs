//! Blocks of allowance that a server serves by itself.

use futures_util::future::join_all;
use keypace::redis::RedisStore;
use keypace::store::{KeyStore, NamedRule};

use crate::support::*;

const LARGEST: u64 = 100;

fn leased(text: &str) -> NamedRule {
    rule(text).with_max_lease(LARGEST)
}

/// Calls until the store holds a lease of some size, and returns what that admitted.
async fn warm_up(store: &RedisStore, rule: &NamedRule) -> u64 {
    let admitted = admitted(store, rule, 300).await;
    assert_eq!(admitted, 300);
    admitted
}

/// Takes all that the store gives without waiting for Redis.
fn drain_locally(store: &RedisStore, rule: &NamedRule) -> u64 {
    let served = || {
        store
            .check_now(&[claim(rule, "key", 1)])
            .is_some_and(|answer| answer.decision().is_allowed())
    };
    std::iter::repeat_with(served).take_while(|&served| served).count() as u64
}

#[tokio::test]
async fn a_busy_key_is_served_locally_and_a_quiet_one_holds_nothing() {
    let lab = Lab::new();
    let (store, other) = (lab.store().await, lab.store().await);
    for text in ["100_000/day", "fixed-window 100_000/day"] {
        let (exact, rule) = (named(text, text), named(text, text).with_max_lease(LARGEST));
        assert!(take(&store, &rule, 1).await.is_allowed());
        assert_eq!(remaining(&other, &exact, "key").await, 99_999);
        let calls = store.stats().calls;
        let allowed: u64 =
            join_all((0..10).map(|_| admitted(&store, &rule, 500))).await.iter().sum();
        assert_eq!(allowed, 5_000);
        assert!(store.stats().calls - calls < 500, "{}", store.stats().calls - calls);
        let held = 94_999 - remaining(&other, &exact, "key").await;
        assert!(held <= LARGEST, "{held}");
    }
}

#[tokio::test]
async fn a_lease_is_renewed_before_it_runs_out() {
    let (lab, rule) = (Lab::new(), leased("100_000/day"));
    let store = lab.store().await;
    warm_up(&store, &rule).await;
    let _ = drain_locally(&store, &rule);
    for _ in 0..5 {
        // No call waits for Redis here, yet the units keep coming.
        eventually("a renewal has come", async || drain_locally(&store, &rule) > 0).await;
    }
}

#[tokio::test]
async fn unused_units_go_back_when_the_lease_lapses_or_the_store_ends() {
    let lab = Lab::new();
    let other = lab.store().await;
    for ending in ["lapses", "returned", "dropped"] {
        let exact = named(ending, "fixed-window 10_000/day");
        let (store, rule) = (lab.store().await, exact.clone().with_max_lease(LARGEST));
        assert_eq!(admitted(&store, &rule, 2).await, 2);
        assert!(remaining(&other, &exact, "key").await < 9_998);
        match ending {
            "lapses" => lab.clock.advance(SECOND),
            "returned" => store.return_leases().await,
            _ => drop(store),
        }
        eventually(ending, async || remaining(&other, &exact, "key").await == 9_998).await;
    }
}

#[tokio::test]
async fn a_lease_ends_with_its_window() {
    let (lab, rule) = (Lab::new(), leased("fixed-window 1_000 per 10s"));
    let store = lab.store().await;
    lab.clock.advance(9_900 * MILLISECOND);
    warm_up(&store, &rule).await;
    lab.clock.advance(100 * MILLISECOND);
    assert_eq!(drain_locally(&store, &rule), 0);
    assert_eq!(admitted(&store, &rule, 1_200).await, 1_000);
}

/// The worst case: every server holds a lease while the bucket fills up again behind it.
#[tokio::test]
async fn a_bucket_is_bent_by_at_most_one_largest_lease_a_server() {
    let (lab, bucket) = (Lab::new(), leased("100_000/s burst 5_000"));
    let stores = join_all((0..4).map(async |_| lab.builder(4).connect().await.unwrap())).await;
    for store in &stores {
        warm_up(store, &bucket).await;
    }
    lab.clock.advance(500 * MILLISECOND);
    let mut at_one_instant = 0;
    for store in &stores {
        at_one_instant += admitted(store, &bucket, 6_000).await;
    }
    assert!(at_one_instant > 5_000 && at_one_instant <= 5_000 + 4 * LARGEST, "{at_one_instant}");
}

#[tokio::test]
async fn a_refusal_or_a_refund_puts_leased_units_back() {
    let lab = Lab::new();
    let (store, other) = (lab.store().await, lab.store().await);
    let (shared, own) = (leased("fixed-window 10_000/day"), named("own", "3/day"));
    let used = warm_up(&store, &shared).await;
    for user in 0..20 {
        let user = user.to_string();
        let claims = [claim(&shared, "key", 1), claim(&own, &user, 2)];
        assert!(store.check(&claims).await.unwrap().decision().is_allowed());
        assert_eq!(store.check(&claims).await.unwrap().decision().refused_by(), Some(1));
        let (_, hold) = store.reserve(&[claim(&shared, "key", 10)]).await.unwrap();
        store.settle(hold.unwrap(), &[4]).await.unwrap();
    }
    eventually("the accounts agree", async || {
        store.return_leases().await;
        remaining(&other, &shared, "key").await == 10_000 - used - 20 * 5
    })
    .await;
}

#[tokio::test]
async fn a_new_rule_or_a_reset_ends_a_lease() {
    let (lab, rule) = (Lab::new(), leased("fixed-window 10_000/day"));
    let store = lab.store().await;
    assert_eq!(admitted(&store, &rule, 2).await, 2);
    assert_eq!(admitted(&store, &leased("fixed-window 2/day"), 5).await, 0);
    store.reset(&[claim(&rule, "key", 0)]).await.unwrap();
    assert_eq!(drain_locally(&store, &rule), 0);
}

#[tokio::test]
async fn other_algorithms_stay_exact() {
    let lab = Lab::new();
    let (store, other) = (lab.store().await, lab.store().await);
    for text in ["sliding-log 1_000/day", "sliding-counter 1_000/day", "leaky-queue 1_000/day"] {
        let rule = named(text, text).with_max_lease(LARGEST);
        assert_eq!(admitted(&store, &rule, 10).await, 10);
        assert_eq!(remaining(&other, &rule, "key").await, 990);
    }
}
