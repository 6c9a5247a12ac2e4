//! The time of single calls on one key, with more threads than cores.

use std::time::Instant;

use keypace::Algorithm;

use crate::chart::{Chart, Series, Shape};
use crate::common::contenders::Who::{self, EntryLocks, GlobalMutex, Governor, Keypace, RateNet};
use crate::common::entrant::{Entrant, together};
use crate::common::keys::{self, Keys};
use crate::common::load::{Load, Traffic};
use crate::common::matrix::{TRAFFIC, field};
use crate::race::{Effort, Figures};
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};

const THREADS: usize = 8;
/// For each thread: several time slices, so that threads are preempted in mid-call.
const CALLS: usize = 200_000;
const CONTENDERS: [Who; 5] = [Keypace, Governor, RateNet, GlobalMutex, EntryLocks];
const PERCENTILES: [f64; 5] = [50.0, 90.0, 99.0, 99.9, 99.99];

type Percentiles = [f64; PERCENTILES.len()];

pub(super) fn run(effort: Effort) -> Report {
    let effort = effort.fewer_rounds();
    let keys = Keys::shuffled(1, keys::number);
    let results = TRAFFIC.map(|traffic| {
        let mut entrants =
            field(&CONTENDERS, &keys, &Load::new(Algorithm::TokenBucket, traffic, 1));
        (traffic, effort.medians(&mut entrants, |_, entrant| percentiles(entrant)))
    });

    let mut table = Table::new(["calls", "contender"], names());
    let whole = |nanos: Percentiles| nanos.map(|nanos| format!("{nanos:.0}"));
    for (traffic, nanos) in &results {
        for who in CONTENDERS {
            table.row([traffic.to_string(), who.to_string()], whole(nanos[who]));
        }
    }
    let nothing = Entrant::new(&keys, Traffic::Denied, |_| 0);
    table.row(["none", "the timer alone"], whole(percentiles(&nothing)));

    let mut report = Report::default();
    report.add(format_args!(
        "One hot key, {THREADS} threads, {CALLS} calls each a round, every call timed. Nanoseconds, \
         the timer's own included; each figure is the median of {} rounds.",
        effort.rounds
    ));
    report.add(table);
    report.chart("latency.svg", &chart(&results[0].1));
    let targets = [
        (Governor, 50.0),
        (Governor, 99.0),
        (Governor, 99.99),
        (GlobalMutex, 99.99),
        (EntryLocks, 99.99),
    ];
    for (peer, percentile) in targets {
        let at = PERCENTILES.partition_point(|&lower| lower < percentile);
        let cases = results.iter().map(|(traffic, it)| (traffic, it[Keypace][at] / it[peer][at]));
        report.target_for_all(format!("Latency: p{percentile} over {peer}"), cases, AtMost(0.5));
    }
    report
}

fn names() -> Vec<String> {
    PERCENTILES.iter().map(|percentile| format!("p{percentile}")).collect()
}

fn percentiles(entrant: &Entrant<'_>) -> Percentiles {
    let threads = together(THREADS, |_, _| {
        let (mut samples, mut allowed) = (vec![u32::MAX; CALLS], 0);
        for sample in &mut samples {
            let start = Instant::now();
            allowed += (entrant.run)(0..1);
            *sample = start.elapsed().as_nanos().try_into().unwrap_or(u32::MAX);
        }
        entrant.traffic.verify("a contender", allowed, CALLS);
        samples
    });
    let mut samples = threads.concat();
    samples.sort_unstable();
    PERCENTILES
        .map(|percentile| samples[(samples.len() as f64 * percentile / 100.0) as usize].into())
}

fn chart(nanos: &Figures<Who, Percentiles>) -> Chart {
    Chart {
        title: "Latency percentiles",
        unit: "Nanoseconds, logarithmic. One hot key, 8 threads, all allowed. Lower is better.",
        shape: Shape::Lines,
        categories: names(),
        series: CONTENDERS.map(|who| Series::of(who, nanos[who].map(Some))).into(),
    }
}
