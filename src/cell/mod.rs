//! One key's state, and how calls change it without a lock.
//!
//! A call changes a cell by one CAS on its word. Anything else (eviction, reset, a new rule, a block)
//! first *freezes* the word and then replaces the whole [`Node`] in its [`Home`]. Frozen carries no
//! intent: whoever meets it installs an equivalent successor and goes on, so nobody waits.

mod backoff;
mod era;
mod home;
mod link;
mod log;
mod ring;
mod word;

use std::sync::Arc;

pub(crate) use era::{Era, Eras, Ruling};
pub(crate) use home::{Home, NoRoom, block, renew, reset, run};
pub(crate) use link::Birth;
pub(crate) use ring::collect_garbage;

use self::link::{Link, Linked, Own};
use self::log::Log;
use self::ring::Ring;
use self::word::{Frozen, Step};
use crate::algorithm::{History, Kinship, Layout, Mark, Meter, Op, Plan, Request, judge};
use crate::clock::{LATEST_TIME, Now, Source};
use crate::decision::Decision;
use crate::sync::{AtomicU128, Ordering};

/// A key with its state. The fields are flat so that a `u64` key makes it 32 bytes.
pub(crate) struct Node<T> {
    word: AtomicU128,
    link: Link,
    pub(crate) key: T,
}

impl<T> Node<T> {
    #[inline]
    pub(crate) fn new(key: T, state: State) -> Self {
        let State { era, birth, blocked_until, history } = state;
        let word = match history {
            History::Word(word) => word,
            History::Log { entries, as_of } => Ring::new(entries, as_of).into_word(),
        };
        Self {
            word: AtomicU128::new(word),
            link: Link::new(Own { era, birth, blocked_until }),
            key,
        }
    }

    /// Brings the node into the cache. In a loop that does nothing else, the misses overlap.
    #[inline(always)]
    pub(crate) fn touch(&self) {
        if !cfg!(keypace_loom) {
            std::hint::black_box((self.word.load(Ordering::Relaxed), self.link.bits()));
        }
    }

    #[inline(always)]
    pub(crate) fn cell(&self) -> Cell<'_> {
        Cell { word: &self.word, link: &self.link }
    }
}

impl<T> Drop for Node<T> {
    #[inline]
    fn drop(&mut self) {
        if self.cell().log().is_some() {
            ring::release(&mut self.word);
        }
    }
}

/// Everything in a cell, as a plain value.
pub(crate) struct State {
    pub(crate) era: Arc<Era>,
    birth: Birth,
    blocked_until: u64,
    history: History,
}

impl State {
    #[inline]
    pub(crate) fn unused(era: Arc<Era>, birth: Birth) -> Self {
        Self { era, birth, blocked_until: 0, history: History::UNUSED }
    }

    /// Moves to `era` at the instant `at`. Earlier reservations lapse, by a new birth, where their
    /// cost can no longer be told apart.
    pub(crate) fn carry(self, era: Arc<Era>, at: u64, new_birth: impl FnOnce() -> Birth) -> Self {
        let (history, kinship) =
            self.history.carry((&self.era.rule, &self.era.plan), (&era.rule, &era.plan), at);
        let birth = if kinship == Kinship::Same { self.birth } else { new_birth() };
        Self { era, birth, history, ..self }
    }
}

/// A request on its way to a cell.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(crate) request: Request,
    pub(crate) now: Now,
    /// For a refund, the cell that it must go to.
    pub(crate) birth: Option<Birth>,
}

impl Call {
    #[inline(always)]
    pub(crate) fn new(op: Op, cost: u64, now: Now) -> Self {
        Self { request: Request { op, cost }, now, birth: None }
    }
}

/// A decision, and what it takes to undo it or to wait for it.
#[derive(Clone, Copy)]
pub(crate) struct Verdict {
    pub(crate) decision: Decision,
    /// The clock reading from which the decision's spans count.
    pub(crate) reading: u64,
    pub(crate) mark: Mark,
    /// `None` if no cell was involved.
    pub(crate) birth: Option<Birth>,
    /// What is left of a block, in nanoseconds.
    pub(crate) blocked_for: u64,
}

impl Verdict {
    pub(crate) fn without_cell(decision: Decision, now: Now) -> Self {
        Self {
            decision: decision.later_by(now.lag),
            reading: now.nanos - now.lag,
            mark: Mark::default(),
            birth: None,
            blocked_for: 0,
        }
    }
}

/// A value that goes to or from a function that is not inlined. Without a type of its own, it would
/// share its memory with the inlined path's, and every figure would be worked out, read or not.
pub(crate) struct Apart<T>(pub(crate) T);

/// The parts of a cell that calls cannot change.
#[derive(Clone, Copy)]
struct Terms {
    birth: Birth,
    blocked_until: u64,
}

