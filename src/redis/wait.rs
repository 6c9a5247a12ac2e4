//! Waiting until a request is allowed.
//!
//! As in memory, a lone claim on a bucket or a queue books its turn, so waiters across the fleet are
//! served in order and each costs one call. Other requests sleep for the denial's wait and ask again.

use std::sync::Arc;
use std::time::Duration;

use super::decide::Mode;
use super::{RedisHold, Shared};
use crate::clock::Clock;
use crate::decision::nanos;
use crate::store::{Answer, Claim, StoreError};

/// A turn that has not come yet. Dropped, it is given back.
struct Turn<'a> {
    shared: &'a Arc<Shared>,
    hold: Option<RedisHold>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Some(hold) = self.hold.take() {
            let shared = Arc::clone(self.shared);
            self.shared.runtime.spawn(async move { shared.settle(hold, |_| Some(0)).await });
        }
    }
}

impl Shared {
    pub(super) async fn wait(
        self: &Arc<Self>,
        claims: &[Claim<'_>],
        timeout: Duration,
    ) -> Result<Answer, StoreError> {
        let books = matches!(claims, [Claim { rule, .. }] if rule.rule().algorithm().has_burst() && !rule.is_shadow());
        let deadline = self.now().saturating_add(nanos(timeout));
        let sleep = |span| self.remote.clock.sleep_until_async(self.now().saturating_add(span));
        loop {
            let within = deadline.saturating_sub(self.now());
            let mode = if books { Mode::Book(within) } else { Mode::Take };
            let (answer, taken) = self.decide(claims, mode).await?;
            let (decision, wait) = (answer.decision(), answer.decision().wait());
            if !decision.is_allowed() {
                if decision.retry_after().is_none() || wait > within {
                    return Ok(answer);
                }
                sleep(wait).await;
            } else if wait > within {
                self.undo(claims, taken, self.remote.deadline()).await?;
                return Ok(answer.too_late());
            } else {
                if wait > 0 {
                    let mut turn = Turn { shared: self, hold: Some(RedisHold::new(claims, taken)) };
                    sleep(wait).await;
                    turn.hold = None;
                }
                return Ok(answer.after_delay());
            }
        }
    }
}
