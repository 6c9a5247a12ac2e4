//! The three window algorithms, against the token bucket and against rate-net's.

use keypace::Algorithm::{self, FixedWindow, SlidingCounter, SlidingLog, TokenBucket};

use crate::common::contenders::Who::{Keypace, RateNet};
use crate::common::keys::{self, Keys};
use crate::common::load::Load;
use crate::common::matrix::{Cell, KEY_COUNTS, KeyType, TRAFFIC, field};
use crate::race::Effort;
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{Report, Table, figure, ratio};

/// With the most time that each may take, over the token bucket's.
const WINDOWS: [(Algorithm, f64); 3] =
    [(FixedWindow, 1.3), (SlidingCounter, 1.3), (SlidingLog, 2.5)];

pub(super) fn run(effort: Effort) -> Report {
    let mut cells = Vec::new();
    for count in KEY_COUNTS {
        let keys = Keys::shuffled(count, keys::number);
        for traffic in TRAFFIC {
            let enter = |algorithm, contenders| {
                let field = field(contenders, &keys, &Load::new(algorithm, traffic, count));
                field.into_iter().map(move |(who, entrant)| ((who, algorithm), entrant))
            };
            let windows = WINDOWS.iter().flat_map(|&(it, _)| enter(it, &[Keypace, RateNet]));
            let mut entrants: Vec<_> = enter(TokenBucket, &[Keypace]).chain(windows).collect();
            for threads in 1..=if count == 1 { 2 } else { 1 } {
                let cell = Cell { key_type: KeyType::U64, keys: count, traffic, threads };
                cells.push((cell, effort.for_keys(count).race(threads, &mut entrants)));
            }
        }
    }

    let mut report = Report::default();
    let headings =
        ["keypace", "token bucket", "time over bucket", "rate-net", "speed over rate-net"];
    let mut table = Table::new(["algorithm", "workload"], headings);
    for (algorithm, most) in WINDOWS {
        let (mut over_bucket, mut over_peer) = (Vec::new(), Vec::new());
        for (cell, nanos) in &cells {
            let [ours, bucket, peer] =
                [(Keypace, algorithm), (Keypace, TokenBucket), (RateNet, algorithm)]
                    .map(|lane| nanos[lane]);
            table.row(
                [algorithm.to_string(), cell.to_string()],
                [
                    figure(ours),
                    figure(bucket),
                    ratio(ours / bucket),
                    figure(peer),
                    ratio(peer / ours),
                ],
            );
            over_bucket.push((cell, ours / bucket));
            over_peer.push((cell, peer / ours));
        }
        report.target_for_all(format!("{algorithm}: time over bucket"), over_bucket, AtMost(most));
        report.target_for_all(format!("{algorithm}: speed over rate-net"), over_peer, AtLeast(2.0));
    }
    report.add(
        "Nanoseconds per call. Where calls are allowed, windows last 100 ms and logs 1 ms: the hot \
         key's log holds tens of thousands of entries, each of 10k keys a few, and each of a million \
         keys finds its log or window expired. Where calls are denied, each log holds four entries.",
    );
    report.add(table);
    report
}
