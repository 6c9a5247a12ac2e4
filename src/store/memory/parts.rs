//! Several claims, as the parts of a joint decision.

use smallvec::SmallVec;

use super::{CellKey, MemoryStore};
use crate::algorithm::Op;
use crate::clock::{Clock, Moment};
use crate::composite::joint::{self, Parts, Taken};
use crate::decision::Decision;
use crate::limiter::{Attempt, Mode, Rank, Receipt, Undo};
use crate::store::Claim;

/// As [`Parts`], shadows are unlimited, which keeps every claim at its own position.
pub(super) struct ClaimParts<'a, C> {
    pub(super) store: &'a MemoryStore<C>,
    pub(super) claims: &'a [Claim<'a>],
    pub(super) keys: &'a [CellKey],
}

/// Room for the claims' keys, which are lent so that they are never copied.
pub(super) type Keys = SmallVec<[CellKey; 8]>;

impl<C: Clock> MemoryStore<C> {
    /// Decides `claims`, and leaves each one's decision in `own` and what it took in `kept`.
    #[inline(always)]
    pub(crate) fn decide(
        &self,
        claims: &[Claim<'_>],
        mode: Mode,
        mut kept: Option<&mut Taken>,
        own: &mut [Decision],
    ) -> Decision {
        let (_pin, mut keys) = (self.cells.pin(), Keys::new());
        let parts = ClaimParts::new(self, claims, &mut keys);
        let whole =
            joint::decide(&parts, mode, kept.as_deref_mut(), |part, decision| own[part] = decision);
        for part in (0..claims.len()).filter(|&part| claims[part].rule.is_shadow()) {
            let Attempt { decision, undo } = parts.follow(part, whole, mode);
            own[part] = decision;
            if let Some(kept) = &mut kept {
                kept.push((part, undo));
            }
        }
        whole
    }
}

impl<'a, C: Clock> ClaimParts<'a, C> {
    #[inline]
    pub(super) fn new(
        store: &'a MemoryStore<C>,
        claims: &'a [Claim<'a>],
        keys: &'a mut Keys,
    ) -> Self {
        claims.iter().for_each(|claim| keys.push(store.key(claim)));
        Self { store, claims, keys }
    }

    /// Carries out one claim after the whole has been decided without it.
    #[inline(never)]
    pub(super) fn follow(&self, part: usize, whole: Decision, mode: Mode) -> Attempt {
        let (cost, moment) = (self.cost(part), &mut Moment::default());
        if whole.is_allowed() {
            return self.run(part, cost, mode, moment);
        }
        let attempt = self.run(part, cost, Mode::Peek, moment);
        if attempt.decision.is_allowed() { self.run(part, 0, Mode::Peek, moment) } else { attempt }
    }

    #[inline(always)]
    pub(super) fn run(&self, part: usize, cost: u64, mode: Mode, moment: &mut Moment) -> Attempt {
        let op = if mode == Mode::Peek { Op::Peek } else { Op::Take };
        let now = Some(self.store.timer.read_at(moment));
        let (verdict, receipt) =
            self.store.run(&self.keys[part], self.claims[part].rule, op, cost, now);
        let taken = mode != Mode::Peek && verdict.decision.is_allowed();
        Attempt {
            decision: verdict.decision,
            undo: if taken { Undo::Receipt(receipt) } else { Undo::Nothing },
        }
    }
}

impl<C: Clock> Parts for ClaimParts<'_, C> {
    #[inline]
    fn count(&self) -> usize {
        self.claims.len()
    }

    #[inline]
    fn cost(&self, part: usize) -> u64 {
        self.claims[part].cost
    }

    #[inline]
    fn rank(&self, part: usize) -> Rank {
        Rank::of(&self.claims[part].rule.rule())
    }

    #[inline(always)]
    fn attempt(&self, part: usize, cost: u64, mode: Mode, moment: &mut Moment) -> Attempt {
        if self.claims[part].rule.is_shadow() {
            return Attempt { decision: Decision::UNLIMITED, undo: Undo::Nothing };
        }
        self.run(part, cost, mode, moment)
    }

    fn give_back(&self, part: usize, receipt: Receipt) {
        let claim = &self.claims[part];
        self.store.refund(&self.keys[part], &claim.rule.era, claim.cost, receipt);
    }
}
