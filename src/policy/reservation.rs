use std::fmt;

use smallvec::SmallVec;

use super::{Counts, Limit, Policy, Verdict};
use crate::store::{KeyStore, MemoryStore, StoreError};

/// The result of [`Policy::reserve_async`]: a verdict and, if it allows, costs that can still be
/// corrected. Dropped, they are kept. After a denial there is nothing to correct.
///
/// It stays tied to the rules and keys that it was taken under, whatever is reloaded meanwhile.
#[must_use = "the verdict may be a denial"]
pub struct Reserved<S: KeyStore = MemoryStore> {
    pub(super) policy: Policy<S>,
    pub(super) verdict: Verdict,
    pub(super) hold: Option<S::Hold>,
}

impl<S: KeyStore> Reserved<S> {
    /// Whether it was allowed, and the figures.
    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    /// Keeps the costs.
    pub fn commit(self) {}

    /// Gives everything back, as if the request had never come.
    ///
    /// # Errors
    /// If the store has no answer.
    pub async fn refund(self) -> Result<(), StoreError> {
        self.correct(|_| 0).await
    }

    /// Makes `actual` the cost: the excess is refunded, or the shortfall charged, even into debt.
    /// Limits that count [requests](Counts::Requests) keep their one unit.
    ///
    /// # Errors
    /// If the store has no answer.
    pub async fn settle(self, actual: u64) -> Result<(), StoreError> {
        self.correct(|limit| if limit.counts() == Counts::Cost { actual } else { 1 }).await
    }

    async fn correct(self, cost: impl Fn(&Limit) -> u64) -> Result<(), StoreError> {
        let Self { policy, verdict, hold } = self;
        let Some(hold) = hold else { return Ok(()) };
        let actual: SmallVec<[u64; 8]> = verdict.limits().map(|(limit, _)| cost(limit)).collect();
        let result = policy.store().settle(hold, &actual).await;
        result.inspect_err(|_| verdict.limits().for_each(|(limit, _)| limit.count_store_error()))
    }
}

impl<S: KeyStore> fmt::Debug for Reserved<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reserved").field("verdict", &self.verdict).finish_non_exhaustive()
    }
}
