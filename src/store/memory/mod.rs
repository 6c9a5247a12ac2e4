//! The store in this process: one table of cells for all rules, under one cap.

mod key;
mod parts;
#[cfg(feature = "tokio")]
mod wait;

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use smallvec::{SmallVec, smallvec};

use self::key::CellKey;
use super::{Answer, Claim, KeyStore, LoneClaim, NamedRule, StoreError};
use crate::algorithm::{Op, Request};
use crate::cell::{self, Era, Ruling, Verdict};
use crate::clock::{Clock, Now, Source, SystemClock, Timer};
use crate::composite::joint::Taken;
use crate::decision::{Decision, nanos};
use crate::key::{DefaultHasher, Digester};
use crate::limiter::builder::DEFAULT_MAX_KEYS;
use crate::limiter::cells::Cells;
use crate::limiter::{Mode, Receipt, Stats, Undo};
use crate::rule::Rule;
use crate::table::{Overflow, Sizing, WhenFull};

/// A [`KeyStore`] in this process, with the promises of a [`Limiter`](crate::Limiter). It never fails.
///
/// Each pair of rule name and key counts as one key towards the cap. Past it, new pairs
/// [share cells](WhenFull::Share).
pub struct MemoryStore<C = SystemClock> {
    cells: Cells<CellKey, DefaultHasher>,
    timer: Timer<C>,
    digester: Digester,
}

impl MemoryStore {
    /// A store on the system clock that tracks up to 10 million keys.
    pub fn new() -> Self {
        Self::with_clock(SystemClock::new())
    }