impl Terms {
    /// How much of a block is left. Charges and refunds are accounts, which a block does not stop.
    #[inline(always)]
    fn blocked_for(self, call: &Call) -> u64 {
        match call.request.op {
            Op::Charge | Op::Refund(_) => 0,
            _ => self.blocked_until.saturating_sub(call.now.nanos),
        }
    }

    /// Judges `call` on the meter that `read` gives for an instant.
    #[inline(always)]
    fn judge<M: Meter>(self, call: &Call, read: impl FnOnce(u64) -> M) -> (M, Option<M>, Verdict) {
        let blocked_for = self.blocked_for(call);
        let meter = read(call.now.nanos + blocked_for);
        let (next, decision) = judge(meter, call.request, blocked_for);
        let verdict = Verdict {
            decision: decision.later_by(call.now.lag),
            reading: meter.now() - blocked_for - call.now.lag,
            mark: next.unwrap_or(meter).mark(),
            birth: Some(self.birth),
            blocked_for,
        };
        (meter, next, verdict)
    }

    /// What `call` does to the word `seen`. `Retry` asks for a clock reading that can be `trusted`
    /// to be newer than the word.
    #[inline(always)]
    fn step(self, plan: &impl Layout, seen: u128, call: &Call, trusted: bool) -> Step<Verdict> {
        let (meter, next, verdict) = self.judge(
            call,
            #[inline(always)]
            |now| plan.at(seen, now),
        );
        // A cell with no time of its own may replace one that was evicted while this call stalled,
        // and must not be backdated.
        if !trusted && (seen == 0 || (meter.doubts_denial() && !verdict.decision.is_allowed())) {
            return Step::Retry;
        }
        match next {
            Some(next) => Step::Swap(next.word(), verdict),
            None => Step::Keep(verdict),
        }
    }
}

/// A node's state, seen without its key.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    word: &'a AtomicU128,
    link: &'a Link,
}

/// A request to a cell that is one word and is not blocked.
struct Plain<'a> {
    word: &'a AtomicU128,
    era: &'a Era,
    birth: Birth,
    request: Request,
    ruling: Ruling<'a>,
}

impl Plain<'_> {
    /// With no `now`, the clock is read after the word is loaded, which puts the reading beyond doubt.
    #[inline(always)]
    fn try_once(
        self,
        plan: &impl Layout,
        now: Option<Now>,
        clock: &impl Source,
    ) -> Option<Verdict> {
        let terms = Terms { birth: self.birth, blocked_until: 0 };
        let trusted = now.is_none();
        word::try_update(
            self.word,
            #[inline(always)]
            |seen| {
                let call =
                    &Call { request: self.request, now: clock.read_unless(now), birth: None };
                // Asked after the clock is read, so that no time past a rule's end counts under it.
                if self.ruling.outdates(self.era) {
                    return Step::Retry;
                }
                match terms.step(plan, seen, call, trusted) {
                    // With no CAS to check it, the word may have been gone by the time of the reading.
                    Step::Keep(_) if trusted && !word::still(self.word, seen) => Step::Retry,
                    step => step,
                }
            },
        )
        .unwrap_or(None)
    }
}

/// What a sweep found.
pub(crate) enum Idleness {
    /// It was idle and is now frozen, to be removed.
    Retired,
    /// It is as good as new from this instant on.
    RestedAt(u64),
}

