//! Waiting for claims, on the store's own clock.

use std::time::Duration;

use super::MemoryStore;
use super::parts::{ClaimParts, Keys};
use crate::algorithm::Op;
use crate::clock::{Clock, Moment, Source};
use crate::composite::wait::JointLine;
use crate::decision::Decision;
use crate::limiter::wait::{Joined, Line, Waiter};
use crate::limiter::{Mode, Receipt};
use crate::store::{Answer, Claim};

/// The line of a claim that is enforced alone, and so can book its turn ahead.
struct ClaimLine<'a, C> {
    store: &'a MemoryStore<C>,
    claim: &'a Claim<'a>,
}

impl<C: Clock> Line for ClaimLine<'_, C> {
    type Ticket = Receipt;

    fn join(&self, within: u64) -> Joined<Receipt> {
        let Self { store, claim } = self;
        let now = store.timer.read();
        let op = Op::Book { within: within.saturating_sub(now.lag) };
        let (verdict, receipt) =
            store.run(&store.key(claim), claim.rule, op, claim.cost, Some(now));
        Joined { decision: verdict.decision, reading: verdict.reading, ticket: Some(receipt) }
    }

    fn leave(&self, receipt: Receipt) {
        let Self { store, claim } = self;
        store.refund(&store.key(claim), &claim.rule.era, claim.cost, receipt);
    }

    fn is_blocked(&self) -> bool {
        false
    }
}

impl<C: Clock> MemoryStore<C> {
    pub(super) async fn wait_for(&self, claims: &[Claim<'_>], timeout: Duration) -> Answer {
        let (clock, mut keys) = (&self.timer.clock, Keys::new());
        let parts = ClaimParts::new(self, claims, &mut keys);
        let mut enforced = (0..claims.len()).filter(|&part| !claims[part].rule.is_shadow());
        let alone = enforced.next().filter(|_| enforced.next().is_none());
        let result = match alone {
            Some(part) => {
                let line = ClaimLine { store: self, claim: &claims[part] };
                Waiter::new(line, timeout).run(clock).await
            }
            None => {
                let line = JointLine { parts: ClaimParts { ..parts }, clock };
                Waiter::new(line, timeout).run(clock).await
            }
        };
        let whole = result.map_or_else(|denied| denied.decision(), |granted| granted.decision());

        let own = claims.iter().enumerate().map(|(part, claim)| -> Decision {
            if Some(part) == alone {
                whole
            } else if whole.is_allowed() && !claim.rule.is_shadow() {
                parts.run(part, 0, Mode::Peek, &mut Moment::default()).decision
            } else {
                parts.follow(part, whole, Mode::Take).decision
            }
        });
        let answer = Answer::new(claims, own);
        if answer.decision().is_allowed() == whole.is_allowed() {
            return answer;
        }
        // A queue's turn was too far off, or room has come since the wait gave up.
        Answer::of(whole, answer.parts().into())
    }
}