    /// A store on the system clock that tracks up to `max_keys`.
    pub fn with_max_keys(max_keys: usize) -> Self {
        Self::with_clock_and_max_keys(SystemClock::new(), max_keys)
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl<C: Clock> MemoryStore<C> {
    /// A store on `clock` that tracks up to 10 million keys.
    pub fn with_clock(clock: C) -> Self {
        Self::with_clock_and_max_keys(clock, DEFAULT_MAX_KEYS)
    }

    /// A store on `clock` that tracks up to `max_keys`.
    pub fn with_clock_and_max_keys(clock: C, max_keys: usize) -> Self {
        let unused = Rule::per_calendar_month(0).expect("0 is in range");
        let sizing = Sizing { max_keys, expected_keys: 0 };
        let overflow = || Overflow::new(WhenFull::Share, None, max_keys);
        Self {
            cells: Cells::new(unused, DefaultHasher::default(), sizing, overflow),
            timer: Timer::new(clock),
            digester: Digester::new(),
        }
    }

    /// Counts of keys and an estimate of their memory.
    pub fn stats(&self) -> Stats {
        self.cells.stats()
    }

    /// Evicts now the keys that have been as good as new for `idle`, and returns how many. You need
    /// not call this: new keys do the same work as they come.
    pub fn evict_idle(&self, idle: Duration) -> usize {
        self.cells.evict_idle(Ruling::Own, self.timer.read().nanos, nanos(idle))
    }

    /// A claim's own decision, when it is the only one.
    #[inline(always)]
    pub(crate) fn take_alone(&self, LoneClaim { claim, name }: &LoneClaim<'_>) -> Decision {
        let key = CellKey::new(*name, claim.key, &self.digester);
        self.run(&key, claim.rule, Op::Take, claim.cost, None).0.decision
    }

    #[inline(always)]
    fn key(&self, claim: &Claim<'_>) -> CellKey {
        CellKey::new(claim.rule.digest, claim.key, &self.digester)
    }

    #[inline(always)]
    fn run(
        &self,
        key: &CellKey,
        rule: &NamedRule,
        op: Op,
        cost: u64,
        now: Option<Now>,
    ) -> (Verdict, Receipt) {
        self.cells.run_at(key, Request { op, cost }, now, Ruling::Given(&rule.era), &self.timer)
    }

    fn refund(&self, key: &CellKey, era: &Arc<Era>, cost: u64, receipt: Receipt) {
        self.cells.refund(key, cost, receipt, Ruling::Kept(era), &self.timer);
    }

    #[inline(never)]
    fn answer(&self, claims: &[Claim<'_>], mode: Mode, kept: Option<&mut Taken>) -> Answer {
        let mut own: SmallVec<_> = smallvec![Decision::UNLIMITED; claims.len()];
        Answer::of(self.decide(claims, mode, kept, &mut own), own)
    }

    #[inline]
    pub(crate) fn take(&self, claims: &[Claim<'_>]) -> Answer {
        match claims {
            &[claim] if !claim.rule.is_shadow() => {
                Answer::alone(self.take_alone(&LoneClaim { claim, name: claim.rule.digest }))
            }
            _ => self.answer(claims, Mode::Take, None),
        }
    }
}

impl<C: Clock> KeyStore for MemoryStore<C> {
    type Hold = MemoryHold;

    async fn check(&self, claims: &[Claim<'_>]) -> Result<Answer, StoreError> {
        Ok(self.take(claims))
    }

    #[inline]
    fn check_now(&self, claims: &[Claim<'_>]) -> Option<Answer> {
        Some(self.take(claims))
    }

    #[inline(always)]
    fn check_alone(&self, claim: &LoneClaim<'_>) -> Option<Decision> {
        Some(self.take_alone(claim))
    }

    async fn peek(&self, claims: &[Claim<'_>]) -> Result<Answer, StoreError> {
        Ok(self.answer(claims, Mode::Peek, None))
    }

    async fn reserve(
        &self,
        claims: &[Claim<'_>],
    ) -> Result<(Answer, Option<MemoryHold>), StoreError> {
        let mut taken = Taken::new();
        let answer = self.answer(claims, Mode::Take, Some(&mut taken));
        let held = taken.into_iter().filter_map(|(part, undo)| {
            let (Undo::Receipt(receipt), claim) = (undo, &claims[part]) else { return None };
            let era = Arc::clone(&claim.rule.era);
            Some(Held { part, key: self.key(claim), era, cost: claim.cost, receipt })
        });
        let hold = answer.decision().is_allowed().then(|| MemoryHold(held.collect()));
        Ok((answer, hold))
    }

    async fn settle(&self, hold: MemoryHold, actual: &[u64]) -> Result<(), StoreError> {
        // Last first, so that a queue finds each last in line.
        for Held { part, key, era, cost, receipt } in hold.0.iter().rev() {
            let actual = actual.get(*part).unwrap_or(cost);
            match actual.cmp(cost) {
                Ordering::Less => self.refund(key, era, cost - actual, *receipt),
                Ordering::Equal => {}
                Ordering::Greater => {
                    let charge = Request { op: Op::Charge, cost: actual - cost };
                    self.cells.run_at(key, charge, None, Ruling::Kept(era), &self.timer);
                }
            }
        }
        Ok(())
    }

    async fn charge(&self, claims: &[Claim<'_>]) -> Result<(), StoreError> {
        for claim in claims {
            self.run(&self.key(claim), claim.rule, Op::Charge, claim.cost, None);
        }
        Ok(())
    }

    async fn reset(&self, claims: &[Claim<'_>]) -> Result<(), StoreError> {
        claims.iter().for_each(|claim| self.cells.reset(&self.key(claim)));
        Ok(())
    }

    /// Under a single bucket or queue, waiters are served in arrival order.
    #[cfg(feature = "tokio")]
    async fn wait(&self, claims: &[Claim<'_>], timeout: Duration) -> Result<Answer, StoreError> {
        Ok(self.wait_for(claims, timeout).await)
    }
}

impl<C> Drop for MemoryStore<C> {
    fn drop(&mut self) {
        cell::collect_garbage();
    }
}

impl<C: Clock> fmt::Debug for MemoryStore<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = self.cells.table().map_or(0, |table| table.len());
        f.debug_struct("MemoryStore").field("keys", &keys).finish_non_exhaustive()
    }
}

/// What a [`MemoryStore`] needs to settle a reservation.
pub struct MemoryHold(SmallVec<[Held; 1]>);

struct Held {
    /// The claim's position.
    part: usize,
    key: CellKey,
    era: Arc<Era>,
    cost: u64,
    receipt: Receipt,
}

impl fmt::Debug for MemoryHold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryHold").finish_non_exhaustive()
    }
}
