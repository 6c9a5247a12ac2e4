//! Resident bytes per key.

use keypace::Algorithm::{self, SlidingLog, TokenBucket};

use crate::chart::{Chart, Series, Shape};
use crate::common::contenders::Who::{self, EntryLocks, GlobalMutex, Governor, Keypace, RateNet};
use crate::common::entrant::together;
use crate::common::keys::{MILLION, short};
use crate::common::matrix::KeyType;
use crate::newcomers::{Fill, LIMIT};
use crate::race::{Effort, Figures};
use crate::report::Bound::AtMost;
use crate::report::{Report, Table, optional};

const CONTENDERS: [Who; 5] = [Keypace, Governor, RateNet, GlobalMutex, EntryLocks];

type Case = (Algorithm, KeyType, usize);

const NUMBERS: Case = (TokenBucket, KeyType::U64, MILLION);
const STRINGS: Case = (TokenBucket, KeyType::String, MILLION);
const MANY: Case = (TokenBucket, KeyType::U64, 10 * MILLION);
const LOGS: Case = (SlidingLog, KeyType::U64, MILLION);

pub(super) fn run(_: Effort) -> Report {
    let others = Algorithm::ALL.into_iter().filter(|&algorithm| algorithm != TokenBucket);
    let others = others.map(|algorithm| (algorithm, KeyType::U64, MILLION));
    let cases = [NUMBERS, STRINGS, MANY].into_iter().chain(others);
    let bytes = Figures(cases.map(|case| (case, measure(case))).collect());

    let mut table = Table::new(["keys"], CONTENDERS);
    for (case, bytes) in &bytes.0 {
        table.row([name(*case)], CONTENDERS.map(|who| optional(bytes.get(who))));
    }
    let mut report = Report::default();
    report.add(format_args!(
        "The growth of a new process's resident memory, per key, under a limit of {LIMIT} with one \
         request for each key. Hash tables grow by doubling, so the figures move with the count."
    ));
    report.add(table);
    report.chart("memory.svg", &chart(&bytes));

    let ours = |case| bytes[case][Keypace];
    report.target("Bytes per u64 key", ours(NUMBERS), AtMost(72.0));
    report.target("Bytes per 20-byte string key", ours(STRINGS), AtMost(90.0));
    report.target("Bytes per key, log over token bucket", ours(LOGS) / ours(NUMBERS), AtMost(2.0));
    report.target("Bytes per key, 10M keys over 1M", ours(MANY) / ours(NUMBERS), AtMost(1.15));
    report
}

fn measure(case @ (algorithm, key_type, keys): Case) -> Figures<Who> {
    // Ten million keys take seconds for each contender.
    let contenders = if case == MANY { &CONTENDERS[..2] } else { &CONTENDERS };
    // Nothing is timed, so the children can run side by side.
    let bytes = together(contenders.len(), |place, _| {
        let who = contenders[place];
        Some((who, Fill::new(who, algorithm, key_type, keys).in_child()?.bytes_per_key))
    });
    Figures(bytes.into_iter().flatten().collect())
}

fn name((algorithm, key_type, keys): Case) -> String {
    format!("{} {key_type} keys, {algorithm}", short(keys))
}

fn chart(bytes: &Figures<Case, Figures<Who>>) -> Chart {
    let cases = [NUMBERS, STRINGS, MANY, LOGS];
    let series = |who| Series::of(who, cases.map(|case| bytes[case].get(who).copied()));
    Chart {
        title: "Bytes per key",
        unit: "Resident memory. Shorter is better.",
        shape: Shape::Bars { columns: 2 },
        categories: cases.map(name).into(),
        series: CONTENDERS.map(series).into(),
    }
}
