//! All the cells of one limiter, in the kind of table that suits its key type.

use crate::algorithm::{Mark, Op, Request};
use crate::cell::{self, Apart, Birth, Call, NoRoom, Ruling, Verdict};
use crate::clock::{Now, Source};
use crate::key::{Capped, CappedRef, Digester, Form, Key, KeyHasher, Lookup, PlainRef, Text};
use crate::rule::Rule;
use crate::table::{Overflow, Pin, Place, Sizing, Solo, Table, Upkeep};

/// Where a cost went, so that it can be refunded there and nowhere else.
#[derive(Clone, Copy)]
#[allow(unreachable_pub, reason = "named by hidden methods of `RateLimiter`")]
pub struct Receipt {
    mark: Mark,
    birth: Option<Birth>,
    place: Place,
}

enum Tables<K, S> {
    Unit(Solo),
    Plain(Table<K, S>),
    Text(Table<Text, S>),
    Capped(Table<Capped<K>, S>),
}

/// Runs `$body` on the table in use, with `$probe` making its lookup from a borrowed key. The guards
/// are constant, so only one arm is compiled for each key type.
macro_rules! with_table {
    ($cells:ident, |$solo:pat_param| $alone:expr, |$table:ident, $probe:ident| $body:expr) => {
        match &$cells.tables {
            Tables::Unit($solo) if Form::of::<K>() == Form::Unit => $alone,
            Tables::Plain($table) if Form::of::<K>() == Form::Plain => {
                let $probe = PlainRef::<Q, Via>::new;
                $body
            }
            Tables::Text($table) if Form::of::<K>() == Form::Text => {
                let $probe = Text::of::<K, Q, Via>;
                $body
            }
            Tables::Capped($table) if Form::of::<K>() == Form::Capped => {
                let $probe = CappedRef::<Q, Via>::new;
                $body
            }
            _ => unreachable!("the table was picked by the same test"),
        }
    };
}

pub(crate) struct Cells<K, S> {
    tables: Tables<K, S>,
    digester: Digester,
    /// `None` for a limiter with no keys.
    overflow: Option<Box<Overflow<K>>>,
}

impl<K: Key, S: KeyHasher> Cells<K, S> {
    /// `rule` is only for a limiter with no keys; other cells get theirs from each call's ruling.
    pub(crate) fn new(
        rule: Rule,
        hasher: S,
        sizing: Sizing,
        overflow: impl FnOnce() -> Overflow<K>,
    ) -> Self {
        let tables = match Form::of::<K>() {
            Form::Unit => Tables::Unit(Solo::new(rule)),
            Form::Plain => Tables::Plain(Table::new(hasher, sizing)),
            Form::Text => Tables::Text(Table::new(hasher, sizing)),
            Form::Capped => Tables::Capped(Table::new(hasher, sizing)),
        };
        let overflow = (Form::of::<K>() != Form::Unit).then(|| Box::new(overflow()));
        Self { tables, digester: Digester::new(), overflow }
    }

    /// Carries out `call`, whose clock reading may be shared with other calls.
    #[inline(always)]
    pub(crate) fn run<Q: Lookup<K, Via> + ?Sized, Via>(
        &self,
        key: &Q,
        call: Call,
        ruling: Ruling<'_>,
        clock: &impl Source,
    ) -> (Verdict, Receipt) {
        self.run_at(key, call.request, Some(call.now), ruling, clock)
    }

    /// Carries out `request` at `now`, or else at a reading of its own, which is faster.
    #[inline(always)]
    pub(crate) fn run_at<Q: Lookup<K, Via> + ?Sized, Via>(
        &self,
        key: &Q,
        request: Request,
        now: Option<Now>,
        ruling: Ruling<'_>,
        clock: &impl Source,
    ) -> (Verdict, Receipt) {
        let quick = with_table!(self, |solo| solo.try_once(request, now, clock), |table, probe| {
            table.try_once(&probe(key, &self.digester), request, now, ruling, clock)
        });
        self.or_long_way(quick, key, request, now, ruling, clock)
    }