impl<'a> Cell<'a> {
    #[inline(always)]
    pub(crate) fn era(self) -> &'a Era {
        self.link.era()
    }

    /// The short way, inlined into callers so that they pay only for the figures they read: one
    /// try on a plain cell. `None` means that nothing happened and [`run`] must take over.
    #[inline(always)]
    pub(crate) fn try_once(
        self,
        request: Request,
        now: Option<Now>,
        ruling: Ruling<'_>,
        clock: &impl Source,
    ) -> Option<Verdict> {
        if let Linked::Shared(era, birth) = self.link.get() {
            let plain = Plain { word: self.word, era, birth, request, ruling };
            match &era.plan {
                // Read here, the clock overlaps the cache misses of the lookup.
                Plan::Bucket(plan) => {
                    return plain.try_once(plan, Some(clock.read_unless(now)), clock);
                }
                Plan::Fixed(plan) => {
                    return plain.try_once(plan, Some(clock.read_unless(now)), clock);
                }
                // It would have to read the clock again before it denied, so it reads it last.
                Plan::Counter(plan) => return plain.try_once(plan, now, clock),
                Plan::Log(_) => {}
            }
        }
        let Apart(verdict) = self.try_other(request.op, request.cost, now, ruling, clock);
        verdict
    }

    /// The short way for a log or a blocked key.
    #[inline(never)]
    fn try_other(
        self,
        op: Op,
        cost: u64,
        now: Option<Now>,
        ruling: Ruling<'_>,
        clock: &impl Source,
    ) -> Apart<Option<Verdict>> {
        // The common case gets a copy of its own, with the other operations and blocks folded away.
        if let (Op::Take, Linked::Shared(era, birth), Some(log)) = (op, self.link.get(), self.log())
        {
            let guard = &ring::pin();
            let call = Call::new(Op::Take, cost, clock.read_unless(now));
            if ruling.outdates(era) {
                return Apart(None);
            }
            let terms = Terms { birth, blocked_until: 0 };
            return Apart(log.apply(terms, call, || self.read_again(ruling, clock), guard).ok());
        }
        Apart(self.apply(Call::new(op, cost, clock.read_unless(now)), ruling, clock))
    }

    /// Carries out `call`. `None` if the cell is frozen or under a rule that no longer holds.
    #[inline(never)]
    fn apply(self, call: Call, ruling: Ruling<'_>, clock: &dyn Source) -> Option<Verdict> {
        let (era, terms) = (self.era(), self.terms());
        if ruling.outdates(era) {
            return None;
        }
        if call.birth.is_some_and(|birth| birth != terms.birth) {
            return Some(Verdict::without_cell(Decision::UNLIMITED, call.now));
        }
        let read_again = || self.read_again(ruling, clock);
        match &era.plan {
            Plan::Bucket(plan) => self.update(plan, terms, call, read_again),
            Plan::Fixed(plan) => self.update(plan, terms, call, read_again),
            Plan::Counter(plan) => self.update(plan, terms, call, read_again),
            Plan::Log(plan) => {
                Log { word: self.word, plan }.apply(terms, call, read_again, &ring::pin())
            }
        }
        .ok()
    }

    /// A fresh reading in mid-call. If the rule has ended meanwhile, the reading must not count under
    /// it, so the cell is frozen and the call starts over.
    fn read_again(self, ruling: Ruling<'_>, clock: &dyn Source) -> Now {
        let now = clock.read();
        if ruling.outdates(self.era()) {
            self.freeze();
        }
        now
    }

    #[inline(always)]
    fn update(
        self,
        plan: &impl Layout,
        terms: Terms,
        mut call: Call,
        read_again: impl Fn() -> Now,
    ) -> Result<Verdict, Frozen> {
        // The word that the reading is known to be newer than.
        let mut read_after = None;
        word::update(self.word, |seen| {
            let step = terms.step(plan, seen, &call, read_after == Some(seen));
            if let Step::Retry = step {
                (call.now, read_after) = (read_again(), Some(seen));
            }
            step
        })
    }

    #[inline(always)]
    fn terms(self) -> Terms {
        match self.link.get() {
            Linked::Shared(_, birth) => Terms { birth, blocked_until: 0 },
            Linked::Own(own) => Terms { birth: own.birth, blocked_until: own.blocked_until },
        }
    }

    #[inline(always)]
    fn log(self) -> Option<Log<'a>> {
        if let Plan::Log(plan) = &self.era().plan {
            Some(Log { word: self.word, plan })
        } else {
            None
        }
    }

    /// Stops all updates for good, and returns the final state.
    pub(crate) fn freeze(self) -> State {
        let Terms { birth, blocked_until } = self.terms();
        let history = match self.log() {
            Some(log) => log.freeze(),
            None => History::Word(word::freeze(self.word)),
        };
        State { era: self.link.share_era(), birth, blocked_until, history }
    }

    /// Freezes the cell if it has been as good as new since `cutoff`.
    #[inline]
    pub(crate) fn retire_if_idle(self, cutoff: Option<u64>) -> Idleness {
        let (plan, blocked_until) = (&self.era().plan, self.terms().blocked_until);
        let judge = |seen| match plan.rested_at(seen).max(blocked_until) {
            rested_at if Some(rested_at) <= cutoff => {
                Step::Swap(word::frozen(seen), Idleness::Retired)
            }
            rested_at => Step::Keep(Idleness::RestedAt(rested_at)),
        };
        let idleness = match self.log() {
            Some(log) => log.retire(judge),
            None => word::update(self.word, judge).ok(),
        };
        // Whoever came first is dealing with it.
        idleness.unwrap_or(Idleness::RestedAt(LATEST_TIME))
    }

    /// The bytes that this cell owns outside its node.
    pub(crate) fn heap_bytes(self) -> usize {
        let own = match self.link.get() {
            Linked::Shared(..) => 0,
            Linked::Own(_) => allocation(size_of::<Own>()),
        };
        own + self.log().map_or(0, Log::heap_bytes)
    }
}

/// What a typical allocator spends on a block of `size` bytes.
pub(crate) fn allocation(size: usize) -> usize {
    (size + size_of::<usize>()).next_multiple_of(16)
}
