//! Deciding several limits all-or-nothing, without a lock.
//!
//! Peek at all, take in order, and refund if a race is lost on the way. A caller that one limit refuses
//! thus takes nothing from the others, not even for a moment.

use std::fmt;

use smallvec::SmallVec;

use crate::cell::Apart;
use crate::clock::Moment;
use crate::decision::Decision;
use crate::limiter::{Attempt, Mode, Rank, Receipt, Undo};

/// The limits to be decided together, each with its key and cost.
pub(crate) trait Parts {
    fn count(&self) -> usize;
    fn cost(&self, part: usize) -> u64;
    fn rank(&self, part: usize) -> Rank;
    fn attempt(&self, part: usize, cost: u64, mode: Mode, moment: &mut Moment) -> Attempt;
    fn give_back(&self, part: usize, receipt: Receipt);
}

/// What was taken from which part, in the order of taking.
pub(crate) type Taken = SmallVec<[(usize, Undo); 8]>;

/// Decides `parts`, and tells `note` each one's own decision; a later word on a part replaces an
/// earlier one. With somewhere to keep it, the way to undo an allowed call is left in `kept`.
#[inline(always)]
pub(crate) fn decide(
    parts: &impl Parts,
    mode: Mode,
    kept: Option<&mut Taken>,
    note: impl FnMut(usize, Decision),
) -> Decision {
    if (1..parts.count()).any(|part| parts.rank(part - 1) > parts.rank(part)) {
        let Apart(decision) = decide_by_rank(parts, mode, kept, note);
        return decision;
    }
    decide_in_order(parts, |step| step, mode, kept, note)
}

#[inline(never)]
fn decide_by_rank(
    parts: &impl Parts,
    mode: Mode,
    kept: Option<&mut Taken>,
    note: impl FnMut(usize, Decision),
) -> Apart<Decision> {
    let mut order: SmallVec<[_; 8]> =
        (0..parts.count()).map(|part| (parts.rank(part), part)).collect();
    order.sort_unstable();
    Apart(decide_in_order(parts, |step| order[step].1, mode, kept, note))
}

#[inline(always)]
fn decide_in_order(
    parts: &impl Parts,
    part_at: impl Fn(usize) -> usize + Copy,
    mode: Mode,
    kept: Option<&mut Taken>,
    mut note: impl FnMut(usize, Decision),
) -> Decision {
    let (count, moment) = (parts.count(), &mut Moment::default());

    // The first to be taken needs no peek: taking from it is its peek.
    if mode != Mode::Peek {
        for part in (1..count).map(part_at) {
            let decision = parts.attempt(part, parts.cost(part), Mode::Peek, moment).decision;
            if !decision.is_allowed() {
                return refuse(parts, part, Apart(decision), moment, &mut note).0;
            }
        }
    }

    let keep_all = kept.is_some();
    let mut taken = Taken::new();
    let mut joint = Decision::UNLIMITED;
    for (step, part) in (0..count).map(part_at).enumerate() {
        let Attempt { decision, undo } = parts.attempt(part, parts.cost(part), mode, moment);
        if !decision.is_allowed() {
            if !taken.is_empty() {
                give_back(parts, taken);
            }
            return refuse(parts, part, Apart(decision), moment, &mut note).0;
        }
        note(part, decision);
        joint = joint.and(part, decision);
        if keep_all || step + 1 < count {
            taken.push((part, undo));
        }
    }
    if let Some(kept) = kept {
        *kept = taken;
    }
    joint
}

/// Gives back what was taken, last first, so that a queue finds each last in line.
#[cold]
pub(crate) fn give_back(parts: &impl Parts, taken: Taken) {
    for (part, undo) in taken.into_iter().rev() {
        match undo {
            Undo::Nothing => {}
            Undo::Receipt(receipt) => parts.give_back(part, receipt),
            Undo::Reservation(reservation) => reservation.refund(),
        }
    }
}

/// The joint denial, once `refuser` has denied. The parts that have room say that nothing was taken.
#[inline(never)]
fn refuse(
    parts: &impl Parts,
    refuser: usize,
    Apart(denial): Apart<Decision>,
    moment: &mut Moment,
    note: &mut impl FnMut(usize, Decision),
) -> Apart<Decision> {
    let mut joint = Decision::UNLIMITED;
    for part in 0..parts.count() {
        let mut peek = |cost| parts.attempt(part, cost, Mode::Peek, moment).decision;
        let decision = if part == refuser {
            denial
        } else {
            let (standing, cost) = (peek(0), parts.cost(part));
            if standing.remaining() >= cost { standing } else { peek(cost) }
        };
        note(part, decision);
        joint = joint.and(part, decision);
    }
    Apart(joint)
}

/// A joint decision, with each limit's own figures.
#[must_use = "a limiter only answers; the caller must act on the decision"]
#[derive(Clone, PartialEq, Eq)]
pub struct Report {
    decision: Decision,
    parts: SmallVec<[Decision; 4]>,
}

impl Report {
    pub(crate) fn of(parts: &impl Parts, mode: Mode) -> Self {
        let mut own: SmallVec<_> = smallvec::smallvec![Decision::UNLIMITED; parts.count()];
        let decision = decide(parts, mode, None, |part, decision| own[part] = decision);
        Self { decision, parts: own }
    }

    /// The joint decision: the longest wait or delay, the least remaining, the latest reset.
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// Each limit's own decision, in the order given. If the whole was denied, one that had room
    /// reads as allowed, with nothing taken.
    pub fn parts(&self) -> &[Decision] {
        &self.parts
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report")
            .field("decision", &self.decision)
            .field("parts", &self.parts())
            .finish()
    }
}
