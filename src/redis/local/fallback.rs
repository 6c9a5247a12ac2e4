//! Decisions while Redis is out of reach.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::decision::{Decision, Outcome};
use crate::redis::clock::LocalClock;
use crate::rule::Rule;
use crate::store::{Claim, KeyStore, MemoryHold, MemoryStore, NamedRule, Outage, StoreError};

/// The wait for a cost that only Redis can allow: by then it will have been tried again.
const UNTIL_RETRIED: u64 = 1_000_000_000;

pub(in crate::redis) struct Fallback {
    shares: MemoryStore<LocalClock>,
    fleet_size: u64,
    /// Only a count, so Relaxed.
    degraded: AtomicU64,
}

impl Fallback {
    pub(in crate::redis) fn new(clock: LocalClock, fleet_size: u32) -> Self {
        let shares = MemoryStore::with_clock(clock);
        Self { shares, fleet_size: fleet_size.into(), degraded: AtomicU64::new(0) }
    }

    pub(in crate::redis) fn count(&self) {
        self.degraded.fetch_add(1, Ordering::Relaxed);
    }

    pub(in crate::redis) fn counted(&self) -> u64 {
        self.degraded.load(Ordering::Relaxed)
    }

    fn share(&self, named: &NamedRule) -> NamedRule {
        let whole = named.rule();
        let [limit, burst] =
            [whole.limit(), whole.burst()].map(|all| all.div_ceil(self.fleet_size));
        let share = if whole.is_calendar_month() {
            Rule::per_calendar_month(limit)
        } else {
            Rule::new(whole.algorithm(), limit, whole.period())
        };
        // A window has no burst, and rounding can push a bucket's past the longest refill.
        let with_burst = |share: Rule| {
            share
                .with_burst(burst)
                .or_else(|_| share.with_burst(burst.saturating_sub(1)))
                .unwrap_or(share)
        };
        named.clone().with_rule(share.map_or(whole, with_burst))
    }

    /// The claim's decision, its figures with nothing taken, and a hold if a share was drawn on.
    pub(in crate::redis) async fn decide(
        &self,
        claim: &Claim<'_>,
        peeks: bool,
    ) -> Result<([Decision; 2], Option<MemoryHold>), StoreError> {
        let capacity = claim.rule.rule().capacity();
        let refuse = |idle: Decision| {
            let outcome = if claim.cost > capacity {
                Outcome::Never
            } else {
                Outcome::RetryIn(Duration::from_nanos(UNTIL_RETRIED))
            };
            [Decision::new(outcome, idle.remaining(), idle.reset_after()), idle]
        };
        match claim.rule.outage() {
            Outage::FailOpen => Ok(([Decision::allowed(0, capacity, 0); 2], None)),
            Outage::FailClosed => {
                let idle = Decision::allowed(0, 0, UNTIL_RETRIED);
                Ok((if claim.cost == 0 { [idle; 2] } else { refuse(idle) }, None))
            }
            Outage::LocalShare => {
                let share = self.share(claim.rule).with_shadow(false);
                let claims = [Claim { rule: &share, ..*claim }];
                let idle = self.shares.peek(&[Claim { cost: 0, ..claims[0] }]).await?.decision();
                if claim.cost > share.rule().capacity() {
                    return Ok((refuse(idle), None));
                }
                let (answer, hold) = if peeks {
                    (self.shares.peek(&claims).await?, None)
                } else {
                    self.shares.reserve(&claims).await?
                };
                Ok(([answer.decision(), idle], hold))
            }
        }
    }

    pub(in crate::redis) async fn settle(
        &self,
        hold: MemoryHold,
        actual: u64,
    ) -> Result<(), StoreError> {
        self.shares.settle(hold, &[actual]).await
    }

    pub(in crate::redis) async fn charge(&self, claim: &Claim<'_>) -> Result<(), StoreError> {
        if claim.rule.outage() != Outage::LocalShare {
            return Ok(());
        }
        self.shares.charge(&[Claim { rule: &self.share(claim.rule), ..*claim }]).await
    }

    pub(in crate::redis) async fn reset(&self, claims: &[Claim<'_>]) -> Result<(), StoreError> {
        self.shares.reset(claims).await
    }
}
