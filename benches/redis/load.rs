//! Callers that each keep one call in flight.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keypace::redis::RedisStore;
use keypace::store::{Claim, KeyStore, NamedRule, StoreKey};
use tokio::task::JoinSet;

pub(crate) const SPAN: Duration = Duration::from_millis(300);
/// Calls between looks at the clock and turns for the runtime's other tasks.
const BATCH: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub(crate) callers: usize,
    pub(crate) keys: usize,
}

pub(crate) struct Tally {
    pub(crate) calls: u64,
    pub(crate) rate: f64,
}

impl Load {
    pub(crate) async fn run(self, store: &RedisStore, rule: &NamedRule) -> Tally {
        let ids: Arc<[String]> = (0..self.keys).map(|id| id.to_string()).collect();
        let caller = |seed, end| {
            let (store, rule, ids) = (store.clone(), rule.clone(), Arc::clone(&ids));
            async move {
                let (mut rng, mut calls) = (fastrand::Rng::with_seed(seed), 0);
                while Instant::now() < end {
                    for _ in 0..BATCH {
                        let key = StoreKey::id(&ids[rng.usize(..ids.len())]);
                        let answer = store.check(&[Claim { rule: &rule, key, cost: 1 }]).await;
                        // Only what Redis stands behind counts.
                        calls += u64::from(answer.is_ok_and(|answer| !answer.is_degraded()));
                    }
                    tokio::task::yield_now().await;
                }
                calls
            }
        };
        tally(self.callers, caller).await
    }
}

/// Runs `callers` tasks, each given a seed and the instant to stop at, and sums their counts.
pub(crate) async fn tally<F>(callers: usize, caller: impl Fn(u64, Instant) -> F) -> Tally
where
    F: Future<Output = u64> + Send + 'static,
{
    let start = Instant::now();
    let tasks = JoinSet::from_iter((0..callers as u64).map(|seed| caller(seed, start + SPAN)));
    let calls = tasks.join_all().await.iter().sum();
    Tally { calls, rate: calls as f64 / start.elapsed().as_secs_f64() }
}

/// A server's tasks yield between requests, which lets renewals run.
pub(crate) async fn yield_now_and_then(call: usize) {
    if call.is_multiple_of(BATCH) {
        tokio::task::yield_now().await;
    }
}

pub(crate) fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}
