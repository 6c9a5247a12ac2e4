//! Deciding several limits all-or-nothing, without a lock.
//!
//! Peek at all, take in order, and refund if a race is lost on the way. A caller that one limit refuses
//! thus takes nothing from the others, not even for a moment.

use std::fmt;

use smallvec::SmallVec;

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

/// One for each part, in the parts' order.
pub(crate) type Attempts = SmallVec<[Attempt; 4]>;

/// Decides `parts`, and leaves each one's own result in `attempts`, which starts empty.
#[inline(always)]
pub(crate) fn decide(parts: &impl Parts, mode: Mode, attempts: &mut Attempts) -> Decision {
    let moment = &mut Moment::default();
    let mut order: SmallVec<[_; 8]> =
        (0..parts.count()).map(|part| (parts.rank(part), part)).collect();
    if !order.is_sorted() {
        order.sort_unstable();
    }
    // The first to be taken needs no peek if the others would allow: taking from it is its peek.
    let first = order.first().map(|&(_, part)| part);
    let mut allowed = true;
    for part in 0..parts.count() {
        let decision = if Some(part) == first {
            Decision::UNLIMITED
        } else {
            peek(parts, part, parts.cost(part), moment)
        };
        allowed &= decision.is_allowed();
        attempts.push(Attempt { decision, undo: Undo::Nothing });
    }

    if allowed && mode != Mode::Peek {
        for (taken, &(_, part)) in order.iter().enumerate() {
            attempts[part] = parts.attempt(part, parts.cost(part), mode, moment);
            if !attempts[part].decision.is_allowed() {
                undo(parts, order[..taken].iter().map(|&(_, part)| part), attempts);
                break;
            }
        }
    } else if let Some(part) = first {
        attempts[part].decision = peek(parts, part, parts.cost(part), moment);
    }

    let joint = Decision::joint(attempts.iter().map(|attempt| attempt.decision));
    if joint.is_allowed() { joint } else { restate(parts, attempts, moment) }
}

/// Gives back what `taken` took, last first, so that a queue finds each last in line.
#[cold]
pub(crate) fn undo(
    parts: &impl Parts,
    taken: impl DoubleEndedIterator<Item = usize>,
    attempts: &mut Attempts,
) {
    for part in taken.rev() {
        match std::mem::replace(&mut attempts[part].undo, Undo::Nothing) {
            Undo::Nothing => {}
            Undo::Receipt(receipt) => parts.give_back(part, receipt),
            Undo::Reservation(reservation) => reservation.refund(),
        }
    }
}

/// After a denial, makes the figures of the parts that would have allowed say that nothing was taken.
fn restate(parts: &impl Parts, attempts: &mut Attempts, moment: &mut Moment) -> Decision {
    for (part, attempt) in attempts.iter_mut().enumerate() {
        if attempt.decision.is_allowed() {
            attempt.decision = peek(parts, part, 0, moment);
        }
    }
    Decision::joint(attempts.iter().map(|attempt| attempt.decision))
}

#[inline(always)]
fn peek(parts: &impl Parts, part: usize, cost: u64, moment: &mut Moment) -> Decision {
    parts.attempt(part, cost, Mode::Peek, moment).decision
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
        let mut attempts = Attempts::new();
        let decision = decide(parts, mode, &mut attempts);
        Self { decision, parts: attempts.iter().map(|attempt| attempt.decision).collect() }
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
