//! Where new keys go once the table is full.

use std::hash::BuildHasher;

use crossbeam_utils::CachePadded;

use super::{Sizing, Table, Upkeep};
use crate::cell::{Call, NoRoom, Ruling, Verdict};
use crate::clock::{Now, Source};
use crate::decision::Decision;
use crate::key::{DefaultHasher, Digester, Lookup};
use crate::sync::{AtomicU64, OnceLock, Ordering};

const SHARED_CELLS: u64 = 1024;
/// Each given rule has shared cells of its own, and a caller can give any number of rules.
const MAX_SHARED_CELLS: usize = 64 * SHARED_CELLS as usize;
/// The wait given to a key that is denied for lack of room. Nobody can know the true one.
const FULL_WAIT: u64 = 1_000_000_000;

/// What happens to new keys while a limiter holds its [`max_keys`](crate::Builder::max_keys) and none
/// is idle. Keys that it already tracks are never affected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenFull {
    /// They share cells: by the [coarse key](crate::Builder::coarse_key) if there is one, else one of
    /// 1,024 picked by a seeded hash. They may be denied early, but stay limited.
    #[default]
    Share,
    /// They are denied, and told to retry in a second.
    Deny,
    /// They are allowed, and nothing is counted.
    Allow,
}

/// Which kind of cell a call went to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Own,
    Coarse,
    Shared,
}

/// From a key to the digest of its coarse key.
pub(crate) type Coarsen<K> = Box<dyn Fn(&K, &Digester) -> u64 + Send + Sync>;

pub(crate) struct Overflow<K> {
    when_full: WhenFull,
    coarsen: Option<Coarsen<K>>,
    max_coarse_keys: usize,
    digester: Digester,
    hasher: DefaultHasher,
    coarse: OnceLock<Table<u64, DefaultHasher>>,
    shared: OnceLock<Table<u64, DefaultHasher>>,
    calls: CachePadded<AtomicU64>,
}

impl<K> Overflow<K> {
    pub(crate) fn new(
        when_full: WhenFull,
        coarsen: Option<Coarsen<K>>,
        max_coarse_keys: usize,
    ) -> Self {
        Self {
            when_full,
            coarsen,
            max_coarse_keys,
            digester: Digester::new(),
            hasher: DefaultHasher::default(),
            coarse: OnceLock::new(),
            shared: OnceLock::new(),
            calls: CachePadded::default(),
        }
    }

    /// Carries out `call` in the first place that has room, starting from `from`.
    #[cold]
    pub(crate) fn run<Via>(
        &self,
        key: &(impl Lookup<K, Via> + ?Sized),
        from: Place,
        call: Call,
        ruling: Ruling<'_>,
        clock: &impl Source,
    ) -> (Verdict, Place) {
        if call.birth.is_none() {
            self.calls.fetch_add(1, Ordering::Relaxed);
        }
        self.visit(key, from, ruling, |table, id| table.run(&id, call, ruling, clock))
            .unwrap_or_else(|NoRoom| {
                let unused =
                    ruling.current().map_or(Decision::UNLIMITED, |era| era.judge_unused(call));
                let decision = match self.when_full {
                    WhenFull::Deny | WhenFull::Share
                        if unused.is_allowed() && call.request.cost > 0 =>
                    {
                        Decision::retry(FULL_WAIT, 0, 0)
                    }
                    _ => unused,
                };
                (Verdict::without_cell(decision, call.now), Place::Shared)
            })
    }

    pub(crate) fn block<Via>(
        &self,
        key: &(impl Lookup<K, Via> + ?Sized),
        ruling: Ruling<'_>,
        now: Now,
        span: u64,
    ) {
        // With no cell to share there is nowhere to keep a block.
        let _: Result<_, NoRoom> =
            self.visit(key, Place::Coarse, ruling, |table, id| table.block(&id, ruling, now, span));
    }

    fn visit<Via, R>(
        &self,
        key: &(impl Lookup<K, Via> + ?Sized),
        from: Place,
        ruling: Ruling<'_>,
        action: impl Fn(&Table<u64, DefaultHasher>, u64) -> Result<R, NoRoom>,
    ) -> Result<(R, Place), NoRoom> {
        if self.when_full != WhenFull::Share {
            return Err(NoRoom);
        }
        // Keys under different rules must not share: the cell would convert back and forth. Only
        // limiters have coarse keys, and they have one rule.
        let salt = match ruling {
            Ruling::Given(era) | Ruling::Kept(era) => self.hasher.hash_one(era.rule),
            Ruling::Latest(_) | Ruling::Own => 0,
        };
        let table = |max_keys| {
            move || Table::new(DefaultHasher::default(), Sizing { max_keys, expected_keys: 0 })
        };
        let coarse = self.coarsen.as_ref().map(|coarsen| coarsen(&key.to_key(), &self.digester));
        if let Some(id) = coarse.filter(|_| from != Place::Shared)
            && let Ok(result) = action(self.coarse.get_or_init(table(self.max_coarse_keys)), id)
        {
            return Ok((result, Place::Coarse));
        }
        let cell = coarse.unwrap_or_else(|| self.digester.of(key)[0]) % SHARED_CELLS;
        Ok((action(self.shared.get_or_init(table(MAX_SHARED_CELLS)), cell ^ salt)?, Place::Shared))
    }

    pub(crate) fn calls(&self) -> u64 {
        self.calls.load(Ordering::Relaxed)
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &dyn Upkeep> {
        [&self.coarse, &self.shared]
            .into_iter()
            .filter_map(|table| Some(table.get()? as &dyn Upkeep))
    }
}
