//! Denials that a server repeats without asking Redis.

use futures_util::future::join_all;
use keypace::store::KeyStore;
use keypace::{Algorithm, Outcome};

use crate::support::*;

#[tokio::test]
async fn a_flood_sends_under_one_percent_to_redis_and_gets_what_the_rule_allows() {
    let lab = Lab::new();
    let (store, direct) = (lab.store().await, lab.direct_store().await);
    for algorithm in Algorithm::ALL {
        let [flooded, twin] = ["flooded", "twin"]
            .map(|name| named(&format!("{name} {algorithm}"), &format!("{algorithm} 20/s")));
        assert_eq!(admitted(&store, &flooded, 21).await, admitted(&direct, &twin, 21).await);
        let (calls, mut denied) = (store.stats().calls, 0);
        for _ in 0..120 {
            lab.clock.advance(10 * MILLISECOND);
            let allowed: u64 =
                join_all((0..20).map(|_| admitted(&store, &flooded, 10))).await.iter().sum();
            let mut due = 0;
            while take(&direct, &twin, 1).await.is_allowed() {
                due += 1;
            }
            assert_eq!(allowed, due, "{algorithm}");
            denied += 200 - allowed;
        }
        let sent = store.stats().calls - calls;
        assert!(sent * 100 < denied, "{algorithm}: {sent} calls for {denied} denials");
    }
}

#[tokio::test]
async fn only_equal_or_larger_costs_are_refused_and_each_with_its_own_wait() {
    let lab = Lab::new();
    let store = lab.store().await;
    for text in ["1/s burst 10", "sliding-log 10 per 10s"] {
        let ten = named(text, text);
        for _ in 0..8 {
            lab.clock.advance(MILLISECOND);
            assert!(take(&store, &ten, 1).await.is_allowed());
        }
        assert!(!take(&store, &ten, 3).await.is_allowed());
        lab.clock.advance(100 * MILLISECOND);
        for cost in [3, 4, 10, 11] {
            let fresh = store.peek(&[claim(&ten, "key", cost)]).await.unwrap().decision();
            let calls = store.stats().calls;
            assert_eq!(take(&store, &ten, cost).await, fresh, "{text}");
            assert_eq!(store.stats().calls, calls);
        }
        assert_eq!(take(&store, &ten, 2).await.outcome(), Outcome::Now);
    }
}

#[tokio::test]
async fn another_server_s_reset_shows_within_the_bound() {
    let (lab, once) = (Lab::new(), rule("1/day"));
    let (here, there) = (lab.store().await, lab.store().await);
    assert_eq!(admitted(&here, &once, 2).await, 1);
    there.reset(&[claim(&once, "key", 0)]).await.unwrap();
    lab.clock.advance(249 * MILLISECOND);
    assert!(!take(&here, &once, 1).await.is_allowed());
    lab.clock.advance(MILLISECOND);
    assert!(take(&here, &once, 1).await.is_allowed());
}

#[tokio::test]
async fn this_server_s_reset_refund_or_new_rule_shows_at_once() {
    let (lab, once) = (Lab::new(), rule("1/day"));
    let (store, claims) = (lab.store().await, [claim(&once, "key", 1)]);
    let (_, hold) = store.reserve(&claims).await.unwrap();
    assert_eq!(admitted(&store, &once, 2).await, 0);
    store.settle(hold.unwrap(), &[0]).await.unwrap();
    assert_eq!(admitted(&store, &once, 2).await, 1);
    store.reset(&claims).await.unwrap();
    assert_eq!(admitted(&store, &once, 2).await, 1);
    assert_eq!(admitted(&store, &rule("3/day"), 5).await, 2);
}

#[tokio::test]
async fn a_refused_address_that_rotates_user_names_stays_local() {
    let lab = Lab::new();
    let store = lab.store().await;
    let (by_user, by_address) = (named("user", "9/day"), named("address", "2/day"));
    for user in 0..100 {
        let user = user.to_string();
        let claims = [claim(&by_user, &user, 1), claim(&by_address, "address", 1)];
        let refused_by = store.check(&claims).await.unwrap().decision().refused_by();
        assert_eq!(refused_by, (!["0", "1"].contains(&&*user)).then_some(1));
    }
    assert_eq!(store.stats().calls, 3);
}

#[tokio::test]
async fn a_shadow_s_denial_refuses_nothing() {
    let lab = Lab::new();
    let (store, shadow) = (lab.store().await, rule("1/day").with_shadow(true));
    assert_eq!(admitted(&store, &shadow, 5).await, 5);
    assert!(!answer(&store, &shadow, "key", 1).await.parts()[0].is_allowed());
}
