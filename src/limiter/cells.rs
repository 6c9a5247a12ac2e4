//! All the cells of one limiter, in the kind of table that suits its key type.

use crate::algorithm::{Mark, Op};
use crate::cell::{self, Birth, Call, NoRoom, Ruling, Verdict};
use crate::clock::{Now, Source};
use crate::key::{Capped, CappedRef, Digester, Form, Key, KeyHasher, Lookup, PlainRef, Text};
use crate::rule::Rule;
use crate::table::{Overflow, Place, Sizing, Solo, Table, Upkeep};

/// Where a cost went, so that it can be refunded there and nowhere else.
#[derive(Clone, Copy)]
#[allow(unreachable_pub, reason = "named by hidden methods of `RateLimiter`")]
pub struct Receipt {
    mark: Mark,
    birth: Option<Birth>,
    place: Place,
}

impl Receipt {
    #[inline(always)]
    fn of((verdict, place): (Verdict, Place)) -> (Verdict, Self) {
        (verdict, Self { mark: verdict.mark, birth: verdict.birth, place })
    }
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

    #[inline(always)]
    pub(crate) fn run<Q: Lookup<K, Via> + ?Sized, Via>(
        &self,
        key: &Q,
        call: Call,
        ruling: Ruling<'_>,
        clock: &impl Source,
    ) -> (Verdict, Receipt) {
        let result = with_table!(self, |solo| solo.run(call, clock), |table, probe| {
            table.run(&probe(key, &self.digester), call, ruling, clock)
        });
        Receipt::of(match result {
            Ok(verdict) => (verdict, Place::Own),
            Err(NoRoom) => self.overflow(key, Place::Coarse, call, ruling, clock),
        })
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
        let requests = requests.map(|(key, cost)| (key, Call::new(Op::Take, cost, now)));
        with_table!(
            self,
            |_| requests.for_each(|(key, call)| done(self.run(key, call, ruling, clock).0)),
            |table, probe| {
                let items = requests.map(|(key, call)| (key, probe(key, &self.digester), call));
                table.run_each(items, ruling, clock, |key, call, result| {
                    done(result.unwrap_or_else(|NoRoom| {
                        self.overflow(key, Place::Coarse, call, ruling, clock).0
                    }));
                });
            }
        );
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
        match receipt.place {
            Place::Own => drop(self.run(key, call, ruling, clock)),
            place => drop(self.overflow(key, place, call, ruling, clock)),
        }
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

    #[cold]
    #[inline(never)]
    fn overflow<Q: Lookup<K, Via> + ?Sized, Via>(
        &self,
        key: &Q,
        from: Place,
        call: Call,
        ruling: Ruling<'_>,
        clock: &impl Source,
    ) -> (Verdict, Place) {
        match &self.overflow {
            Some(overflow) => overflow.run(key, from, call, ruling, clock),
            None => unreachable!("a limiter with no keys always has its cell"),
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