    /// Takes each cost in order, under one pin.
    #[inline]
    pub(crate) fn take_each<'k, Q: Lookup<K, Via> + ?Sized + 'k, Via>(
        &self,
        requests: impl Iterator<Item = (&'k Q, u64)>,
        now: Now,
        ruling: Ruling<'_>,
        clock: &impl Source,
        mut done: impl FnMut(Verdict),
    ) {
        let now = Some(now);
        let take = |cost| Request { op: Op::Take, cost };
        with_table!(
            self,
            |_| requests
                .for_each(|(key, cost)| done(self.run_at(key, take(cost), now, ruling, clock).0)),
            |table, probe| table.find_each(
                requests,
                #[inline(always)]
                |(key, _)| probe(key, &self.digester),
                #[inline(always)]
                |(key, cost), cell| {
                    let quick = match cell {
                        Some(cell) => cell.try_once(take(cost), now, ruling, clock),
                        None => None,
                    };
                    done(self.or_long_way(quick, key, take(cost), now, ruling, clock).0);
                },
            )
        );
    }

    #[inline(always)]
    fn or_long_way<Q: Lookup<K, Via> + ?Sized, Via>(
        &self,
        quick: Option<Verdict>,
        key: &Q,
        request: Request,
        now: Option<Now>,
        ruling: Ruling<'_>,
        clock: &impl Source,
    ) -> (Verdict, Receipt) {
        let (verdict, place) = match quick {
            Some(verdict) => (verdict, Place::Own),
            None => {
                let call = Call { request, now: clock.read_unless(now), birth: None };
                let Apart((verdict, place)) = self.long_way(key, Place::Own, call, ruling, clock);
                (verdict, place)
            }
        };
        (verdict, Receipt { mark: verdict.mark, birth: verdict.birth, place })
    }

    /// Carries out `call` whatever it takes, in the first place from `from` on that has room.
    #[cold]
    #[inline(never)]
    fn long_way<Q: Lookup<K, Via> + ?Sized, Via>(
        &self,
        key: &Q,
        from: Place,
        call: Call,
        ruling: Ruling<'_>,
        clock: &impl Source,
    ) -> Apart<(Verdict, Place)> {
        let result = match from {
            Place::Own => with_table!(self, |solo| solo.run(call, clock), |table, probe| {
                table.run(&probe(key, &self.digester), call, ruling, clock)
            }),
            Place::Coarse | Place::Shared => Err(NoRoom),
        };
        Apart(match (result, &self.overflow) {
            (Ok(verdict), _) => (verdict, Place::Own),
            (Err(NoRoom), Some(overflow)) => overflow.run(key, from, call, ruling, clock),
            (Err(NoRoom), None) => unreachable!("a limiter with no keys always has its cell"),
        })
    }

    /// Gives `cost` back to where `receipt` says that it went.
    pub(crate) fn refund<Q: Lookup<K, Via> + ?Sized, Via>(
        &self,
        key: &Q,
        cost: u64,
        receipt: Receipt,
        ruling: Ruling<'_>,
        clock: &impl Source,
    ) {
        if cost == 0 || receipt.birth.is_none() {
            return;
        }
        let call = Call {
            birth: receipt.birth,
            ..Call::new(Op::Refund(receipt.mark), cost, clock.read())
        };
        self.long_way(key, receipt.place, call, ruling, clock);
    }

    pub(crate) fn reset<Q: Lookup<K, Via> + ?Sized, Via>(&self, key: &Q) {
        with_table!(self, |solo| cell::reset(&solo), |table, probe| table
            .reset(&probe(key, &self.digester)));
    }

    pub(crate) fn block<Q: Lookup<K, Via> + ?Sized, Via>(
        &self,
        key: &Q,
        ruling: Ruling<'_>,
        now: Now,
        span: u64,
    ) {
        let result =
            with_table!(self, |solo| cell::block(&solo, Ruling::Own, now, span), |table, probe| {
                table.block(&probe(key, &self.digester), ruling, now, span)
            });
        if let (Err(NoRoom), Some(overflow)) = (result, &self.overflow) {
            overflow.block(key, ruling, now, span);
        }
    }

    /// See [`Table::pin`].
    #[inline(always)]
    pub(crate) fn pin(&self) -> Option<Pin<'_>> {
        match &self.tables {
            Tables::Unit(_) => None,
            Tables::Plain(table) => Some(table.pin()),
            Tables::Text(table) => Some(table.pin()),
            Tables::Capped(table) => Some(table.pin()),
        }
    }

    pub(crate) fn solo(&self) -> Option<&Solo> {
        if let Tables::Unit(solo) = &self.tables { Some(solo) } else { None }
    }

    /// The table of tracked keys.
    pub(crate) fn table(&self) -> Option<&dyn Upkeep> {
        match &self.tables {
            Tables::Unit(_) => None,
            Tables::Plain(table) => Some(table),
            Tables::Text(table) => Some(table),
            Tables::Capped(table) => Some(table),
        }
    }

    pub(crate) fn overflow_tables(&self) -> impl Iterator<Item = &dyn Upkeep> {
        self.overflow.iter().flat_map(|overflow| overflow.tables())
    }

    pub(crate) fn stats(&self) -> Stats {
        let tables = self.table().into_iter().chain(self.overflow_tables());
        Stats {
            keys: self.table().map_or(0, Upkeep::len),
            evicted: self.table().map_or(0, Upkeep::evicted),
            overflowed: self.overflow.as_ref().map_or(0, |overflow| overflow.calls()),
            bytes: tables.map(Upkeep::bytes).chain(self.solo().map(Solo::bytes)).sum(),
        }
    }

    /// Evicts the keys that have been as good as new for `idle`, and returns how many.
    pub(crate) fn evict_idle(&self, ruling: Ruling<'_>, now: u64, idle: u64) -> usize {
        let Some(cutoff) = now.checked_sub(idle) else { return 0 };
        for table in self.overflow_tables() {
            table.evict(ruling, now, cutoff);
        }
        let evicted = self.table().map_or(0, |table| table.evict(ruling, now, cutoff));
        cell::collect_garbage();
        evicted
    }
}

/// A limiter's memory at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Keys that have a cell of their own.
    pub keys: usize,
    /// Keys evicted so far, automatically or by [`evict_idle`](crate::Limiter::evict_idle).
    pub evicted: u64,
    /// Calls so far that found no room for their key; see [`WhenFull`](crate::WhenFull).
    pub overflowed: u64,
    /// An estimate of the heap in use, from a sample of the keys. It leaves out any heap that keys
    /// other than text own.
    pub bytes: usize,
}
