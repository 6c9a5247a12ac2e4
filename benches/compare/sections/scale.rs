//! The cost of a call against the number of keys.

use keypace::Algorithm;

use crate::chart::{Chart, Series, Shape};
use crate::common::contenders::Who::{self, GlobalMutex, Governor, Keypace, RateNet};
use crate::common::keys::{self, Keys, MILLION, short};
use crate::common::load::{Load, Traffic};
use crate::common::matrix::field;
use crate::race::Effort;
use crate::report::Bound::AtMost;
use crate::report::{Report, Table, optional};

const COUNTS: [usize; 8] = [1, 10, 100, 1_000, 10_000, 100_000, MILLION, 10 * MILLION];
const CONTENDERS: [Who; 4] = [Keypace, Governor, RateNet, GlobalMutex];

pub(super) fn run(effort: Effort) -> Report {
    let key_sets = COUNTS.map(|count| Keys::shuffled(count, keys::number));
    let mut entrants = Vec::new();
    for (count, keys) in COUNTS.into_iter().zip(&key_sets) {
        let load = Load::new(Algorithm::TokenBucket, Traffic::Allowed, count);
        // Ten million keys take seconds to add, for each contender.
        let contenders = if count > MILLION { &CONTENDERS[..2] } else { &CONTENDERS };
        let field = field(contenders, keys, &load);
        entrants.extend(field.into_iter().map(|(who, entrant)| ((who, count), entrant)));
    }
    let nanos = effort.fewer_rounds().for_keys(MILLION).race(1, &mut entrants);

    let mut table = Table::new(["keys"], CONTENDERS);
    for count in COUNTS {
        table.row([short(count)], CONTENDERS.map(|who| optional(nanos.get((who, count)))));
    }
    let series = |who| Series::of(who, COUNTS.map(|count| nanos.get((who, count)).copied()));
    let chart = Chart {
        title: "Cost against the number of keys",
        unit: "Nanoseconds per call, logarithmic. u64 keys, one thread. Lower is better.",
        shape: Shape::Lines,
        categories: COUNTS.map(short).into(),
        series: CONTENDERS.map(series).into(),
    };

    let mut report = Report::default();
    report.add("Nanoseconds per allowed call: token bucket, u64 keys, one thread.");
    report.add(table);
    report.chart("scale.svg", &chart);
    let growth = nanos[(Keypace, 10 * MILLION)] / nanos[(Keypace, MILLION)];
    report.target("Time per call, 10M keys over 1M", growth, AtMost(2.0));
    report
}
